//! Printing, laid out as NumPy does it.
use super::Tensor;
use crate::autodiff::Because;
use crate::device::{Array, Device};
use crate::dtype::{Dtype, with_kind};
use crate::error::Result;
use crate::shape::Shape;
use crate::tape::Tape;
use std::fmt::{self, Write};
use std::ops::Range;

/// A tensor of more elements shows only the ends of each long axis.
const ELIDE_ABOVE: usize = 1000;
const END: usize = 3;
const LINE_WIDTH: usize = 100;

/// Large tensors are elided; `{:#}` prints everything. A precision applies to each element: `{:.2}`.
impl<S: Shape, E: Dtype, D: Device, T: Tape> fmt::Display for Tensor<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        print(self.value.array(Because::ReadOut), !f.alternate(), f)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> fmt::Debug for Tensor<S, E, D, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (tape, gap) = (if T::TRACED { ", traced" } else { "" }, if self.rank() > 1 { '\n' } else { ' ' });
        write!(f, "Tensor<{:?}, {}{tape}>{gap}", self.dims(), E::KIND)?;
        print(self.value.array(Because::ReadOut), true, f)
    }
}

enum Entry {
    Element(String),
    Axis(Vec<Entry>),
    Elided,
}

fn print(array: &Array, elide: bool, f: &mut fmt::Formatter) -> fmt::Result {
    if array.is_placeholder() {
        return f.write_str("(no values: it was made inside `compile` or `vmap`)");
    }
    if array.is_empty() {
        return f.write_str("[]");
    }
    let mut reader = Reader { elide: elide && array.len() > ELIDE_ABOVE, precision: f.precision(), width: 0 };
    let entry = match array.dims().len() {
        0 => reader.elements(array).map(|mut only| only.remove(0)),
        _ => reader.axis(array, 0),
    };
    match entry {
        Ok(entry) => write_entry(&entry, 0, array.dims().len(), reader.width.max(f.width().unwrap_or(0)), f),
        Err(error) => write!(f, "<{error}>"),
    }
}

/// Reads only the elements that are shown.
struct Reader {
    elide: bool,
    precision: Option<usize>,
    width: usize,
}

impl Reader {
    fn axis(&mut self, array: &Array, axis: usize) -> Result<Entry> {
        let size = array.dims()[axis];
        if !self.elide || size <= 2 * END {
            return self.range(array, axis, 0..size).map(Entry::Axis);
        }
        let mut entries = self.range(array, axis, 0..END)?;
        entries.push(Entry::Elided);
        entries.extend(self.range(array, axis, size - END..size)?);
        Ok(Entry::Axis(entries))
    }

    fn range(&mut self, array: &Array, axis: usize, range: Range<usize>) -> Result<Vec<Entry>> {
        let part = |start, len| array.view(array.layout().sliced(axis, start, len, 1));
        if axis + 1 == array.dims().len() {
            return self.elements(&part(range.start, range.len()));
        }
        range.map(|at| self.axis(&part(at, 1), axis + 1)).collect()
    }

    fn elements(&mut self, array: &Array) -> Result<Vec<Entry>> {
        let precision = self.precision.filter(|_| array.kind().is_float());
        // `Debug` keeps the point of a whole float, and turns to an exponent where digits would run on.
        let texts: Vec<String> = with_kind!(array.kind(), E => {
            let text = |x: E| precision.map_or_else(|| format!("{x:?}"), |digits| format!("{x:.digits$}"));
            array.to_vec("print")?.into_iter().map(text).collect()
        });
        self.width = texts.iter().map(String::len).fold(self.width, usize::max);
        Ok(texts.into_iter().map(Entry::Element).collect())
    }
}

fn write_entry(entry: &Entry, depth: usize, rank: usize, width: usize, f: &mut fmt::Formatter) -> fmt::Result {
    let entries = match entry {
        Entry::Element(text) => return write!(f, "{text:>width$}"),
        Entry::Elided => return f.write_str("..."),
        Entry::Axis(entries) => entries,
    };
    let per_line = if depth + 1 == rank { ((LINE_WIDTH - rank) / (width + 2)).max(2 * END + 1) } else { 1 };
    f.write_char('[')?;
    for (i, entry) in entries.iter().enumerate() {
        match i {
            0 => {}
            _ if i % per_line != 0 => f.write_str(", ")?,
            _ => write!(f, ",{}{}", "\n".repeat((rank - depth - 1).max(1)), " ".repeat(depth + 1))?,
        }
        write_entry(entry, depth + 1, rank, width, f)?;
    }
    f.write_char(']')
}
