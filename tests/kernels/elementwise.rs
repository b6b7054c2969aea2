//! Maps, reductions and scans, on rows that end within a vector.
use shapewise::device::SimdLevel;
use shapewise::ops::{Conv2dOptions, Pool2dOptions};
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
        images.conv2d(&new(&[2, 1, 3, 3]), Conv2dOptions::padded(1)),
        images.max_pool2d(Pool2dOptions::square(2)),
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
