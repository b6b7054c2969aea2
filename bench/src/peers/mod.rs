//! The workloads in the other Rust libraries, and in hand-written loops.

/// `case!(read; a = input, .. => result)` makes the inputs once, and times the result.
macro_rules! case {
    ($read:expr; $($x:ident = $input:expr),* => $result:expr) => {{
        $(let $x = $input;)*
        Case::new(move || $result, $read)
    }};
}

mod candle;
mod dfdx;
mod limit;
mod nalgebra;
mod ndarray;

use crate::case::{Case, Square};

pub fn setup(library: &str, workload: &str, square: Square) -> Option<Case> {
    let size = square.of(workload);
    match library {
        "candle" => candle::setup(workload, size),
        "dfdx" => dfdx::setup(workload, size),
        "ndarray" => ndarray::serial(workload, size),
        "ndarray+rayon" => ndarray::parallel(workload, size),
        "nalgebra" => nalgebra::setup(workload),
        "limit" => limit::setup(workload, size),
        _ => panic!("this build has no library {library}"),
    }
}
