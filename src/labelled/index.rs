//! A hash table that finds rows of labels by value.
use crate::error::{Error, Result};
use hashbrown::HashTable;
use std::hash::{BuildHasher, RandomState};

/// A gradient names a row of its parent in an `i32`.
const MAX_ROWS: usize = i32::MAX as usize;

/// Reserves capacity for `rows` more rows of `width` values.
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
    /// It has a random key, so that no file can make all its rows collide.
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
                None => index.push(op, values, width)?,
            }
        }
        Ok(index)
    }

    /// `row` has the width of the indexed rows.
    pub(super) fn find(&self, values: &[i32], row: &[i32]) -> Option<usize> {
        let found = self.positions.find(self.hasher.hash_one(row), |&at| row_at(values, row.len(), at) == row);
        found.map(|&at| at as usize)
    }

    pub(super) fn len(&self) -> usize {
        self.positions.len()
    }

    /// Indexes the next row, or gives an error if there is no memory for it.
    pub(super) fn push(&mut self, op: &'static str, values: &[i32], width: usize) -> Result<()> {
        let hash = |&at: &u32| self.hasher.hash_one(row_at(values, width, at));
        let next = self.positions.len() as u32;
        self.positions.try_reserve(1, hash).map_err(|_| out_of_memory(op, next as usize + 1, width))?;
        self.positions.insert_unique(hash(&next), next, hash);
        Ok(())
    }
}
