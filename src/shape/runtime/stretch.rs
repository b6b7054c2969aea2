//! The run-time half of broadcasting: an axis with a name never stretches, even where its size is 1.
//!
//! Code below the typed API cannot see names, so each typed op that broadcasts calls [`check_names`] before it runs.
use crate::error::{Error, Result};
use crate::shape::{Dim, DynShape, Rank0};

/// The names that a shape type gives its axes.
pub trait AxisNames {
    /// For each axis, its name if it has one and may have size 1. The list is empty if no axis does.
    #[doc(hidden)]
    const NAMES: &'static [Option<&'static str>] = &[];
}

impl AxisNames for Rank0 {}
impl AxisNames for DynShape {}

const fn name_if_may_be_one<X: Dim>() -> Option<&'static str> {
    if matches!(X::STATIC, None | Some(1)) { X::NAME } else { None }
}

macro_rules! axis_names {
    ($($($a:ident)+;)*) => {$(
        impl<$($a: Dim),+> AxisNames for ($($a,)+) {
            const NAMES: &'static [Option<&'static str>] = match $(name_if_may_be_one::<$a>().is_some())||+ {
                true => &[$(name_if_may_be_one::<$a>()),+],
                false => &[],
            };
        }
    )*};
}
axis_names!(A; A B; A B C; A B C D; A B C D E; A B C D E F;);

/// The sizes of an operand, with the names that its type gives them.
#[derive(Clone, Copy)]
pub struct NamedDims<'a> {
    sizes: &'a [usize],
    names: &'static [Option<&'static str>],
    /// How many axes at the start, and how many at the end, take no part in broadcasting.
    outer: usize,
    core: usize,
}

impl<'a> NamedDims<'a> {
    /// Pairs `sizes` with the names of the shape type `S`.
    #[inline]
    pub(crate) fn of<S: AxisNames + ?Sized>(sizes: &'a [usize]) -> Self {
        Self { sizes, names: S::NAMES, outer: 0, core: 0 }
    }

    /// Sizes that no type describes.
    #[inline]
    pub(crate) fn unnamed(sizes: &'a [usize]) -> Self {
        Self::of::<DynShape>(sizes)
    }

    /// The same for an op that broadcasts all but the last `core` axes, as a matrix product does all but two.
    #[inline]
    pub(crate) fn batch(self, core: usize) -> Self {
        Self { core, ..self }
    }

    /// The same for an op that broadcasts only the axes between so many first and last ones, as `einsum` does.
    pub(crate) fn between(self, outer: usize, core: usize) -> Self {
        Self { outer, core, ..self }
    }

    /// Whether [`check_names`] must look at this operand at all. The names are constants, so for a shape that has
    /// none the optimizer removes the check.
    #[inline(always)]
    pub(crate) fn may_stretch_a_name(&self) -> bool {
        !self.names.is_empty() && self.sizes.contains(&1)
    }

    fn broadcast_sizes(&self) -> &'a [usize] {
        self.sizes.get(self.outer..self.sizes.len().saturating_sub(self.core)).unwrap_or_default()
    }
}

/// An error if broadcasting `operands` together would stretch an axis that has a name. Sizes that do not broadcast at
/// all are for the op to report.
#[inline(always)]
pub(crate) fn check_names(op: &'static str, operands: &[NamedDims]) -> Result<()> {
    for operand in operands {
        if operand.may_stretch_a_name() {
            check_operand(op, operand, operands)?;
        }
    }
    Ok(())
}

fn check_operand(op: &'static str, operand: &NamedDims, all: &[NamedDims]) -> Result<()> {
    let own = operand.broadcast_sizes();
    for (position, (&size, &name)) in own.iter().zip(operand.names.iter().skip(operand.outer)).enumerate() {
        let (1, Some(name)) = (size, name) else { continue };
        for other in all {
            if let Some(&wanted) = other.broadcast_sizes().iter().nth_back(own.len() - 1 - position)
                && wanted != 1
            {
                let axis = operand.outer + position;
                let rule = format!(
                    "`{name}` has size 1 on axis {axis} of the first, and a name never stretches to {wanted}; \
                     give both one size, or make that axis `One` with `with_shape`"
                );
                return Err(Error::incompatible(op, operand.sizes, other.sizes, rule));
            }
        }
    }
    Ok(())
}
