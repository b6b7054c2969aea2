//! `compile` and `vmap`. `tests/conformance` also runs each op through both.
mod batches;
mod containers;
mod epilogues;
mod from_outside;
mod hidden_state;
mod joins;
mod loops;
mod modules;
mod plans;
mod programs;

use shapewise::prelude::*;

type Dyn<E = f32, T = NoTape> = Tensor<DynShape, E, Cpu, T>;

fn normal<E: Float>(dev: &Cpu, sizes: &[usize]) -> Dyn<E> {
    dev.normal_of(DynShape::new(sizes))
}

/// The lines of a plan that launch something.
fn steps(plan: &shapewise::transform::Plan) -> Vec<String> {
    plan.to_string().lines().filter(|line| line.contains('(')).map(String::from).collect()
}

#[track_caller]
fn assert_near<S: Shape, E: Float, T: Tape, U: Tape>(
    got: &Tensor<S, E, Cpu, T>,
    want: &Tensor<S, E, Cpu, U>,
    tolerance: f64,
) {
    assert_eq!(got.dims(), want.dims());
    let (got, want) = (got.detach().to_dtype::<f64>().to_vec(), want.detach().to_dtype::<f64>().to_vec());
    let scale = want.iter().fold(1.0, |scale: f64, x| scale.max(x.abs()));
    for (i, (got, want)) in got.iter().zip(&want).enumerate() {
        assert!((got - want).abs() <= tolerance * scale, "element {i} is {got}, not {want}");
    }
}
