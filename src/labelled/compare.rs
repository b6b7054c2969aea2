//! How labels, blocks and maps differ: the errors of ops on two of them, `==`, and `assert_close!`.
use super::block::Block;
use super::map::Blocks;
use super::{Labels, TensorBlock, TensorMap};
use crate::autodiff::Because;
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::shape::DynShape;
use crate::tape::Tape;
use crate::tensor::Tensor;
use crate::testing::{Close, Difference, NotClose, Tolerance};

impl Error {
    #[cold]
    pub(super) fn labels(op: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidLabels { op, key: None, reason: reason.into() }
    }

    #[cold]
    fn mismatch(op: &'static str, axis: &str, difference: String) -> Self {
        Self::LabelMismatch { op, key: None, axis: axis.into(), difference }
    }

    #[cold]
    pub(super) fn in_block(mut self, keys: &Labels, position: usize) -> Self {
        if let Self::InvalidLabels { key, .. } | Self::LabelMismatch { key, .. } = &mut self {
            *key = Some(keys.describe(position));
        }
        self
    }

    #[cold]
    pub(super) fn in_gradient(mut self, parameter: &str) -> Self {
        if let Self::LabelMismatch { axis, .. } = &mut self {
            *axis = format!("{axis} of gradient {parameter:?}");
        }
        self
    }
}

fn names_difference(lhs: &Labels, rhs: &Labels) -> Option<String> {
    (lhs.names() != rhs.names()).then(|| format!("the names are {:?} against {:?}", lhs.names(), rhs.names()))
}

impl Labels {
    /// The first way in which these differ from `other`.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        if self == other {
            return None;
        }
        names_difference(self, other).or_else(|| {
            let at = self.iter().zip(other).take_while(|(own, other)| own == other).count();
            let [own, other] =
                [self, other].map(|side| if at < side.len() { side.describe(at) } else { "none".into() });
            Some(format!("entry {at} is {own} against {other}"))
        })
    }

    pub(super) fn require_equal(&self, op: &'static str, axis: &str, other: &Self) -> Result<()> {
        self.difference(other).map_or(Ok(()), |how| Err(Error::mismatch(op, axis, how)))
    }

    pub(super) fn require_same_names(&self, op: &'static str, axis: &str, other: &Self) -> Result<()> {
        names_difference(self, other).map_or(Ok(()), |how| Err(Error::mismatch(op, axis, how)))
    }
}

impl Block {
    /// The components and the parameters of the gradients are the same.
    pub(super) fn require_alike(&self, op: &'static str, other: &Self) -> Result<()> {
        if self.components.len() != other.components.len() {
            let [own, other] = [self, other].map(|side| Vec::from_iter(side.components.iter().flat_map(Labels::names)));
            return Err(Error::mismatch(op, "components", format!("the names are {own:?} against {other:?}")));
        }
        self.components.iter().zip(&other.components).try_for_each(|(a, b)| a.require_equal(op, "components", b))?;
        if !self.gradients.keys().eq(other.gradients.keys()) {
            let [own, other] = [self, other].map(|side| Vec::from_iter(side.gradients.keys()));
            return Err(Error::mismatch(op, "gradients", format!("the parameters are {own:?} against {other:?}")));
        }
        Ok(())
    }

    /// Everything but the numbers is the same, at every depth.
    pub(super) fn require_same_labels(&self, op: &'static str, other: &Self) -> Result<()> {
        self.samples.require_equal(op, "samples", &other.samples)?;
        self.properties.require_equal(op, "properties", &other.properties)?;
        self.require_alike(op, other)?;
        self.gradients.iter().zip(other.gradients.values()).try_for_each(|((parameter, own), other)| {
            own.require_same_labels(op, other).map_err(|error| error.in_gradient(parameter))
        })
    }

    fn equals(&self, other: &Self) -> bool {
        self.require_same_labels("compare", other).is_ok() && self.has_same_numbers(other)
    }

    fn compare(&self, expected: &Self, tolerance: Tolerance) -> Result<(), NotClose> {
        self.require_same_labels("assert_close", expected).map_err(as_difference)?;
        self.compare_numbers(expected, tolerance)
    }

    fn compare_numbers(&self, expected: &Self, tolerance: Tolerance) -> Result<(), NotClose> {
        tolerance.arrays(self.values.array(Because::ReadOut), expected.values.array(Because::ReadOut))?;
        self.gradients.iter().zip(expected.gradients.values()).try_for_each(|((parameter, own), expected)| {
            own.compare_numbers(expected, tolerance).map_err(|why| why.within(format_args!("gradient {parameter:?}")))
        })
    }

    fn has_same_numbers(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|side| Tensor::<DynShape, f64>::new(side.values.clone()));
        own == theirs && self.gradients.values().zip(other.gradients.values()).all(|(a, b)| a.has_same_numbers(b))
    }
}

impl Blocks {
    /// For each key of this map, the block that `other` has under it. The two have the same keys, in any order.
    pub(super) fn partners<'a>(&self, op: &'static str, other: &'a Self) -> Result<Vec<&'a Block>> {
        if self.keys == other.keys {
            return Ok(other.blocks.iter().collect());
        }
        self.keys.require_same_names(op, "keys", &other.keys)?;
        for (side, own, theirs) in [("first", &self.keys, &other.keys), ("second", &other.keys, &self.keys)] {
            let theirs = theirs.indexed(op)?;
            if let Some(lone) = own.iter().position(|key| theirs.position(key).is_none()) {
                return Err(Error::mismatch(op, "keys", format!("only the {side} map has {}", own.describe(lone))));
            }
        }
        Ok(self.keys.iter().filter_map(|key| other.keys.position(key)).map(|i| &other.blocks[i]).collect())
    }

    fn equals(&self, other: &Self) -> bool {
        self.partners("compare", other).is_ok_and(|all| self.blocks.iter().zip(all).all(|(a, b)| a.equals(b)))
    }

    fn compare(&self, expected: &Self, tolerance: Tolerance) -> Result<(), NotClose> {
        let partners = self.partners("assert_close", expected).map_err(as_difference)?;
        self.blocks.iter().zip(partners).enumerate().try_for_each(|(i, (own, expected))| {
            own.compare(expected, tolerance).map_err(|why| why.within(format_args!("block {}", self.keys.describe(i))))
        })
    }
}

fn as_difference(error: Error) -> NotClose {
    match error {
        Error::LabelMismatch { axis, difference, .. } => {
            Difference::Metadata { reason: format!("in the {axis}, {difference}") }.into()
        }
        other => other.into(),
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $Type:ident $name:literal)*) => {$(
        impl<E, D, T> Sealed for $Type<E, D, T> {}

        $(#[$doc])*
        impl<E: Float, D: Device, T: Tape, U: Tape> PartialEq<$Type<E, D, U>> for $Type<E, D, T> {
            fn eq(&self, other: &$Type<E, D, U>) -> bool {
                self.raw.equals(&other.raw)
            }
        }

        /// Labels are compared as by `==`, and then each array of values and of gradients.
        #[doc = example!(
            concat!("shapewise::testing::assert_close!(", $name, ".pow(2).pow(0.5), ", $name, ", rtol = 1e-14);")
        )]
        impl<E: Float, D: Device, C: Device, T: Tape, U: Tape> Close<$Type<E, C, U>> for $Type<E, D, T> {
            fn compare(&self, expected: &$Type<E, C, U>, tolerance: Tolerance) -> Result<(), NotClose> {
                self.raw.compare(&expected.raw, tolerance)
            }
        }
    )*};
}
comparisons! {
    /// Labels and numbers must agree in order, in the gradients too.
    TensorBlock "block"
    /// Blocks pair by key, whatever their order. The info is not compared.
    TensorMap "map"
}
