//! Weight tying: how `share` ties parameters, how `fork` separates them, and how the clone of a module keeps its ties.
use crate::autodiff::{History, next_id};
use crate::error::{Error, Result};
use crate::nn::Parts;
use crate::nn::param::clone_group::CloneGroup;
use crate::nn::param::state::ParamState;
use crate::tensor::ParamKey;
use foldhash::HashMap;

/// A member of a clone group, as one module holds it.
struct Member<'p> {
    name: &'p str,
    param: &'p ParamState,
    key: ParamKey,
}

/// Finds two members that are a parameter and its clone: they have the same place and different cells.
fn clones<'f, 'p>(group: &'f [Member<'p>]) -> Option<[&'f Member<'p>; 2]> {
    let mut first_at = HashMap::default();
    let with_first = group.iter().map(|member| [*first_at.entry(member.param.place()).or_insert(member), member]);
    { with_first }.find(|[first, member]| first.key.cell_id != member.key.cell_id)
}

/// Ties the members of `group` that `share` had tied. If that is ambiguous, it returns the reason.
fn restore_group(group: &[Member]) -> Option<String> {
    let first = &group[0];
    if let Some([Member { name: a, .. }, Member { name: b, .. }]) = clones(group) {
        // Clones of a buffer, such as one mask in every layer, are simply separate.
        return first.param.is_parameter.then(|| {
            format!(
                "{a:?} and {b:?} are clones of one parameter; write `share()` in place of `clone()` to tie them, or \
             `fork()` to make each a parameter of its own, as in `(0..3).map(|_| layer.fork())` for `vec![layer; 3]`"
            )
        });
    }
    let is_unchanged = |member: &&Member| member.key.matches(first.key);
    group.iter().filter(is_unchanged).for_each(|member| member.param.cell.tie(&first.param.cell));
    let (a, b) = (first.name, group.iter().find(|member| !is_unchanged(member))?.name);
    Some(format!(
        "{a:?} and {b:?} are tied, and one was changed without the other, in a clone of their module; tie them again \
         with `share()`, or `fork()` one"
    ))
}

impl Parts<'_> {
    /// Restores the ties in a clone of a module, which `Clone` loses because it copies each field separately. Returns
    /// the first ambiguity that it finds.
    pub(super) fn restore_ties(&self) -> Option<String> {
        let mut all: Vec<_> =
            self.params.iter().map(|(name, param)| Member { name, param, key: param.cell.lock_real().key() }).collect();
        crate::order::sort_by(&mut all, |a, b| a.key.id.cmp(&b.key.id));
        let groups = all.chunk_by(|a, b| a.key.id == b.key.id).filter(|group| group.len() > 1);
        groups.map(restore_group).fold(None, Option::or)
    }

    /// Fails if it is unclear which parameters are tied. Call it before they are trained, saved or loaded.
    pub(crate) fn checked(mut self, op: &'static str) -> Result<Self> {
        self.ambiguity.take().map_or(Ok(self), |reason| Err(Error::argument(op, reason)))
    }

    /// For `share`: ties each parameter, buffer and mode of a new clone to its original.
    pub(super) fn tie_to(&self, original: &Parts) {
        for ((_, own), (_, other)) in self.params.iter().zip(&original.params) {
            own.cell.tie(&other.cell);
            own.set_place(next_id());
        }
        self.modes.iter().zip(&original.modes).for_each(|((_, own), (_, other))| own.tie_to(other));
    }

    /// For `fork`: moves each parameter and buffer of a new clone to a new clone group.
    pub(super) fn separate(&self) {
        let mut new_groups = HashMap::default();
        for (_, param) in &self.params {
            let mut data = param.lock();
            let group = new_groups.entry(data.group.id).or_insert_with(CloneGroup::new).clone();
            // A tied parameter shares this data, so the loop meets it again under the new id.
            new_groups.insert(group.id, group.clone());
            (data.group, data.history, data.buffer.original) = (group, History::default(), <_>::default());
        }
    }
}
