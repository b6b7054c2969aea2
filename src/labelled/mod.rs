//! Labelled block tensors that carry their gradients: metatensor's data model, its arithmetic and its files.
//!
//! A [`TensorMap`] holds one [`TensorBlock`] per key. A block is a tensor `[samples, components..., properties]` with
//! [`Labels`] on each axis, and gradient blocks that every op keeps in step with the values. The examples of this
//! module use this `block` and this `map`:
//! ```
#![doc = setting!("")]
//!
//! let field = (&map * &map).block(0).gradient("field").unwrap();
//! assert_eq!(field.values().to_vec(), [2.0 * 9.0 * 1.0, 2.0 * 4.0 * 3.0]);
//! ```

/// The lines that make `block` and `map`, each after `$prefix`.
macro_rules! setting {
    ($prefix:literal) => {
        setting!($prefix;
            "use shapewise::labelled::*;"
            "use shapewise::prelude::*;"
            "let (dev, n) = (Cpu::default(), Labels::range(\"n\", 1));"
            "let atoms = Labels::new([\"system\", \"atom\"], [[1, 0], [0, 0], [0, 1]]);"
            "let rows = Labels::new([\"sample\"], [[0], [2]]);"
            "let field = TensorBlock::new(dev.tensor([[1.0f64], [3.0]]), rows, [], n.clone());"
            "let block = TensorBlock::new(dev.tensor([[9.0], [2.0], [4.0]]), atoms, [], n).with_gradient(\"field\", field);"
            "let map = TensorMap::new(Labels::new([\"species\"], [[1], [6]]), [block.clone(), &block * 10.0]);"
        )
    };
    ($prefix:literal; $($line:literal)*) => { concat!($($prefix, $line, "\n"),*) };
}
use setting;

/// A doc example of these lines, run with the `block` and the `map` of the module's docs.
macro_rules! example {
    ($($line:expr)*) => { concat!("```\n", setting!("# "), $($line, "\n",)* "```") };
}

/// Defines an op on a block, and the same op on each block of a map. The example gives the arguments, and then
/// asserts something of the `result`. Lines in `given` come first, and may shadow `block` and `map`.
macro_rules! blockwise {
    ($(
        $(#[$doc:meta])*
        $(given($($given:literal)*))?
        example($args:literal $(, $line:literal)*)
        fn $name:ident | $try:ident($block:ident $(, $arg:ident: $ty:ty)*) $body:block
    )*) => {
        impl<E: $crate::dtype::Float, D: $crate::Device, T: $crate::tape::Tape> super::TensorBlock<E, D, T> {
            $crate::tensor::twins! {typed: $(
                $(#[$doc])*
                #[doc = example!($($($given)*)? concat!("let result = block.", stringify!($name), "(", $args, ");") $($line)*)]
                fn $name | $try(&self $(, $arg: $ty)*) -> Self {
                    let $block = &self.raw;
                    $body.map(Self::of)
                }
            )*}
        }

        impl<E: $crate::dtype::Float, D: $crate::Device, T: $crate::tape::Tape> super::TensorMap<E, D, T> {
            $crate::tensor::twins! {typed: $(
                #[doc = concat!("[`TensorBlock::", stringify!($name), "`](super::TensorBlock::", stringify!($name), ")")]
                #[doc = "on each block."]
                #[doc = example!($($($given)*)? concat!("let result = map.", stringify!($name), "(", $args, ").block(0);") $($line)*)]
                fn $name | $try(&self $(, $arg: $ty)*) -> Self {
                    self.raw.each(|$block| $body).map(Self::of)
                }
            )*}
        }
    };
}

/// Implements the traits that a block and a map have in the same way.
macro_rules! value_traits {
    ($Type:ident) => {
        impl<E, D, T> Clone for $Type<E, D, T> {
            fn clone(&self) -> Self {
                Self::of(self.raw.clone())
            }
        }

        impl<E: $crate::dtype::Float, D, T: $crate::tape::Tape> std::fmt::Debug for $Type<E, D, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        // A failed op leaves its operands as they were.
        impl<E, D, T> std::panic::UnwindSafe for $Type<E, D, T> {}
        impl<E, D, T> std::panic::RefUnwindSafe for $Type<E, D, T> {}
    };
}

mod arithmetic;
mod block;
mod chain;
mod compare;
mod components;
mod convert;
mod display;
mod distinct;
mod index;
mod invariants;
mod labels;
mod map;
mod merge;
mod mts;
mod reduce;
mod rows;
mod rule;
mod select;

pub use arithmetic::Partner;
pub use block::TensorBlock;
pub use labels::Labels;
pub use map::TensorMap;
pub use mts::AnyMap;
pub use select::Sort;

/// The axis of a block that `slice` and `join` work along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Along {
    /// The first axis.
    Samples,
    /// The last axis.
    Properties,
}

impl Along {
    fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Properties => "properties",
        }
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/labelled.md")]
struct Manual;
