//! Burgers' equation `u_t + u u_x = VISCOSITY u_xx` on a circle, by a Fourier method, against its exact solution.
//! `cargo run --example spectral_solver --features fft`
use shapewise::complex::{Complex, ComplexTensor};
use shapewise::prelude::*;
use std::f64::consts::TAU;

const N: usize = 64;
const BINS: usize = N / 2 + 1;
const VISCOSITY: f64 = 0.2;
const STEPS: usize = 200;
const DT: f64 = 0.005;

type Field = Tensor<Rank1<N>, f64>;
type Spectrum = ComplexTensor<Rank1<BINS>, f64>;

/// By the Cole-Hopf transform, from the solution `1.5 + e^(-VISCOSITY t) cos x` of the heat equation.
fn exact(x: &Field, time: f64) -> Field {
    let decay = (-VISCOSITY * time).exp();
    x.sin() * (2.0 * VISCOSITY * decay) / (x.cos() * decay + 1.5)
}

/// `u_t`. A derivative is a product in Fourier space, and the square is one in real space.
fn rate(u: &Spectrum, wavenumbers: &Tensor<Rank1<BINS>, f64>) -> Spectrum {
    let flux = (u.irfft(At::<0>, Const::<N>).square() * 0.5).rfft(At::<0>);
    -Complex::I * flux * wavenumbers - u * wavenumbers.square() * VISCOSITY
}

fn main() {
    let dev = Cpu::default();
    let x: Field = dev.tensor_from_fn((Const,), |[i]| i as f64 * TAU / N as f64);
    let wavenumbers = dev.tensor_from_fn((Const,), |[k]| k as f64);

    let mut u = exact(&x, 0.0).rfft(At::<0>);
    for _ in 0..STEPS {
        // The classical Runge-Kutta method.
        let first = rate(&u, &wavenumbers);
        let second = rate(&(&u + &first * (DT / 2.0)), &wavenumbers);
        let third = rate(&(&u + &second * (DT / 2.0)), &wavenumbers);
        let fourth = rate(&(&u + &third * DT), &wavenumbers);
        u = u + (first + (second + third) * 2.0 + fourth) * (DT / 6.0);
    }

    let time = STEPS as f64 * DT;
    let error = (u.irfft(At::<0>, Const::<N>) - exact(&x, time)).abs().max().item();
    println!("at time {time}, the largest error on {N} points is {error:.1e}");
    assert!(error < 1e-10);
}
