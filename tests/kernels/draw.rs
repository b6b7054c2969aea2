//! Drawing a case, and holding a device to its expected results. `tests/cuda` shares this, and the tests of layers.
use crate::{Dev, twin_devices};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use shapewise::prelude::*;

pub type Dyn<E, T = Traced, D = Cpu> = Tensor<DynShape, E, D, T>;

/// The choices of one case, which follow from its seed.
pub struct Draw(pub Pcg64);

/// Runs `case` with each seed. `KERNEL_CASES` multiplies their number, for a longer or a shorter search.
pub fn cases(count: u64, case: impl Fn(&mut Draw)) {
    let factor = std::env::var("KERNEL_CASES").map_or(1.0, |text| text.parse().unwrap());
    // A pooled buffer may be longer than what is asked for, and its guard further off.
    Cpu::set_pool_limit(0);
    for seed in 0..(count as f64 * factor).ceil() as u64 {
        println!("seed {seed}");
        case(&mut Draw(Pcg64::seed_from_u64(seed)));
    }
}

impl Draw {
    pub fn one_of<X: Copy>(&mut self, choices: &[X]) -> X {
        choices[self.0.random_range(0..choices.len())]
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.0.random_ratio(1, times)
    }

    /// Within 1 of one of `edges`, and at least 1.
    pub fn near(&mut self, edges: &[usize]) -> usize {
        (self.one_of(edges) + self.one_of(&[0, 1, 2])).max(2) - 1
    }

    /// Values from -1 to 1 that `E` holds exactly.
    pub fn operand<E: Float>(&mut self, dims: &[usize]) -> Operand {
        let values = (0..dims.iter().product()).map(|_| self.0.random_range(-1.0..1.0)).collect::<Vec<f64>>();
        let values = Cpu::default().tensor_from_vec(values, DynShape::new(dims)).to_dtype::<E>().to_dtype().to_vec();
        let view =
            self.one_of(&[View::Dense, View::Dense, View::Transposed, View::Transposed, View::Flipped, View::Inset]);
        Operand { dims: dims.to_vec(), values, view }
    }

    /// In one case of four, puts a value that is not finite into one of `operands`.
    pub fn poison(&mut self, operands: &mut [&mut Operand]) {
        if self.one_in(4) {
            let values = &mut operands[self.0.random_range(0..operands.len())].values;
            let anywhere = self.0.random_range(0..values.len());
            let at = self.one_of(&[0, anywhere, values.len() - 1]);
            values[at] = self.one_of(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
    }
}

#[derive(Clone, Copy)]
pub enum View {
    Dense,
    Transposed,
    Flipped,
    /// Its rows are parts of longer ones, whose rest is NaN.
    Inset,
}

pub struct Operand {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
    pub view: View,
}

impl Operand {
    pub fn on<E: Float, D: Device>(&self, dev: &D) -> Dyn<E, Traced, D> {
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
pub fn with_gradients<E: Float, D: Device>(
    result: &Dyn<E, Traced, D>,
    incoming: &Operand,
    operands: &[&Dyn<E, Traced, D>],
) -> Vec<Vec<f64>> {
    let gradients = result.backward_with(&incoming.on::<E, _>(result.device()).detach());
    let all = [result.detach()].into_iter().chain(operands.iter().map(|x| gradients.get_or_zeros(x)));
    all.map(|x| x.to_dtype::<f64>().to_vec()).collect()
}

/// Holds `run` to `want`, within `tolerance` of the largest finite value of each result.
#[track_caller]
pub fn check(want: &[Vec<f64>], tolerance: f64, run: impl Fn(&Dev) -> Vec<Vec<f64>>) {
    let is_same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
    for (level, twins) in twin_devices() {
        let [alone, shared] = twins.each_ref().map(&run);
        assert_eq!(alone.iter().map(Vec::len).collect::<Vec<_>>(), want.iter().map(Vec::len).collect::<Vec<_>>());
        for (result, want) in want.iter().enumerate() {
            let scale = want.iter().filter(|x| x.is_finite()).fold(1.0, |largest, x| x.abs().max(largest));
            for (at, &want) in want.iter().enumerate() {
                let (got, again) = (alone[result][at], shared[result][at]);
                let is_near = is_same(got, want) || (got - want).abs() <= tolerance * scale;
                assert!(is_near, "element {at} of result {result} is {got} at {level}, and not {want}");
                assert!(is_same(got, again), "element {at} of result {result} at {level} differs between two runs");
            }
        }
    }
}

pub const F32: f64 = 1e-5;
pub const F64: f64 = 1e-13;
/// Two roundings.
pub const F16: f64 = 1e-3;
pub const BF16: f64 = 8e-3;
