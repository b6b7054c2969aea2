//! Ops that walk along one axis: running sums, and the position of an extreme.
use super::reduce::Reduction;
use crate::autodiff::Value;
use crate::device::{Device, Fold};
use crate::dtype::{Dtype, Num};
use crate::error::Result;
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{Axis, DynShape, Rank0, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

impl Value {
    fn cumsum(&self, axis: isize) -> Result<Self> {
        let (op, kind) = ("cumsum", self.kind().sum());
        let position = dims::axis(op, self.dims(), axis)?;
        let array = self.array.cumsum(op, position, kind)?.dense_as(op, kind)?;
        let reversed = AxisSet::one(position);
        Ok(self.linear(array, move |gradient| Ok(gradient.flipped(reversed).cumsum(axis)?.flipped(reversed))))
    }

    /// Along one axis, or in row-major order over all.
    fn position(&self, op: &'static str, extreme: Fold, axis: Option<isize>, keep: bool) -> Result<Self> {
        Reduction::run(op, &self.detached(), axis.as_ref().map(std::slice::from_ref), keep, |over| {
            over.require_elements()?;
            let Reduction { x, axes, .. } = over;
            let (kept, len) = (x.dims().reduced(axes), x.dims().elements_along(axes));
            let order: Dims = (0..x.rank()).filter(|&axis| !axes.contains(axis)).chain(axes.iter()).collect();
            let rows = x.permuted(&order).reshape(op, &[kept.elements(), len])?;
            Self::from(rows.array.position(op, extreme)?).reshape(op, &kept)
        })
    }
}

macro_rules! positions {
    (
        $extreme:ident $word:literal: $all:ident | $try_all:ident, $axis:ident | $try_axis:ident, $keep:ident | $try_keep:ident,
        $along:ident | $try_along:ident, $along_keep:ident | $try_along_keep:ident => $whole:literal, $by_row:literal
    ) => {
        twins! {
            #[doc = concat!("The row-major position of the first ", $word, " element, or of the first NaN. An empty axis is an error.")]
            #[doc = positions!(@example $all, "().item()", $whole)]
            fn $all | $try_all(&self) -> Tensor<Rank0, i64, D> where [E: Num] {
                self.value.position(stringify!($all), Fold::$extreme, None, false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which is removed.")]
            #[doc = positions!(@example $axis, "::<1>().array()", $by_row)]
            fn $axis | $try_axis[const A: isize](&self) -> Tensor<S::Removed, i64, D> where [S: Axis<A>, E: Num] {
                self.value.position(stringify!($all), Fold::$extreme, Some(A), false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which stays with size 1.")]
            #[doc = positions!(@example $keep, "::<1>().to_vec()", $by_row)]
            fn $keep | $try_keep[const A: isize](&self) -> Tensor<S::Kept, i64, D> where [S: Axis<A>, E: Num] {
                self.value.position(stringify!($all), Fold::$extreme, Some(A), true)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along an axis chosen at run time, which is removed.")]
            #[doc = positions!(@example $along, "(-1).to_vec()", $by_row)]
            fn $along | $try_along(&self, axis: isize) -> Tensor<DynShape, i64, D> where [E: Num] {
                self.value.position(stringify!($all), Fold::$extreme, Some(axis), false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along an axis chosen at run time, which stays with size 1.")]
            #[doc = positions!(@example $along_keep, "(-1).dims()", "[2, 1]")]
            fn $along_keep | $try_along_keep(&self, axis: isize) -> Tensor<DynShape, i64, D> where [E: Num] {
                self.value.position(stringify!($all), Fold::$extreme, Some(axis), true)
            }
        }
    };
    (@example $name:ident, $call:literal, $result:literal) => {
        example!(concat!("assert_eq!(dev.tensor([[1, 2], [4, 3]]).", stringify!($name), $call, ", ", $result, ");"))
    };
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Running sums along axis `A`. Integers and `bool` sum in `i64`, which wraps.
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0, 3.0]).cumsum::<0>().array(), [1.0, 3.0, 6.0]);")]
        fn cumsum | try_cumsum[const A: isize](&self) -> Tensor<S, E::Sum, D, T> where [S: Axis<A>] {
            self.value.cumsum(A)
        }

        /// [`cumsum`](Self::cumsum) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[1.0, 2.0], [3.0, 4.0]]).cumsum_along(0).array(), [[1.0, 2.0], [4.0, 6.0]]);")]
        fn cumsum_along | try_cumsum_along(&self, axis: isize) -> Tensor<S, E::Sum, D, T> {
            self.value.cumsum(axis)
        }
    }

    positions! {
        Max "largest": argmax | try_argmax, argmax_axis | try_argmax_axis, argmax_keep | try_argmax_keep,
        argmax_along | try_argmax_along, argmax_along_keep | try_argmax_along_keep => "2", "[1, 0]"
    }

    positions! {
        Min "smallest": argmin | try_argmin, argmin_axis | try_argmin_axis, argmin_keep | try_argmin_keep,
        argmin_along | try_argmin_along, argmin_along_keep | try_argmin_along_keep => "0", "[0, 1]"
    }
}
