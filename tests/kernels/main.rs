//! Each CPU kernel against its op's definition: on drawn sizes around its blocks, on views, with NaN and infinity, at
//! every SIMD level, and with the same bits on any number of threads.
mod attention;
mod convolution;
mod elementwise;
#[cfg(target_os = "linux")]
mod guard_pages;
mod normalization;
mod products;
mod recurrent;
mod sorting;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use shapewise::device::SimdLevel;
use shapewise::prelude::*;

type Dyn<E, T = Traced> = Tensor<DynShape, E, Cpu, T>;

/// The choices of one case, which follow from its seed.
struct Draw(Pcg64);

/// Runs `case` with each seed. `KERNEL_CASES` multiplies their number, for a longer search.
fn cases(count: u64, case: impl Fn(&mut Draw)) {
    let factor = std::env::var("KERNEL_CASES").map_or(1, |text| text.parse().unwrap());
    // A pooled buffer may be longer than what is asked for, and its guard further off.
    Cpu::set_pool_limit(0);
    for seed in 0..count * factor {
        println!("seed {seed}");
        case(&mut Draw(Pcg64::seed_from_u64(seed)));
    }
}

impl Draw {
    fn one_of<X: Copy>(&mut self, choices: &[X]) -> X {
        choices[self.0.random_range(0..choices.len())]
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.0.random_ratio(1, times)
    }

    /// Within 1 of one of `edges`, and at least 1.
    fn near(&mut self, edges: &[usize]) -> usize {
        (self.one_of(edges) + self.one_of(&[0, 1, 2])).max(2) - 1
    }

    /// Values from -1 to 1 that `E` holds exactly.
    fn operand<E: Float>(&mut self, dims: &[usize]) -> Operand {
        let values = (0..dims.iter().product()).map(|_| self.0.random_range(-1.0..1.0)).collect::<Vec<f64>>();
        let values = Cpu::default().tensor_from_vec(values, DynShape::new(dims)).to_dtype::<E>().to_dtype().to_vec();
        let view =
            self.one_of(&[View::Dense, View::Dense, View::Transposed, View::Transposed, View::Flipped, View::Inset]);
        Operand { dims: dims.to_vec(), values, view }
    }

    /// In one case of four, puts a value that is not finite into one of `operands`.
    fn poison(&mut self, operands: &mut [&mut Operand]) {
        if self.one_in(4) {
            let values = &mut operands[self.0.random_range(0..operands.len())].values;
            let anywhere = self.0.random_range(0..values.len());
            let at = self.one_of(&[0, anywhere, values.len() - 1]);
            values[at] = self.one_of(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
    }
}

#[derive(Clone, Copy)]
enum View {
    Dense,
    Transposed,
    Flipped,
    /// Its rows are parts of longer ones, whose rest is NaN.
    Inset,
}

struct Operand {
    dims: Vec<usize>,
    values: Vec<f64>,
    view: View,
}

impl Operand {
    fn on<E: Float>(&self, dev: &Cpu) -> Dyn<E> {
        let tensor =
            |values, dims: &[usize]| dev.tensor_from_vec::<_, f64>(values, DynShape::new(dims)).to_dtype::<E>();
        let (dense, (&cols, outer)) = (tensor(self.values.clone(), &self.dims), self.dims.split_last().unwrap());
        let viewed = match self.view {
            View::Transposed if !outer.is_empty() => dense.t().contiguous().t(),
            View::Flipped => dense.flip::<-1>().contiguous().flip::<-1>(),
            View::Inset => {
                let longer = self.values.chunks(cols).flat_map(|row| [&[f64::NAN; 3], row].concat()).collect();
                tensor(longer, &[outer, &[cols + 3]].concat()).narrow(At::<-1>, 3, cols)
            }
            _ => dense,
        };
        viewed.traced()
    }
}

/// The values of `result`, and then the gradient of each operand.
fn with_gradients<E: Float>(result: &Dyn<E>, incoming: &Operand, operands: &[&Dyn<E>]) -> Vec<Vec<f64>> {
    let gradients = result.backward_with(&incoming.on::<E>(result.device()).detach());
    let all = [result.detach()].into_iter().chain(operands.iter().map(|x| gradients.get_or_zeros(x)));
    all.map(|x| x.to_dtype::<f64>().to_vec()).collect()
}

/// Holds `run` to `want`, within `tolerance` of the largest finite value of each result.
#[track_caller]
fn check(want: &[Vec<f64>], tolerance: f64, run: impl Fn(&Cpu) -> Vec<Vec<f64>>) {
    let is_same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
    for level in SimdLevel::available() {
        let [alone, shared] = [1, 3].map(|threads| run(&Cpu::builder().simd(level).threads(threads).build().unwrap()));
        assert_eq!(alone.iter().map(Vec::len).collect::<Vec<_>>(), want.iter().map(Vec::len).collect::<Vec<_>>());
        for (result, want) in want.iter().enumerate() {
            let scale = want.iter().filter(|x| x.is_finite()).fold(1.0, |largest, x| x.abs().max(largest));
            for (at, &want) in want.iter().enumerate() {
                let (got, again) = (alone[result][at], shared[result][at]);
                let is_near = is_same(got, want) || (got - want).abs() <= tolerance * scale;
                assert!(is_near, "element {at} of result {result} is {got} at {level}, and not {want}");
                assert!(is_same(got, again), "element {at} of result {result} at {level} depends on the threads");
            }
        }
    }
}

const F32: f64 = 1e-5;
const F64: f64 = 1e-13;
