//! Making one block of several: those of one map whose keys agree in part, or those of several maps under one key.
use super::block::Block;
use super::distinct::{Distinct, Order};
use super::index::reserve;
use super::labels::check_names;
use super::map::Blocks;
use super::rows::{Assembly, Part};
use super::{Along, Labels, TensorBlock, TensorMap};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::fallible::{listed, try_listed};
use crate::tape::Tape;
use crate::tensor::twins;

/// A block to merge, with its values in the columns that tell it from the others.
type Tagged<'a> = (&'a Block, Vec<i32>);

/// One or more blocks, and the names of the columns of their tags.
struct Group<'a> {
    op: &'static str,
    names: &'a [String],
    members: Vec<Tagged<'a>>,
}

impl Group<'_> {
    /// The labels of all blocks end to end, with the tags before or after them.
    fn tagged_labels(&self, along: Along, tags_first: bool) -> Result<Labels> {
        fn ordered<X>(tag: X, own: X, tag_first: bool) -> [X; 2] {
            if tag_first { [tag, own] } else { [own, tag] }
        }
        let (op, first) = (self.op, self.members[0].0.labels(along));
        let (names, mut values) = (ordered(self.names, first.names(), tags_first).concat(), Vec::new());
        for (block, tag) in &self.members {
            let own = block.labels(along);
            first.require_same_names(op, along.name(), own)?;
            reserve(op, &mut values, own.len(), names.len())?;
            values.extend(own.iter().flat_map(|entry| ordered(&tag[..], entry, tags_first)).flatten());
        }
        check_names(op, &names)?;
        Labels::checked(op, names, values).map_err(|error| match error {
            Error::InvalidLabels { reason, .. } => {
                Error::labels(op, format!("among the {}, {reason}; add a column to tell them apart", along.name()))
            }
            other => other,
        })
    }

    /// The blocks one below the other, under the union of their properties.
    fn stacked(&self, order: Order) -> Result<Block> {
        let (op, first) = (self.op, &self.members[0].0.properties);
        let mut union = Distinct::new(op, first.names().into())?;
        for entry in self.members.iter().flat_map(|(block, _)| &block.properties) {
            union.insert(entry.iter().copied())?;
        }
        let properties = union.finish();
        let widen = |(block, _): &Tagged| {
            let own = block.properties.indexed(op)?;
            block.with_properties(op, &listed(op, properties.iter().map(|entry| own.position(entry)))?, &properties)
        };
        let blocks = self.members.iter().map(widen).collect::<Result<Vec<_>>>()?;

        let mut samples = self.tagged_labels(Along::Samples, false)?;
        let mut to = listed(op, (0..samples.len()).map(Some))?;
        if order == Order::Ascending {
            let from = samples.sorting(op, false)?;
            from.iter().enumerate().for_each(|(new, &old)| to[old] = Some(new));
            samples = samples.picked(op, &from)?;
        }
        let mut to = to.into_iter();
        let part = |block| Ok(Part { block, to: listed(op, to.by_ref().take(block.samples.len()))? });
        let parts = try_listed(op, blocks.iter().map(part))?;
        Assembly { op, along: Along::Samples, properties: &properties, gradient_order: order }.run(&parts, samples)
    }

    /// The blocks side by side, over the union of their samples.
    fn side_by_side(&self, order: Order, tags_first: bool) -> Result<Block> {
        let (op, properties) = (self.op, &self.tagged_labels(Along::Properties, tags_first)?);
        let (mut union, mut parts) = (Distinct::new(op, self.members[0].0.samples.names().into())?, Vec::new());
        for &(block, _) in &self.members {
            let to = block.samples.iter().map(|entry| union.insert(entry.iter().copied()).map(Some));
            parts.push(Part { block, to: try_listed(op, to)? });
        }
        let samples = union.finish_in(order, parts.iter_mut().flat_map(|part| &mut part.to).flatten())?;
        Assembly { op, along: Along::Properties, properties, gradient_order: Order::Ascending }.run(&parts, samples)
    }
}

impl Blocks {
    fn keys_moved(&self, op: &'static str, along: Along, names: &[&str], sort_samples: bool) -> Result<Self> {
        let moved = self.keys.columns(op, "keys", names)?;
        let (kept, names) = (self.keys.columns_but(&moved), &self.keys.names_at(&moved));
        let (mut keys, mut groups) = (Distinct::new(op, self.keys.names_at(&kept))?, Vec::new());
        for (key, block) in self.keys.iter().zip(&self.blocks) {
            let group = keys.insert(kept.iter().map(|&column| key[column]))?;
            groups.resize_with(keys.len(), || Group { op, names, members: Vec::new() });
            groups[group].members.push((block, moved.iter().map(|&column| key[column]).collect()));
        }
        let order = if sort_samples { Order::Ascending } else { Order::FirstSeen };
        self.rebuilt(keys.finish(), |i| match along {
            Along::Samples => groups[i].stacked(order),
            Along::Properties => groups[i].side_by_side(order, true),
        })
    }
}

const JOIN: &str = "join";

fn first_of<X: Copy>(all: &[X]) -> Result<X> {
    all.first().copied().ok_or_else(|| Error::argument(JOIN, "it needs at least one operand"))
}

fn join_blocks(blocks: &[&Block], along: Along, column: Option<&str>) -> Result<Block> {
    let across = if along == Along::Samples { Along::Properties } else { Along::Samples };
    let shared = first_of(blocks)?.labels(across);
    blocks.iter().try_for_each(|block| shared.require_equal(JOIN, across.name(), block.labels(across)))?;
    let members = blocks.iter().zip(0..).map(|(&block, i)| (block, Vec::from_iter(column.map(|_| i)))).collect();
    let group = Group { op: JOIN, names: &Vec::from_iter(column.map(String::from)), members };
    match along {
        Along::Samples => group.stacked(Order::FirstSeen),
        Along::Properties => group.side_by_side(Order::FirstSeen, false),
    }
}

fn join_maps(maps: &[&Blocks], along: Along, column: Option<&str>) -> Result<Blocks> {
    let first = first_of(maps)?;
    let paired = maps.iter().map(|map| first.partners(JOIN, map)).collect::<Result<Vec<_>>>()?;
    first.rebuilt(first.keys.clone(), |i| join_blocks(&Vec::from_iter(paired.iter().map(|map| map[i])), along, column))
}

impl<E: Float, D: Device, T: Tape> TensorBlock<E, D, T> {
    twins! {
        typed:
        /// One or more blocks end to end. The labels of their other axes must be equal, and the rows of a gradient are
        /// the union of theirs. `column` names a new last column that holds each block's position; without one, no
        /// two blocks may share an entry.
        #[doc = example!(
            "let wide = TensorBlock::join([&block, &(&block + 1)], Along::Properties, Some(\"model\"));"
            "assert_eq!(wide.values().to_vec(), [9.0, 10.0, 2.0, 3.0, 4.0, 5.0]);"
            "assert_eq!(wide.properties().names(), [\"n\", \"model\"]);"
        )]
        fn join | try_join['a](blocks: impl IntoIterator<Item = &'a Self>, along: Along, column: Option<&str>) -> Self {
            join_blocks(&Vec::from_iter(blocks.into_iter().map(|block| &block.raw)), along, column).map(Self::of)
        }
    }
}

impl<E: Float, D: Device, T: Tape> TensorMap<E, D, T> {
    twins! {
        typed:
        /// [`TensorBlock::join`] under each key. The maps have the same keys, and the result has the first one's order.
        #[doc = example!(
            "let twice = TensorMap::join([&map, &map], Along::Samples, Some(\"copy\"));"
            "assert_eq!(twice.block(0).gradient(\"field\").unwrap().samples().values(), [0, 2, 3, 5]);"
        )]
        fn join | try_join['a](maps: impl IntoIterator<Item = &'a Self>, along: Along, column: Option<&str>) -> Self {
            join_maps(&Vec::from_iter(maps.into_iter().map(|map| &map.raw)), along, column).map(Self::of)
        }

        /// Moves the key columns `names` to the end of the samples, and merges the blocks whose keys become equal.
        /// The samples are sorted, or stay in the order of the blocks. The properties are the union, and gaps are 0.
        #[doc = example!(
            "let merged = map.keys_to_samples(&[\"species\"], true).block(0);"
            "assert_eq!(merged.samples().names(), [\"system\", \"atom\", \"species\"]);"
            "assert_eq!(merged.values().to_vec(), [2.0, 20.0, 4.0, 40.0, 9.0, 90.0]);"
        )]
        fn keys_to_samples | try_keys_to_samples(&self, names: &[&str], sort_samples: bool) -> Self {
            self.raw.keys_moved("keys_to_samples", Along::Samples, names, sort_samples).map(Self::of)
        }

        /// Moves the key columns `names` to the front of the properties, and merges the blocks whose keys become
        /// equal. The samples are the union, sorted or in order of first appearance, and gaps are 0.
        #[doc = example!(
            "let merged = map.keys_to_properties(&[\"species\"], false).block(0);"
            "assert_eq!(*merged.properties(), Labels::new([\"species\", \"n\"], [[1, 0], [6, 0]]));"
            "assert_eq!(merged.values().to_vec(), [9.0, 90.0, 2.0, 20.0, 4.0, 40.0]);"
        )]
        fn keys_to_properties | try_keys_to_properties(&self, names: &[&str], sort_samples: bool) -> Self {
            self.raw.keys_moved("keys_to_properties", Along::Properties, names, sort_samples).map(Self::of)
        }
    }
}
