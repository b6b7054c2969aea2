//! What makes a block, a gradient and a map valid. Constructors and the file reader share these checks.
use super::Labels;
use super::block::Block;
use crate::error::Error;

/// Ops recurse into gradients, so a file must not choose how deep.
pub(super) const MAX_DEPTH: usize = 32;

/// A broken invariant, and the part of the block that breaks it, named as in a file: `components/0`.
pub(super) struct Fault {
    pub(super) part: String,
    pub(super) reason: String,
}

impl Fault {
    pub(super) fn in_gradient(self, parameter: &str) -> Self {
        Self { part: format!("gradients/{parameter}/{}", self.part), ..self }
    }

    pub(super) fn of(self, op: &'static str) -> Error {
        Error::labels(op, format!("{}: {}", self.part, self.reason))
    }
}

macro_rules! require {
    ($holds:expr, $part:expr, $($reason:tt)*) => {
        if !$holds {
            return Err(Fault { part: $part.to_string(), reason: format!($($reason)*) });
        }
    };
}

fn names(components: &[Labels]) -> Vec<&String> {
    components.iter().flat_map(Labels::names).collect()
}

impl Block {
    /// The labels fit the values.
    pub(super) fn check(&self) -> Result<(), Fault> {
        let (shape, count) = (self.values.dims(), self.components.len());
        require!(
            shape.len() == count + 2,
            "values",
            "shape {shape:?} needs an axis for the samples, for each of {count} components and for the properties"
        );
        let fits = |part: &str, labels: &Labels, axis: usize| {
            let len = labels.len();
            require!(len == shape[axis], part, "{len} entries cannot label axis {axis} of values of shape {shape:?}");
            Ok(())
        };
        fits("samples", &self.samples, 0)?;
        for (i, component) in self.components.iter().enumerate() {
            let (part, own) = (format!("components/{i}"), component.names());
            require!(own.len() == 1, part, "a component has exactly one column, not {own:?}");
            require!(!component.is_empty(), part, "a component has at least one entry");
            require!(!names(&self.components[..i]).contains(&&own[0]), part, "two components are named {:?}", own[0]);
            fits(&part, component, i + 1)?;
        }
        fits("properties", &self.properties, count + 1)
    }

    /// `gradient`, a valid block, can be a gradient of this one. The fault lies in the gradient.
    pub(super) fn check_gradient(&self, gradient: &Self) -> Result<(), Fault> {
        self.check_kind(gradient)?;
        let (samples, rows) = (&gradient.samples, self.samples.len());
        let first = &samples.names()[0];
        require!(first == "sample", "samples", "the first column of a gradient is \"sample\", not {first:?}");
        for (position, entry) in samples.iter().enumerate() {
            require!(
                usize::try_from(entry[0]).is_ok_and(|row| row < rows),
                "samples",
                "entry {position} is {}, and `sample` must be a row of the parent, which has {rows}",
                samples.describe(position)
            );
        }
        let (own, inherited) = (&gradient.components, &self.components);
        require!(
            own.len() >= inherited.len(),
            "values",
            "a gradient's components end with its parent's {:?}, and these are {:?}",
            names(inherited),
            names(own)
        );
        let same = |part: &str, own: &Labels, inherited: &Labels| match own.difference(inherited) {
            Some(how) => Err(Fault { part: part.into(), reason: format!("they differ from the parent's: {how}") }),
            None => Ok(()),
        };
        for (i, inherited) in (own.len() - inherited.len()..).zip(inherited) {
            same(&format!("components/{i}"), &own[i], inherited)?;
        }
        same("properties", &gradient.properties, &self.properties)?;
        require!(gradient.depth() < MAX_DEPTH, "values", "gradients nest at most {MAX_DEPTH} deep");
        Ok(())
    }

    /// `other` can be in one map with this block, which is the first. The fault lies in `other`.
    pub(super) fn check_sibling(&self, other: &Self) -> Result<(), Fault> {
        self.check_kind(other)?;
        let same = |part: &str, first: &Labels, own: &Labels| {
            let (first, own) = (first.names(), own.names());
            require!(own == first, part, "the names are {own:?}, and those of the first block {first:?}");
            Ok(())
        };
        same("samples", &self.samples, &other.samples)?;
        let (first, own) = (names(&self.components), names(&other.components));
        require!(own.len() == first.len(), "values", "the components are {own:?}, and the first block's {first:?}");
        for (i, (first, own)) in self.components.iter().zip(&other.components).enumerate() {
            same(&format!("components/{i}"), first, own)?;
        }
        same("properties", &self.properties, &other.properties)?;
        for parameter in self.gradients.keys().chain(other.gradients.keys()) {
            let part = || format!("gradients/{parameter}/values");
            require!(other.gradients.contains_key(parameter), part(), "this block lacks a gradient of the first block");
            require!(self.gradients.contains_key(parameter), part(), "the first block has no such gradient");
        }
        let mut pairs = self.gradients.iter().zip(other.gradients.values());
        pairs.try_for_each(|((parameter, first), own)| first.check_sibling(own).map_err(|f| f.in_gradient(parameter)))
    }

    fn check_kind(&self, other: &Self) -> Result<(), Fault> {
        let (kind, own) = (self.values.kind(), other.values.kind());
        require!(own == kind, "values", "the elements are {own}, and those before them {kind}");
        Ok(())
    }

    fn depth(&self) -> usize {
        self.gradients.values().map(|gradient| gradient.depth() + 1).max().unwrap_or(0)
    }
}
