//! Folding component axes into the properties.
use super::Labels;
use super::block::Block;
use super::index::reserve;
use super::labels::check_names;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;

const OP: &str = "components_to_properties";

impl Block {
    fn component_to_properties(&self, name: &str) -> Result<Self> {
        let all = Vec::from_iter(self.components.iter().flat_map(Labels::names));
        let unknown = || Error::labels(OP, format!("there is no component {name:?}, only {all:?}"));
        let position = all.iter().position(|own| *own == name).ok_or_else(unknown)?;
        let (component, old) = (&self.components[position], &self.properties);
        let (names, mut values) = ([component.names(), old.names()].concat(), Vec::new());
        check_names(OP, &names)?;
        reserve(OP, &mut values, component.len().saturating_mul(old.len()), names.len())?;
        values.extend(component.iter().flat_map(|first| old.iter().flat_map(move |rest| [first, rest])).flatten());
        let properties = Labels::trusted(names, values);

        // Counted from the end, since a gradient has its own components in front.
        let from_end = all.len() - position;
        self.changed(&|block| {
            let (rank, axis) = (block.values.rank(), block.components.len() - from_end + 1);
            let mut order: Dims = (0..rank).collect();
            order[axis..rank - 1].rotate_left(1);
            let moved = block.values.permuted(&order);
            block.values = moved.reshape(OP, &[&moved.dims()[..rank - 2], &[properties.len()]].concat())?;
            block.components.remove(axis - 1);
            block.properties = properties.clone();
            Ok(())
        })
    }
}

blockwise! {
    /// Moves each of the components `names` in turn to the front of the properties, so the last one ends up first.
    given(
        "let (m, n) = (Labels::new([\"m\"], [[-1], [1]]), Labels::range(\"n\", 2));"
        "let block = TensorBlock::new(dev.tensor([[[1.0, 2.0], [3.0, 4.0]]]), Labels::single(), [m], n);"
        "let map = TensorMap::from(block.clone());"
    )
    example(
        "&[\"m\"]",
        "assert_eq!(*result.properties(), Labels::new([\"m\", \"n\"], [[-1, 0], [-1, 1], [1, 0], [1, 1]]));"
    )
    fn components_to_properties | try_components_to_properties(block, names: &[&str]) {
        names.iter().try_fold(block.clone(), |block, name| block.component_to_properties(name))
    }
}
