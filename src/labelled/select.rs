//! Keeping some samples or properties, and sorting.
use super::block::Block;
use super::distinct::Order;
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

impl<E: Float, D: Device, T: Tape> TensorBlock<E, D, T> {
    twins! {
        typed:
        /// Puts the labels of every axis in ascending order, those of the gradients too.
        #[doc = example!(
            "assert_eq!(block.sort().values().to_vec(), [2.0, 4.0, 9.0]);"
            "assert_eq!(block.sort().gradient(\"field\").unwrap().values().to_vec(), [3.0, 1.0]);"
        )]
        fn sort | try_sort(&self) -> Self {
            self.try_sort_with(Sort::ALL)
        }

        /// Sorts the labels that `sort` names.
        #[doc = example!(
            "let sorted = block.sort_with(Sort { descending: true, ..Sort::ALL });"
            "assert_eq!(sorted.values().to_vec(), [9.0, 4.0, 2.0]);"
        )]
        fn sort_with | try_sort_with(&self, sort: Sort) -> Self {
            self.raw.sorted(sort).map(Self::of)
        }
    }
}

impl<E: Float, D: Device, T: Tape> TensorMap<E, D, T> {
    twins! {
        typed:
        /// Puts the keys in ascending order, and [sorts](TensorBlock::sort) each block.
        #[doc = example!("assert_eq!(map.sort().block(1).values().to_vec(), [20.0, 40.0, 90.0]);")]
        fn sort | try_sort(&self) -> Self {
            self.try_sort_with(Sort::ALL)
        }

        /// Sorts the labels that `sort` names.
        #[doc = example!(
            "let sorted = map.sort_with(Sort { keys: true, descending: true, ..Sort::default() });"
            "assert_eq!((sorted.keys().values(), sorted.block(1)), (&[6, 1][..], block));"
        )]
        fn sort_with | try_sort_with(&self, sort: Sort) -> Self {
            let map = self.raw.each(|block| block.sorted(sort))?;
            Ok(Self::of(if sort.keys { map.picked("sort", &map.keys.sorting("sort", sort.descending)?)? } else { map }))
        }
    }
}
