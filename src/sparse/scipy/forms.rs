//! Where the entries of SciPy's sparse forms lie. Every count is checked against what the file holds.
use crate::autodiff::Value;
use crate::device::Backend;
use crate::error::{Error, Result};
use crate::fallible;
use crate::sparse::host;

const OP: &str = "load";
pub(super) const FORMAT: &str = "SciPy sparse";

pub(super) fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: FORMAT, reason: reason.into() }
}

/// The row and the column of each entry.
pub(super) struct Positions([Vec<i64>; 2]);

impl Positions {
    fn collect(most: usize, positions: impl Iterator<Item = (i64, i64)>) -> Result<Self> {
        let mut axes = (fallible::with_capacity(OP, most)?, fallible::with_capacity(OP, most)?);
        axes.extend(positions);
        Ok(Self(axes.into()))
    }

    pub(super) fn len(&self) -> usize {
        self.0[0].len()
    }

    /// The `[rank, nnz]` indices of a matrix, or of a vector, which SciPy stores as one row.
    pub(super) fn indices(&self, backend: &Backend, rank: usize) -> Result<Value> {
        let [rows, columns] = self.0.each_ref().map(|axis| host::vector(OP, backend, axis).map(Value::from));
        Value::stack(OP, &[&rows?, &columns?][2 - rank..], 0)
    }

    /// The CSR form, of `rows` rows. What follows the last row in `columns` is unused capacity.
    pub(super) fn compressed(rows: usize, starts: &[i64], mut columns: Vec<i64>) -> Result<Self> {
        let stored = columns.len();
        if starts.len().checked_sub(1) != Some(rows) {
            let reason = format!("\"indptr\" has {} numbers, and its shape needs one more than {rows}", starts.len());
            return Err(damaged(reason));
        }
        if starts[0] != 0 || !starts.is_sorted() || starts[rows] > stored as i64 {
            return Err(damaged(format!("\"indptr\" must start at 0, never fall, and not pass the {stored} values")));
        }
        columns.truncate(starts[rows] as usize);
        let rows = starts.windows(2).zip(0..).flat_map(|(ends, row)| (ends[0]..ends[1]).map(move |_| row));
        Ok(Self([fallible::collect(OP, columns.len(), rows)?, columns]))
    }

    pub(super) fn transposed(self) -> Self {
        let [rows, columns] = self.0;
        Self([columns, rows])
    }

    /// The BSR form: each of these entries stands for a dense, row-major block.
    pub(super) fn in_blocks(self, [height, width]: [usize; 2]) -> Result<Self> {
        let [rows, columns] = &self.0;
        // An index that saturates is out of range, and is refused as that.
        let at =
            |block: i64, size: usize, within: usize| block.saturating_mul(size as i64).saturating_add(within as i64);
        let positions = rows.iter().zip(columns).flat_map(|(&row, &column)| {
            (0..height * width).map(move |i| (at(row, height, i / width), at(column, width, i % width)))
        });
        Self::collect(self.len() * height * width, positions)
    }

    /// The DIA form, whose data has a row of `len` for each offset, and in which column `j` is that of the matrix.
    /// Gives where each entry is in that data too. The form pads its diagonals with zeros, so those are no entries.
    pub(super) fn diagonals(
        [rows, columns]: [usize; 2],
        offsets: &[i64],
        len: usize,
        is_nonzero: &[bool],
    ) -> Result<(Self, Vec<i64>)> {
        let position = |at: usize| (((at % len) as i64).saturating_sub(offsets[at / len]), (at % len) as i64);
        let is_inside = |(row, column): (i64, i64)| (0..rows as i64).contains(&row) && column < columns as i64;
        let kept = (0..is_nonzero.len()).filter(|&at| is_nonzero[at] && is_inside(position(at)));
        let sources = fallible::collect(OP, is_nonzero.len(), kept.map(|at| at as i64))?;
        Ok((Self::collect(sources.len(), sources.iter().map(|&at| position(at as usize)))?, sources))
    }
}
