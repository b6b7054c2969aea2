//! The workloads in shapewise, a file per family.
mod compiled;
mod dense;
mod labelled;
#[cfg(feature = "cuda")]
mod large;
mod layers;
mod loops;
mod models;
#[cfg(feature = "numerics")]
mod numerics;
mod published;
mod sparse;

use crate::case::{Case, Square, numbers};
use shapewise::prelude::*;

#[cfg(not(feature = "cuda"))]
pub fn setup(workload: &str, square: Square) -> Option<Case> {
    on(Cpu::default(), workload, square)
}

/// The time of a run includes the wait for the GPU to finish it.
#[cfg(feature = "cuda")]
pub fn setup(workload: &str, square: Square) -> Option<Case> {
    let dev = Cuda::new(0).unwrap_or_else(|error| panic!("{error}"));
    let Case { mut run, result } = large::setup(&dev, workload).or_else(|| on(dev.clone(), workload, square))?;
    let run = move |count| {
        run(count);
        dev.synchronize().unwrap_or_else(|error| panic!("{error}"));
    };
    Some(Case { run: Box::new(run), result })
}

fn on<D: Device>(dev: D, workload: &str, square: Square) -> Option<Case> {
    #[cfg(feature = "numerics")]
    if let Some(case) = numerics::setup(&dev, workload) {
        return Some(case);
    }
    dense::setup(&dev, workload, square)
        .or_else(|| compiled::setup(&dev, workload, square))
        .or_else(|| loops::setup(&dev, workload))
        .or_else(|| labelled::setup(&dev, workload))
        .or_else(|| models::setup(&dev, workload))
        .or_else(|| layers::setup(&dev, workload, square))
        .or_else(|| published::setup(&dev, workload))
        .or_else(|| sparse::setup(&dev, workload))
}

/// Numbers from -0.5 to 0.5.
fn centered<D: Device>(dev: &D, dims: &[usize], salt: u32) -> Tensor<DynShape, f32, D> {
    dev.tensor_from_vec(numbers(dims.iter().product(), salt), DynShape::new(dims)) - 1.0
}

/// Whole numbers below `limit`.
fn whole<S: Shape, D: Device>(dev: &D, shape: S, limit: i64, salt: u32) -> Tensor<S, i64, D> {
    let all = numbers(shape.to_dyn().iter().product(), salt);
    dev.tensor_from_vec(all.iter().map(|&number| (f64::from(number) * 1e6) as i64 % limit).collect(), shape)
}

/// Gives each parameter, in the order of `names`, the values that the peers give theirs.
fn with_weights<M: Module, D: Device>(dev: &D, mut model: M, names: Vec<String>) -> M {
    let mut weights = model.state().unwrap();
    for (salt, name) in (1..).zip(names) {
        let values = centered(dev, weights.any(&name).unwrap().dims(), salt) * 0.125;
        weights.insert(&name, &values.to_device(&Cpu::default()));
    }
    model.load_state(&weights).unwrap();
    model
}
