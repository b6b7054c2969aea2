//! Matrices of fixed sizes, on the stack.
use crate::case::{Case, numbers};
use nalgebra::SMatrix;
use std::hint::black_box;

fn centered<const M: usize, const N: usize>(salt: u32) -> SMatrix<f64, M, N> {
    SMatrix::from_row_iterator(numbers(M * N, salt).into_iter().map(|number| f64::from(number - 1.0)))
}

pub fn setup(workload: &str) -> Option<Case> {
    let (f, h, x, z) = (centered::<6, 6>(0), centered::<3, 6>(1), centered::<6, 1>(2), centered::<3, 1>(3));
    let (q, r, p) =
        (SMatrix::<f64, 6, 6>::identity(), SMatrix::<f64, 3, 3>::identity(), SMatrix::<f64, 6, 6>::identity());
    let step = move || {
        let (f, q, h, r, x, p, z) = black_box((&f, &q, &h, &r, &x, &p, &z));
        let (x, p) = (f * x, f * p * f.transpose() + q);
        let shared = h * p;
        let gain = shared.transpose() * (shared * h.transpose() + r).try_inverse().unwrap();
        (x + gain * (z - h * x), p - gain * shared)
    };
    (workload == "compiled_kalman")
        .then(|| Case::new(step, |(x, p)| x.iter().chain(&p.transpose()).map(|&x| x as f32).collect()))
}
