//! Which entries meet in an elementwise op. The formulas are those of dense tensors.
use super::dense::{pick, unravel};
use super::entries::Entries;
use super::host;
use super::pattern::{Pattern, all_sums, scaled};
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::fallible;
use crate::shape::dims::{self, Dims};
use std::sync::Arc;

/// What a sparse tensor is combined with.
pub enum Side<'a> {
    Sparse(&'a Entries),
    Dense(Arg<'a>),
}

/// The positions that an op between two sparse tensors stores.
#[derive(Clone, Copy)]
pub(super) enum Stores {
    Either,
    Both,
}

impl Entries {
    pub(super) fn zip(&self, op: &'static str, formula: Elementwise, stores: Stores, other: Side) -> Result<Self> {
        let rhs = match other {
            Side::Sparse(rhs) => return self.zip_sparse(op, formula, stores, rhs),
            Side::Dense(rhs) => rhs,
        };
        let Some(dense) = rhs.value() else {
            let lhs = self.summed(op)?;
            return Ok(lhs.with_values(formula.run(&mut [Arg::Shared(&lhs.values), rhs])?));
        };
        let lhs = self.stretched(op, &dims::broadcast(op, self.dims(), dense.dims())?)?;
        let mut rhs = pick(op, &lhs.pattern.within(op, dense.dims())?, dense)?;
        Ok(lhs.with_values(formula.run(&mut [Arg::Shared(&lhs.values), Arg::Spare(&mut rhs)])?))
    }

    /// Coalesces the entries, and repeats them along the axes that broadcast to `dims`.
    fn stretched(&self, op: &'static str, dims: &Dims) -> Result<Self> {
        let summed = self.summed(op)?;
        let (nnz, added) = (summed.pattern.nnz(), dims.len() - self.dims().len());
        if dims == self.dims() {
            return Ok(summed);
        }
        let stretches = |axis: usize| axis < added || self.dims()[axis - added] == 1;
        let copies: Dims = (0..dims.len()).map(|axis| if stretches(axis) { dims[axis] } else { 1 }).collect();
        // These are sizes of the dense side, so their product fits.
        let count = if nnz == 0 { 0 } else { copies.elements() };
        Array::reserve(op, self.values.backend(), &[dims.len(), nnz, count], Kind::I64)?;
        let own = Value::from(summed.pattern.indices.clone());
        let own = Value::concat(op, &[&own.full_of(op, &[added, nnz][..].into(), 0)?, &own], 0)?;
        let indices = all_sums(op, &own, &unravel(op, &own, &copies, count, |position| position)?.into())?;
        let values = summed.values.unsqueeze(op, 1)?.broadcast_to(op, &[nnz, count][..].into())?;
        Ok(Self::new(Pattern::new(*dims, indices), values.reshape(op, &[nnz * count])?))
    }

    fn zip_sparse(&self, op: &'static str, formula: Elementwise, stores: Stores, rhs: &Self) -> Result<Self> {
        if self.dims() != rhs.dims() {
            return Err(Error::incompatible(op, self.dims(), rhs.dims(), "two sparse tensors need equal shapes"));
        }
        let (a, b) = (self.summed(op)?, rhs.summed(op)?);
        if Arc::ptr_eq(&a.pattern, &b.pattern) {
            return Ok(a.with_values(formula.of([&a.values, &b.values])?));
        }
        let (indices, mut left, mut right) = match stores {
            Stores::Either => a.union(op, &b)?,
            Stores::Both => {
                let [left, right] = a.pattern.pairs(op, &b.pattern, self.dims().len())?;
                let indices = a.pattern.indices.gather(op, 1, &left)?;
                (indices, a.values.gathered(op, 0, &left)?, b.values.gathered(op, 0, &right)?)
            }
        };
        let values = formula.run(&mut [Arg::Spare(&mut left), Arg::Spare(&mut right)])?;
        Ok(Self::new(Pattern::coalesced(*self.dims(), indices), values))
    }

    /// The positions that either of two coalesced tensors stores, and the elements of each there.
    fn union(&self, op: &'static str, other: &Self) -> Result<(Array, Value, Value)> {
        let (a, b, backend) = (self.pattern.host(op)?, other.pattern.host(op)?, self.values.backend());
        let (mut places, mut sources) = (
            [fallible::with_capacity(op, a.len)?, fallible::with_capacity(op, b.len)?],
            fallible::with_capacity(op, a.len + b.len)?,
        );
        for (ranges, place) in a.matching_entries(&b, a.rank).zip(0..) {
            places.iter_mut().zip(&ranges).for_each(|(places, range)| places.extend(range.clone().map(|_| place)));
            sources.push(if ranges[0].is_empty() { a.len + ranges[1].start } else { ranges[0].start } as i64);
        }
        let both = [&self.pattern.indices, &other.pattern.indices];
        let both = Array::concat(op, &both, 1, &[a.rank, a.len + b.len][..].into(), Kind::I64)?;
        let scattered = |side: &Self, places: &[i64]| {
            side.values.scattered(op, 0, &host::vector(op, backend, places)?, &Dims::filled(1, sources.len()))
        };
        let indices = both.gather(op, 1, &host::vector(op, backend, &sources)?)?;
        Ok((indices, scattered(self, &places[0])?, scattered(other, &places[1])?))
    }
}

impl Pattern {
    /// Where each entry falls in a tensor of `dims`, which broadcast to this pattern's.
    fn within(self: &Arc<Self>, op: &'static str, dims: &Dims) -> Result<Arc<Self>> {
        if *dims == self.dims {
            return Ok(self.clone());
        }
        let trailing = self.indices.layout().sliced(0, self.dims.len() - dims.len(), dims.len(), 1);
        let indices = scaled(op, &self.indices.view(trailing), dims.iter().map(|&size| i64::from(size != 1)))?;
        Ok(Self::new(*dims, indices.into_array(Because::Discrete)))
    }

    /// The left and the right entry of every pair that agrees on the `leading` axes. Both patterns are coalesced.
    pub(super) fn pairs(&self, op: &'static str, other: &Self, leading: usize) -> Result<[Array; 2]> {
        let (a, b) = (self.host(op)?, other.host(op)?);
        let count = a
            .matching_entries(&b, leading)
            .fold(0usize, |count, [a, b]| count.saturating_add(a.len().saturating_mul(b.len())));
        let (mut left, mut right) = (fallible::with_capacity(op, count)?, fallible::with_capacity(op, count)?);
        for [a, b] in a.matching_entries(&b, leading) {
            for entry in a {
                left.extend(std::iter::repeat_n(entry as i64, b.len()));
                right.extend(b.clone().map(|entry| entry as i64));
            }
        }
        Ok([host::vector(op, self.backend(), &left)?, host::vector(op, self.backend(), &right)?])
    }
}
