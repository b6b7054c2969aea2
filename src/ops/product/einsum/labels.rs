//! Labels at run time: sets of them, their sizes, and values whose axes they name.
use super::pattern::{self, Label};
use crate::autodiff::Value;
use crate::error::Result;
use crate::shape::MAX_RANK;
use crate::shape::dims::{self, Dims};
use smallvec::SmallVec;
use std::ops::{BitAnd, BitOr, Index, IndexMut, Sub};

const _: () = assert!(pattern::MAX_RANK == MAX_RANK);

/// Labels in some order.
pub(super) type Labels = SmallVec<[Label; 16]>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LabelSet(u64);

impl LabelSet {
    pub(super) fn of(labels: &[Label]) -> Self {
        Self(labels.iter().fold(0, |set, label| set | 1 << label))
    }

    pub(super) fn contains(self, label: Label) -> bool {
        self.0 >> label & 1 == 1
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn iter(mut self) -> impl Iterator<Item = Label> {
        std::iter::from_fn(move || {
            let lowest = (!self.is_empty()).then(|| self.0.trailing_zeros() as Label)?;
            self.0 ^= 1 << lowest;
            Some(lowest)
        })
    }

    /// Those of `labels` that are in this set, in their order.
    pub(super) fn among(self, labels: &[Label]) -> Labels {
        labels.iter().copied().filter(|&label| self.contains(label)).collect()
    }
}

impl BitOr for LabelSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for LabelSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for LabelSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The size of each label in one call of `op`.
pub(super) struct Sizes {
    pub(super) op: &'static str,
    by_label: [usize; pattern::MAX_LABELS + MAX_RANK],
}

impl Sizes {
    pub(super) fn new(op: &'static str) -> Self {
        Self { op, by_label: [1; _] }
    }

    pub(super) fn of(&self, labels: &[Label]) -> SmallVec<[usize; MAX_RANK]> {
        labels.iter().map(|&label| self[label]).collect()
    }

    /// The product of the labels' sizes. They must be labels of one value, so that it cannot overflow.
    pub(super) fn product(&self, labels: &[Label]) -> usize {
        labels.iter().map(|&label| self[label]).product()
    }

    /// The number of elements of a value with these labels, or the error if that overflows.
    pub(super) fn count(&self, labels: &[Label]) -> Result<usize> {
        dims::count(self.op, &self.of(labels))
    }
}

impl Index<Label> for Sizes {
    type Output = usize;
    fn index(&self, label: Label) -> &usize {
        &self.by_label[usize::from(label)]
    }
}

impl IndexMut<Label> for Sizes {
    fn index_mut(&mut self, label: Label) -> &mut usize {
        &mut self.by_label[usize::from(label)]
    }
}

/// A value with one axis for each of some distinct labels. If there are more than `MAX_RANK` labels, the value has any
/// shape that holds the same elements in row-major order.
pub(super) struct Factor {
    pub(super) value: Value,
    pub(super) labels: Labels,
}

impl Factor {
    /// The elements of `value` lie in row-major order of `labels`.
    pub(super) fn new(value: Value, labels: Labels, sizes: &Sizes) -> Result<Self> {
        let value = if labels.len() <= MAX_RANK { value.reshape(sizes.op, &sizes.of(&labels))? } else { value };
        Ok(Self { value, labels })
    }

    pub(super) fn has_an_axis_per_label(&self) -> bool {
        self.labels.len() <= MAX_RANK
    }

    pub(super) fn set(&self) -> LabelSet {
        LabelSet::of(&self.labels)
    }

    pub(super) fn axis_of(&self, label: Label) -> usize {
        position(&self.labels, label)
    }

    /// The elements in row-major order of the same labels in another `order`, under the sizes `dims`. It is a view
    /// wherever strides can express that.
    pub(super) fn arranged(&self, order: &[Label], dims: &[usize], sizes: &Sizes) -> Result<Value> {
        let op = sizes.op;
        if self.has_an_axis_per_label() {
            return self.value.permuted(&order.iter().map(|&label| self.axis_of(label)).collect()).reshape(op, dims);
        }
        // A view cannot have this many axes, so each copy moves one group of adjacent labels into place.
        let (mut value, mut labels) = (self.value.clone(), self.labels.clone());
        while let Some(place) = labels.iter().zip(order).position(|(own, wanted)| own != wanted) {
            let start = position(&labels, order[place]);
            let end = start + labels[start..].iter().zip(&order[place..]).take_while(|(a, b)| a == b).count();
            let parts = [&labels[..place], &labels[place..start], &labels[start..end], &labels[end..]];
            value = value.reshape(op, &Dims::from_iter(parts.map(|part| sizes.product(part))))?.swapped(1, 2);
            labels[place..end].rotate_left(start - place);
        }
        value.reshape(op, dims)
    }
}

fn position(labels: &[Label], label: Label) -> usize {
    labels.iter().position(|&own| own == label).expect("the value has this label")
}
