//! The contraction of two factors, as one matrix product or one pass of elementwise products.
use super::labels::{Factor, LabelSet, Labels, Sizes};
use super::pattern::Label;
use crate::autodiff::{Elementwise, Value};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::MAX_RANK;
use crate::shape::dims::{AxisSet, Dims, sort_axes};
use std::cmp::Reverse;

/// With fewer rows than this in each, a batch of products is slower than a copy and one tall product.
const MIN_ROWS: usize = 16;

/// One step of an `einsum`.
pub(super) struct Contraction<'a> {
    pub(super) sizes: &'a Sizes,
    /// The labels that the result or a later step needs. The others are in both factors, and are summed over.
    pub(super) kept: LabelSet,
    /// The result's labels, whose order the product follows where that costs nothing.
    pub(super) wanted: &'a [Label],
    pub(super) kind: Kind,
}

impl Contraction<'_> {
    pub(super) fn of(&self, a: &Factor, b: &Factor) -> Result<Factor> {
        let (all, shared) = (a.set() | b.set(), a.set() & b.set());
        let is_single = |labels: LabelSet| labels.iter().all(|label| self.sizes[label] == 1);
        // With nothing to sum, or with only dot products, a matrix product would reuse no element, and so be no faster.
        if (is_single(shared - self.kept) || is_single(all - shared)) && all.iter().count() <= MAX_RANK {
            return self.elementwise(a, b);
        }
        match (all - shared).among(self.wanted).last() {
            Some(&last) if a.set().contains(last) && !(b.set() - shared).is_empty() => self.as_matrices(b, a),
            _ => self.as_matrices(a, b),
        }
    }

    /// `labels` in the order of the result, and then those that it lacks in the order of `others`.
    fn in_wanted_order(&self, labels: LabelSet, others: &[Label]) -> Labels {
        let mut order = labels.among(self.wanted);
        order.extend((labels - LabelSet::of(self.wanted)).among(others));
        order
    }

    fn elementwise(&self, a: &Factor, b: &Factor) -> Result<Factor> {
        let (sizes, all) = (self.sizes, a.set() | b.set());
        let order = self.in_wanted_order(all, &[&a.labels[..], &(all - a.set()).among(&b.labels)].concat());
        let aligned = |factor: &Factor| {
            let own = factor.set();
            let dims: Dims = order.iter().map(|&label| if own.contains(label) { sizes[label] } else { 1 }).collect();
            factor.arranged(&own.among(&order), &dims, sizes)
        };
        let (a, b, product) = (aligned(a)?, aligned(b)?, Elementwise::new(sizes.op, expr!(|a, b| a * b), self.kind));
        let summed: AxisSet = (0..order.len()).filter(|&axis| !self.kept.contains(order[axis])).collect();
        let value = match summed.iter().next() {
            None => product.of([&a, &b])?,
            Some(_) => product.summed(&[(&a).into(), (&b).into()], summed)?,
        };
        Factor::new(value, self.kept.among(&order), sizes)
    }

    fn as_matrices(&self, a: &Factor, b: &Factor) -> Result<Factor> {
        let (sizes, shared) = (self.sizes, a.set() & b.set());
        // Both factors need the summed labels in the same order. If one must be copied for that, it is the smaller.
        let inner = by_stride(if a.value.len() >= b.value.len() { a } else { b }, shared - self.kept);
        let (rows, cols) = (by_stride(a, a.set() - shared), by_stride(b, b.set() - shared));
        let (height, width) = (sizes.product(&rows), sizes.product(&cols));
        let (outer_rows, rows) = rows.split_at(self.outer_count(a, &rows, width));
        let (outer_cols, cols) = cols.split_at(self.outer_count(b, &cols, height));
        let batch = [&self.in_wanted_order(shared & self.kept, &a.labels)[..], outer_rows, outer_cols];

        // Batch labels keep their own axes, since merging them could take a copy, unless they are too many.
        let per_axis = if batch.iter().map(|part| part.len()).sum::<usize>() <= MAX_RANK - 2 { 1 } else { usize::MAX };
        let matrices = |factor: &Factor, rows: &[Label], cols: &[Label]| -> Result<Value> {
            let own = factor.set();
            let axes =
                batch.iter().flat_map(|part| part.chunks(per_axis)).chain([rows, cols]).map(|axis| own.among(axis));
            let dims: Dims = axes.clone().map(|axis| sizes.product(&axis)).collect();
            factor.arranged(&axes.flatten().collect::<Labels>(), &dims, sizes)
        };
        let product = matrices(a, rows, &inner)?.matmul(sizes.op, &matrices(b, &inner, cols)?, self.kind)?;
        Factor::new(product, batch.into_iter().chain([rows, cols]).flatten().copied().collect(), sizes)
    }

    /// Chooses how many leading `labels`, which only `factor` has, become batch axes. That avoids the copy that merging
    /// them all into one axis may take. But the other factor, of `width` columns, is then broadcast, and its gradient
    /// is stored once per batch. So this is done only where that gradient is smaller than the copy.
    fn outer_count(&self, factor: &Factor, labels: &[Label], width: usize) -> usize {
        if !factor.has_an_axis_per_label() {
            return 0;
        }
        let layout = factor.value.layout();
        let merges = |labels: &[Label]| {
            let axes: Dims = labels.iter().map(|&label| factor.axis_of(label)).collect();
            layout.permuted(&axes).reshaped(&Dims::filled(1, self.sizes.product(labels))).is_some()
        };
        let count = (0..labels.len()).find(|&count| merges(&labels[count..])).unwrap_or(0);
        if self.sizes.product(&labels[count..]) >= width.max(MIN_ROWS) { count } else { 0 }
    }
}

/// These labels of `factor`, from the slowest in memory to the fastest: the order in which they may merge with no copy.
fn by_stride(factor: &Factor, labels: LabelSet) -> Labels {
    let mut order = labels.among(&factor.labels);
    if factor.has_an_axis_per_label() {
        sort_axes(&mut order, |&label| Reverse(factor.value.layout().strides[factor.axis_of(label)].unsigned_abs()));
    }
    order
}
