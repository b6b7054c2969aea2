//! Giving the spatial axes new sizes: interpolation, and adaptive pooling. Each works on one axis after another.
use crate::autodiff::{Because, Elementwise, Value, apply_in};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::reduce::argmax::ArgExtreme;
use crate::ops::reduce::reduction::Reduction;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Shape, WithSpatial};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::ops::Range;

/// How [`Tensor::resize`] computes the values between elements. The modes are those of PyTorch's `interpolate`, with
/// no antialiasing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ResizeOptions {
    mode: Mode,
    align_corners: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
}

impl ResizeOptions {
    /// Output `i` is a copy of input `floor(i * old / new)`, as in PyTorch's `nearest`. Unless the size grows by a whole
    /// factor, that shifts the image; [`nearest_exact`](Self::nearest_exact) does not.
    pub fn nearest() -> Self {
        Self { mode: Mode::Nearest, align_corners: false }
    }

    /// Output `i` is a copy of the input that its center lies in, `floor((i + 1/2) * old / new)`, as in Pillow and in
    /// PyTorch's `nearest-exact`.
    #[doc = example!(
        "let x = dev.tensor([[[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]]]);"
        "assert_eq!(x.resize((2,), shapewise::ops::ResizeOptions::nearest_exact()).to_vec(), [1.0, 4.0]);"
    )]
    pub fn nearest_exact() -> Self {
        Self { mode: Mode::NearestExact, align_corners: false }
    }

    /// Linear, bilinear or trilinear, by the number of axes.
    pub fn linear() -> Self {
        Self { mode: Mode::Linear, align_corners: false }
    }

    /// Cubic convolution with `a = -0.75`. It can overshoot the range of its input.
    pub fn cubic() -> Self {
        Self { mode: Mode::Cubic, align_corners: false }
    }

    /// Lines up the centers of the first and last elements, and not their outer edges. It is an error with the nearest
    /// modes.
    pub fn align_corners(self) -> Self {
        Self { align_corners: true, ..self }
    }

    /// Where output `i` lies, in positions of the input.
    fn source(self, i: usize, old: usize, new: usize) -> f64 {
        let (i, old, new) = (i as f64, old as f64, new as f64);
        if self.align_corners { i * (old - 1.0) / (new - 1.0).max(1.0) } else { (i + 0.5) * old / new - 0.5 }
    }
}

/// One spatial axis that changes its size, seen as `[outer, old, inner]`.
struct ResizedAxis {
    op: &'static str,
    x: Value,
    old: usize,
    new: usize,
}

impl ResizedAxis {
    /// `[outer, taps, new, inner]`, where tap `k` of output `i` is the input at `position(k, i)`.
    fn taps(&self, taps: usize, position: &dyn Fn(usize, usize) -> usize) -> Result<Value> {
        let Self { op, ref x, new, .. } = *self;
        let mut all = (0..taps).flat_map(|tap| (0..new).map(move |i| (tap, i)));
        let next = || all.next().map_or(0, |(tap, i)| position(tap, i) as i64);
        let index = Array::from_fn(op, x.backend(), &[dims::count(op, &[taps, new])?][..].into(), next)?;
        x.gathered(op, 1, &index)?.reshape(op, &[x.dims()[0], taps, new, x.dims()[2]])
    }

    /// `[taps, new, 1]` in `f64`, to go with [`taps`](Self::taps).
    fn weights(&self, taps: usize, weight: &dyn Fn(usize, usize) -> f64) -> Result<Value> {
        let Self { op, ref x, new, .. } = *self;
        let mut all = (0..taps * new).map(|at| weight(at / new, at % new));
        Array::from_fn(op, x.backend(), &[taps, new, 1][..].into(), || all.next().unwrap_or(0.0)).map(Value::from)
    }

    /// For each output `i`, the sum over its taps `k`, where `tap(k, i)` is a position and its weight.
    fn weighted(&self, taps: usize, tap: &dyn Fn(usize, usize) -> (usize, f64)) -> Result<Value> {
        let (picked, weights) = (self.taps(taps, &|k, i| tap(k, i).0)?, self.weights(taps, &|k, i| tap(k, i).1)?);
        let (op, first) = (self.op, picked.narrowed(self.op, 1, 0, 1).detached(Because::Discrete));
        // A weight of 0 times infinity must not give NaN. The weights are halved, so that no partial sum overflows.
        let term = Elementwise::new(op, expr!(|x, weight| weight.equal(0).choose(0, x) * (weight * 0.5)), Kind::F64);
        let half = term.summed(&[(&picked).into(), (&weights).into()], AxisSet::one(1))?;
        if self.x.kind() != Kind::F64 {
            return Elementwise::new(op, expr!(|half| half * 2.0), Kind::F64).of([&half])?.cast(op, self.x.kind());
        }
        // Rounded weights do not sum to exactly 1, which shows in `f64`. Where all taps are equal, return their value.
        let differs = Elementwise::new(op, expr!(|x, first| x.not_equal(first).0), Kind::F64);
        let others =
            differs.summed(&[(&picked.detached(Because::Discrete)).into(), (&first).into()], AxisSet::one(1))?;
        let whole =
            expr!(|half, first, others| others.equal(0).choose(first, half * 2.0).differentiated_as(half * 2.0));
        Elementwise::new(op, whole, Kind::F64).of([&half, &first, &others])
    }

    /// Position `k` of the `taps` that surround `source`, within the input, and its distance from `source`.
    fn neighbour(&self, source: f64, k: usize, taps: usize) -> (usize, f64) {
        let position = source.floor() + (k + 1) as f64 - (taps / 2) as f64;
        // The cast takes a position before the start to 0.
        ((position as usize).min(self.old - 1), (source - position).abs())
    }

    /// Each output starts from the nearer of its two neighbours, and so cannot be rounded beyond either.
    fn linear(&self, options: ResizeOptions) -> Result<Value> {
        let Self { op, ref x, old, new } = *self;
        let near_then_far = |i: usize| {
            let [before, after] = [0, 1].map(|k| self.neighbour(options.source(i, old, new), k, 2));
            if before.1 <= after.1 { [before, after] } else { [after, before] }
        };
        let [near, far] = [0, 1].map(|k| self.taps(1, &|_, i| near_then_far(i)[k].0));
        let fraction = self.weights(1, &|_, i| near_then_far(i)[0].1)?.cast(op, x.kind())?;
        Elementwise::new(op, expr!(|near, far, fraction| near.toward(far, fraction)), x.kind())
            .of([&near?, &far?, &fraction])
    }

    fn interpolated(&self, options: ResizeOptions) -> Result<Value> {
        let Self { op, ref x, old, new } = *self;
        match options.mode {
            Mode::Nearest | Mode::NearestExact if new % old == 0 => {
                let (outer, inner) = (x.dims()[0], x.dims()[2]);
                let repeated = [outer, old, new / old, inner];
                x.reshape(op, &[outer, old, 1, inner])?.broadcast_to(op, &repeated[..].into())
            }
            Mode::Nearest => self.taps(1, &|_, i| scaled(i, old, new).0),
            Mode::NearestExact => self.taps(1, &|_, i| scaled(2 * i + 1, old, 2 * new).0),
            Mode::Linear => self.linear(options),
            Mode::Cubic => self.weighted(4, &|k, i| {
                let (position, distance) = self.neighbour(options.source(i, old, new), k, 4);
                (position, cubic_weight(distance))
            }),
        }
    }

    /// The inputs that output `i` of an adaptive pool covers.
    fn window(&self, i: usize) -> Range<usize> {
        scaled(i, self.old, self.new).0..scaled(i + 1, self.old, self.new).1
    }

    fn widest_window(&self) -> usize {
        (0..self.new).map(|i| self.window(i).len()).max().unwrap_or(1)
    }

    /// Tap `k` of a window. A shorter one repeats its last position.
    fn in_window(&self, k: usize, i: usize) -> usize {
        (self.window(i).start + k).min(self.window(i).end - 1)
    }

    fn means(&self) -> Result<Value> {
        let Self { op, ref x, old, new } = *self;
        if old % new == 0 {
            let windows = x.reshape(op, &[x.dims()[0], new, old / new, x.dims()[2]])?;
            return Reduction { op, x: &windows, axes: AxisSet::one(2) }.mean();
        }
        self.weighted(self.widest_window(), &|k, i| {
            let len = self.window(i).len();
            (self.in_window(k, i), if k < len { 1.0 / len as f64 } else { 0.0 })
        })
    }

    /// Gathers at the argmax, so that a tie's gradient goes to the first element alone.
    fn maxima(&self) -> Result<Value> {
        let op = self.op;
        let windows = self.taps(self.widest_window(), &|k, i| self.in_window(k, i))?.permuted(&[0, 2, 3, 1][..].into());
        let best =
            apply_in(op, ArgExtreme { reduce_op: ReduceOp::Max, axes: AxisSet::one(3), keep: true }, [&windows])?;
        windows.gathered(op, 3, best.array(Because::Discrete))
    }
}

/// `i * old / new`, rounded down and rounded up.
fn scaled(i: usize, old: usize, new: usize) -> (usize, usize) {
    let (product, new) = (i as u128 * old as u128, new as u128);
    ((product / new) as usize, product.div_ceil(new) as usize)
}

fn cubic_weight(distance: f64) -> f64 {
    const A: f64 = -0.75;
    if distance <= 1.0 {
        ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0
    } else {
        A * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
    }
}

/// Runs `change` on each spatial axis whose size differs, last axis first. Half types compute in `f32`.
fn each_axis(
    op: &'static str,
    x: &Value,
    size: &[usize],
    change: impl Fn(&ResizedAxis) -> Result<Value>,
) -> Result<Value> {
    if !(1..=3).contains(&size.len()) || x.rank() != size.len() + 2 {
        let rule = "it needs [n, c, ..] with one to three spatial axes, and a new size for each";
        return Err(Error::incompatible(op, x.dims(), size, rule));
    }
    if x.dims()[2..].contains(&0) || size.contains(&0) {
        return Err(Error::incompatible(op, x.dims(), size, "no spatial size may be 0, before or after"));
    }
    let mut y = x.widened(op)?;
    for axis in (2..x.rank()).rev() {
        let (sizes, new) = (*y.dims(), size[axis - 2]);
        if sizes[axis] != new {
            let around = [sizes[..axis].iter().product(), sizes[axis], sizes[axis + 1..].iter().product()];
            // Check that the result fits in memory before computing its indices.
            Array::reserve(op, x.backend(), &sizes.with(axis, new), y.kind())?;
            let resized = ResizedAxis { op, x: y.reshape(op, &around)?, old: sizes[axis], new };
            y = change(&resized)?.reshape(op, &sizes.with(axis, new))?;
        }
    }
    y.cast(op, x.kind())
}

fn resize(x: &Value, size: &[usize], options: ResizeOptions) -> Result<Value> {
    if matches!(options.mode, Mode::Nearest | Mode::NearestExact) && options.align_corners {
        let reason = "`align_corners` goes with the linear and cubic modes, not with nearest";
        return Err(Error::argument("resize", reason));
    }
    each_axis("resize", x, size, |resized| resized.interpolated(options))
}

impl<S: Shape, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Interpolates `[n, c, ..]` to a new `size`, which is a tuple with a size for each of one to three spatial axes.
        #[doc(alias = "interpolate", alias = "upsample")]
        #[doc = example!(
            "use shapewise::ops::ResizeOptions;"
            ""
            "let x = dev.tensor([[[0.0, 4.0]]]);"
            "assert_eq!(x.resize((Const::<4>,), ResizeOptions::nearest()).array(), [[[0.0, 0.0, 4.0, 4.0]]]);"
            "assert_eq!(x.resize((Const::<4>,), ResizeOptions::linear()).array(), [[[0.0, 1.0, 3.0, 4.0]]]);"
        )]
        fn resize | try_resize[Size: Shape](&self, size: Size, options: ResizeOptions) -> Tensor<<S as WithSpatial<Size>>::Output, E, D, T>
        where [S: WithSpatial<Size>] {
            resize(&self.value, &size.to_dyn(), options)
        }

        /// The means of windows that bring `[n, c, ..]` to `size`. Along an axis, output `i` covers the inputs from
        /// `floor(i * old / new)` up to `ceil((i + 1) * old / new)`.
        #[doc = example!("assert_eq!(dev.tensor([[[1.0, 3.0, 7.0]]]).adaptive_avg_pool((Const::<2>,)).array(), [[[2.0, 5.0]]]);")]
        fn adaptive_avg_pool | try_adaptive_avg_pool[Size: Shape](&self, size: Size) -> Tensor<<S as WithSpatial<Size>>::Output, E, D, T>
        where [S: WithSpatial<Size>] {
            each_axis("adaptive_avg_pool", &self.value, &size.to_dyn(), ResizedAxis::means)
        }

        /// The maxima of the windows of [`adaptive_avg_pool`](Self::adaptive_avg_pool). NaN wins, and a tie's gradient
        /// goes to the first element.
        #[doc = example!("assert_eq!(dev.tensor([[[1.0, 3.0, 7.0]]]).adaptive_max_pool((Const::<2>,)).array(), [[[3.0, 7.0]]]);")]
        fn adaptive_max_pool | try_adaptive_max_pool[Size: Shape](&self, size: Size) -> Tensor<<S as WithSpatial<Size>>::Output, E, D, T>
        where [S: WithSpatial<Size>] {
            each_axis("adaptive_max_pool", &self.value, &size.to_dyn(), ResizedAxis::maxima)
        }
    }
}
