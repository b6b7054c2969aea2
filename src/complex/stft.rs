//! The short-time Fourier transform, and its inverse.
use super::fourier::{exact_irfft, rfft};
use super::{ComplexTensor, Parts, each_part};
use crate::autodiff::{Because, Elementwise, Value};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::{PadMode, Reduction, col2im, im2col, pad_with, unless_flagged};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::sliding::Sliding;
use crate::shape::{Axis, Dim, Matrices, MaybeVector, SameDim, Shape, SignalLength, Stacked};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// Where the frames of [`Tensor::stft`] lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct StftOptions {
    /// The step from one frame to the next.
    pub hop: usize,
    /// Whether the signal is first reflected by half a window at each end, so that frame `t` is centered on `t * hop`.
    /// By default it is, as in PyTorch.
    pub center: bool,
}

impl StftOptions {
    /// Centered frames, this far apart.
    pub fn new(hop: usize) -> Self {
        Self { hop, center: true }
    }

    /// With this [`center`](Self#structfield.center).
    pub fn center(self, center: bool) -> Self {
        Self { center, ..self }
    }

    /// How a window of `len` slides along a row, and what is added at each end of the signal.
    fn framing(self, op: &'static str, len: usize) -> Result<(Sliding, usize)> {
        if self.hop == 0 {
            return Err(Error::argument(op, "the hop is 0; it must be at least 1"));
        }
        let sliding = Sliding { kernel_size: [1, len], stride: [1, self.hop], padding: [0; 2], dilation: [1; 2] };
        Ok((sliding, if self.center { len / 2 } else { 0 }))
    }
}

fn stft(signal: &Value, window: &Value, options: StftOptions) -> Result<Parts> {
    let (op, size) = ("stft", window.require_vector("stft")?.dims()[0]);
    let (sliding, margin) = options.framing(op, size)?;
    let too_short =
        || Error::incompatible(op, signal.dims(), window.dims(), "the signal must fill a window, of 1 or more");
    let fits = |&(&len, _): &(&usize, _)| len > 0 && (1..=len + 2 * margin).contains(&size);
    let (&len, batch) = signal.dims().split_last().filter(fits).ok_or_else(too_short)?;
    let rows = signal.widened(op)?.reshape(op, &[dims::count(op, batch)?, 1, 1, len])?;
    let patches =
        im2col(op, &pad_with(op, &rows, &[[0; 2], [0; 2], [0; 2], [margin; 2]], PadMode::Reflect)?, sliding, 0.0)?;
    let frames = patches.reshape(op, &[batch, &[size, patches.dims()[5]]].concat())?.t();
    let windowed = Elementwise::new(op, expr!(|x, window| x * window), frames.kind()).of([&frames, window])?;
    each_part(&rfft(op, &windowed, -1, None)?, |part| part.t().cast(op, signal.kind()))
}

/// The sum of `frames`, `[rows, size, count]`, each at its place in a row of `len`.
fn overlap_add(op: &'static str, frames: &Value, sliding: Sliding, len: usize) -> Result<Value> {
    let &[rows, size, count] = &frames.dims()[..] else { unreachable!("it has three axes") };
    let patches = frames.reshape(op, &[rows, 1, 1, size, 1, count])?;
    col2im(op, &patches, sliding, &Dims::from(&[rows, 1, 1, len][..]))?.reshape(op, &[rows, len])
}

/// Marks the samples that no window covers, but for those at either end of the signal, which a tapered window misses
/// whatever the hop is.
fn gaps(op: &'static str, is_lost: &Value) -> Result<Value> {
    if is_lost.is_empty() {
        return Ok(is_lost.clone());
    }
    let at = Value::from(Array::positions(op, is_lost.backend(), is_lost.len())?);
    let furthest = |formula| {
        let kept = Elementwise::new(op, formula, Kind::F64).of([&at, is_lost])?;
        Reduction { op, x: &kept, axes: AxisSet::one(1) }.extreme(ReduceOp::Max)
    };
    let last = furthest(expr!(|at, is_lost| is_lost.equal(1).choose(f64::NEG_INFINITY, at)))?;
    let minus_first = furthest(expr!(|at, is_lost| is_lost.equal(1).choose(f64::NEG_INFINITY, -at)))?;
    let is_gap =
        expr!(|at, is_lost, minus_first, last| (is_lost.equal(1) & at.greater(-minus_first) & at.less(last)).0);
    Elementwise::mask(op, is_gap, Kind::F64).of([&at, is_lost, &minus_first, &last])
}

/// The signal whose frames are nearest to these, in the sense of least squares.
fn istft(z: &Parts, window: &Value, options: StftOptions, len: usize) -> Result<Value> {
    let (op, size, kind) = ("istft", window.require_vector("istft")?.dims()[0], z[0].kind());
    let &[ref batch @ .., _, count] = &z[0].require_matrices(op)?.dims()[..] else { unreachable!("it has two axes") };
    let (sliding, margin) = options.framing(op, size)?;
    let covered = count.checked_sub(1).and_then(|hops| hops.checked_mul(options.hop)?.checked_add(size));
    let covered = covered.ok_or_else(|| Error::invalid_shape(op, z[0].dims(), "it needs one frame or more"))?;
    let frames = exact_irfft(op, &each_part(z, |part| part.widened(op))?, -2, size)?;
    let frames = frames.reshape(op, &[dims::count(op, batch)?, size, count])?;
    // The window is divided by its largest element, so that its squares stay in range.
    let sizes = Elementwise::new(op, expr!(|x| x.abs()), kind.compute()).of([&window.detached(Because::Discrete)])?;
    let top = Reduction { op, x: &sizes, axes: AxisSet::one(0) }.extreme(ReduceOp::Max)?;
    let column = Elementwise::new(op, expr!(|x, top| top.equal(0).choose(0, x / top)), kind.compute());
    let column = column.of([window, &top])?.reshape(op, &[1, size, 1])?;
    let times = |a: &Value, b: &Value| Elementwise::new(op, expr!(|a, b| a * b), kind.compute()).of([a, b]);
    let squares = times(&column, &column)?.stretched(op, &frames.dims().with(0, 1));

    let kept = len.min(covered - margin);
    let summed =
        |frames: &Value| Ok::<_, Error>(overlap_add(op, frames, sliding, covered)?.narrowed(op, 1, margin, kept));
    let (sums, weights) = (summed(&times(&frames, &column)?)?, summed(&squares)?);
    let is_lost = Elementwise::mask(op, expr!(|weight, least| weight.less_equal(least).0), kind.compute());
    let is_lost = is_lost
        .run(&mut [(&weights.detached(Because::Discrete)).into(), (2.0 * kind.compute().epsilon()).powi(2).into()])?;
    let weights = unless_flagged(op, &weights, &gaps(op, &is_lost)?, |op, index| {
        let at = index[index.len() - 1];
        Error::argument(op, format!("every window is 0 at sample {at}, so it is lost; use a smaller hop"))
    })?;
    let signal = expr!(|sum, weight, top, is_lost| is_lost.equal(1).choose(0, sum / weight / top));
    let signal = Elementwise::new(op, signal, kind).of([&sums, &weights, &top, &is_lost])?;
    signal.pad(op, &[[0, 0], [0, len - kept]], Number::Int(0))?.reshape(op, &[batch, &[len]].concat())
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The [`rfft`](Self::rfft) of each whole frame of these signals times `window`, as `[.., bins, frames]`. It
        /// needs the feature `fft`.
        #[doc = example!(
            "let (signal, options) = (dev.normal::<Rank1<40>, f64>(), shapewise::complex::StftOptions::new(4));"
            "let hann = (dev.arange(0.0, 16.0, 1.0) * std::f64::consts::PI / 16.0).sin().square().with_shape::<Rank1<16>>();"
            "let spectrogram = signal.stft(&hann, options);"
            "assert_eq!(spectrogram.re().shape(), (Const::<9>, 11));"
            "shapewise::testing::assert_close!(spectrogram.istft(&hann, options, Const::<40>), signal);"
        )]
        fn stft | try_stft[W: MaybeVector<Len: SignalLength>, U](&self, window: &Tensor<W, E, D, U>, options: StftOptions)
            -> ComplexTensor<Stacked<S::Removed, <W::Len as SignalLength>::Bins, usize>, E, D, Merged<T, U>>
        where [S: Axis<-1>, E: Float, T: Merge<U>] {
            stft(&self.value, &window.value, options)
        }
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    twins! {
        /// The inverse of [`Tensor::stft`], for signals of `len`. Samples at either end that no window reaches are
        /// 0: those past the last frame, and the first if frames are not centered and the window starts with 0.
        /// # Errors
        /// [`Error::InvalidArgument`] if the windows leave a gap between two frames.
        fn istft | try_istft[W: MaybeVector<Len: SignalLength>, U, N: Dim](&self, window: &Tensor<W, E, D, U>, options: StftOptions, len: N)
            -> Tensor<<S::Batch as Shape>::Push<N>, E, D, Merged<T, U>>
        where [S: Matrices<Rows: SameDim<<W::Len as SignalLength>::Bins>>, T: Merge<U>] {
            istft(&self.parts(), &window.value, options, len.size())
        }
    }
}
