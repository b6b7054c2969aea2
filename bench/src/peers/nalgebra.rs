//! Matrices of fixed sizes, on the stack.
use crate::case::{Case, numbers};
use nalgebra::SMatrix;
use std::hint::black_box;

fn centered<const M: usize, const N: usize>(salt: u32) -> SMatrix<f64, M, N> {
    SMatrix::from_row_iterator(numbers(M * N, salt).into_iter().map(|number| f64::from(number - 1.0)))
}

type Matrix<const M: usize, const N: usize> = SMatrix<f64, M, N>;
type System = (Matrix<6, 6>, Matrix<6, 6>, Matrix<3, 6>, Matrix<3, 3>);
type Belief = (Matrix<6, 1>, Matrix<6, 6>);

#[inline(always)]
fn step((f, q, h, r): &System, (x, p): &Belief, z: &Matrix<3, 1>) -> Belief {
    let (x, p) = (f * x, f * p * f.transpose() + q);
    let shared = h * p;
    let gain = shared.transpose() * (shared * h.transpose() + r).try_inverse().unwrap();
    (x + gain * (z - h * x), p - gain * shared)
}

pub fn setup(workload: &str) -> Option<Case> {
    let system: System = (centered(0), Matrix::identity(), centered(1), Matrix::identity());
    let start: Belief = (centered(2), Matrix::identity());
    Some(match workload {
        "compiled_kalman" => {
            let z = centered(3);
            let once = move || step(black_box(&system), black_box(&start), black_box(&z));
            Case::new(once, |(x, p)| x.iter().chain(&p.transpose()).map(|&x| x as f32).collect())
        }
        "scan_kalman" => {
            let sightings: Vec<Matrix<3, 1>> = centered::<1000, 3>(3).row_iter().map(|row| row.transpose()).collect();
            let filter = move || {
                let (system, mut belief) = (black_box(&system), black_box(start));
                let path = black_box(&sightings).iter().map(|z| {
                    belief = step(system, &belief, z);
                    belief.0
                });
                path.collect::<Vec<_>>()
            };
            Case::new(filter, |path| path.iter().flatten().map(|&x| x as f32).collect())
        }
        _ => return None,
    })
}
