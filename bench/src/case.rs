//! What every library's workloads share. `python/worker.py` has the same inputs and the same summary.
use std::hint::black_box;

/// The size of "a square" in `targets.tsv`.
#[derive(Clone, Copy)]
pub struct Square {
    pub rows: usize,
    pub cols: usize,
}

impl Square {
    /// The sizes of the operands of a dense workload.
    pub fn of(self, workload: &str) -> (usize, usize) {
        match workload {
            "mul_16" | "chain_grad_16" => (1, 16),
            "mul_4k" => (1, self.rows * self.cols / 256),
            "mul_64k" => (1, self.rows * self.cols / 16),
            "mul_16m" => (4 * self.rows, 4 * self.cols),
            _ => (self.rows, self.cols),
        }
    }
}

/// Numbers from 0.5 to 1.5, different for each `salt`.
pub fn numbers(len: usize, salt: u32) -> Vec<f32> {
    let hash = |i: usize| (i as u32).wrapping_add(salt * 40_503).wrapping_mul(2_654_435_761);
    (0..len).map(|i| 0.5 + ((hash(i) ^ hash(i) << 13) >> 9) as f32 / (1 << 23) as f32).collect()
}

pub struct Case {
    /// Runs the workload so many times.
    pub run: Box<dyn FnMut(usize)>,
    pub result: Vec<f32>,
}

impl Case {
    /// `run` is timed, with dropping its result. `read` is not.
    pub fn new<R>(mut run: impl FnMut() -> R + 'static, read: impl FnOnce(R) -> Vec<f32>) -> Self {
        let result = read(run());
        Self { run: Box::new(move |count| (0..count).for_each(|_| drop(black_box(run())))), result }
    }

    /// The length, the mean size, and 61 evenly spaced elements.
    pub fn summary(&self) -> String {
        let len = self.result.len();
        let mean = self.result.iter().map(|&x| f64::from(x.abs())).sum::<f64>() / len as f64;
        (0..61).fold(format!("{len} {mean}"), |text, i| format!("{text} {}", self.result[i * (len - 1) / 60]))
    }
}
