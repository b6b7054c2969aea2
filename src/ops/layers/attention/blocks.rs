//! Splits attention into blocks of queries, so that only one block's scores are in memory at a time.
use super::attend::OP;
use crate::autodiff::{Because, Spec, Value};
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

/// Whether axis -2 of an operand or a result runs over the queries or the keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    Queries,
    Keys,
}

/// A range along each batch axis and along the queries. Its queries are consecutive in row-major order.
pub(super) struct Block {
    starts: Dims,
    pub(super) lens: Dims,
    /// The number of its first query among those of all batches.
    pub(super) first: usize,
}

impl Block {
    /// Cuts queries of the sizes `all`, which are `[batch.., queries]`, into blocks of at most `most`.
    pub(super) fn cut(all: &Dims, most: usize) -> Vec<Self> {
        let from = |axis: usize| all[axis..].iter().product::<usize>();
        let Some(axis) = (0..all.len()).rfind(|&axis| from(axis) > most).filter(|_| from(0) > 0) else {
            return vec![Self { starts: Dims::filled(all.len(), 0), lens: *all, first: 0 }];
        };
        let (inner, step) = (from(axis + 1), most / from(axis + 1));
        let block = |outer: usize, start: usize| {
            let (first, len) = (outer * from(axis) + start * inner, step.min(all[axis] - start));
            let lens = std::iter::repeat_n(1, axis).chain([len]).chain(all[axis + 1..].iter().copied()).collect();
            Self { starts: all.unravel(first).into_iter().collect(), lens, first }
        };
        let starts = || (0..all[axis]).step_by(step);
        (0..from(0) / from(axis)).flat_map(|outer| starts().map(move |start| block(outer, start))).collect()
    }

    /// The position of its first query within a batch.
    pub(super) fn first_in_batch(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// The part of `layout` that this block uses. An axis of size 1 broadcasts, and is not cut.
    fn window(&self, layout: &Layout, rows: Rows) -> Layout {
        let rank = layout.dims.len();
        let cut = rank.saturating_sub(if rows == Rows::Keys { 2 } else { 1 });
        (0..cut).filter(|&axis| layout.dims[axis] != 1).fold(*layout, |layout, axis| {
            let own = self.lens.len() + 1 + axis - rank;
            layout.sliced(axis, self.starts[own], self.lens[own], 1)
        })
    }

    /// The part of `x` that this block uses.
    pub(super) fn of(&self, x: &Array, rows: Rows) -> Array {
        let window = self.window(x.layout(), rows);
        if window == *x.layout() { x.clone() } else { x.view(window) }
    }
}

/// Runs `each` on every block, and adds its parts into totals with the sizes of `results`. A part may have more batch
/// axes than its total, and another float type. With only one block, its parts are returned as they are.
pub(super) fn summed(
    blocks: &[Block],
    results: &[(Spec, Rows)],
    each: impl Fn(&Block) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if let [only] = blocks {
        return each(only);
    }
    let mut totals = Vec::new();
    for block in blocks {
        for (i, (part, (Spec { dims, kind }, rows))) in each(block)?.into_iter().zip(results).enumerate() {
            if i == totals.len() {
                totals.push(Array::full(OP, part.backend(), dims, *kind, Number::Int(0))?);
            }
            let window = block.window(&Layout::dense(dims), *rows);
            totals[i].add_at(OP, window, part.sum_to(OP, &window.dims, *kind)?.array(Because::OpHasRule))?;
        }
    }
    Ok(totals.into_iter().map(Value::from).collect())
}
