//! Maps, reductions and scans, on rows that end within a vector.
use crate::draw::{cases, check};
use shapewise::device::SimdLevel;
use shapewise::prelude::*;

/// Rows that end within a vector, in buffers that the library does not round up, so that the guard is the next byte.
const SIZES: [(usize, usize); 7] = [(2, 18), (4, 17), (12, 3), (4, 61), (8, 31), (32, 33), (64, 17)];

fn floats<E: Float>(dev: &Cpu, (rows, cols): (usize, usize)) -> Vec<Vec<f64>> {
    let new = |dims: &[usize]| (dev.uniform_of::<_, f32>(DynShape::new(dims)) + 0.5).to_dtype::<E>().traced();
    let (x, y, row, column) = (new(&[rows, cols]), new(&[cols, rows]), new(&[cols]), new(&[rows, 1]));
    let (images, last) = (x.reshape_to(DynShape::new(&[1, 1, rows, cols])), dev.tensor([rows as i64 - 1, 0]));
    let results = [
        &x * &x - 1,
        (&x + &row) / &column,
        &x * y.t(),
        x.flip::<1>().maximum(&x),
        x.exp() + x.ln() + x.tanh() + x.sin() + x.erf() + x.sqrt() + x.pow(1.5),
        fuse((&x, &row), |(x, row)| x.less(1).choose(x * row + x, x / row)),
        x.sum_axis::<0>(),
        x.max_axis::<1>(),
        x.cumsum::<0>() + x.cumsum::<1>(),
        x.softmax::<1>() + x.log_softmax::<0>(),
        x.matmul(&y),
        x.matmul(&row),
        row.matmul(&y),
        x.to_sparse().matmul(&y),
        x.index_select::<0, _>(&last),
        images.conv(&new(&[2, 1, 3, 3]), None, Window2::<3, 1, 1>::default()),
        images.max_pool(Window2::<2, 2>::default()),
    ];
    let values = |x: &Tensor<DynShape, E, Cpu, Traced>| x.to_dtype::<f64>().to_vec();
    let mut all: Vec<_> = results.iter().map(values).collect();
    for result in &results {
        all.push(result.backward_with(&result.ones_like()).get_or_zeros(&x).to_dtype::<f64>().to_vec());
    }
    all.push(x.argmax_axis::<1>().to_dtype::<f64>().to_vec());
    all
}

fn integers<E: Num>(dev: &Cpu, (rows, cols): (usize, usize)) -> Vec<Vec<f64>> {
    let x = (dev.uniform_of::<_, f32>(DynShape::new(&[rows, cols])) * 9).to_dtype::<E>();
    let results = [x.square(), x.t().contiguous(), x.max_axis::<0>(), x.flip::<1>().abs()];
    let mut all: Vec<_> = results.iter().map(|x| x.to_dtype::<f64>().to_vec()).collect();
    all.push(x.to_dtype::<bool>().to_dtype::<f64>().to_vec());
    all
}

#[test]
fn every_level_stays_within_its_buffers_and_agrees_with_the_plainest() {
    type Ops = fn(&Cpu, (usize, usize)) -> Vec<Vec<f64>>;
    let cases: [(&str, Ops, f64); 7] = [
        // (element type, ops, tolerance)
        ("f16", floats::<f16>, 1e-2),
        ("bf16", floats::<bf16>, 1e-1),
        ("f32", floats::<f32>, 1e-4),
        ("f64", floats::<f64>, 1e-12),
        ("u8", integers::<u8>, 0.0),
        ("i32", integers::<i32>, 0.0),
        ("i64", integers::<i64>, 0.0),
    ];
    for ((name, ops, tolerance), sizes) in cases.into_iter().flat_map(|case| SIZES.map(|sizes| (case, sizes))) {
        let run = |level| ops(&Cpu::builder().simd(level).build().unwrap(), sizes);
        let plainest = run(SimdLevel::Baseline);
        for level in SimdLevel::available().filter(|&level| level != SimdLevel::Baseline) {
            for (op, (got, want)) in run(level).iter().zip(&plainest).enumerate() {
                let near =
                    got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance * want.abs().max(1.0));
                assert!(near, "result {op} of {name} {sizes:?} at {level:?}");
            }
        }
    }
}

/// Every kind of step that a formula of plain arithmetic has, fused and as one op after another.
#[allow(clippy::clone_on_copy, reason = "the formula is written once, for tensors too")]
fn arithmetic<E: Float>(dev: &Cpu, (rows, cols): (usize, usize)) -> [Vec<Vec<f64>>; 2] {
    macro_rules! formula {
        ($x:ident, $y:ident, $z:ident) => {{
            let sum = $x.clone() * $y.clone() + $z.clone();
            let ratio = $z.clone() / (2.0 - (sum.clone() * sum.clone()).sqrt());
            let twice = ratio.clone() + ratio;
            -twice / $x.clone() - sum
        }};
    }
    let new = |dims: &[usize]| dev.normal_of::<_, f32>(DynShape::new(dims)).to_dtype::<E>();
    let (x, wide, row, column) = (new(&[rows, cols]), new(&[rows, cols + 3]), new(&[cols]), new(&[rows, 1]));
    let (view, zeros) = (wide.slice_over(At::<1>, 3..), x.zeros_like());
    let operands = [[&x, &x.flip::<0>().contiguous(), &zeros], [&x, &view, &row], [&view, &column, &zeros.ln()]]
        .map(|each| each.map(Clone::clone));
    let bits = |x: Tensor<DynShape, E>| {
        x.to_dtype::<f64>().to_vec().into_iter().map(|x| if x.is_nan() { 0.5 } else { x }).collect()
    };
    let fused = operands.iter().map(|[x, y, z]| bits(fuse((x, y, z), |(x, y, z)| formula!(x, y, z))));
    [fused.collect(), operands.iter().map(|[x, y, z]| bits(formula!(x, y, z))).collect()]
}

#[test]
fn a_fused_formula_of_arithmetic_has_the_bits_of_its_ops() {
    for (name, devices) in crate::twin_devices() {
        for (dev, sizes) in devices
            .iter()
            .flat_map(|dev| [(8, 127), (8, 128), (32, 129), (4, 391), (36, 1022), (2, 9002)].map(|sizes| (dev, sizes)))
        {
            for [fused, plain] in [arithmetic::<f32>(dev, sizes), arithmetic::<f64>(dev, sizes)] {
                assert!(fused == plain, "{sizes:?} at {name}");
            }
        }
    }
}

#[test]
fn a_step_in_place_is_the_same_on_a_long_parameter_as_on_its_pieces() {
    use shapewise::{nn::Param, optim::Adam};
    let stepped = |start: Tensor<(usize,)>| {
        let (mut param, mut adam) = (Param::from(start), Adam::adamw(0.1));
        for _ in 0..2 {
            let gradients = param.grad(|param| param.tensor().square().sum());
            adam.step(&mut param, &gradients);
        }
        param.tensor().to_vec()
    };
    for (name, [dev, _]) in crate::twin_devices() {
        for len in [1280, 1391, 4099] {
            let values = dev.normal_of::<_, f32>((len,)).to_vec();
            let step = |part: &[f32]| stepped(dev.tensor_from_slice(part, (part.len(),)));
            assert_eq!(step(&values), values.chunks(100).flat_map(step).collect::<Vec<_>>(), "{len} at {name}");
        }
    }
}

#[test]
fn a_transposed_copy_has_every_element_in_its_place() {
    cases(40, |draw| {
        let [rows, cols] = [(); 2].map(|()| draw.near(&[8, 16, 24, 33, 64, 256, 264]));
        let x = draw.operand::<f32>(&[rows, cols]);
        let want: Vec<_> = (0..rows * cols).map(|at| x.values[at % rows * cols + at / rows]).collect();
        check(&[want], 0.0, |dev| vec![x.on::<f32, _>(dev).t().contiguous().to_dtype::<f64>().to_vec()]);
    });
}

/// On AVX-512 a vector with a lane far down the tail, or a NaN, leaves the main loop.
#[test]
fn gelu_is_right_around_a_value_far_down_its_tail() {
    cases(30, |draw| {
        let len = draw.near(&[2, 16, 48, 200]);
        let mut x = draw.operand::<f32>(&[len]);
        for value in &mut x.values {
            *value = if draw.one_in(24) { draw.one_of(&[-7.875, -9.0, -12.5]) } else { 8.0 * *value };
        }
        let want: Vec<_> = x.values.iter().map(|x| x * libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0).collect();
        // As ratios, since the tail is tiny.
        let mut ones = vec![1.0; len];
        if draw.one_in(3) {
            (x.values[len / 2], ones[len / 2]) = (f64::NAN, f64::NAN);
        }
        check(&[ones], 1e-5, |dev| {
            let got = x.on::<f32, _>(dev).gelu().to_vec();
            vec![got.iter().zip(&want).map(|(&got, want)| f64::from(got) / want).collect()]
        });
    });
}
