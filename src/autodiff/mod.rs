//! The erased tensor, the graph and the backward pass.
mod backward;
mod graph;
mod map;

pub(crate) use backward::{Scope, Step, propagate};
pub(crate) use graph::{Link, next_id};
pub(crate) use map::{Arg, Elementwise};

use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::shape::dims::Dims;

/// A tensor whose shape, element type, device and tape are run-time values. Ops are written on this type, so they
/// are compiled once. Only floats have a history.
#[derive(Clone)]
pub struct Value {
    pub(crate) array: Array,
    pub(crate) link: Link,
}

impl From<Array> for Value {
    #[inline]
    fn from(array: Array) -> Self {
        Self { array, link: Link::default() }
    }
}

impl Value {
    #[inline]
    pub(crate) fn dims(&self) -> &Dims {
        self.array.dims()
    }

    pub(crate) fn rank(&self) -> usize {
        self.dims().len()
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.array.kind()
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        self.array.backend()
    }

    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.link.id().is_some()
    }

    pub(crate) fn detached(&self) -> Self {
        self.array.clone().into()
    }

    pub(crate) fn leaf(&self) -> Self {
        Self { array: self.array.clone(), link: Link::leaf() }
    }

    /// A constant of these sizes, on this value's device and of its element type.
    pub(crate) fn full_of(&self, op: &'static str, dims: &Dims, number: i64) -> Result<Self> {
        Array::full(op, self.backend(), dims, self.kind(), Number::Int(number)).map(Self::from)
    }

    pub(crate) fn full_like(&self, op: &'static str, number: i64) -> Result<Self> {
        self.full_of(op, self.dims(), number)
    }

    /// The result of an op on `operands`. `rule` gives them their shares of the result's gradient; it keeps arrays,
    /// not values, and is written with differentiable ops.
    pub(crate) fn derived(
        array: Array,
        operands: &[&Self],
        rule: impl Fn(&mut Step, Self) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        if !operands.iter().any(|operand| operand.is_traced()) {
            return array.into();
        }
        Self { array, link: Link::new(operands.iter().map(|operand| operand.link.clone()), rule) }
    }

    /// The result of an op on this value alone, which `transpose` takes a gradient back through.
    pub(crate) fn linear(
        &self,
        array: Array,
        transpose: impl Fn(Self) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        self.linear_taking(false, array, transpose)
    }

    /// As [`linear`](Self::linear), for an op that only moves elements, so that `transpose` suits any float type.
    pub(crate) fn moved(&self, array: Array, transpose: impl Fn(Self) -> Result<Self> + Send + Sync + 'static) -> Self {
        self.linear_taking(self.link.takes_unrounded(), array, transpose)
    }

    fn linear_taking(
        &self,
        unrounded: bool,
        array: Array,
        transpose: impl Fn(Self) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        let rule = move |step: &mut Step, gradient| step.give(0, transpose(gradient)?);
        let link = self.is_traced().then(|| Link::taking(unrounded, [self.link.clone()], rule));
        Self { array, link: link.unwrap_or_default() }
    }
}
