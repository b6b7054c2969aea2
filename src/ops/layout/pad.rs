//! Lengthening axes at their ends, with a constant or with the tensor's own elements.
use super::slice::{AxisRange, AxisRanges, TakeSlice, sliced_layout};
use crate::autodiff::{Backward, Batch, Call, Form, Op, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims, PerAxis};
use crate::shape::layout::Layout;
use crate::shape::{AxisOf, Dim, Plus, Shape, Sum};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

fn padded_dims(op: &'static str, dims: &Dims, pads: &[[usize; 2]]) -> Result<Dims> {
    if pads.len() != dims.len() {
        let rule = format!("give one [before, after] pair per axis, not {}", pads.len());
        return Err(Error::invalid_shape(op, dims, rule));
    }
    let padded = |(&len, &[before, after]): (&usize, &[usize; 2])| len.saturating_add(before).saturating_add(after);
    let padded: Dims = dims.iter().zip(pads).map(padded).collect();
    dims::count(op, &padded)?;
    Ok(padded)
}

/// Padding with a constant.
#[derive(Debug, PartialEq)]
pub(crate) struct Pad {
    /// `[before, after]` for each axis.
    pub(crate) pads: Vec<[usize; 2]>,
    pub(crate) fill: Number,
}

impl Pad {
    /// Where an operand of these sizes lies in the result.
    fn region(&self, dims: &Dims) -> AxisRanges {
        dims.iter().zip(&self.pads).map(|(&len, &[start, _])| AxisRange::contiguous(start, len)).collect()
    }
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        Ok([x.spec().with_dims(padded_dims(call.name, x.dims(), &self.pads)?)])
    }

    fn kernel(&self, call: &mut Call, [padded]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        let region = sliced_layout(&self.region(x.dims()), Layout::dense(&padded.dims));
        Ok(Some([x.embedded(call.name, &padded.dims, region, self.fill)?]))
    }

    fn takes_wide_gradient(&self, call: &Call) -> bool {
        call.operand(0).takes_wide_gradient()
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let region = self.region(&pass.gradient_spec(0).dims);
        pass.give(0, apply_in(pass.name, TakeSlice { region }, [&gradient])?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { pads: [&[[0, 0]], &self.pads[..]].concat(), fill: self.fill })
    }

    fn form(&self, call: &Call) -> Form {
        let [padded] = self.sizes(call).expect("it has run before");
        let at = sliced_layout(&self.region(call.operand(0).dims()), Layout::dense(&padded.dims));
        Form::Pad { equality: self.equality(), at, fill: self.fill }
    }
}

/// How padding continues an axis with its own elements. Each variant shows `a b c` with two more on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `c b a b c b a`.
    Reflect,
    /// `a a a b c c c`, which PyTorch calls `replicate`.
    Edge,
    /// `b c a b c a b`, which PyTorch calls `circular`.
    Wrap,
}

impl PadMode {
    /// The index, among `len` elements, whose value is copied to `position`, which may lie outside them.
    fn source(self, position: i64, len: i64) -> i64 {
        match self {
            Self::Edge => position.clamp(0, len - 1),
            Self::Wrap => position.rem_euclid(len),
            Self::Reflect => len - 1 - (position.rem_euclid((2 * (len - 1)).max(1)) - (len - 1)).abs(),
        }
    }
}

pub(crate) fn pad_with(op: &'static str, x: &Value, pads: &[[usize; 2]], mode: PadMode) -> Result<Value> {
    let padded = padded_dims(op, x.dims(), pads)?;
    Array::reserve(op, x.backend(), &padded, x.kind())?;
    (0..x.rank()).rev().filter(|&axis| pads[axis] != [0, 0]).try_fold(x.clone(), |x, axis| {
        let (len, mut positions) = (x.dims()[axis] as i64, -(pads[axis][0] as i64)..);
        if len == 0 {
            return Err(Error::invalid_shape(op, x.dims(), format!("axis {axis} has no element to continue from")));
        }
        let next = || mode.source(positions.next().unwrap_or(0), len);
        x.gathered(op, axis, &Array::from_fn(op, x.backend(), &Dims::filled(1, padded[axis]), next)?)
    })
}

/// What [`pad_over`](Tensor::pad_over) fills the new positions with: a number of the element type `E`, or a [`PadMode`].
#[diagnostic::on_unimplemented(message = "cannot pad `{E}` with `{Self}`", label = "give an `{E}` or a `PadMode`")]
pub trait Fill<E> {
    #[doc(hidden)]
    fn filling(self) -> Filling<E>;
}

pub enum Filling<E> {
    Constant(E),
    Mode(PadMode),
}

impl<E: Dtype> Fill<E> for E {
    fn filling(self) -> Filling<E> {
        Filling::Constant(self)
    }
}

impl<E: Dtype> Fill<E> for PadMode {
    fn filling(self) -> Filling<E> {
        Filling::Mode(self)
    }
}

fn pad_axis<E: Dtype>(x: &Value, axis: isize, pad: [usize; 2], fill: impl Fill<E>) -> Result<Value> {
    let op = "pad";
    let pads = PerAxis::filled(x.rank(), [0; 2]).with(dims::axis(op, x.dims(), axis)?, pad);
    match fill.filling() {
        Filling::Constant(number) => x.pad(op, &pads, number.to_number()),
        Filling::Mode(mode) => pad_with(op, x, &pads, mode),
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Surrounds the tensor with `value`, by one `[before, after]` pair per axis, first axis first.
        /// [`pad_over`](Self::pad_over) keeps sizes and names in the type.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).pad(&[[1, 2]], 0).to_vec(), [0, 1, 2, 0, 0]);")]
        fn pad | try_pad(&self, pads: &[[usize; 2]], value: E) -> Tensor<S::Loose, E, D, T> {
            self.value.pad("pad", pads, value.to_number())
        }

        /// As [`pad`](Self::pad), with the tensor's own elements. A pad may be wider than its axis.
        #[doc = example!("assert_eq!(dev.tensor([1, 2, 3]).pad_with(&[[2, 1]], shapewise::ops::PadMode::Reflect).to_vec(), [3, 2, 1, 2, 3, 2]);")]
        fn pad_with | try_pad_with(&self, pads: &[[usize; 2]], mode: PadMode) -> Tensor<S::Loose, E, D, T> {
            pad_with("pad_with", &self.value, pads, mode)
        }

        /// Lengthens one [axis](AxisOf) by `before` positions at its start and `after` at its end. `fill` is a number
        /// or a [`PadMode`].
        #[doc = example!(
            "let x = dev.tensor([1, 2]);"
            "assert_eq!(x.pad_over(At::<0>, Const::<1>, Const::<0>, 9).array(), [9, 1, 2]);"
            "assert_eq!(x.pad_over(At::<0>, 1, 1, shapewise::ops::PadMode::Edge).to_vec(), [1, 1, 2, 2]);"
        )]
        fn pad_over | try_pad_over[P: AxisOf<S, A>, Before: Plus<After>, After: Dim, const A: isize](
            &self, axis: P, before: Before, after: After, fill: impl Fill<E>,
        ) -> Tensor<P::Changed<Sum<P::Dim, Sum<Before, After>>>, E, D, T>
        where [P::Dim: Plus<Sum<Before, After>>] {
            pad_axis(&self.value, axis.position(), [before.size(), after.size()], fill)
        }
    }
}
