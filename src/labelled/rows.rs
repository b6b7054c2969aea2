//! Moving the rows of blocks. Gradients name their parent's rows by position, so they are renumbered here, once for
//! every op that reorders, drops, sums or merges samples.
use super::block::Block;
use super::distinct::{Distinct, Order};
use super::{Along, Labels};
use crate::autodiff::Value;
use crate::device::Array;
use crate::dtype::Number;
use crate::error::Result;
use crate::fallible::{collect, filled, listed, try_listed, with_capacity};
use std::collections::BTreeMap;
use std::iter::once;

/// For each row, the position that it comes from or goes to, if it has one.
pub(super) type Positions = Vec<Option<usize>>;

/// How many rows are added up in sequence. Longer sums go in stages, so that their error does not grow with length.
const RUN: usize = 64;

/// The inverse of `positions`, which are distinct and below `len`.
pub(super) fn inverted(
    op: &'static str,
    positions: impl IntoIterator<Item = Option<usize>>,
    len: usize,
) -> Result<Positions> {
    let mut inverse = filled(op, len, None)?;
    positions.into_iter().enumerate().filter_map(|(i, at)| Some((i, at?))).for_each(|(i, at)| inverse[at] = Some(i));
    Ok(inverse)
}

/// A vector of `i64` on the device of `x`.
pub(super) fn integers(op: &'static str, x: &Value, mut all: impl ExactSizeIterator<Item = usize>) -> Result<Array> {
    let dims = once(all.len()).collect();
    Array::from_fn(op, x.backend(), &dims, || all.next().unwrap_or_default() as i64)
}

/// The positions `from` along `axis` of `x`, with zeros where there is none.
pub(super) fn picked(op: &'static str, x: &Value, axis: usize, from: &[Option<usize>]) -> Result<Value> {
    let len = x.dims()[axis];
    if from.iter().copied().eq((0..len).map(Some)) {
        return Ok(x.clone());
    }
    let index = integers(op, x, from.iter().map(|position| position.unwrap_or(len)))?;
    if !from.contains(&None) {
        return x.gathered(op, axis, &index);
    }
    let pads: Vec<_> = (0..x.rank()).map(|each| [0, usize::from(each == axis)]).collect();
    x.pad(op, &pads, Number::Int(0))?.gathered(op, axis, &index)
}

/// `len` rows, each the sum of the rows that `to` sends there.
fn placed(op: &'static str, x: &Value, to: &[Option<usize>], len: usize) -> Result<Value> {
    // Each row joins the open run of its destination; `runs` has the destination of each run.
    let (mut open, mut runs) = (filled(op, len, (0, RUN))?, with_capacity(op, len.min(to.len()) + to.len() / RUN + 1)?);
    let mut run_of = |destination: usize| {
        let (run, count) = &mut open[destination];
        if *count == RUN {
            (*run, *count) = (runs.len(), 0);
            runs.push(Some(destination));
        }
        *count += 1;
        *run
    };
    let index = listed(op, to.iter().map(|destination| destination.map(&mut run_of)))?;
    if runs.len() == to.iter().flatten().count() {
        return picked(op, x, 0, &inverted(op, to.iter().copied(), len)?);
    }
    // A last run takes the rows that are dropped.
    let index = integers(op, x, index.iter().map(|run| run.unwrap_or(runs.len())))?;
    runs.push(None);
    placed(op, &x.scattered(op, 0, &index, &x.dims().with(0, runs.len()))?, &runs, len)
}

/// A block, and the row of the result that each of its rows goes to.
pub(super) struct Part<'a> {
    pub(super) block: &'a Block,
    pub(super) to: Positions,
}

/// How blocks become one. A row that receives nothing is zero, and one that receives several rows is their sum.
pub(super) struct Assembly<'a> {
    pub(super) op: &'static str,
    /// Along the samples, the parts all have `properties`. Along the properties, they lie side by side.
    pub(super) along: Along,
    pub(super) properties: &'a Labels,
    pub(super) gradient_order: Order,
}

impl Assembly<'_> {
    /// The block of `samples`, from one or more parts.
    pub(super) fn run(&self, parts: &[Part], samples: Labels) -> Result<Block> {
        let first = parts[0].block;
        parts[1..].iter().try_for_each(|part| first.require_alike(self.op, part.block))?;
        let mut gradients = BTreeMap::new();
        for parameter in first.gradients.keys() {
            let gradient = self.gradient(parts, parameter).map_err(|error| error.in_gradient(parameter))?;
            gradients.insert(parameter.clone(), gradient);
        }
        let (components, properties) = (first.components.clone(), self.properties.clone());
        Ok(Block { values: self.values(parts, samples.len())?, samples, components, properties, gradients })
    }

    fn values(&self, parts: &[Part], len: usize) -> Result<Value> {
        let op = self.op;
        if let [only] = parts {
            return placed(op, &only.block.values, &only.to, len);
        }
        if self.along == Along::Samples {
            let all = Value::concat(op, &Vec::from_iter(parts.iter().map(|part| &part.block.values)), 0)?;
            let to = collect(op, all.dims()[0], parts.iter().flat_map(|part| &part.to).copied())?;
            return placed(op, &all, &to, len);
        }
        let placed = parts.iter().map(|part| placed(op, &part.block.values, &part.to, len));
        Value::concat(op, &Vec::from_iter(&placed.collect::<Result<Vec<_>>>()?), -1)
    }

    fn gradient(&self, parents: &[Part], parameter: &str) -> Result<Block> {
        let first = &parents[0].block.gradients[parameter].samples;
        let (mut samples, mut parts) = (Distinct::new(self.op, first.names().into())?, Vec::new());
        for parent in parents {
            let block = &parent.block.gradients[parameter];
            first.require_same_names(self.op, "samples", &block.samples)?;
            let follow = |entry: &[i32]| {
                let renumbered = |row| once(row as i32).chain(entry[1..].iter().copied());
                parent.to[entry[0] as usize].map(|row| samples.insert(renumbered(row))).transpose()
            };
            parts.push(Part { block, to: try_listed(self.op, block.samples.iter().map(follow))? });
        }
        let samples =
            samples.finish_in(self.gradient_order, parts.iter_mut().flat_map(|part| &mut part.to).flatten())?;
        self.run(&parts, samples)
    }
}

impl Block {
    /// The block of `samples`, with row `i` of this one sent to row `to[i]`.
    pub(super) fn moved(&self, op: &'static str, to: Positions, samples: Labels, order: Order) -> Result<Self> {
        let assembly = Assembly { op, along: Along::Samples, properties: &self.properties, gradient_order: order };
        assembly.run(&[Part { block: self, to }], samples)
    }

    /// The block of `properties`, of which number `i` is this block's `from[i]`, or zero.
    pub(super) fn with_properties(&self, op: &'static str, from: &Positions, properties: &Labels) -> Result<Self> {
        self.changed(&|block| {
            block.values = picked(op, &block.values, block.values.rank() - 1, from)?;
            block.properties = properties.clone();
            Ok(())
        })
    }
}
