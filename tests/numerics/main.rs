//! Linear algebra, complex numbers, Fourier transforms and the iterative solvers, beyond the reference cases.
mod accuracy;
mod bad_input;
mod complex;
#[path = "../counting/mod.rs"]
mod counting;
mod derivatives;
mod iterative;
mod repeated_values;
mod scale;
mod structured;

use shapewise::prelude::*;

type Plain = Tensor<DynShape, f64>;
type Taped = Tensor<DynShape, f64, Cpu, Traced>;

fn normal(dev: &Cpu, dims: &[usize]) -> Plain {
    dev.normal_of(DynShape::new(dims))
}

/// Square matrices of `dims`, far from singular.
fn positive_definite(dev: &Cpu, dims: &[usize]) -> Plain {
    let (root, size) = (normal(dev, dims), dims[dims.len() - 1]);
    root.matmul(&root.t()) / size as f64 + dev.eye::<_, f64>(size)
}

#[track_caller]
fn assert_near<S: Shape, R: Shape, T: Tape, U: Tape>(
    got: &Tensor<S, f64, Cpu, T>,
    want: &Tensor<R, f64, Cpu, U>,
    case: &str,
) {
    assert_eq!(got.dims(), want.dims(), "{case}");
    let scale = want.to_vec().iter().fold(f64::MIN_POSITIVE, |top, x| x.abs().max(top));
    for (got, want) in got.to_vec().into_iter().zip(want.to_vec()) {
        assert!((got - want).abs() <= 1e-9 * scale, "{case}: {got} is not {want}");
    }
}

#[track_caller]
fn message<T>(result: Result<T, Error>) -> String {
    result.err().expect("it must fail").to_string()
}
