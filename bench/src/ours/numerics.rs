//! Solves, factorizations and transforms. `python/numerics.py` has the same.
use super::centered;
use crate::case::Case;
use shapewise::prelude::*;

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    let wide = |dims: &[usize], salt| centered(dev, dims, salt).to_dtype::<f64>();
    let read = |result: Tensor<DynShape, f64, D>| result.to_dtype::<f32>().to_vec();
    let ones_on_diagonal = |size: usize| dev.ones_of::<_, f64>((size,)).diag_embed();
    Some(match workload {
        // The largest element of each column is off the diagonal, so that rows must be exchanged.
        "solve" => {
            let a = wide(&[1000, 1000], 0) + ones_on_diagonal(1000).roll::<0>(333) * 20.0;
            let b = wide(&[1000, 10], 1);
            Case::new(move || a.solve(&b), read)
        }
        "cholesky_tiny" => {
            let root = wide(&[10_000, 6, 6], 0);
            let a = root.matmul(&root.t()) + ones_on_diagonal(6);
            Case::new(move || a.cholesky(), read)
        }
        "rfft" => {
            let x = centered(dev, &[256, 4096], 0);
            Case::new(move || x.rfft(At::<-1>), |spectrum| [spectrum.re().to_vec(), spectrum.im().to_vec()].concat())
        }
        _ => return None,
    })
}
