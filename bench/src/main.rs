//! One library's side of the benchmark: `shapewise-bench LIBRARY ROWS COLS`. `compare.py` drives it by lines.
//!
//! - `setup WORKLOAD` answers `unsupported`, or numbers that sum up the result, for comparing between libraries.
//! - `time COUNT` runs that workload so many times, and answers the microseconds per run.
#![allow(clippy::type_complexity, reason = "a model's type lists its layers")]
#[cfg(feature = "cuda")]
mod bare;
#[cfg(feature = "burn")]
mod burn;
mod case;
#[cfg(feature = "ours")]
mod ours;
#[cfg(feature = "peers")]
mod peers;

use case::{Case, Square};
use std::time::Instant;

fn setup(library: &str, workload: &str, square: Square) -> Option<Case> {
    match library {
        #[cfg(feature = "ours")]
        "shapewise" => ours::setup(workload, square),
        #[cfg(feature = "cuda")]
        "bare" => bare::setup(workload, square),
        #[cfg(feature = "burn")]
        "burn" => burn::setup(workload, square),
        #[cfg(feature = "peers")]
        _ => peers::setup(library, workload, square),
        #[cfg(not(feature = "peers"))]
        _ => panic!("this build has no library {library}"),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [library, rows, cols] = &args[..] else { return Err("expected LIBRARY ROWS COLS; use bench/run".into()) };
    let square = Square { rows: rows.parse()?, cols: cols.parse()? };
    let mut case = None;
    for line in std::io::stdin().lines() {
        match line?.split_once(' ').ok_or("expected a command and its argument")? {
            ("setup", workload) => {
                drop(case.take());
                case = setup(library, workload, square);
                println!("{}", case.as_ref().map_or("unsupported".into(), Case::summary));
            }
            (_, count) => {
                let (count, start) = (count.parse()?, Instant::now());
                (case.as_mut().ok_or("nothing is set up")?.run)(count);
                println!("{}", start.elapsed().as_secs_f64() * 1e6 / count as f64);
            }
        }
    }
    Ok(())
}
