//! Which places of a module hold one parameter: tying them, separating them, and refusing what is ambiguous.
use crate::autodiff::{History, next_id};
use crate::error::{Error, Result};
use crate::nn::Parts;
use crate::nn::param::family::Family;
use crate::nn::param::state::Slot;
use crate::tensor::ParamKey;
use foldhash::HashMap;

/// A slot that is not the only one of its family in a module.
struct Relative<'p> {
    name: &'p str,
    slot: &'p Slot,
    key: ParamKey,
}

/// The first two of `family` that are a parameter and its clone.
fn clones<'f, 'p>(family: &'f [Relative<'p>]) -> Option<[&'f Relative<'p>; 2]> {
    let mut first_at = HashMap::default();
    let with_first = family.iter().map(|member| [*first_at.entry(member.slot.place()).or_insert(member), member]);
    { with_first }.find(|[first, member]| first.key.holder != member.key.holder)
}

impl Parts<'_> {
    /// Gives `visit` each family that has several slots here, in the order of the walk.
    fn try_for_each_family(&self, visit: impl FnMut(&[Relative]) -> Result<()>) -> Result<()> {
        let mut all: Vec<_> =
            self.slots.iter().map(|(name, slot)| Relative { name, slot, key: slot.state.lock_real().key() }).collect();
        all.sort_by_key(|member| member.key.id);
        all.chunk_by(|a, b| a.key.id == b.key.id).filter(|family| family.len() > 1).try_for_each(visit)
    }

    /// Ties the slots that were tied in the module of which this is a clone. `Clone` copies them one by one, and so cannot.
    pub(super) fn restore_ties(&self) {
        let restored = self.try_for_each_family(|family| {
            if clones(family).is_none() {
                let unchanged = family.iter().filter(|member| member.key.version == family[0].key.version);
                unchanged.for_each(|member| member.slot.state.tie(&family[0].slot.state));
            }
            Ok(())
        });
        restored.expect("tying cannot fail");
    }

    /// Refuses a module in which it is unclear which parameters are one, before they are trained, saved or loaded.
    pub(crate) fn checked(self, op: &'static str) -> Result<Self> {
        self.try_for_each_family(|family| {
            let first = &family[0];
            let reason = match (clones(family), family.iter().find(|member| member.key.holder != first.key.holder)) {
                // Clones of a buffer, such as one mask in every layer, are simply separate.
                (Some(_), _) if !first.slot.is_parameter => return Ok(()),
                (Some([a, b]), _) => format!(
                    "{:?} and {:?} are clones of one parameter; write `share()` in place of `clone()` to tie them, or \
                     `fork()` to make each a parameter of its own, as in `(0..3).map(|_| layer.fork())` for \
                     `vec![layer; 3]`",
                    a.name, b.name
                ),
                (None, Some(other)) => format!(
                    "{:?} and {:?} are tied, and one was changed without the other, in a clone of their module; tie \
                     them again with `share()`, or `fork()` one",
                    first.name, other.name
                ),
                (None, None) => return Ok(()),
            };
            Err(Error::argument(op, reason))
        })?;
        Ok(self)
    }

    /// Ties each slot and mode of a new clone to that of its original.
    pub(super) fn tie_to(&self, original: &Parts) {
        for ((_, own), (_, other)) in self.slots.iter().zip(&original.slots) {
            own.state.tie(&other.state);
            own.set_place(next_id());
        }
        self.modes.iter().zip(&original.modes).for_each(|((_, own), (_, other))| own.tie_to(other));
    }

    /// Moves the slots of a new clone to families of their own.
    pub(super) fn separate(&self) {
        let mut new_families = HashMap::default();
        for (_, slot) in &self.slots {
            let mut state = slot.lock();
            let family = new_families.entry(state.family.id).or_insert_with(Family::new).clone();
            // A slot that is tied to this one comes by with the new id.
            new_families.insert(family.id, family.clone());
            (state.family, state.history, state.buffer.original) = (family, History::default(), <_>::default());
        }
    }
}
