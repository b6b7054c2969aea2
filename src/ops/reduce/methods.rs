//! Reductions. Half types accumulate in `f32` and round once.
use crate::autodiff::{Call, Form, Op, Spec, Value, apply};
use crate::device::{Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind, Num};
use crate::error::Result;
use crate::ops::Reduction;
use crate::shape::dims::AxisSet;
use crate::shape::{Axis, HasAxes, Rank0, ReduceAxes, Reduced, Shape, picked};
use crate::tape::{NoTape, Tape};
use crate::tensor::{Tensor, example, twins};

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reducer {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    Var { ddof: usize },
    Std { ddof: usize },
    Norm,
    LogSumExp,
    Any,
    All,
}

impl Reducer {
    fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
            Self::Var { .. } => "var",
            Self::Std { .. } => "std",
            Self::Norm => "norm",
            Self::LogSumExp => "logsumexp",
            Self::Any => "any",
            Self::All => "all",
        }
    }

    /// Reduces a user's `axes`, or all. With `keep` they stay, with size 1.
    pub(crate) fn over(self, x: &Value, axes: Option<&[isize]>, keep: bool) -> Result<Value> {
        apply(Reduce { reducer: self, axes: AxisSet::of(self.name(), x.dims(), axes)?, keep }, [x])
    }
}

#[derive(Debug, PartialEq)]
struct Reduce {
    reducer: Reducer,
    axes: AxisSet,
    keep: bool,
}

impl Op for Reduce {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        self.reducer.name()
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        let kind = match self.reducer {
            Reducer::Sum | Reducer::Prod => x.kind().sum(),
            Reducer::Mean if !x.kind().is_float() => Kind::F32,
            _ => x.kind(),
        };
        Ok([Spec { dims: Reduction { op: call.name, x, axes: self.axes }.result_dims(self.keep), kind }])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x) = (call.name, call.operand(0));
        let over = Reduction { op, x, axes: self.axes };
        let kept = match self.reducer {
            Reducer::Sum => over.sum(self.keep)?,
            Reducer::Mean => over.mean()?,
            Reducer::Prod => over.prod()?,
            Reducer::Max => over.require_elements().and_then(|()| over.extreme(ReduceOp::Max))?,
            Reducer::Min => over.require_elements().and_then(|()| over.extreme(ReduceOp::Min))?,
            Reducer::Var { ddof } => over.var(ddof)?,
            Reducer::Std { ddof } => over.std(ddof)?,
            Reducer::Norm => over.norm()?,
            Reducer::LogSumExp => over.logsumexp()?,
            Reducer::Any => over.extreme(ReduceOp::Max)?,
            Reducer::All => over.extreme(ReduceOp::Min)?,
        };
        let dims = over.result_dims(self.keep);
        Ok(Some([if *kept.dims() == dims { kept } else { kept.reshape(op, &dims)? }]))
    }

    /// `compile` keeps the variance as one op, since its kernel is faster than its steps would be when fused.
    fn form(&self, _: &Call) -> Form {
        if matches!(self.reducer, Reducer::Var { .. } | Reducer::Std { .. }) {
            Form::Pure(self.equality())
        } else {
            Form::Opaque
        }
    }
}

/// The four forms of a reduction, each with an example from `input`, the result over all of it, and that by row.
macro_rules! reduction {
    (
        $(#[$doc:meta])*
        $all:ident | $try_all:ident, $over:ident | $try_over:ident,
        $axis:ident | $try_axis:ident, $keep:ident | $try_keep:ident
        ($($arg:ident = $given:literal)?) -> $elem:ty, $tape:ty, where [$($bound:tt)*] $reducer:expr;
        $input:literal => $whole:literal, $by_row:literal
    ) => {
        twins! {
            $(#[$doc])*
            #[doc = reduction!(@example $input, $all, concat!("(", $($given,)? ").item()"), $whole)]
            fn $all | $try_all(&self $(, $arg: usize)?) -> Tensor<Rank0, $elem, D, $tape> where [$($bound)*] {
                $reducer.over(&self.value, None, false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") over [axes](ReduceAxes) picked by name or position.")]
            #[doc = reduction!(@example $input, $over, concat!("(At::<1>", $(", ", $given,)? ").array()"), $by_row)]
            fn $over | $try_over[A: ReduceAxes, Places](&self, axes: A $(, $arg: usize)?) -> Tensor<Reduced<S, A, Places>, $elem, D, $tape>
            where [S: HasAxes<A::Key, Places>, $($bound)*] {
                $reducer.over(&self.value, Some(&picked::<S, A, Places>(&axes, self.value.rank())), A::KEEP)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which is removed.")]
            #[doc = reduction!(@example $input, $axis, concat!("::<1>(", $($given,)? ").array()"), $by_row)]
            fn $axis | $try_axis[const A: isize](&self $(, $arg: usize)?) -> Tensor<S::Removed, $elem, D, $tape>
            where [S: Axis<A>, $($bound)*] {
                $reducer.over(&self.value, Some(&[A]), false)
            }

            #[doc = concat!("[`", stringify!($all), "`](Self::", stringify!($all), ") along axis `A`, which stays with size 1.")]
            #[doc = reduction!(@example $input, $keep, concat!("::<1>(", $($given,)? ").t().array()[0]"), $by_row)]
            fn $keep | $try_keep[const A: isize](&self $(, $arg: usize)?) -> Tensor<S::Kept, $elem, D, $tape>
            where [S: Axis<A>, $($bound)*] {
                $reducer.over(&self.value, Some(&[A]), true)
            }
        }
    };
    (@example $input:literal, $name:ident, $call:expr, $result:literal) => {
        example!(concat!("let x = dev.tensor(", $input, ");") concat!("assert_eq!(x.", stringify!($name), $call, ", ", $result, ");"))
    };
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    reduction! {
        /// The sum. Its rounding error does not grow with the length. Integers and `bool` sum in `i64`, which wraps.
        sum | try_sum, sum_over | try_sum_over, sum_axis | try_sum_axis, sum_keep | try_sum_keep
        () -> E::Sum, T, where [] Reducer::Sum;
        "[[1i32, 2], [3, 4]]" => "10", "[3, 7]"
    }

    reduction! {
        /// The mean, which is NaN for no elements. Integers give `f32`.
        mean | try_mean, mean_over | try_mean_over, mean_axis | try_mean_axis, mean_keep | try_mean_keep
        () -> E::Real, T, where [E: Num] Reducer::Mean;
        "[[1.0, 2.0], [3.0, 4.0]]" => "2.5", "[1.5, 3.5]"
    }

    reduction! {
        /// The product. Its gradient is exact where factors are 0. Integers multiply in `i64`, which wraps.
        prod | try_prod, prod_over | try_prod_over, prod_axis | try_prod_axis, prod_keep | try_prod_keep
        () -> E::Sum, T, where [E: Num] Reducer::Prod;
        "[[1i32, 2], [3, 4]]" => "24", "[2, 12]"
    }

    reduction! {
        /// The largest element, or NaN if there is one. Ties share the gradient evenly. An empty axis is an error.
        max | try_max, max_over | try_max_over, max_axis | try_max_axis, max_keep | try_max_keep
        () -> E, T, where [E: Num] Reducer::Max;
        "[[1, 2], [4, 3]]" => "4", "[2, 4]"
    }

    reduction! {
        /// The smallest element, or NaN if there is one. Ties share the gradient evenly. An empty axis is an error.
        min | try_min, min_over | try_min_over, min_axis | try_min_axis, min_keep | try_min_keep
        () -> E, T, where [E: Num] Reducer::Min;
        "[[1, 2], [4, 3]]" => "1", "[1, 3]"
    }

    reduction! {
        /// The variance, dividing by `n - ddof`: `ddof` is 0 for a population and 1 for a sample. It stays accurate
        /// when the mean is far larger than the standard deviation.
        var | try_var, var_over | try_var_over, var_axis | try_var_axis, var_keep | try_var_keep
        (ddof = "0") -> E, T, where [E: Float] Reducer::Var { ddof };
        "[[1.0, 3.0], [5.0, 11.0]]" => "14.0", "[1.0, 9.0]"
    }

    reduction! {
        /// The square root of [`var`](Self::var). Its gradient is 0 where it is 0.
        std | try_std, std_over | try_std_over, std_axis | try_std_axis, std_keep | try_std_keep
        (ddof = "0") -> E, T, where [E: Float] Reducer::Std { ddof };
        "[[1.0, 7.0], [9.0, 15.0]]" => "5.0", "[3.0, 3.0]"
    }

    reduction! {
        /// The Euclidean norm, which overflows only if the result does. Its gradient is 0 where it is 0.
        norm | try_norm, norm_over | try_norm_over, norm_axis | try_norm_axis, norm_keep | try_norm_keep
        () -> E, T, where [E: Float] Reducer::Norm;
        "[[3.0, 4.0], [0.0, 12.0]]" => "13.0", "[5.0, 12.0]"
    }

    reduction! {
        /// `ln(sum(exp(x)))`, which does not overflow.
        logsumexp | try_logsumexp, logsumexp_over | try_logsumexp_over, logsumexp_axis | try_logsumexp_axis,
        logsumexp_keep | try_logsumexp_keep
        () -> E, T, where [E: Float] Reducer::LogSumExp;
        "[[1000.0, 0.0], [0.0, 2000.0]]" => "2000.0", "[1000.0, 2000.0]"
    }
}

impl<S: Shape, D: Device> Tensor<S, bool, D> {
    reduction! {
        /// Whether any element is true, which is false for no elements.
        any | try_any, any_over | try_any_over, any_axis | try_any_axis, any_keep | try_any_keep
        () -> bool, NoTape, where [] Reducer::Any;
        "[[true, false], [false, false]]" => "true", "[true, false]"
    }

    reduction! {
        /// Whether every element is true, which is true for no elements.
        all | try_all, all_over | try_all_over, all_axis | try_all_axis, all_keep | try_all_keep
        () -> bool, NoTape, where [] Reducer::All;
        "[[true, false], [true, true]]" => "false", "[false, true]"
    }
}
