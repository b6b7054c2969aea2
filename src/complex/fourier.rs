//! Fourier transforms along any axis, with NumPy's signs and scales.
use super::transform::{Bins, Fft};
use super::{ComplexTensor, Parts, each_part};
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::{Dtype, Float, Kind, Number};
use crate::error::{Error, Result};
use crate::shape::{AxisOf, Matrices, SameDim, Shape, SignalLength, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use rustfft::FftDirection::{self, Forward, Inverse};

/// One axis of an operand, which is moved to the end for its transform.
struct Along {
    op: &'static str,
    axis: usize,
    kind: Kind,
    /// The length of the transform.
    len: usize,
}

impl Along {
    /// `len` gives that length from the size of the axis.
    fn new(op: &'static str, x: &Value, axis: isize, len: impl FnOnce(usize) -> usize) -> Result<Self> {
        let axis = dims::axis(op, x.dims(), axis)?;
        match len(x.dims()[axis]) {
            0 => Err(Error::invalid_shape(op, x.dims(), "a transform cannot have the length 0")),
            len => Ok(Self { op, axis, kind: x.kind(), len }),
        }
    }

    /// Rows of the compute type, cut or padded with zeros to `size`.
    fn rows(&self, x: &Value, size: usize) -> Result<Value> {
        let (op, last, own) = (self.op, x.rank() - 1, x.dims()[self.axis]);
        let rows = x.swapped(self.axis, last).narrowed(op, last, 0, size.min(own)).widened(op)?;
        if size <= own {
            return Ok(rows);
        }
        let pads: Vec<_> = (0..=last).map(|axis| [0, if axis == last { size - own } else { 0 }]).collect();
        rows.pad(op, &pads, Number::Int(0))
    }

    fn restored(&self, rows: &Value) -> Result<Value> {
        rows.swapped(self.axis, rows.rank() - 1).cast(self.op, self.kind)
    }
}

fn fft(op: &'static str, z: &Parts, axis: isize, len: Option<usize>, direction: FftDirection) -> Result<Parts> {
    let along = Along::new(op, &z[0], axis, |size| len.unwrap_or(size))?;
    let scale = if direction == Inverse { (along.len as f64).recip() } else { 1.0 };
    let transformed = Fft { direction, scale }.of(op, &each_part(z, |part| along.rows(part, along.len))?)?;
    each_part(&transformed, |part| along.restored(part))
}

fn fft2(op: &'static str, z: &Parts, direction: FftDirection) -> Result<Parts> {
    let (kind, wide) = (z[0].require_matrices(op)?.kind(), each_part(z, |part| part.widened(op))?);
    each_part(&fft(op, &fft(op, &wide, -1, None, direction)?, -2, None, direction)?, |part| part.cast(op, kind))
}

pub(super) fn rfft(op: &'static str, x: &Value, axis: isize, len: Option<usize>) -> Result<Parts> {
    let along = Along::new(op, x, axis, |size| len.unwrap_or(size))?;
    let spectrum = Bins { len: along.len, ends: 1.0, inner: 1.0 }.analyse(op, &along.rows(x, along.len)?)?;
    each_part(&spectrum, |part| along.restored(part))
}

pub(super) fn irfft(op: &'static str, z: &Parts, axis: isize, len: Option<usize>) -> Result<Value> {
    let along @ Along { len, .. } = Along::new(op, &z[0], axis, |bins| len.unwrap_or(2 * bins.saturating_sub(1)))?;
    let bins = Bins { len, ends: 1.0 / len as f64, inner: 2.0 / len as f64 };
    along.restored(&bins.synthesize(op, &each_part(z, |part| along.rows(part, len / 2 + 1))?)?)
}

/// [`irfft`], for just as many bins as a signal of `len` has.
pub(super) fn exact_irfft(op: &'static str, z: &Parts, axis: isize, len: usize) -> Result<Value> {
    if z[0].dims()[dims::axis(op, z[0].dims(), axis)?] != len / 2 + 1 {
        return Err(Error::invalid_shape(op, z[0].dims(), format!("a real signal of {len} has {} bins", len / 2 + 1)));
    }
    irfft(op, z, axis, Some(len))
}

impl<S: Shape, E: Float, D: Device, T: Tape> ComplexTensor<S, E, D, T> {
    twins! {
        /// `y[k] = sum of x[j] e^(-2 pi i j k / n)` along an [axis](AxisOf). It needs the feature `fft`, as do the
        /// other transforms.
        #[doc = example!(
            "let z = shapewise::complex::ComplexTensor::from(&dev.tensor([0.0, 1.0, 0.0, 0.0]));"
            "assert_eq!(z.fft(At::<0>).im().array(), [0.0, -1.0, 0.0, 1.0]);"
            "assert_eq!(z.fft(At::<0>).ifft(At::<0>).to_vec(), z.to_vec());"
        )]
        fn fft | try_fft[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Self {
            fft("fft", &self.parts(), axis.position(), None, Forward)
        }

        /// The inverse of [`fft`](Self::fft), which divides by the length.
        fn ifft | try_ifft[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Self {
            fft("ifft", &self.parts(), axis.position(), None, Inverse)
        }

        /// [`fft`](Self::fft) along an axis chosen at run time, which is first cut or padded with zeros to `len`.
        fn fft_along | try_fft_along(&self, axis: isize, len: Option<usize>) -> ComplexTensor<S::Loose, E, D, T> {
            fft("fft", &self.parts(), axis, len, Forward)
        }

        /// [`ifft`](Self::ifft) along an axis chosen at run time, which is first cut or padded with zeros to `len`.
        fn ifft_along | try_ifft_along(&self, axis: isize, len: Option<usize>) -> ComplexTensor<S::Loose, E, D, T> {
            fft("ifft", &self.parts(), axis, len, Inverse)
        }

        /// [`fft`](Self::fft) along each of the last two axes.
        fn fft2 | try_fft2(&self) -> Self where [S: Matrices] {
            fft2("fft2", &self.parts(), Forward)
        }

        /// The inverse of [`fft2`](Self::fft2).
        fn ifft2 | try_ifft2(&self) -> Self where [S: Matrices] {
            fft2("ifft2", &self.parts(), Inverse)
        }

        /// The inverse of [`Tensor::rfft`], for a signal of `len`, since an even length and the next odd one have as
        /// many bins. The imaginary part of the first bin is ignored, and for an even length that of the last.
        fn irfft | try_irfft[P: AxisOf<S, A>, N: SignalLength, const A: isize](&self, axis: P, len: N)
            -> Tensor<P::Resized<N>, E, D, T>
        where [P::Dim: SameDim<N::Bins>] {
            exact_irfft("irfft", &self.parts(), axis.position(), len.size())
        }

        /// [`irfft`](Self::irfft) along an axis chosen at run time, which is first cut or padded to `len / 2 + 1` bins.
        /// The default is the even length that has just these bins.
        fn irfft_along | try_irfft_along(&self, axis: isize, len: Option<usize>) -> Tensor<S::Loose, E, D, T> {
            irfft("irfft", &self.parts(), axis, len)
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The first `n / 2 + 1` bins of the [`fft`](ComplexTensor::fft) of a real signal, whose others mirror them. It
        /// needs the feature `fft`.
        #[doc = example!(
            "let signal = dev.tensor([1.0, 0.0, -1.0, 0.0]);"
            "let spectrum = signal.rfft(At::<0>);"
            "assert_eq!(spectrum.abs().array(), [0.0, 2.0, 0.0]);"
            "assert_eq!(spectrum.irfft(At::<0>, Const::<4>), signal);"
        )]
        /// The length must be one that has these bins:
        /// ```compile_fail
        /// # use shapewise::prelude::*;
        /// let _ = Cpu::default().ones::<Rank1<4>, f32>().rfft(At::<0>).irfft(At::<0>, Const::<6>);
        /// ```
        fn rfft | try_rfft[P: AxisOf<S, A>, const A: isize](&self, axis: P)
            -> ComplexTensor<P::Resized<<P::Dim as SignalLength>::Bins>, E, D, T>
        where [P::Dim: SignalLength, E: Float] {
            rfft("rfft", &self.value, axis.position(), None)
        }

        /// [`rfft`](Self::rfft) along an axis chosen at run time, which is first cut or padded with zeros to `len`.
        fn rfft_along | try_rfft_along(&self, axis: isize, len: Option<usize>) -> ComplexTensor<S::Loose, E, D, T>
        where [E: Float] {
            rfft("rfft", &self.value, axis, len)
        }
    }
}
