//! Gaussian-process regression. It fits its hyperparameters by their marginal likelihood, and saves a plot.
//! `cargo run --example gaussian_process --features linalg`
use clap::Parser;
use shapewise::linalg::Triangle;
use shapewise::nn::Param;
use shapewise::optim::Lbfgs;
use shapewise::prelude::*;
use std::path::PathBuf;

const POINTS: usize = 40;
const NOISE: f64 = 0.2;

type Vector<const N: usize> = Tensor<Rank1<N>, f64>;

#[derive(Parser)]
struct Options {
    /// The SVG file to write.
    #[arg(long, default_value = "gaussian_process.svg")]
    out: PathBuf,
}

/// The logarithms of the hyperparameters, which keeps those positive.
#[derive(Module)]
struct Process {
    length: Param<Rank0, f64>,
    height: Param<Rank0, f64>,
    noise: Param<Rank0, f64>,
}

fn value(logarithm: &Param<Rank0, f64>) -> Tensor<Rank0, f64> {
    logarithm.tensor().exp()
}

impl Process {
    /// The covariance of the function's values at the data `x` with those at `other`.
    fn covariance<const N: usize>(&self, x: &Vector<POINTS>, other: &Vector<N>) -> Tensor<Rank2<POINTS, N>, f64> {
        let distances = (x.unsqueeze::<1>() - other) / value(&self.length);
        (distances.square() * -0.5).exp() * value(&self.height).square()
    }

    /// The Cholesky factor of the covariance of the measurements.
    fn factor(&self, x: &Vector<POINTS>) -> Tensor<Rank2<POINTS, POINTS>, f64> {
        (self.covariance(x, x) + x.device().eye::<_, f64>(Const::<POINTS>) * value(&self.noise).square()).cholesky()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (options, dev) = (Options::parse(), Cpu::seeded(0));
    let x = dev.uniform::<Rank1<POINTS>, f64>() * 8.0 + 1.0;
    let y = x.sin() + dev.normal::<Rank1<POINTS>, f64>() * NOISE;

    let [length, height, noise] = [0.0; 3].map(|start| Param::from(dev.tensor(start)));
    let mut process = Process { length, height, noise };
    let found = Lbfgs::default().try_minimize(&mut process, |process| {
        let factor = process.factor(&x);
        y.dot(&factor.cholesky_solve(&y)) * 0.5 + factor.diagonal(0).ln().sum()
    })?;
    let [length, height, noise] = [&process.length, &process.height, &process.noise].map(|log| value(log).item());
    println!(
        "after {} steps: length {length:.2}, height {height:.2}, noise {noise:.2} (truly {NOISE})",
        found.iterations
    );

    let grid = dev.linspace(0.0, 10.0, Const::<200>);
    let (factor, across) = (process.factor(&x), process.covariance(&x, &grid));
    let mean = factor.cholesky_solve(&y).matmul(&across);
    let explained = factor.solve_triangular(Triangle::Lower, &across).square().sum_over(At::<0>);
    let margin = (height * height - explained).sqrt() * 2.0;
    let is_covered = (&mean - grid.sin()).abs().less(&margin);
    println!("{} of 200 true values are within two standard deviations", is_covered.sum());

    let band =
        [pixels(&grid, &(&mean + &margin)), pixels(&grid, &(&mean - &margin)).into_iter().rev().collect()].concat();
    let dot = |at: &String| format!("<path d='M{at}h0' stroke='black' stroke-width='6' stroke-linecap='round'/>");
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 400'><polygon points='{}' fill='lightblue'/>\
         <polyline points='{}' fill='none' stroke='navy'/>{}</svg>",
        band.join(" "),
        pixels(&grid, &mean).join(" "),
        pixels(&x, &y).iter().map(dot).collect::<String>(),
    );
    Ok(std::fs::write(&options.out, svg).map_err(|error| format!("{}: {error}", options.out.display()))?)
}

fn pixels<const N: usize>(x: &Vector<N>, y: &Vector<N>) -> Vec<String> {
    x.to_vec().iter().zip(y.to_vec()).map(|(x, y)| format!("{:.1},{:.1}", x * 80.0, 200.0 - y * 90.0)).collect()
}
