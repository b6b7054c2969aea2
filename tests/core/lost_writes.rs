//! A write that would change only a copy is an error, and parts that are read or written in a loop keep their gradients.
use crate::{Dyn, assert_near, assert_refused};
use shapewise::Result;
use shapewise::io::NamedTensors;
use shapewise::nn::{Buffer, Linear};
use shapewise::prelude::*;
use shapewise::shape::Stepped;
use shapewise::transform::try_vmap;

type Matrix = Tensor<Rank2<2, 2>>;

fn matrix() -> Matrix {
    Tensor::from([[1.0, 2.0], [3.0, 4.0]])
}

/// Sets the first element to zero.
fn erase<S: Shape, T: Tape>(x: &mut Tensor<S, f32, Cpu, T>) -> Result<()> {
    let first = vec![0; x.rank()];
    x.try_set(&first[..], 0.0)
}

#[track_caller]
fn assert_write_to_view(case: &str, result: Result<()>) {
    assert!(matches!(result, Err(Error::WriteToView { .. })), "{case}: {result:?}");
}

#[test]
fn every_way_to_write_refuses_a_view() {
    type Write = fn(&mut Matrix) -> Result<()>;
    let cases: [(&str, Write); 10] = [
        ("assign", |x| x.try_assign((.., ..1), 9)),
        ("assign", |x| x.try_assign(matrix().greater(2), 9)),
        ("add_at", |x| x.try_add_at((.., ..), matrix())),
        ("set", |x| x.try_set([0, 1], 9.0)),
        ("as_mut_slice", |x| x.try_as_mut_slice().map(|all| all[0] = 9.0)),
        ("add_into", |x| matrix().try_add_into(9, x)),
        ("div_into", |x| matrix().try_div_into(9, x)),
        ("square_into", |x| matrix().try_square_into(x)),
        ("add_assign", |x| x.try_add_assign(9)),
        ("mul_assign", |x| x.try_mul_assign(9)),
    ];
    let x = matrix();
    for (name, write) in cases {
        assert_refused(write(&mut x.t()), &[&format!("{name}:"), "[2, 2]", "is a view", "`copy()`"]);
        let mut own = x.t().copy();
        write(&mut own).unwrap();
        assert!(own != x.t() && x == matrix(), "{name}");
    }
    let panic = std::panic::catch_unwind(|| x.t()[[0, 1]] = 9.0).unwrap_err().downcast::<String>().unwrap();
    assert_eq!(*panic, x.t().try_set([0, 1], 9.0).unwrap_err().to_string());
}

#[test]
fn every_kind_of_view_refuses_a_write() {
    type Write = fn(&Matrix) -> Result<()>;
    let cases: [(&str, Write); 26] = [
        ("slice", |x| erase(&mut x.slice((1.., ..)))),
        ("a slice of all", |x| erase(&mut x.slice((.., ..)))),
        ("narrow", |x| erase(&mut x.narrow(At::<0>, 0, 1))),
        ("select", |x| erase(&mut x.select::<0>(1))),
        ("chunk", |x| erase(&mut x.chunk(At::<0>, Const::<2>)[1])),
        ("split", |x| erase(&mut x.split(At::<1>, (Const::<1>, Const::<1>)).0)),
        ("unbind", |x| erase(&mut x.unbind(At::<0>)[0])),
        ("iter_over", |x| x.iter_over(At::<0>).try_for_each(|mut row| erase(&mut row))),
        ("permute", |x| erase(&mut x.permute::<1, 0>())),
        ("flip", |x| erase(&mut x.flip::<0>())),
        ("diagonal", |x| erase(&mut x.diagonal(0))),
        ("view", |x| erase(&mut x.view((Const::<4>,)))),
        ("a flatten that copies", |x| erase(&mut x.t().flatten())),
        ("unsqueeze", |x| erase(&mut x.unsqueeze::<0>())),
        ("broadcast_to", |x| erase(&mut x.broadcast_to((3, Const::<2>, Const::<2>)))),
        ("rearrange", |x| erase(&mut rearrange!("a b -> b a", x))),
        ("the diagonal by einsum", |x| erase(&mut einsum!("i i -> i", x))),
        ("a transpose by a run-time einsum", |x| erase(&mut shapewise::ops::einsum("ij->ji", x))),
        ("contiguous", |x| erase(&mut x.contiguous())),
        ("to_dyn", |x| erase(&mut x.to_dyn())),
        ("with_shape", |x| erase(&mut x.with_shape::<(usize, usize)>())),
        ("with_tape", |x| erase(&mut x.with_tape::<Traced>())),
        ("detach", |x| erase(&mut x.traced().detach())),
        ("a view of a temporary", |x| erase(&mut (x * 2.0).t())),
        ("a view of a view that is gone", |x| {
            let mut last = x.t().flip::<0>().to_dyn();
            erase(&mut last)
        }),
        ("a view of a view whose source is gone", |x| {
            let first = x.clone();
            let second = first.t();
            let mut third = second.to_dyn();
            drop(first);
            erase(&mut third)
        }),
    ];
    for (case, write) in cases {
        assert_write_to_view(case, write(&matrix()));
        let recorded = |x: Matrix| write(&x).map(|()| x);
        assert_write_to_view(case, compile(move |x| write(&x).map(|()| x)).try_call(&matrix()).map(drop));
        assert_write_to_view(case, try_vmap(&matrix().unsqueeze::<0>(), recorded).map(drop));
    }
}

#[test]
fn what_a_holder_hands_out_refuses_a_write() {
    let (dev, leaf) = (Cpu::default(), matrix().traced());
    let (layer, buffer) = (Linear::new(&dev, Const::<2>, Const::<2>), Buffer::from(matrix()));
    let (of_layer, of_leaf) = (layer.grad(|layer| layer.forward(matrix()).sum()), leaf.sum().backward());
    let (state, sparse): (NamedTensors, _) = (layer.state().unwrap(), matrix().to_sparse());
    let cases = [
        ("a parameter", erase(&mut layer.weight.tensor())),
        ("a slice of a parameter", erase(&mut layer.weight.tensor().select::<0>(0))),
        ("a buffer", erase(&mut buffer.tensor())),
        ("a parameter's gradient", erase(&mut layer.weight.gradient(&of_layer).unwrap())),
        ("a leaf's gradient", erase(&mut of_leaf.get(&leaf))),
        ("a state", erase(&mut state.get::<DynShape, f32>("weight").unwrap())),
        ("sparse values", erase(&mut sparse.values())),
    ];
    cases.into_iter().for_each(|(case, result)| assert_write_to_view(case, result));
}

#[test]
fn a_tensor_of_its_own_takes_a_write() {
    let mut x = matrix();
    let (view, mut clone, mut cloned_view) = (x.t(), x.clone(), x.t().clone());
    let (mut orphan, mut dense) = (matrix().t(), x.t().contiguous());
    for target in [&mut x, &mut clone] {
        target[[0, 1]] = 9.0;
        assert_eq!(target.array(), [[1.0, 9.0], [3.0, 4.0]]);
    }
    for target in [&mut cloned_view, &mut orphan, &mut dense] {
        target[[0, 1]] = 9.0;
        assert_eq!(target.array(), [[1.0, 9.0], [2.0, 4.0]]);
    }
    assert_eq!(view.array(), [[1.0, 3.0], [2.0, 4.0]]);

    // Two halves of a tensor that is gone are not views of each other.
    let [mut top, bottom] = matrix().chunk(At::<0>, Const::<2>);
    top.assign((.., ..), &bottom);
    x = x.t();
    x.assign((..1, ..), top);
    assert_eq!(x.array(), [[3.0, 4.0], [9.0, 4.0]]);

    let mut layer = Linear::new(&Cpu::default(), Const::<2>, Const::<2>);
    let mut weight = layer.weight.tensor().copy();
    weight.assign((.., ..), matrix());
    layer.weight.set(&weight).unwrap();
    assert_eq!(layer.weight.tensor(), matrix());
}

#[test]
fn a_copy_keeps_its_bits_and_its_history() {
    let dev = Cpu::default();
    assert_eq!(dev.tensor([i64::MAX, i64::MIN + 1]).flip::<0>().copy().array(), [i64::MIN + 1, i64::MAX]);
    assert_eq!(dev.tensor([true, false]).copy().array(), [true, false]);
    assert_eq!(dev.tensor([-0.0f32]).copy()[0].to_bits(), (-0.0f32).to_bits());
    let x = matrix().traced();
    let mut row = x.select::<0>(1).copy();
    row.assign((..1,), 0);
    assert_eq!(row.square().sum().backward().get(&x).array(), [[0.0, 0.0], [0.0, 8.0]]);
}

#[test]
#[cfg_attr(emulated, ignore = "a program under an emulator cannot start itself again")]
fn an_operator_copies_a_view_and_warns_if_that_is_never_read() {
    const CHILD: &str = "SHAPEWISE_TEST_WRITES";
    if std::env::var_os(CHILD).is_some() {
        let z = Tensor::from([0.0f32; 4]);
        z.iter_over(At::<0>).take(1).for_each(|mut lost| lost *= 2);
        let mut kept = z.slice((1..,));
        kept += 1;
        kept[0] = 2.0;
        return assert_eq!((kept.to_vec(), z.array()), (vec![2.0, 1.0, 1.0], [0.0; 4]));
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let name = "lost_writes::an_operator_copies_a_view_and_warns_if_that_is_never_read";
    let output = again.args(["--exact", name]).env(CHILD, "1").output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    let ops: Vec<_> = warnings.lines().map(|line| line.split(' ').nth(1).unwrap()).collect();
    assert!(output.status.success() && ops == ["mul_assign"], "{warnings}");
}

/// The tensor is large enough that its rows are copied, and not viewed.
#[test]
fn a_recurrence_by_writes_has_the_derivatives_of_its_formula() {
    const STEPS: usize = 40;
    type Rows<T = Traced> = Tensor<Rank2<STEPS, 8>, f64, Cpu, T>;
    fn last(mut x: Rows) -> Tensor<Rank0, f64, Cpu, Traced> {
        (1..STEPS).for_each(|at| x.assign((at..=at, ..), x.select::<0>(at - 1).sin()));
        x.select::<0>(STEPS - 1).sum()
    }
    let x: Rows<NoTape> = Cpu::default().uniform();
    // The value and its first two derivatives, by the chain rule.
    let step = |[y, slope, curve]: [f64; 3], _| [y.sin(), y.cos() * slope, y.cos() * curve - y.sin() * slope * slope];
    let want = |order: usize| {
        let first = x.iter().take(8).map(|start| (1..STEPS).fold([start, 1.0, 0.0], step)[order]);
        first.chain([0.0; 8 * (STEPS - 1)]).collect::<Vec<_>>()
    };
    let both = Tensor::stack::<0>([&x, &x]);
    let cases = [
        grad(&x, last).to_vec(),
        compile(|x: Rows<NoTape>| grad(&x, last)).call(&x).to_vec(),
        vmap(&both, |x| grad(&x, last)).select::<0>(1).to_vec(),
        grad(&both, |both| vmap(&both, last).sum()).select::<0>(1).to_vec(),
    ];
    cases.iter().for_each(|got| assert_near(got, &want(1), 1e-12));
    assert_near(&grad(&x, |x| grad(&x, last).sum()).to_vec(), &want(2), 1e-12);
}

#[test]
fn parts_of_views_have_the_values_and_gradients_of_their_places() {
    type View = fn(&Dyn<f64, Traced>) -> Dyn<f64, Traced>;
    let cases: [(&str, View); 7] = [
        ("transposed", |x| x.t()),
        ("flipped", |x| x.flip::<0>().flip::<1>()),
        ("stepped", |x| x.slice((Stepped::new(1.., 2), 3..)).to_dyn()),
        ("reshaped", |x| x.reshape_to((96, 32)).to_dyn()),
        ("a reshape that copies", |x| x.t().reshape_to((96, 32)).to_dyn()),
        ("broadcast", |x| x.select::<0>(5).broadcast_to(DynShape::new(&[40, 48]))),
        ("all at once", |x| x.reshape_to((32, 96)).slice((.., 7..)).flip::<1>().t().to_dyn()),
    ];
    // Each element is its own position, so a value that is read says where its gradient belongs.
    let dev = Cpu::default();
    let x = dev.tensor_from_fn(DynShape::new(&[64, 48]), |[row, col]| (48 * row + col) as f64).traced();
    for (case, view) in cases {
        let (all, width) = (view(&x).to_vec(), view(&x).dims()[1]);
        let each_row =
            dev.tensor_from_fn(DynShape::new(&[all.len() / width, 2]), |[row, col]| ((row + col) % 7) as i64);
        let parts = [
            (view(&x).select::<0>(3), all[3 * width..4 * width].to_vec()),
            (view(&x).slice((1..3, 2..3)).to_dyn(), vec![all[width + 2], all[2 * width + 2]]),
            (view(&x).index_select::<0, _>(&dev.tensor([9i64])).to_dyn(), all[9 * width..10 * width].to_vec()),
            (
                view(&x).gather::<1, _>(&each_row),
                each_row.iter().enumerate().map(|(at, col)| all[at / 2 * width + col as usize]).collect(),
            ),
        ];
        let mut want = vec![0.0; x.len()];
        for (part, elements) in &parts {
            assert_eq!(part.to_vec(), *elements, "{case}");
            elements.iter().for_each(|&element| want[element as usize] += 2.0 * element);
        }
        let loss: Tensor<Rank0, f64, Cpu, Traced> = parts.iter().map(|(part, _)| part.square().sum()).sum();
        assert_eq!(loss.backward().get(&x).to_vec(), want, "{case}");
    }
}
