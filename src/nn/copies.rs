//! What copying a module to another device and to another element type have in common.
use super::slot::Slot;
use crate::device::Array;
use crate::error::Result;
use crate::ops::Leaf;
use std::collections::HashMap;

/// The parameters that have been copied so far, by the id of the original's leaf.
#[derive(Default)]
pub(super) struct Copies(HashMap<u64, Slot>);

impl Copies {
    /// A slot of its own with the values that `change` gives. Tied weights stay tied, and frozen ones frozen.
    pub(super) fn of(&mut self, slot: &Slot, change: impl FnOnce(Array) -> Result<Array>) -> Result<Slot> {
        let (id, frozen) = {
            let state = slot.lock();
            (state.leaf().map(Leaf::id), state.frozen)
        };
        let mut copy = match id.and_then(|id| self.0.get(&id)) {
            Some(tied) => tied.clone(),
            None => Slot::of(change(slot.array()?)?, id.is_some()),
        };
        copy.optional = slot.optional;
        copy.lock().frozen = frozen;
        self.0.extend(id.map(|id| (id, copy.clone())));
        Ok(copy)
    }
}

/// Implements `Trait<To: Bound>::method(&self, &mut Context<To>)` for lists, tuples and the layers that wrap others.
macro_rules! copy_containers {
    ($Trait:ident<$Bound:ident>::$method:ident($Context:ident)) => {
        copy_containers! {
            @wrappers [$Trait $Bound $method $Context]
            [] [M] => Vec<M::Output>, |all, context| all.iter().map(|each| each.$method(context)).collect();
            [] Vec<M> => Vec<M::Output>, |all, context| all[..].$method(context);
            [const N: usize] [M; N] => [M::Output; N], |all, context| {
                all[..].$method(context).map(|all| all.try_into().ok().expect("the length is kept"))
            };
            [] Option<M> => Option<M::Output>, |one, context| one.as_ref().map(|one| one.$method(context)).transpose();
            [] Box<M> => Box<M::Output>, |one, context| (**one).$method(context).map(Box::new);
            [] super::Residual<M> => super::Residual<M::Output>, |one, context| one.0.$method(context).map(super::Residual);
            [] super::Parallel<M> => super::Parallel<M::Output>, |all, context| all.0.$method(context).map(super::Parallel);
        }
        copy_containers!(@tuples [$Trait $Bound $method $Context] [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
    (
        @wrappers [$Trait:ident $Bound:ident $method:ident $Context:ident]
        $([$($generics:tt)*] $from:ty => $to:ty, |$this:ident, $context:ident| $body:expr;)*
    ) => {$(
        impl<M: $Trait<To>, To: $Bound, $($generics)*> $Trait<To> for $from {
            type Output = $to;
            fn $method(&self, $context: &mut $Context<To>) -> Result<$to> {
                let $this = self;
                $body
            }
        }
    )*};
    (@tuples $names:tt [$($M:ident $at:tt)*]) => {};
    (
        @tuples [$Trait:ident $Bound:ident $method:ident $Context:ident]
        [$($M:ident $at:tt)*] $Next:ident $next:tt $($rest:tt)*
    ) => {
        impl<To: $Bound, $($M: $Trait<To>,)* $Next: $Trait<To>> $Trait<To> for ($($M,)* $Next,) {
            type Output = ($($M::Output,)* $Next::Output,);
            fn $method(&self, context: &mut $Context<To>) -> Result<Self::Output> {
                Ok(($(self.$at.$method(context)?,)* self.$next.$method(context)?,))
            }
        }
        copy_containers!(@tuples [$Trait $Bound $method $Context] [$($M $at)* $Next $next] $($rest)*);
    };
}
pub(super) use copy_containers;
