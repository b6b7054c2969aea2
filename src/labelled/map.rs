//! Blocks under keys.
use super::block::Block;
use super::{Labels, TensorBlock};
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::tape::{NoTape, Tape};
use crate::tensor::twins;
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// A map with its types erased.
#[derive(Clone)]
pub struct Blocks {
    pub(super) keys: Labels,
    pub(super) blocks: Vec<Block>,
    pub(super) info: BTreeMap<String, String>,
}

impl Blocks {
    /// A map of `block(i)` under key `i` of `keys`, with this map's info. An error names the key.
    pub(super) fn rebuilt(&self, keys: Labels, mut block: impl FnMut(usize) -> Result<Block>) -> Result<Self> {
        let blocks = (0..keys.len()).map(|i| block(i).map_err(|error| error.in_block(&keys, i)));
        Ok(Self { blocks: blocks.collect::<Result<_>>()?, keys, info: self.info.clone() })
    }

    pub(super) fn each(&self, f: impl Fn(&Block) -> Result<Block>) -> Result<Self> {
        self.rebuilt(self.keys.clone(), |i| f(&self.blocks[i]))
    }

    pub(super) fn zip(
        &self,
        op: &'static str,
        other: &Self,
        f: impl Fn(&Block, &Block) -> Result<Block>,
    ) -> Result<Self> {
        let partners = self.partners(op, other)?;
        self.rebuilt(self.keys.clone(), |i| f(&self.blocks[i], partners[i]))
    }

    /// The blocks at `positions`, which are distinct.
    pub(super) fn picked(&self, op: &'static str, positions: &[usize]) -> Result<Self> {
        self.rebuilt(self.keys.picked(op, positions)?, |i| Ok(self.blocks[positions[i]].clone()))
    }
}

/// One [`TensorBlock`] per entry of its keys.
///
/// The blocks have the same names on each axis and the same gradients, at every depth; their entries may differ. A map
/// also carries text under names, its `info`. The result of an op has the info of its first map.
pub struct TensorMap<E = f64, D = Cpu, T = NoTape> {
    pub(super) raw: Blocks,
    types: PhantomData<(E, D, T)>,
}

value_traits!(TensorMap);

impl<E, D, T> TensorMap<E, D, T> {
    /// The caller must make sure that every array of `raw` has these types.
    pub(super) fn of(raw: Blocks) -> Self {
        Self { raw, types: PhantomData }
    }
}

/// The map of this one block, under the key `_ = 0`.
impl<E, D, T> From<TensorBlock<E, D, T>> for TensorMap<E, D, T> {
    fn from(block: TensorBlock<E, D, T>) -> Self {
        Self::of(Blocks { keys: Labels::single(), blocks: vec![block.raw], info: BTreeMap::new() })
    }
}

impl<E: Float, D: Device, T: Tape> TensorMap<E, D, T> {
    twins! {
        typed:
        /// A map of one block per key, in the same order.
        #[doc = example!(
            "assert_eq!(TensorMap::new(Labels::range(\"l\", 1), [block.clone()]).len(), 1);"
            "assert!(TensorMap::try_new(Labels::range(\"l\", 2), [block]).is_err());"
        )]
        fn new | try_new(keys: Labels, blocks: impl IntoIterator<Item = TensorBlock<E, D, T>>) -> Self {
            let (op, blocks): (_, Vec<_>) = ("TensorMap::new", blocks.into_iter().map(|block| block.raw).collect());
            if blocks.len() != keys.len() {
                return Err(Error::labels(op, format!("there are {} keys and {} blocks", keys.len(), blocks.len())));
            }
            for (i, block) in blocks.iter().enumerate().skip(1) {
                blocks[0].check_sibling(block).map_err(|fault| fault.of(op).in_block(&keys, i))?;
            }
            Ok(Self::of(Blocks { keys, blocks, info: BTreeMap::new() }))
        }

        /// The block of key number `position`.
        #[doc = example!("assert_eq!(map.block(1).values().to_vec(), [90.0, 20.0, 40.0]);")]
        fn block | try_block(&self, position: usize) -> TensorBlock<E, D, T> {
            let (index, shape) = (position as i128, [self.len()]);
            let outside = || Error::IndexOutOfRange { op: "block", index, axis: 0, shape: shape.into() };
            self.raw.blocks.get(position).cloned().map(TensorBlock::of).ok_or_else(outside)
        }

        /// The one block whose key has these values in these columns.
        #[doc = example!("assert_eq!(map.block_where(&[(\"species\", 6)]), map.block(1));")]
        fn block_where | try_block_where(&self, part: &[(&str, i32)]) -> TensorBlock<E, D, T> {
            let (op, keys) = ("block_where", self.keys());
            let columns = keys.columns(op, "keys", &part.iter().map(|(name, _)| name).collect::<Vec<_>>())?;
            let matches = |&i: &usize| columns.iter().zip(part).all(|(&column, (_, value))| keys[i][column] == *value);
            match (0..keys.len()).filter(matches).collect::<Vec<_>>()[..] {
                [only] => self.try_block(only),
                ref all => Err(Error::labels(op, format!("{} keys match {part:?}, not exactly one", all.len()))),
            }
        }

        /// The map of the blocks whose keys match an entry of `selection` on its columns.
        #[doc = example!("assert_eq!(map.select(&Labels::new([\"species\"], [[6], [8]])).keys().values(), [6]);")]
        fn select | try_select(&self, selection: &Labels) -> Self {
            self.raw.picked("select", &self.keys().matching("select", "keys", selection)?).map(Self::of)
        }
    }

    /// The keys, one per block.
    pub fn keys(&self) -> &Labels {
        &self.raw.keys
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.raw.blocks.len()
    }

    /// Whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.raw.blocks.is_empty()
    }

    /// The block of a whole key, in constant time.
    #[doc = example!("assert_eq!(map.get(&[1]), Some(block));" "assert_eq!(map.get(&[8]), None);")]
    pub fn get(&self, key: &[i32]) -> Option<TensorBlock<E, D, T>> {
        self.keys().position(key).map(|position| self.block(position))
    }

    /// The blocks, in the order of the keys.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = TensorBlock<E, D, T>> {
        self.raw.blocks.iter().cloned().map(TensorBlock::of)
    }

    /// Each key with its block.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[i32], TensorBlock<E, D, T>)> {
        self.keys().iter().zip(self.blocks())
    }

    /// The text that travels with the map, in files too.
    pub fn info(&self) -> &BTreeMap<String, String> {
        &self.raw.info
    }

    /// [`info`](Self::info), for changing.
    #[doc = example!(
        "let mut map = map;"
        "map.info_mut().insert(\"unit\".into(), \"eV\".into());"
        "assert_eq!((&map * 2).info()[\"unit\"], \"eV\");"
    )]
    pub fn info_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.raw.info
    }
}
