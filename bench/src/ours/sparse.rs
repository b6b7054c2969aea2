use crate::case::{Case, numbers};
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use std::collections::BTreeSet;

/// A square matrix with the first `nnz` distinct positions of SplitMix64. python/sparse_peers.py has the same.
fn matrix<D: Device>(dev: &D, size: usize, nnz: usize, salt: u32) -> Coo<(usize, usize), f32, D> {
    let (mut positions, mut state) = (BTreeSet::new(), u64::from(salt));
    while positions.len() < nnz {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let hash = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        positions.insert((hash ^ hash >> 31) as usize % (size * size));
    }
    let entries: Vec<_> = positions.iter().map(|at| [at / size, at % size]).zip(numbers(nnz, salt)).collect();
    Coo::from_entries(dev, &entries, (size, size))
}

pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    Some(match workload {
        "sparse_kron" => {
            let [a, b] = [0, 1].map(|salt| matrix(dev, 1_000, 2_000, salt));
            // A product with a vector depends on the indices as well as on the values.
            let probe = dev.tensor_from_vec(numbers(1_000_000, 2), (1_000_000,));
            Case::new(move || a.kron(&b), |result| result.matmul(&probe).to_vec())
        }
        "sparse_matmul" => {
            let a = matrix(dev, 100_000, 1_000_000, 0);
            let x = dev.tensor_from_vec(numbers(100_000 * 32, 1), (100_000, 32));
            Case::new(move || a.matmul(&x), |result| result.to_vec())
        }
        _ => return None,
    })
}
