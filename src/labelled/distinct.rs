//! Collecting the distinct rows of labels.
use super::Labels;
use super::index::{Index, reserve};
use crate::error::Result;
use crate::fallible::filled;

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
        self.index.len()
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
        self.index.push(self.op, &self.values, width)?;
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
