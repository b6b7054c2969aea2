//! Which parts of a module are frozen or in evaluation mode, by name, for a snapshot.
use super::parts::name_clash;
use crate::error::Result;
use crate::nn::Parts;
use crate::order::set_of;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct TrainingFlags {
    /// The frozen parameters.
    pub(crate) frozen: BTreeSet<String>,
    /// The modes that are set to evaluation while others are not. The mode of a whole module is left out: a program
    /// flags it for each validation, and a run that was saved during one must not go on training in it.
    pub(crate) eval: BTreeSet<String>,
}

impl TrainingFlags {
    pub(crate) fn of(parts: Parts) -> Result<Self> {
        let (training, eval): (Vec<_>, Vec<_>) = parts.modes.iter().partition(|(_, mode)| mode.is_training());
        let eval = set_of(eval.into_iter().filter(|_| !training.is_empty()).map(|(name, _)| name.clone()));
        if let Some((name, _)) = training.iter().find(|(name, _)| eval.contains(name)) {
            return Err(name_clash("Snapshot", name));
        }
        let frozen = set_of(parts.parameters().filter(|tied| tied.is_frozen()).map(|tied| tied.name().into()));
        Ok(Self { frozen, eval })
    }

    pub(crate) fn apply_to(&self, parts: Parts) {
        for (_, mode) in parts.modes.iter().filter(|(name, _)| self.eval.contains(name)) {
            mode.flag().store(false, Relaxed);
        }
        for tied in parts.parameters() {
            tied.param().lock().set_frozen(tied.names().any(|name| self.frozen.contains(name)));
        }
    }
}
