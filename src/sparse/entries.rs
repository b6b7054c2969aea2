//! A sparse tensor with its types erased, and the ops that only move or merge its entries.
use super::pattern::{Merge, Pattern, Sources};
use crate::autodiff::{Backward, Because, Call, Op, Spec, Value, apply_in};
use crate::device::{Array, Backend};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::sync::get_or_try_init;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

/// A [`Coo`](super::Coo) without its types. Ops are written on this type, so they are compiled once.
#[derive(Clone)]
pub struct Entries {
    pub(super) pattern: Arc<Pattern>,
    /// `[nnz]`.
    pub(super) values: Value,
    /// A cache of the coalesced values, if the stored entries are not coalesced.
    sums: Arc<OnceLock<Array>>,
}

/// Puts the values of a pattern that is not coalesced in order, and sums those of duplicate entries.
struct Coalesce {
    pattern: Arc<Pattern>,
    kind: Kind,
    /// The cache in [`Entries`]. It is empty under `compile` and `vmap`, where each run of the op has other values.
    kept: Weak<OnceLock<Array>>,
}

impl fmt::Debug for Coalesce {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Coalesce").field(&self.pattern).finish()
    }
}

impl Coalesce {
    fn merge(&self, op: &'static str) -> Result<&Merge> {
        Ok(self.pattern.merge(op)?.expect("the pattern is not coalesced"))
    }

    fn sums(&self, op: &'static str, values: &Array) -> Result<Array> {
        match &self.merge(op)?.sources {
            Sources::Single(order) => values.gather(op, 0, order)?.dense_as(op, self.kind),
            Sources::Several(groups) => {
                // 256 times `true` would wrap to `false` in a byte.
                let wide = if self.kind == Kind::Bool { Kind::I64 } else { self.kind };
                let column = Value::from(values.clone()).cast(op, wide)?;
                let (ones, column) = (column.full_like(op, 1)?, column.unsqueeze(op, 1)?);
                let sums = groups.times(op, ones.array(Because::OpHasRule), column.array(Because::OpHasRule))?;
                Value::from(sums).without(op, AxisSet::one(1))?.array(Because::OpHasRule).dense_as(op, self.kind)
            }
        }
    }
}

impl Op for Coalesce {
    fn name(&self) -> &'static str {
        "coalesce"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([Spec { dims: Dims::filled(1, self.merge(call.name)?.pattern.nnz()), kind: self.kind }])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let sums = || self.sums(call.name, call.array(0));
        Ok(Some([match self.kept.upgrade() {
            Some(kept) => get_or_try_init(&kept, sums)?.clone(),
            None => sums()?,
        }]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let rounded = gradient.cast(pass.name, pass.gradient_spec(0).kind)?;
        pass.give(0, rounded.gathered(pass.name, 0, &self.merge(pass.name)?.targets)?)
    }
}

impl Entries {
    pub(super) fn new(pattern: Arc<Pattern>, values: Value) -> Self {
        Self { pattern, values, sums: Arc::default() }
    }

    pub(super) fn checked(op: &'static str, dims: Dims, indices: &Array, values: &Value) -> Result<Self> {
        Self::on(op, Pattern::checked(op, dims, indices)?, values)
    }

    /// Puts a user's `values` at the positions of `pattern`, after checking their number and their device.
    pub(super) fn on(op: &'static str, pattern: Arc<Pattern>, values: &Value) -> Result<Self> {
        let (indices, given) = (pattern.nnz(), values.require_vector(op)?.dims()[0]);
        if indices != given {
            let rule = format!("there are {indices} indices and {given} values");
            return Err(Error::incompatible(op, pattern.indices.dims(), values.dims(), rule));
        }
        Backend::require_one_memory(op, [&pattern.indices, values.array(Because::ReadOut)].into_iter())?;
        Ok(Self::new(pattern, values.clone()))
    }

    pub(super) fn dims(&self) -> &Dims {
        &self.pattern.dims
    }

    pub(super) fn with_values(&self, values: Value) -> Self {
        Self::new(self.pattern.clone(), values)
    }

    /// Replaces the values with equal ones that have another history, and so keeps the cached sums.
    pub(super) fn relinked(&self, values: Value) -> Self {
        Self { values, ..self.clone() }
    }

    pub(super) fn cast(&self, op: &'static str, kind: Kind) -> Result<Self> {
        Ok(self.with_values(self.values.cast(op, kind)?))
    }

    /// The coalesced entries, which every op starts from. Half types come as `f32`, so that an op rounds only once.
    pub(super) fn summed(&self, op: &'static str) -> Result<Self> {
        let own = self.values.kind();
        let kind = if own.is_float() { own.compute() } else { own };
        let Some(merge) = self.pattern.merge(op)? else { return self.cast(op, kind) };
        let kept = if self.values.is_placeholder() { Weak::new() } else { Arc::downgrade(&self.sums) };
        let values = apply_in(op, Coalesce { pattern: self.pattern.clone(), kind, kept }, [&self.values])?;
        Ok(Self::new(merge.pattern.clone(), values))
    }

    pub(super) fn coalesced_as(&self, op: &'static str, kind: Kind) -> Result<Self> {
        self.summed(op)?.cast(op, kind)
    }

    pub(super) fn transpose(&self, op: &'static str, a: isize, b: isize) -> Result<Self> {
        let mut order: Dims = (0..self.dims().len()).collect();
        order.swap(dims::axis(op, self.dims(), a)?, dims::axis(op, self.dims(), b)?);
        Ok(Self::new(self.pattern.along(op, order.iter().copied())?, self.values.clone()))
    }

    /// The dense sums over a user's `axes`, or over all.
    pub(super) fn sum(&self, axes: Option<&[isize]>, keep: bool) -> Result<Value> {
        let (op, kind) = ("sum", self.values.kind().sum());
        let axes = AxisSet::of(op, self.dims(), axes)?;
        // Duplicates of an integer wrap in their own type first, as they do in the dense form.
        let terms = if kind.is_float() { self.clone() } else { self.summed(op)?.cast(op, kind)? };
        let kept = (0..self.dims().len()).filter(|&axis| !axes.contains(axis));
        let sums = match kept.clone().next() {
            None => terms.values.sum_to(op, &Dims::default(), kind)?,
            Some(_) => Self::new(terms.pattern.along(op, kept)?, terms.values).to_dense(op, kind)?,
        };
        if keep { sums.reshape(op, &self.dims().reduced(axes)) } else { Ok(sums) }
    }

    pub(super) fn zeros(op: &'static str, backend: &Backend, dims: Dims, kind: Kind) -> Result<Self> {
        let none = |sizes: &[usize], kind| Array::full(op, backend, &sizes.into(), kind, Number::Int(0));
        Self::checked(op, dims, &none(&[dims.len(), 0], Kind::I64)?, &none(&[0], kind)?.into())
    }

    pub(super) fn eye(backend: &Backend, size: usize, kind: Kind) -> Result<Self> {
        let op = "eye";
        let diagonal = Value::from(Array::positions(op, backend, size)?).broadcast_to(op, &[2, size][..].into())?;
        let ones = Array::full(op, backend, &Dims::filled(1, size), kind, Number::Int(1))?;
        Ok(Self::new(
            Pattern::coalesced(Dims::filled(2, size), diagonal.array(Because::Discrete).copied_as(op, Kind::I64)?),
            ones.into(),
        ))
    }

    pub(super) fn sent_to(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        let pattern = Pattern::new(*self.dims(), self.pattern.indices.sent_to(op, backend)?);
        Ok(Self::new(pattern, self.values.sent_to(op, backend)?))
    }
}
