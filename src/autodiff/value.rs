//! `Value`, a tensor without its type parameters. `ops/value.rs` adds the ops that other ops are built from.
use super::core_ops::broadcast::{BroadcastTo, SumTo};
use super::core_ops::cast::Cast;
use super::graph::leaf::Alias;
use super::{DelayedError, Dependence, History, Link, Rule, Spec, Trace, apply_in};
use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, Dims};
use crate::shape::layout::Layout;
use std::sync::Arc;

/// A tensor whose shape, element type, device and tape are run-time values. Ops are written on this type, so they
/// are compiled once. Only floats have a history.
///
/// A method's argument `op` is the name of the op that the user called, which an error blames.
#[derive(Clone)]
pub struct Value {
    pub(super) array: Array,
    pub(super) history: History,
}

impl From<Array> for Value {
    #[inline]
    fn from(array: Array) -> Self {
        Self { array, history: History::default() }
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

    /// The number of elements.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.array.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.array.is_empty()
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.array.layout()
    }

    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        self.array.is_dense()
    }

    #[inline]
    pub(crate) fn is_placeholder(&self) -> bool {
        self.array.is_placeholder()
    }

    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.array.is_same_view(&other.array)
    }

    /// The `compile` or `vmap` recording that it belongs to, if it is a placeholder.
    pub(crate) fn trace(&self) -> Option<Arc<Trace>> {
        Trace::of(&self.array)
    }

    /// Its number in that recording.
    pub(crate) fn variable(&self) -> Option<usize> {
        self.array.place_in_recording().map(|(_, index)| index)
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec::of(&self.array)
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        self.array.backend()
    }

    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.history.is_live()
    }

    /// See [`Op::takes_wide_gradient`](super::Op::takes_wide_gradient).
    pub(crate) fn takes_wide_gradient(&self) -> bool {
        self.history.node().is_some_and(|node| node.takes_wide_gradient)
    }

    /// Makes a new leaf with these elements. If the pass of an open scope reaches it, that pass fails, since the leaf
    /// has cut off part of its gradient.
    #[inline]
    pub(crate) fn leaf(&self) -> Self {
        self.with_link(Link::leaf(self.history.dependence().cloned().unwrap_or_default(), self.spec(), false))
    }

    /// The id of its node, if it is a leaf.
    #[inline]
    pub(crate) fn leaf_id(&self) -> Option<u64> {
        self.history.node().filter(|node| node.is_leaf).map(|node| node.id)
    }

    /// The id of its node, if it has one.
    pub(crate) fn node_id(&self) -> Option<u64> {
        self.history.node().map(|node| node.id)
    }

    /// Its node, for an edge or for the root of a pass.
    #[inline]
    pub(crate) fn link(&self) -> Link {
        self.history.link()
    }

    /// Its node, if it leads to a leaf.
    #[inline]
    pub(crate) fn link_to_leaves(&self) -> Option<&Link> {
        self.history.link_to_leaves()
    }

    #[inline(always)]
    pub(super) fn linked(array: Array, link: Link) -> Self {
        Self { array, history: link.into() }
    }

    /// These elements with another node, whose rule must account for the history that they had.
    #[inline]
    pub(crate) fn with_link(&self, link: Link) -> Self {
        Self::linked(self.array.clone(), link)
    }

    /// Splits it, for a parameter, which stores the two separately. [`from_parts`](Self::from_parts) joins them again.
    pub(crate) fn into_parts(self) -> (Array, History) {
        (self.array, self.history)
    }

    pub(crate) fn from_parts(array: Array, history: History) -> Self {
        Self { array, history }
    }

    /// Adds `other` to this value's history, so that both get its gradient. `other` has the same sizes and element
    /// type.
    pub(crate) fn also_depending_on(self, other: &History) -> Self {
        match (self.is_traced(), other.is_live()) {
            (_, false) => self,
            (false, true) => Self { history: other.clone(), ..self },
            (true, true) => self.with_link(Alias::of_all([self.link(), other.link()], &self)),
        }
    }

    /// Makes a backward pass by anything in `dependence` fail with `error` when it reaches this value.
    pub(crate) fn with_delayed_error(self, dependence: Dependence, error: DelayedError) -> Self {
        if !(dependence.is_live() && self.kind().is_float()) {
            return self;
        }
        let failing = error.link(dependence, &self).into();
        self.also_depending_on(&failing)
    }

    /// Whether its own node has a rule of type `R`.
    pub(crate) fn is_made_by<R: Rule>(&self) -> bool {
        self.link().node().is_some_and(|node| node.rule_as::<R>().is_some())
    }

    /// A constant of these sizes, on this value's device and of its element type.
    pub(crate) fn full_of(&self, op: &'static str, dims: &Dims, number: i64) -> Result<Self> {
        self.filled(op, self.spec().with_dims(*dims), number)
    }

    /// A constant on this value's device.
    pub(super) fn filled(&self, op: &'static str, Spec { dims, kind }: Spec, number: i64) -> Result<Self> {
        // A compiled function keeps its constants in memory, so there it stores one element and broadcasts it.
        let stored = if self.array.is_placeholder() { Dims::default() } else { dims };
        let full = Self::from(Array::full(op, self.backend(), &stored, kind, Number::Int(number))?);
        if stored == dims {
            return Ok(full);
        }
        Array::bytes_for(op, &dims, kind)?;
        Ok(full.stretched(op, &dims))
    }

    pub(crate) fn full_like(&self, op: &'static str, number: i64) -> Result<Self> {
        self.full_of(op, self.dims(), number)
    }

    /// Converts the elements. Only a conversion between floats keeps the history.
    #[inline]
    pub(crate) fn cast(&self, op: &'static str, kind: Kind) -> Result<Self> {
        if self.kind() == kind { Ok(self.clone()) } else { apply_in(op, Cast { to: kind }, [self]) }
    }

    /// [`cast`](Self::cast), for an owned value.
    #[inline(always)]
    pub(super) fn into_kind(self, op: &'static str, kind: Kind) -> Result<Self> {
        if self.kind() == kind { Ok(self) } else { apply_in(op, Cast { to: kind }, [&{ self }]) }
    }

    /// A half type as `f32`, for an op of several steps that must round only once, and its gradient too.
    pub(crate) fn widened(&self, op: &'static str) -> Result<Self> {
        self.cast(op, self.kind().compute())
    }

    /// Sums down to `dims`, which broadcasts to this value's sizes.
    pub(crate) fn sum_to(&self, op: &'static str, dims: &Dims, kind: Kind) -> Result<Self> {
        if self.dims() == dims {
            self.cast(op, kind)
        } else {
            apply_in(op, SumTo { to: Spec { dims: *dims, kind } }, [self])
        }
    }

    /// A view broadcast to `dims`, which is known to be possible. `broadcast_to` checks it.
    pub(crate) fn stretched(&self, op: &'static str, dims: &Dims) -> Self {
        if self.dims() == dims {
            return self.clone();
        }
        apply_in(op, BroadcastTo { to: *dims }, [self]).expect("a view cannot fail")
    }

    /// Marks this constant as computed from `source` by `op`, which has no derivative. A backward pass that needs that
    /// derivative then fails.
    pub(crate) fn computed_outside(self, op: &'static str, reason: &'static str, source: &Self) -> Self {
        self.with_delayed_error(Dependence::of([source]), DelayedError::NoDerivative { op, reason })
    }

    pub(crate) fn require_scalar(&self, op: &'static str) -> Result<()> {
        match self.array.len() {
            1 => Ok(()),
            _ => Err(Error::invalid_shape(op, self.dims(), "it needs one element; reduce with `sum()` or `mean()`")),
        }
    }

    pub(crate) fn require_vector(&self, op: &'static str) -> Result<&Self> {
        match self.rank() {
            1 => Ok(self),
            _ => Err(Error::invalid_shape(op, self.dims(), "it needs exactly one axis")),
        }
    }

    pub(crate) fn require_matrices(&self, op: &'static str) -> Result<&Self> {
        match self.rank() {
            2.. => Ok(self),
            _ => Err(Error::invalid_shape(op, self.dims(), "it needs two or more axes")),
        }
    }

    /// Checks the sizes against those that a shape type fixes.
    pub(crate) fn having_sizes(self, op: &'static str, sizes: Option<&[Option<usize>]>) -> Result<Self> {
        dims::require_sizes(op, self.dims(), sizes).map(|()| self)
    }
}
