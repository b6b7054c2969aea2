//! Keeping some samples or properties, and sorting.
use super::block::Block;
use super::distinct::Order;
use super::map::Blocks;
use super::rows::inverted;
use super::{Along, Labels, TensorBlock, TensorMap};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::fallible::listed;
use crate::tape::Tape;
use crate::tensor::twins;

/// Which labels `sort_with` puts in lexicographic order. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sort {
    /// The keys of a map.
    pub keys: bool,
    /// The samples, and those of the gradients.
    pub samples: bool,
    /// The entries of each component.
    pub components: bool,
    /// The properties.
    pub properties: bool,
    /// Whether the largest entry comes first.
    pub descending: bool,
}

impl Sort {
    /// All labels, ascending.
    pub const ALL: Self = Self { keys: true, samples: true, components: true, properties: true, descending: false };
}

impl Block {
    /// The samples or properties at `positions`, which are distinct.
    fn kept(&self, op: &'static str, along: Along, positions: &[usize], gradient_order: Order) -> Result<Self> {
        let (labels, from) = (self.labels(along).picked(op, positions)?, positions.iter().copied().map(Some));
        match along {
            Along::Samples => self.moved(op, inverted(op, from, self.samples.len())?, labels, gradient_order),
            Along::Properties => self.with_properties(op, &listed(op, from)?, &labels),
        }
    }

    fn sorted(&self, Sort { samples, components, properties, descending, .. }: Sort) -> Result<Self> {
        let (op, order) = ("sort", if descending { Order::Descending } else { Order::Ascending });
        let mut sorted = self.changed(&|block| {
            for (i, component) in block.components.iter_mut().enumerate().filter(|_| components) {
                let from = component.sorting(op, descending)?;
                *component = component.picked(op, &from)?;
                block.values = super::rows::picked(op, &block.values, i + 1, &listed(op, from.into_iter().map(Some))?)?;
            }
            Ok(())
        })?;
        for (along, wanted) in [(Along::Samples, samples), (Along::Properties, properties)] {
            if wanted {
                sorted = sorted.kept(op, along, &sorted.labels(along).sorting(op, descending)?, order)?;
            }
        }
        Ok(sorted)
    }
}

blockwise! {
    /// Keeps, in their order, the samples or properties that match an entry of `selection` on its columns.
    example(
        "Along::Samples, &Labels::new([\"system\"], [[0]])",
        "assert_eq!(result.values().to_vec(), [2.0, 4.0]);",
        "assert_eq!(result.gradient(\"field\").unwrap().samples().values(), [1]);"
    )
    fn slice | try_slice(block, along: Along, selection: &Labels) {
        block.kept("slice", along, &block.labels(along).matching("slice", along.name(), selection)?, Order::FirstSeen)
    }
}

impl Blocks {
    fn sorted(&self, sort: Sort) -> Result<Self> {
        let map = self.each(|block| block.sorted(sort))?;
        if sort.keys { map.picked("sort", &map.keys.sorting("sort", sort.descending)?) } else { Ok(map) }
    }
}

macro_rules! sorts {
    ($($Type:ident $name:literal $block:literal $descending:literal),*) => {$(
        impl<E: Float, D: Device, T: Tape> $Type<E, D, T> {
            twins! {
                typed:
                /// Puts all labels in ascending order: the keys of a map, and every axis of a block and of its gradients.
                #[doc = example!(concat!("assert_eq!(", $name, ".sort()", $block, ".values().to_vec(), [2.0, 4.0, 9.0]);"))]
                fn sort | try_sort(&self) -> Self {
                    self.try_sort_with(Sort::ALL)
                }

                /// Sorts the labels that `sort` names.
                #[doc = example!(
                    concat!("let sorted = ", $name, ".sort_with(Sort { descending: true, ..Sort::ALL });")
                    concat!("assert_eq!(sorted", $block, ".values().to_vec(), ", $descending, ");")
                )]
                fn sort_with | try_sort_with(&self, sort: Sort) -> Self {
                    self.raw.sorted(sort).map(Self::of)
                }
            }
        }
    )*};
}
sorts!(TensorBlock "block" "" "[9.0, 4.0, 2.0]", TensorMap "map" ".block(0)" "[90.0, 40.0, 20.0]");
