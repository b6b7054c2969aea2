//! Reading and writing elements and parts. A write shows through no other tensor, and changes no gradient.
use crate::{Dyn, assert_refused, seeded};
use proptest::prelude::*;
use shapewise::nn::Linear;
use shapewise::prelude::*;
use shapewise::shape::Stepped;
use shapewise::testing::gradcheck;

/// A matrix as plain rows. Each element is its value, and then its derivative by each element of the leaf.
type Naive = Vec<Vec<[f64; 1 + SIDE * SIDE]>>;

const SIDE: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Step {
    Clone,
    Transpose,
    Flip,
    Slice,
    Square,
    Drop,
    Set,
    Fill,
    Assign,
    Add,
    AssignMasked,
    AddMasked,
}

/// Some positions of `len`, chosen by `bits`.
fn positions(len: usize, bits: usize) -> (Stepped, Vec<usize>) {
    let (start, step) = (bits % len, 1 + bits / 4 % 2);
    (Stepped::new(start.., step), (start..len).step_by(step).collect())
}

/// Takes `step` on one of the tensors, and on its twin.
fn take<T: Tape>(all: &mut Vec<(Dyn<f64, T>, Naive)>, step: Step, [own, other, bits]: [usize; 3]) {
    let (own, other, count) = (own % all.len(), other % all.len(), all.len());
    let (source, of_source) = (all[other].0.slice((..1, ..1)), all[other].1[0][0]);
    let constant = std::array::from_fn(|i| if i == 0 { 0.5 } else { 0.0 });
    let (x, naive) = &mut all[own];
    if matches!(step, Step::Set | Step::Fill | Step::Assign | Step::Add | Step::AssignMasked | Step::AddMasked) {
        // A clone is no view, so it takes a write, and it has the same memory and strides.
        *x = x.clone();
    }
    let ((down, rows), (across, cols)) = (positions(naive.len(), bits), positions(naive[0].len(), bits / 8));
    let picked = |row: usize, col: usize| rows.contains(&row) && cols.contains(&col);
    let mask = x.device().tensor_from_fn(x.shape(), |[row, col]| picked(row, col));
    let view = |rows: &[usize], cols: &[usize], at: &dyn Fn(usize, usize) -> [f64; 17]| -> Naive {
        rows.iter().map(|&row| cols.iter().map(|&col| at(row, col)).collect()).collect()
    };
    let [every_row, every_col] = [naive.len(), naive[0].len()].map(|len| (0..len).collect::<Vec<_>>());
    let squared = |x: [f64; 17]| std::array::from_fn(|i| x[i] * x[0] * if i == 0 { 1.0 } else { 2.0 });
    let new = match step {
        Step::Clone => Some((x.clone(), naive.clone())),
        Step::Transpose => Some((x.t(), view(&every_col, &every_row, &|col, row| naive[row][col]))),
        Step::Flip => Some((x.flip::<0>(), naive.iter().rev().cloned().collect())),
        Step::Slice => Some((x.slice((down, across)), view(&rows, &cols, &|row, col| naive[row][col]))),
        Step::Square => Some((x.square(), view(&every_row, &every_col, &|row, col| squared(naive[row][col])))),
        _ => None,
    };
    match step {
        Step::Set => x.set([rows[0], cols[0]], 0.5),
        Step::Fill => x.assign((down, across), 0.5),
        Step::Assign => x.assign((down, across), source),
        Step::Add => x.add_at((down, across), &source),
        Step::AssignMasked => x.assign(&mask, source),
        Step::AddMasked => x.add_at(mask, source),
        _ => {}
    }
    for (row, col) in rows.iter().flat_map(|&row| cols.iter().map(move |&col| (row, col))) {
        let old = naive[row][col];
        naive[row][col] = match step {
            Step::Set if (row, col) == (rows[0], cols[0]) => constant,
            Step::Fill => constant,
            Step::Assign | Step::AssignMasked => of_source,
            Step::Add | Step::AddMasked => std::array::from_fn(|i| old[i] + of_source[i]),
            _ => old,
        };
    }
    all.extend(new);
    if matches!(step, Step::Drop) && count > 1 {
        all.remove(own);
    }
    for (x, naive) in all.iter() {
        assert_eq!(x.iter().collect::<Vec<_>>(), naive.concat().iter().map(|element| element[0]).collect::<Vec<_>>());
    }
}

fn steps() -> impl Strategy<Value = Vec<(Step, [usize; 3])>> {
    use Step::*;
    let all = vec![Clone, Transpose, Flip, Slice, Square, Drop, Drop, Set, Fill, Assign, Add, AssignMasked, AddMasked];
    prop::collection::vec((prop::sample::select(all), [0..9usize, 0..9usize, 0..64usize]), 1..20)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn random_writes_views_and_clones_agree_with_plain_rows(steps in steps()) {
        let leaf = || Cpu::default().tensor_from_fn(DynShape::new(&[SIDE; 2]), |[row, col]| (row * SIDE + col) as f64 / 16.0);
        let element = |at: usize| std::array::from_fn(|i| if i == 0 { at as f64 / 16.0 } else { f64::from(i == at + 1) });
        let naive: Naive = (0..SIDE).map(|row| (0..SIDE).map(|col| element(row * SIDE + col)).collect()).collect();
        let (traced, mut plain) = (leaf().traced(), vec![(leaf(), naive.clone())]);
        let mut taped = vec![(traced.clone(), naive)];
        for &(step, choices) in &steps {
            take(&mut plain, step, choices);
            take(&mut taped, step, choices);
        }
        let loss: Tensor<Rank0, f64, Cpu, Traced> = taped.iter().map(|(x, _)| x.sum()).sum();
        let slopes = |i: usize| taped.iter().flat_map(|(_, naive)| naive.concat()).map(|element| element[i]).sum();
        crate::assert_near(&loss.backward().get_or_zeros(&traced).to_vec(), &(1..=SIDE * SIDE).map(slopes).collect::<Vec<_>>(), 1e-12);
    }
}

#[test]
fn writes_have_second_derivatives() {
    let dev = Cpu::default();
    let (x, row) = (dev.normal::<Rank2<3, 4>, f64>(), dev.normal::<Rank1<2>, f64>());
    let written = |(x, row): (Tensor<_, f64, Cpu, Traced>, Tensor<_, f64, Cpu, Traced>)| {
        let mut y: Tensor<Rank2<3, 4>, f64, Cpu, Traced> = x.sin();
        let row: Tensor<Rank1<2>, f64, Cpu, Traced> = row;
        y.assign((1.., Stepped::new(.., 2)), row.exp());
        y.add_at((..2, ..), y.slice((1.., ..)).square());
        y.square()
    };
    gradcheck((&x, &row), written).unwrap();
}

#[test]
fn a_failed_write_names_its_cause_and_changes_nothing() {
    let dev = Cpu::default();
    let mut x = dev.tensor([[1.0f32, 2.0], [3.0, 4.0]]).to_dyn();
    assert_refused(x.try_set([0, 2], 9.0), &["set: index 2", "axis 1", "[2, 2]"]);
    assert_refused(x.try_get([0]), &["one index per axis"]);
    assert_refused(x.try_assign((..3, ..), 9), &["assign: range 0..3", "axis 0"]);
    assert_refused(x.try_assign((Stepped::new(.., 0), ..), 9), &["step 0"]);
    assert_refused(x.try_add_at((..1, ..), x.clone()), &["[1, 2] and [2, 2]", "source must broadcast"]);
    assert_refused(x.try_assign(dev.tensor([true; 3]), 9), &["[2, 2] and [3]", "mask must broadcast"]);
    assert_refused(x.try_assign(dev.tensor([[[true]]]), 9), &["mask must broadcast"]);
    assert_refused(x.try_assign(dev.tensor(true), dev.tensor([[[9.0f32]]])), &["source must broadcast"]);
    assert_eq!(x.to_vec(), [1.0, 2.0, 3.0, 4.0]);
    let panic = std::panic::catch_unwind(|| x[[2, 0]]).unwrap_err().downcast::<String>().unwrap();
    assert_eq!(*panic, x.try_get([2, 0]).unwrap_err().to_string());
}

#[test]
fn elements_are_read_and_written_through_any_view() {
    let x = Tensor::from([[1, 2, 3], [4, 5, 6i32]]);
    let mut view = x.t().flip::<0>().clone();
    assert_eq!((view[[0, 1]], view.get(&[2, 0][..]), view.as_slice()), (6, 1, None));
    assert_eq!(view.iter().rev().collect::<Vec<_>>(), [4, 1, 5, 2, 6, 3]);
    view[[0, 1]] += 10;
    view.as_mut_slice()[0] = 0;
    assert_eq!((view.array(), x.array()), ([[0, 16], [2, 5], [1, 4]], [[1, 2, 3], [4, 5, 6]]));
    assert_eq!((x.select::<0>(1)[2], x.slice((1.., ..)).as_slice(), x.sum()[[]]), (6, Some(&[4, 5, 6][..]), 21));
    assert_eq!(x.slice((2.., 1..)).as_slice(), Some(&[][..]));
    assert_eq!((&x).into_iter().sum::<i32>(), 21);

    let mut mask = x.greater(2) & true;
    mask.assign((1.., ..2), false);
    assert_eq!((mask ^ true).array(), [[true, true, false], [true, true, false]]);
}

#[test]
fn plain_rust_code_within_a_models_gradient_is_an_error_and_set_is_not() {
    let dev = Cpu::default();
    let (model, x) = (Linear::new(&dev, Const::<1>, Const::<2>), dev.tensor([1.0f32]));
    let gradient = |change: &dyn Fn(&mut Tensor<Rank1<2>>)| {
        let all = model.try_grad(|model| {
            let mut y = model.forward(&x);
            change(&mut y);
            y.sum()
        });
        all.map(|all| model.weight.gradient(&all).unwrap().to_vec())
    };
    assert_eq!(gradient(&|y| y.set(0, 7.0)).unwrap(), [0.0, 1.0]);
    assert_eq!(gradient(&|y| y.assign((1..,), 7.0)).unwrap(), [1.0, 0.0]);
    assert_refused(gradient(&|y| y[0] = 7.0), &["no derivative"]);
    assert_refused(gradient(&|y| y.as_mut_slice().reverse()), &["as_mut_slice: no derivative"]);
    assert_refused(gradient(&|y| *y = y.map(|x| x * 2.0)), &["map: no derivative"]);
}
