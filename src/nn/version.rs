//! Which clones of a parameter are one leaf: those that hold the same values.
use super::slot::{Content, Role, Slot, lock};
use super::stand_in::Shared;
use crate::device::Array;
use crate::ops::{Leaf, Spec, Value};
use std::sync::{Arc, Mutex, Weak};

/// One set of a parameter's values, which the clones that hold it share.
pub(super) struct Version {
    pub(super) leaf: Leaf,
    /// The clones that have gone on to other values. One that follows them to the same values joins them again, so a
    /// tied weight stays tied when its holders are set or loaded one by one.
    departed: Mutex<Vec<Departure>>,
}

#[derive(Clone)]
struct Departure {
    holder: Weak<Shared>,
    to: Weak<Version>,
}

impl Departure {
    /// The version that the clone went to, and its values, if it is still there.
    fn destination(&self) -> Option<(Arc<Version>, Array)> {
        let (holder, to) = (self.holder.upgrade()?, self.to.upgrade()?);
        let state = holder.lock();
        let array = state.ready().filter(|_| state.leaf().map(Leaf::id) == Some(to.leaf.id()))?.clone();
        Some((to, array))
    }
}

impl Version {
    pub(super) fn first(spec: Spec) -> Arc<Self> {
        Self::of(Leaf::new(spec))
    }

    fn of(leaf: Leaf) -> Arc<Self> {
        Arc::new(Self { leaf, departed: Mutex::default() })
    }

    /// Gives `array` to `holders`, which all hold this version. `stepped` says that the first of them has it already.
    pub(super) fn replace(self: Arc<Self>, holders: &[&Slot], array: Array, stepped: bool) {
        let has_other_holders = Arc::strong_count(&self) > holders.len() + 1;
        let (before, cloned_at) = {
            let state = holders[0].lock();
            (state.ready().filter(|_| !stepped).cloned(), state.cloned_at)
        };
        let unchanged = before.is_some_and(|old| old.is_same_view(&array) || has_other_holders && equal(&old, &array));
        let (version, array) = if unchanged {
            (self, array)
        } else if let Some(joined) = self.departure_to(&array) {
            joined
        } else {
            // A clone that is set has no claim on losses from before it was made. One that is stepped has used theirs.
            let next = Self::of(self.leaf.next(if stepped { 0 } else { cloned_at }));
            if has_other_holders {
                let mut departed = lock(&self.departed);
                departed.retain(|earlier| earlier.to.strong_count() > 0);
                departed.push(Departure { holder: Arc::downgrade(&holders[0].state), to: Arc::downgrade(&next) });
            }
            (next, array)
        };
        for holder in holders {
            let mut state = holder.lock();
            (state.content, state.role) = (Content::Ready(array.clone()), Role::Parameter(version.clone()));
        }
    }

    /// The version of a clone that went from this one to the values of `array`.
    fn departure_to(&self, array: &Array) -> Option<(Arc<Self>, Array)> {
        // Holders of a tied weight go one after the other. A population of clones must not all be compared.
        const RECENT: usize = 4;
        let recent: Vec<_> = lock(&self.departed).iter().rev().take(RECENT).cloned().collect();
        recent.iter().filter_map(Departure::destination).find(|(_, theirs)| equal(theirs, array))
    }
}

/// Values that cannot be compared, for want of memory, count as different: two leaves are never wrong.
fn equal(a: &Array, b: &Array) -> bool {
    matches!(Value::from(a.clone()).differs_from("set", &b.clone().into()), Ok(false))
}
