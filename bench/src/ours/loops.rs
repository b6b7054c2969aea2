//! Loops inside `compile`. `python/loops.py` has the same programs.
use super::centered;
use crate::case::Case;
use shapewise::prelude::*;

type Scalar<D, T = Traced> = Tensor<Rank0, f32, D, T>;
type Vector<const N: usize, D, T = NoTape> = Tensor<Rank1<N>, f32, D, T>;
type Matrix<const M: usize, const N: usize, D, T = NoTape> = Tensor<Rank2<M, N>, f32, D, T>;

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    Some(match workload {
        #[cfg(feature = "numerics")]
        "scan_kalman" => kalman(dev),
        "scan_rollout_grad" => rollout(dev),
        "scan_rnn_grad" => recurrence(dev),
        "scan_leapfrog" => leapfrog(dev),
        "scan_wave" => wave(dev),
        _ => return None,
    })
}

#[cfg(feature = "numerics")]
fn kalman<D: Device>(dev: &D) -> Case {
    type Matrix<const M: usize, const N: usize, D> = Tensor<Rank2<M, N>, f64, D>;
    type System<D> = (Matrix<6, 6, D>, Matrix<6, 6, D>, Matrix<3, 6, D>, Matrix<3, 3, D>);
    type Belief<D> = (Tensor<Rank1<6>, f64, D>, Matrix<6, 6, D>);
    let filter = compile(|((f, q, h, r), start, all): (System<D>, Belief<D>, Matrix<1000, 3, D>)| {
        scan(&start, &all, |(x, p), z| {
            let (x, p) = (f.matmul(&x), f.matmul(&p).matmul(&f.t()) + &q);
            let shared = h.matmul(&p);
            let gain = shared.t().matmul(&(shared.matmul(&h.t()) + &r).inverse());
            let x = &x + gain.matmul(&(z - h.matmul(&x)));
            ((x.clone(), p - gain.matmul(&shared)), x)
        })
        .1
    });
    let wide = |dims: &[usize], salt| centered(dev, dims, salt).to_dtype::<f64>();
    let system = (wide(&[6, 6], 0).with_shape(), dev.eye(Const), wide(&[3, 6], 1).with_shape(), dev.eye(Const));
    let (start, all) = ((wide(&[6], 2).with_shape(), dev.eye(Const)), wide(&[1000, 3], 3).with_shape());
    Case::new(move || filter.call((&system, &start, &all)), |path| path.to_dtype().to_vec())
}

/// One step of a damped double pendulum, whose joints are driven by a force and by feedback on its state.
fn swing<D: Device>(
    gains: &Matrix<2, 4, D, Traced>,
    state: &Vector<4, D, Traced>,
    drive: Scalar<D, NoTape>,
) -> Vector<4, D, Traced> {
    const DT: f64 = 0.005;
    let [a, b, u, v] = [0, 1, 2, 3].map(|i| state.select::<0>(i));
    let torques = gains.matmul(state);
    let (sin, cos) = ((&a - &b).sin(), (&a - &b).cos());
    let first = torques.select::<0>(0) + drive - &v * &v * &sin - a.sin() * 19.62 - &u * 0.5;
    let second = torques.select::<0>(1) + &u * &u * &sin - b.sin() * 9.81 - &v * 0.5;
    let determinant = 2.0 - &cos * &cos;
    let u = u + (&first - &cos * &second) / &determinant * DT;
    let v = v + (second * 2.0 - cos * first) / determinant * DT;
    Tensor::stack_array(At::<0>, [&(a + &u * DT), &(b + &v * DT), &u, &v])
}

fn rollout<D: Device>(dev: &D) -> Case {
    let slope = compile(|(gains, start, drive): (Matrix<2, 4, D>, Vector<4, D>, Vector<2000, D>)| {
        grad(&gains, |gains| {
            let step = |state, drive| {
                let next = swing(&gains, &state, drive);
                (next.clone(), next.square().sum())
            };
            scan(&start.with_tape::<Traced>(), &drive, step).1.mean()
        })
    });
    let (gains, start) = ((centered(dev, &[2, 4], 0) * 0.4).with_shape(), centered(dev, &[4], 1).with_shape());
    let drive = (centered(dev, &[2000], 2) * 8.0).with_shape();
    Case::new(move || slope.call((&gains, &start, &drive)), |slope| slope.to_vec())
}

fn recurrence<D: Device>(dev: &D) -> Case {
    type Weights<D> = (Matrix<24, 24, D>, Matrix<24, 24, D>, Vector<24, D>);
    let slopes = compile(|((w, u, b), inputs): (Weights<D>, Matrix<300, 24, D>)| {
        grad((&w, &u, &b), |(w, u, b)| {
            let step = |h: Vector<24, D, Traced>, x: Vector<24, D>| {
                let h = (w.matmul(&h) + u.matmul(&x) + &b).tanh();
                (h.clone(), h)
            };
            scan(&b.zeros_like().with_tape::<Traced>(), &inputs, step).1.square().mean()
        })
    });
    let matrix = |salt| (centered(dev, &[24, 24], salt) * 0.5).with_shape();
    let (weights, inputs) =
        ((matrix(0), matrix(1), centered(dev, &[24], 2).with_shape()), centered(dev, &[300, 24], 3).with_shape());
    Case::new(move || slopes.call((&weights, &inputs)), |(w, u, b)| [w.to_vec(), u.to_vec(), b.to_vec()].concat())
}

fn leapfrog<D: Device>(dev: &D) -> Case {
    const STEP: f64 = 0.002;
    type Point<D> = (Vector<12, D>, Vector<12, D>);
    let trajectory = compile(|(x, counts, start): (Matrix<2000, 12, D>, Vector<2000, D>, Point<D>)| {
        let log_density = |beta: Vector<12, D, Traced>| {
            let rates = x.matmul(&beta);
            (&counts * &rates - rates.exp()).sum() - beta.square().sum() * 0.5
        };
        let step = |(position, momentum): Point<D>, ()| {
            let halfway = position + &momentum * (STEP / 2.0);
            let momentum = momentum + grad(&halfway, log_density) * STEP;
            ((halfway + &momentum * (STEP / 2.0), momentum), ())
        };
        scan(&start, 400, step).0
    });
    let (x, counts) = (centered(dev, &[2000, 12], 0).with_shape(), super::whole(dev, (Const,), 4, 1).to_dtype());
    let start = (centered(dev, &[12], 2).with_shape(), centered(dev, &[12], 3).with_shape());
    Case::new(
        move || trajectory.call((&x, &counts, &start)),
        |(position, momentum)| [position.to_vec(), momentum.to_vec()].concat(),
    )
}

fn wave<D: Device>(dev: &D) -> Case {
    type Grid<D> = Tensor<(usize, usize), f32, D>;
    let evolve = compile(|start: Grid<D>| {
        let (rows, cols) = start.shape();
        let step = |(before, now): (Grid<D>, Grid<D>), ()| {
            let at = |i: usize, j: usize| now.slice((i..rows - 2 + i, j..cols - 2 + j));
            let curvature = at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2) - at(1, 1) * 4.0;
            let inner = at(1, 1) * 2.0 - before.slice((1..rows - 1, 1..cols - 1)) + curvature * 0.2;
            let next = inner.pad(&[[1, 1], [1, 1]], 0.0);
            ((now, next), ())
        };
        scan((&start, &start), 100, step).0.1
    });
    let start = centered(dev, &[384, 384], 0).with_shape();
    Case::new(move || evolve.call(&start), |last| last.to_vec())
}
