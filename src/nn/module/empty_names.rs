//! Reading the files that 0.2 wrote for a field with an empty name, which has `layers.0..weight` for `layers.0.weight`.
use crate::error::Result;
use crate::io::{Checkpoint, NamedTensors};
use crate::nn::Parts;
use std::borrow::Cow;

fn has_empty_segment(name: &str) -> bool {
    name.contains("..") || name.ends_with('.')
}

fn without_empty_segments(name: &str) -> String {
    name.split('.').filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join(".")
}

impl Parts<'_> {
    /// A module may have such names itself, as keys of a map. Then they are matched as they are.
    fn needs_renaming<'n>(&self, mut stored: impl Iterator<Item = &'n str>) -> bool {
        stored.any(has_empty_segment) && !self.params.iter().any(|(name, _)| has_empty_segment(name))
    }

    /// `stored`, under the names that this module has today.
    pub(super) fn renamed_checkpoint<'s>(&self, stored: &'s Checkpoint) -> Result<Cow<'s, Checkpoint>> {
        if !self.needs_renaming(stored.names()) {
            return Ok(Cow::Borrowed(stored));
        }
        stored.clone().renamed(|name| Some(without_empty_segments(name))).map(Cow::Owned)
    }

    /// `stored`, under the names that this module has today.
    pub(crate) fn renamed_state<'s, D: crate::Device>(&self, stored: &'s NamedTensors<D>) -> Cow<'s, NamedTensors<D>> {
        let mut state = Cow::Borrowed(stored);
        if self.needs_renaming(stored.all_names()) {
            for (old, tensor) in stored.iter() {
                let new = without_empty_segments(old);
                if state.any(&new).is_err() {
                    state.to_mut().remove(old);
                    state.to_mut().insert(new, tensor.clone());
                }
            }
        }
        state
    }
}
