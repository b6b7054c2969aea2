//! Sparse tensors through their public API.
mod bad_input;
mod dense_twins;
mod pitfalls;
mod scale;
mod scipy;

use shapewise::prelude::*;
use shapewise::sparse::Coo;

type Matrix<E = f64> = Coo<(usize, usize), E>;

fn matrix<E: Dtype>(entries: &[([usize; 2], E)], rows: usize, cols: usize) -> Matrix<E> {
    Coo::from_entries(&Cpu::default(), entries, (rows, cols))
}

#[track_caller]
fn assert_refused<X: std::fmt::Debug>(result: Result<X, Error>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
