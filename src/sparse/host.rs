//! Indices in host memory, where they are sorted and matched. Values never come here.
use crate::device::{Array, Backend};
use crate::error::Result;
use crate::fallible::{collect, filled};
use crate::shape::dims::Dims;
use std::cmp::Ordering;
use std::ops::Range;

pub(super) fn vector(op: &'static str, backend: &Backend, data: &[i64]) -> Result<Array> {
    Array::from_slice(op, backend, &Dims::filled(1, data.len()), data)
}

/// Returns where each key in `0..range` would start if `keys` were sorted, and last their count: CSR's `indptr`.
pub(super) fn starts(op: &'static str, keys: impl Iterator<Item = i64>, range: usize) -> Result<Vec<i64>> {
    let mut starts = filled(op, range + 1, 0)?;
    keys.for_each(|key| starts[key as usize + 1] += 1);
    (0..range).for_each(|key| starts[key + 1] += starts[key]);
    Ok(starts)
}

/// Sorts the items stably by key, given the [`starts`] of the keys.
pub(super) fn counting_sort<X: Clone + Default>(
    op: &'static str,
    keyed: impl Iterator<Item = (i64, X)>,
    starts: &[i64],
) -> Result<Vec<X>> {
    let mut next = collect(op, starts.len(), starts.iter().copied())?;
    let mut sorted = filled(op, starts[starts.len() - 1] as usize, X::default())?;
    for (key, item) in keyed {
        sorted[next[key as usize] as usize] = item;
        next[key as usize] += 1;
    }
    Ok(sorted)
}

/// A copy of `[rank, len]` indices.
pub(super) struct HostIndices {
    data: Vec<i64>,
    pub(super) rank: usize,
    pub(super) len: usize,
}

impl HostIndices {
    pub(super) fn new(op: &'static str, indices: &Array) -> Result<Self> {
        Ok(Self { data: indices.to_vec(op)?, rank: indices.dims()[0], len: indices.dims()[1] })
    }

    fn axis(&self, axis: usize) -> &[i64] {
        &self.data[axis * self.len..][..self.len]
    }

    pub(super) fn index(&self, entry: usize) -> impl Iterator<Item = i64> {
        (0..self.rank).map(move |axis| self.data[axis * self.len + entry])
    }

    /// The index of an entry that is known to be in range.
    pub(super) fn position(&self, entry: usize) -> Vec<usize> {
        self.index(entry).map(|at| at as usize).collect()
    }

    /// Row-major order on `axes`, between an entry here and one of `other`.
    #[inline]
    pub(super) fn compare(&self, entry: usize, other: &Self, other_entry: usize, axes: Range<usize>) -> Ordering {
        let on = |axis: usize| self.data[axis * self.len + entry].cmp(&other.data[axis * other.len + other_entry]);
        axes.map(on).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub(super) fn is_coalesced(&self) -> bool {
        (1..self.len).all(|entry| self.compare(entry - 1, self, entry, 0..self.rank).is_lt())
    }

    /// Sorts the entries, of which there must be some, in row-major order. Returns that order, and the [`starts`] of
    /// the distinct positions in it. Duplicates stay in their stored order, so their sum is reproducible.
    pub(super) fn sorted(&self, op: &'static str, dims: &[usize]) -> Result<(Vec<i64>, Vec<i64>)> {
        // Pack as many leading axes as fit into one `i64` key, which is nearly always all of them.
        let (mut keys, mut range, mut packed) = (filled(op, self.len, 0)?, 1i64, 0);
        while let Some(wider) = dims.get(packed).and_then(|&size| range.checked_mul(size as i64)) {
            keys.iter_mut().zip(self.axis(packed)).for_each(|(key, at)| *key = *key * dims[packed] as i64 + at);
            (range, packed) = (wider, packed + 1);
        }
        let by_position = |a: &(i64, usize), b: &(i64, usize)| {
            a.0.cmp(&b.0).then_with(|| self.compare(a.1, self, b.1, packed..self.rank))
        };
        // A counting pass on the top bits leaves buckets of a few entries, or sorted ones if the keys are small.
        let shift = range.ilog2().saturating_sub((self.len / 4).max(1).ilog2());
        let buckets = starts(op, keys.iter().map(|key| key >> shift), (range >> shift) as usize + 1)?;
        let mut keyed = counting_sort(op, keys.into_iter().zip(0..).map(|pair| (pair.0 >> shift, pair)), &buckets)?;
        for ends in buckets.windows(2) {
            keyed[ends[0] as usize..ends[1] as usize].sort_unstable_by(|a, b| by_position(a, b).then(a.1.cmp(&b.1)));
        }
        let is_start = |&i: &usize| i == 0 || i == self.len || by_position(&keyed[i - 1], &keyed[i]).is_ne();
        let starts = collect(op, self.len + 1, (0..=self.len).filter(is_start).map(|i| i as i64))?;
        Ok((collect(op, self.len, keyed.iter().map(|&(_, entry)| entry as i64))?, starts))
    }

    /// Walks two sorted lists together. For each index on the `leading` axes that either has, in order, it gives
    /// the entries of each that have it.
    pub(super) fn matching_entries(&self, other: &Self, leading: usize) -> impl Iterator<Item = [Range<usize>; 2]> {
        let (mut left, mut right) = (0, 0);
        let range = move |side: &Self, start: usize, taken: bool| {
            let differs = |&entry: &usize| side.compare(start, side, entry, 0..leading).is_ne();
            start..if taken { (start + 1..side.len).find(differs).unwrap_or(side.len) } else { start }
        };
        std::iter::from_fn(move || {
            let order = match (left < self.len, right < other.len) {
                (true, true) => self.compare(left, other, right, 0..leading),
                (true, false) => Ordering::Less,
                (false, true) => Ordering::Greater,
                (false, false) => return None,
            };
            let ranges = [range(self, left, order.is_le()), range(other, right, order.is_ge())];
            (left, right) = (ranges[0].end, ranges[1].end);
            Some(ranges)
        })
    }
}
