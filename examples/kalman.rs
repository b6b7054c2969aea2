//! A Kalman filter follows a drifting point from noisy sightings. Every size is a constant, so the compiler refuses a
//! product in the wrong order, or a missing transpose. `cargo run --example kalman --features linalg`
use shapewise::prelude::*;
use shapewise::transform::try_scan;

type Vector<const N: usize> = Tensor<Rank1<N>, f64>;
type Matrix<const M: usize, const N: usize> = Tensor<Rank2<M, N>, f64>;

const STEPS: usize = 200;
const DT: f64 = 0.1;

/// A linear system with `X` states and `Z` measurements.
#[derive(Tensors)]
struct System<const X: usize, const Z: usize> {
    motion: Matrix<X, X>,
    motion_noise: Matrix<X, X>,
    sensor: Matrix<Z, X>,
    sensor_noise: Matrix<Z, Z>,
}

#[derive(Tensors)]
struct Belief<const X: usize> {
    mean: Vector<X>,
    covariance: Matrix<X, X>,
}

impl<const X: usize, const Z: usize> System<X, Z> {
    fn step(&self, belief: &Belief<X>, measured: &Vector<Z>) -> Result<Belief<X>, Error> {
        let mean = self.motion.matmul(&belief.mean);
        let covariance = self.motion.matmul(&belief.covariance).matmul(&self.motion.t()) + &self.motion_noise;

        let shared = self.sensor.matmul(&covariance);
        let gain = (shared.matmul(&self.sensor.t()) + &self.sensor_noise).try_solve(&shared)?.t();
        let surprise = measured - self.sensor.matmul(&mean);
        Ok(Belief { mean: mean + gain.matmul(&surprise), covariance: covariance - gain.matmul(&shared) })
    }
}

fn main() -> Result<(), Error> {
    let dev = Cpu::seeded(0);
    // The state is a position in the plane and its velocity. Only the position is seen.
    let system = System {
        motion: dev.tensor([[1.0, 0.0, DT, 0.0], [0.0, 1.0, 0.0, DT], [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]),
        motion_noise: dev.tensor([1e-4, 1e-4, 1e-2, 1e-2]).diag_embed(),
        sensor: dev.tensor([[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0]]),
        sensor_noise: dev.tensor([[1.0, 0.3], [0.3, 0.5]]),
    };
    // A Cholesky factor turns independent noise into noise of that covariance.
    let (shake, blur) = (system.motion_noise.try_cholesky()?, system.sensor_noise.try_cholesky()?);

    let (_, (positions, sightings)) = scan(&dev.tensor([0.0, 0.0, 1.0, 0.5]), Const::<STEPS>, |truth, ()| {
        let truth = system.motion.matmul(&truth) + shake.matmul(&truth.normal_like());
        let position = system.sensor.matmul(&truth);
        let sighting = &position + blur.matmul(&position.normal_like());
        (truth, (position, sighting))
    });

    // `compile` records one step, and the plan runs all of them as one loop.
    let filter = compile(|(system, start, sightings): (System<4, 2>, Belief<4>, Matrix<STEPS, 2>)| {
        try_scan(&start, &sightings, |belief, sighting| {
            let belief = system.step(&belief, &sighting)?;
            let estimate = system.sensor.matmul(&belief.mean);
            Ok((belief, estimate))
        })
    });
    let start = Belief { mean: dev.zeros(), covariance: dev.eye(Const) };
    let (_, estimates) = filter.try_call((&system, &start, &sightings))?;

    let (raw, filtered) = (sightings.mse(&positions).item(), estimates.mse(&positions).item());
    println!("the sightings are off by {:.2}, and the filter by {:.2}", raw.sqrt(), filtered.sqrt());
    assert!(filtered < raw / 3.0);
    Ok(())
}
