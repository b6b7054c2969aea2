//! Printing labels as tables, and blocks and maps as summaries.
use super::block::Block;
use super::{Labels, TensorBlock, TensorMap};
use crate::dtype::Float;
use crate::tape::Tape;
use std::fmt::{self, Debug, Display, Formatter};

/// A table of more rows shows only its ends, unless it is printed with `{:#}`.
const ELIDE_ABOVE: usize = 30;
const END: usize = 5;

/// The entries of `labels` under their names, each followed by its `note`.
fn table(f: &mut Formatter, labels: &Labels, note: impl Fn(usize) -> String) -> fmt::Result {
    let (len, elide) = (labels.len(), !f.alternate() && labels.len() > ELIDE_ABOVE);
    let shown = if elide { Vec::from_iter((0..END).chain(len - END..len)) } else { Vec::from_iter(0..len) };
    let width = |(column, name): (usize, &String)| {
        shown.iter().map(|&row| labels[row][column].to_string().len()).fold(name.len(), usize::max)
    };
    let widths: Vec<_> = labels.names().iter().enumerate().map(width).collect();
    writeln!(f)?;
    labels.names().iter().zip(&widths).try_for_each(|(name, width)| write!(f, "  {name:>width$}"))?;
    for row in shown {
        f.write_str(if elide && row == len - END { "\n  ...\n" } else { "\n" })?;
        labels[row].iter().zip(&widths).try_for_each(|(value, width)| write!(f, "  {value:>width$}"))?;
        f.write_str(&note(row))?;
    }
    Ok(())
}

/// A table. A long one is elided; `{:#}` prints every entry.
#[doc = example!("assert_eq!(map.keys().to_string(), \"Labels, 2 entries\\n  species\\n        1\\n        6\");")]
impl Display for Labels {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "Labels, {} {}", self.len(), if self.len() == 1 { "entry" } else { "entries" })?;
        table(f, self, |_| String::new())
    }
}

impl Debug for Labels {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Block {
    /// This block and its gradients at every depth, each with the parameters that lead to it.
    fn with_paths(&self) -> Vec<(Vec<&str>, &Self)> {
        let mut all = vec![(Vec::new(), self)];
        for (parameter, gradient) in &self.gradients {
            let deeper = gradient.with_paths().into_iter();
            all.extend(deeper.map(|(path, block)| ([&[parameter.as_str()], &path[..]].concat(), block)));
        }
        all
    }

    /// The names on each axis, a line per array.
    fn axes(&self, f: &mut Formatter) -> fmt::Result {
        self.with_paths().into_iter().try_for_each(|(path, block)| {
            let axes = [&block.samples].into_iter().chain(&block.components).chain([&block.properties]);
            let axes = Vec::from_iter(axes.map(|labels| format!("({})", labels.names().join(", ")))).join(" x ");
            match path.is_empty() {
                true => write!(f, "\n  values: {axes}"),
                false => write!(f, "\n  gradient {}: {axes}", path.join("/").escape_debug()),
            }
        })
    }

    fn shapes(&self) -> String {
        let shape = |(path, block): (Vec<&str>, &Self)| match path.is_empty() {
            true => format!("{:?}", block.values.dims()),
            false => format!(", {} {:?}", path.join("/").escape_debug(), block.values.dims()),
        };
        self.with_paths().into_iter().map(shape).collect()
    }
}

fn title<E: Float, T: Tape>(f: &mut Formatter, name: &str) -> fmt::Result {
    write!(f, "{name}<{}{}>", E::KIND, if T::TRACED { ", traced" } else { "" })
}

/// The shape of each array, and the names on its axes.
#[doc = example!(
    "let text = block.to_string();"
    "assert!(text.starts_with(\"TensorBlock<f64> [3, 1], field [2, 1]\\n  values: (system, atom) x (n)\"));"
)]
impl<E: Float, D, T: Tape> Display for TensorBlock<E, D, T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        title::<E, T>(f, "TensorBlock")?;
        write!(f, " {}", self.raw.shapes())?;
        self.raw.axes(f)
    }
}

/// The names on each axis, the info, and a table of keys and shapes. A long one is elided; `{:#}` prints every key.
#[doc = example!("assert!(map.to_string().ends_with(\"6  [3, 1], field [2, 1]\"));")]
impl<E: Float, D, T: Tape> Display for TensorMap<E, D, T> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let blocks = &self.raw.blocks;
        title::<E, T>(f, "TensorMap")?;
        write!(f, ", {} {}", blocks.len(), if blocks.len() == 1 { "block" } else { "blocks" })?;
        blocks.first().map_or(Ok(()), |first| first.axes(f))?;
        self.raw.info.iter().try_for_each(|(name, text)| write!(f, "\n  info {}: {text:?}", name.escape_debug()))?;
        table(f, &self.raw.keys, |i| format!("  {}", blocks[i].shapes()))
    }
}
