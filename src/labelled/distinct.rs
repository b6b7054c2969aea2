//! Finding rows of labels by value, and collecting the distinct ones.
use super::Labels;
use crate::error::{Error, Result};
use crate::fallible::filled;
use hashbrown::HashTable;
use std::hash::{BuildHasher, RandomState};

/// A gradient names a row of its parent in an `i32`.
const MAX_ROWS: usize = i32::MAX as usize;

/// Room for `rows` more rows of `width` values.
pub(super) fn reserve(op: &'static str, values: &mut Vec<i32>, rows: usize, width: usize) -> Result<()> {
    let total = rows.saturating_add(values.len() / width);
    if total > MAX_ROWS {
        return Err(Error::labels(op, format!("labels hold at most {MAX_ROWS} entries, not {total}")));
    }
    values.try_reserve(rows.saturating_mul(width)).map_err(|_| out_of_memory(op, total, width))
}

fn out_of_memory(op: &'static str, rows: usize, width: usize) -> Error {
    Error::OutOfMemory { op, shape: vec![rows, width], bytes: rows.saturating_mul(width).saturating_mul(4) }
}

/// The positions of rows that are stored end to end elsewhere.
#[derive(Default)]
pub(super) struct Index {
    positions: HashTable<u32>,
    /// Keyed, so that no file can make all its rows collide.
    hasher: RandomState,
}

fn row_at(values: &[i32], width: usize, position: u32) -> &[i32] {
    &values[position as usize * width..][..width]
}

impl Index {
    /// The index of all rows. `repeated` makes the error from the positions of the first two that are equal.
    pub(super) fn of(
        op: &'static str,
        values: &[i32],
        width: usize,
        repeated: impl FnOnce([usize; 2]) -> Error,
    ) -> Result<Self> {
        let (mut index, rows) = (Self::default(), values.len() / width);
        index
            .positions
            .try_reserve(rows, |_| unreachable!("it is empty"))
            .map_err(|_| out_of_memory(op, rows, width))?;
        for (position, row) in values.chunks_exact(width).enumerate() {
            match index.find(values, row) {
                Some(earlier) => return Err(repeated([earlier, position])),
                None => index.add(values, width),
            }
        }
        Ok(index)
    }

    /// `row` has the width of the indexed rows.
    pub(super) fn find(&self, values: &[i32], row: &[i32]) -> Option<usize> {
        let found = self.positions.find(self.hasher.hash_one(row), |&at| row_at(values, row.len(), at) == row);
        found.map(|&at| at as usize)
    }

    /// Indexes the next row.
    fn add(&mut self, values: &[i32], width: usize) {
        let (next, hash) = (self.positions.len() as u32, |&at: &u32| self.hasher.hash_one(row_at(values, width, at)));
        self.positions.insert_unique(hash(&next), next, hash);
    }
}

/// The order of collected rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    FirstSeen,
    Ascending,
    Descending,
}

/// Labels under construction, to which a row may be offered any number of times.
pub(super) struct Distinct {
    op: &'static str,
    names: Vec<String>,
    values: Vec<i32>,
    index: Index,
}

impl Distinct {
    /// With no names, every row is the one entry `_ = 0`.
    pub(super) fn new(op: &'static str, names: Vec<String>) -> Result<Self> {
        let names = if names.is_empty() { vec!["_".into()] } else { names };
        super::labels::check_names(op, &names)?;
        Ok(Self { op, names, values: Vec::new(), index: Index::default() })
    }

    pub(super) fn len(&self) -> usize {
        self.index.positions.len()
    }

    /// The position of `row`, which is added unless it is there.
    pub(super) fn insert(&mut self, row: impl IntoIterator<Item = i32>) -> Result<usize> {
        let (start, width, next) = (self.values.len(), self.names.len(), self.len());
        reserve(self.op, &mut self.values, 1, width)?;
        self.values.extend(row);
        self.values.resize(start + width, 0);
        if let Some(position) = self.index.find(&self.values, &self.values[start..]) {
            self.values.truncate(start);
            return Ok(position);
        }
        let hash = |&at: &u32| self.index.hasher.hash_one(row_at(&self.values, width, at));
        self.index.positions.try_reserve(1, hash).map_err(|_| out_of_memory(self.op, next + 1, width))?;
        self.index.add(&self.values, width);
        Ok(next)
    }

    pub(super) fn finish(self) -> Labels {
        Labels::trusted(self.names, self.values)
    }

    /// The labels in `order`. `positions`, which `insert` gave, are changed to match.
    pub(super) fn finish_in<'a>(self, order: Order, positions: impl Iterator<Item = &'a mut usize>) -> Result<Labels> {
        let (op, labels) = (self.op, self.finish());
        if order == Order::FirstSeen {
            return Ok(labels);
        }
        let from = labels.sorting(op, order == Order::Descending)?;
        let mut to = filled(op, from.len(), 0)?;
        from.iter().enumerate().for_each(|(new, &old)| to[old] = new);
        positions.for_each(|position| *position = to[*position]);
        labels.picked(op, &from)
    }
}
