//! The positions of the largest and the smallest elements.
use super::reduction::Reduction;
use crate::autodiff::{Batch, Because, Call, Form, Op, Spec, Value, apply};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Kind, Num};
use crate::error::Result;
use crate::shape::dims::AxisSet;
use crate::shape::{Axis, HasAxes, Rank0, ReduceAxes, Reduced, Shape, picked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Argmax or argmin, counted in row-major order over `axes`.
#[derive(Debug, PartialEq)]
pub(crate) struct ArgExtreme {
    pub(crate) reduce_op: ReduceOp,
    pub(crate) axes: AxisSet,
    pub(crate) keep: bool,
}

impl Op for ArgExtreme {
    fn name(&self) -> &'static str {
        if self.reduce_op == ReduceOp::Max { "argmax" } else { "argmin" }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let all = Reduction { op: call.name, x: call.operand(0), axes: self.axes };
        all.require_elements()?;
        Ok([Spec { dims: all.result_dims(self.keep), kind: Kind::I64 }])
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, x) = (call.name, &call.operand(0).detached(Because::OpHasRule));
        let rows = Reduction { op, x, axes: self.axes }.rows()?;
        let positions = Value::from(rows.array(Because::OpHasRule).arg_extreme(op, self.reduce_op)?);
        Ok(Some([positions.reshape(op, &result.dims)?.into_array(Because::OpHasRule)]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axes: batch.axes(self.axes), ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

/// Over some axes, or over all.
fn arg_extreme(x: &Value, op: &'static str, reduce_op: ReduceOp, axes: Option<&[isize]>, keep: bool) -> Result<Value> {
    let axes = AxisSet::of(op, x.dims(), axes)?;
    apply(ArgExtreme { reduce_op, axes, keep }, [x])
}

macro_rules! arg_extremes {
    (
        $extreme:ident $word:literal: $all:ident | $try_all:ident, $over:ident | $try_over:ident,
        $axis:ident | $try_axis:ident, $keep:ident | $try_keep:ident => $whole:literal, $by_row:literal
    ) => {
        twins! {
            #[doc = concat!("The row-major position of the first ", $word, " element, or of the first NaN. An empty axis is an error.")]
            #[doc = arg_extremes!(@example $all, "().item()", $whole)]
            fn $all | $try_all(&self) -> Tensor<Rank0, i64, D> where [E: Num] {
                arg_extreme(&self.value, stringify!($all), ReduceOp::$extreme, None, false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") over [axes](ReduceAxes) picked by name or position.")]
            /// Several axes count as one, in the tensor's own row-major order.
            #[doc = arg_extremes!(@example $over, "(At::<1>).array()", $by_row)]
            fn $over | $try_over[A: ReduceAxes, Places](&self, axes: A) -> Tensor<Reduced<S, A, Places>, i64, D>
            where [S: HasAxes<A::Key, Places>, E: Num] {
                arg_extreme(&self.value, stringify!($all), ReduceOp::$extreme, Some(&picked::<S, A, Places>(&axes, self.value.rank())), A::KEEP)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which is removed.")]
            #[doc = arg_extremes!(@example $axis, "::<1>().array()", $by_row)]
            fn $axis | $try_axis[const A: isize](&self) -> Tensor<S::Removed, i64, D> where [S: Axis<A>, E: Num] {
                arg_extreme(&self.value, stringify!($all), ReduceOp::$extreme, Some(&[A]), false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which stays with size 1.")]
            #[doc = arg_extremes!(@example $keep, "::<1>().to_vec()", $by_row)]
            fn $keep | $try_keep[const A: isize](&self) -> Tensor<S::Kept, i64, D> where [S: Axis<A>, E: Num] {
                arg_extreme(&self.value, stringify!($all), ReduceOp::$extreme, Some(&[A]), true)
            }
        }
    };
    (@example $name:ident, $call:literal, $result:literal) => {
        example!(concat!("assert_eq!(dev.tensor([[1, 2], [4, 3]]).", stringify!($name), $call, ", ", $result, ");"))
    };
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    arg_extremes! {
        Max "largest": argmax | try_argmax, argmax_over | try_argmax_over,
        argmax_axis | try_argmax_axis, argmax_keep | try_argmax_keep => "2", "[1, 0]"
    }

    arg_extremes! {
        Min "smallest": argmin | try_argmin, argmin_over | try_argmin_over,
        argmin_axis | try_argmin_axis, argmin_keep | try_argmin_keep => "0", "[0, 1]"
    }
}
