//! What an op is. docs/architecture.md adds one, step by step.
use super::{AnyOp, Backward, Batch, Call, Elementwise, Value};
use crate::device::{Array, Backend, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::sliding::Sliding;
use std::any::Any;
use std::fmt::{self, Debug};

/// An operation with `N` results, as a value. Its fields are its attributes, such as an axis or a stride, and a
/// printed graph shows them through `Debug`. Tensors are never attributes: they are the operands of a [`Call`].
///
/// An op has a [`definition`](Self::definition), a [`kernel`](Self::kernel) or both. It has a [`vjp`](Self::vjp)
/// unless it is [`COMPOSITE`](Self::COMPOSITE) or gives no floats. [`apply`](super::apply) runs it.
pub(crate) trait Op<const N: usize = 1>: Debug + Send + Sync + Sized + 'static {
    /// Whether the gradient is simply that of the definition. A traced call then runs the definition, and the graph
    /// holds its steps in place of this op.
    const COMPOSITE: bool = false;

    /// Whether the kernel needs its operands in the host's memory. On a GPU, an op with no definition then has its
    /// operands copied to the CPU and its results copied back.
    const HOST_ONLY: bool = false;

    /// Whether it draws random numbers. It then runs on every call of a compiled function, and for every sample of a
    /// batch, even if its operands are constants.
    const RANDOM: bool = false;

    /// Whether [`vjp`](Self::vjp), in a pass that is not recorded, launches a kernel or reads elements by itself and
    /// not through ops. Inside `compile` or `vmap` the whole rule is then one step.
    const VJP_NEEDS_VALUES: bool = false;

    /// Whether [`vjp`](Self::vjp) runs a user's closure.
    const VJP_CALLS_USER_CODE: bool = false;

    /// Whether its operands may be on different devices, because it launches no kernel.
    const SPANS_DEVICES: bool = false;

    /// [`COMPOSITE`](Self::COMPOSITE), decided for each call. Override it to use `vjp` only where a kernel runs.
    fn is_composite(&self, _call: &Call) -> bool {
        Self::COMPOSITE
    }

    /// The name in errors and in a printed graph.
    fn name(&self) -> &'static str;

    /// The sizes and element type of each result, or the error if the operands do not fit. It runs first, so the
    /// other methods can rely on what it checked.
    fn sizes(&self, call: &Call) -> Result<[Spec; N]>;

    /// The results in terms of simpler ops, which every device can run. `None` if the op is a primitive.
    fn definition(&self, _call: &Call) -> Result<Option<[Value; N]>> {
        Ok(None)
    }

    /// The results as a view, or from a kernel of the operands' device. `None` if the device has none, and then the
    /// definition runs. `results` is what [`sizes`](Self::sizes) gave.
    fn kernel(&self, _call: &mut Call, _results: &[Spec; N]) -> Result<Option<[Array; N]>> {
        Ok(None)
    }

    /// The operands and results whose elements [`vjp`](Self::vjp) reads. They stay in memory as long as the graph.
    fn saves(&self, _call: &Call) -> Saves {
        Saves::NOTHING
    }

    /// The vector-Jacobian product: given the gradient of each result, [give](Backward::give) each operand its share.
    /// Write it with ops on values, and it is differentiable in turn. A result that the loss does not use has zeros.
    fn vjp(&self, pass: &mut Backward, _gradients: [Value; N]) -> Result<()> {
        Err(Error::NoDerivative { op: pass.name, reason: "it has no gradient rule" })
    }

    /// Whether [`vjp`](Self::vjp) also takes the gradient of a half-precision result as `f32`. A broadcast does, so
    /// that its gradient is summed before it is rounded. A view does if its operand does.
    fn takes_wide_gradient(&self, _call: &Call) -> bool {
        false
    }

    /// The batching rule for `vmap`: the results for all samples at once, one sample after another. `None` if the op
    /// must be run once per sample.
    fn batch(&self, _batch: &Batch) -> Result<Option<[Value; N]>> {
        Ok(None)
    }

    /// Tells `compile` which optimizations apply to this op.
    fn form(&self, _call: &Call) -> Form {
        Form::Opaque
    }

    /// The comparison that a pure [`form`](Self::form) needs, with which `compile` merges repeated calls.
    fn equality(&self) -> Equality
    where
        Self: PartialEq,
    {
        Equality(|a, b| a.downcast_ref::<Self>().is_some_and(|a| Some(a) == b.downcast_ref()))
    }

    /// For a [`Form::View`], where its result lies if its operand has this layout. `None` if it needs a copy.
    fn view(&self, _operand: &Layout) -> Option<Layout> {
        None
    }

    /// The device of its results, if that is not its first operand's.
    fn destination(&self) -> Option<&Backend> {
        None
    }
}

/// `==` for ops whose types are erased. It is false unless both have the type that it was made for.
#[derive(Clone, Copy)]
pub(crate) struct Equality(fn(&dyn Any, &dyn Any) -> bool);

impl Equality {
    pub(crate) fn holds(self, a: &dyn AnyOp, b: &dyn AnyOp) -> bool {
        a.rules().zip(b.rules()).is_some_and(|(a, b)| self.0(a.as_any(), b.as_any()))
    }
}

/// What `compile` may assume about an op, in order to merge, fuse or remove it.
#[derive(Clone)]
pub(crate) enum Form {
    /// It assumes nothing. A composite op is replaced by its steps.
    Opaque,
    /// Calls of equal ops on the same operands can be merged. A composite op with this form is not replaced by its
    /// steps, unless it is traced.
    Pure(Equality),
    /// It only validates values, so it is kept even if nothing reads its result.
    Check,
    /// Its result is this operand.
    Alias(usize),
    /// Its result has the elements of its operand, where [`Op::view`] says.
    View,
    /// The formula at every position of `over`, reduced to the sizes of the result.
    Formula { formula: Elementwise, over: Dims, reduce_op: ReduceOp },
    /// As `Pure`: a matrix product, plus an optional bias.
    Product(Equality),
    /// As `Pure`: the outputs of a convolution, from images, filters and an optional bias.
    Convolution(Equality, Sliding),
    /// As `Pure`: the solution of one square system, or with no right side the inverse.
    #[cfg_attr(not(feature = "linalg"), expect(dead_code))]
    Solve(Equality),
    /// As `Pure`: its operands end to end.
    Concat { equality: Equality, axis: usize },
    /// As `Pure`: its operand at a part of the result's dense layout, and `fill` elsewhere.
    Pad { equality: Equality, at: Layout, fill: Number },
    /// Its first operand, with the second written or added at a part of its dense layout.
    Write { at: Layout, adds: bool },
}

impl Form {
    pub(crate) fn is_pure(&self) -> bool {
        self.equality().is_some()
    }

    pub(crate) fn equality(&self) -> Option<Equality> {
        match *self {
            Self::Pure(equality)
            | Self::Product(equality)
            | Self::Convolution(equality, _)
            | Self::Solve(equality)
            | Self::Concat { equality, .. }
            | Self::Pad { equality, .. } => Some(equality),
            Self::Opaque | Self::Check | Self::Alias(_) | Self::View | Self::Formula { .. } | Self::Write { .. } => {
                None
            }
        }
    }
}

/// The sizes and element type of a value. It prints as `f32[2, 3]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(crate) dims: Dims,
    pub(crate) kind: Kind,
}

impl Spec {
    #[inline]
    pub(crate) fn of(array: &Array) -> Self {
        Self { dims: *array.dims(), kind: array.kind() }
    }

    /// The same element type with other sizes.
    pub(crate) fn with_dims(self, dims: Dims) -> Self {
        Self { dims, ..self }
    }

    /// The same sizes with another element type.
    pub(crate) fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

impl Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.kind, self.dims)
    }
}

/// Which operands (of the first 64) and results to save for the backward pass: `Saves::NOTHING.operand(0).result(0)`.
#[derive(Clone, Copy)]
pub(crate) struct Saves {
    /// Bit `i` stands for operand `i`.
    pub(super) operands: u64,
    pub(super) results: u64,
}

impl Saves {
    pub(crate) const NOTHING: Self = Self { operands: 0, results: 0 };
    /// Saves every operand, even past the first 64.
    pub(crate) const ALL_OPERANDS: Self = Self { operands: u64::MAX, results: 0 };
    pub(crate) const EVERYTHING: Self = Self { operands: u64::MAX, results: u64::MAX };

    pub(crate) fn operand(self, operand: usize) -> Self {
        Self { operands: self.operands | 1 << operand, ..self }
    }

    pub(crate) fn result(self, result: usize) -> Self {
        Self { results: self.results | 1 << result, ..self }
    }

    /// For a product of two operands, where the gradient of each reads only the other.
    pub(crate) fn other_factor(call: &Call) -> Self {
        (0..2).filter(|&own| call.operand(own).is_traced()).fold(Self::NOTHING, |saves, own| saves.operand(1 - own))
    }

    #[inline]
    pub(super) fn has_operand(self, operand: usize) -> bool {
        self.operands >> operand.min(u64::BITS as usize - 1) & 1 == 1
    }

    #[inline]
    pub(super) fn has_result(self, result: usize) -> bool {
        self.results >> result.min(u64::BITS as usize - 1) & 1 == 1
    }
}
