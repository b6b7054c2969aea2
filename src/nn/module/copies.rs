//! What copying a module to another device and to another element type have in common.
use crate::autodiff::Value;
use crate::error::Result;
use crate::nn::param::clone_group::CloneGroup;
use crate::nn::param::state::ParamState;
use std::collections::HashMap;
use std::sync::Arc;

/// What has been copied so far.
#[derive(Default)]
pub(super) struct Copies {
    /// The copies, by the `cell_id` of the original.
    params: HashMap<u64, ParamState>,
    /// The new clone groups, by the id of the original group.
    groups: HashMap<u64, Arc<CloneGroup>>,
}

impl Copies {
    /// Makes a new parameter with the values that `change` gives. Gradients flow through it to the original. Tied
    /// weights stay tied, and frozen ones frozen.
    pub(super) fn of(&mut self, param: &ParamState, change: impl FnOnce(Value) -> Result<Value>) -> Result<ParamState> {
        let (key, frozen, frozen_set_at) = {
            let data = param.lock();
            (data.key(), data.frozen, data.frozen_set_at)
        };
        let mut copy = match self.params.get(&key.cell_id) {
            Some(tied) => tied.with_cell(tied.cell.clone()),
            None => {
                let copy = ParamState::of(change(param.read()?)?, param.is_parameter);
                let group = self.groups.entry(key.id).or_insert_with(CloneGroup::new).clone();
                let mut data = copy.lock();
                (data.group, data.version) = (group, key.version);
                (data.frozen, data.frozen_set_at) = (frozen, frozen_set_at);
                self.params.insert(key.cell_id, copy.with_cell(copy.cell.clone()));
                drop(data);
                copy
            }
        };
        copy.persistence = param.persistence;
        copy.set_place(param.place());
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
            [] crate::nn::Residual<M> => crate::nn::Residual<M::Output>, |one, context| one.0.$method(context).map(crate::nn::Residual);
            [] crate::nn::Parallel<M> => crate::nn::Parallel<M::Output>, |all, context| all.0.$method(context).map(crate::nn::Parallel);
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

/// What `derive(ToDevice)` and `derive(ToDtype)` require of each field, in a struct with no type parameter to replace.
/// It is no part of the API.
#[doc(hidden)]
pub mod __derive {
    use crate::nn::{Converter, Mover, ToDevice, ToDtype};
    use crate::{Device, Result, dtype::Float};

    /// Type equality as a bound, since a failed `Output = M` would not give the messages below.
    pub trait Is<M>: Into<M> {}
    impl<M> Is<M> for M {}

    #[diagnostic::on_unimplemented(
        message = "`derive(ToDevice)` cannot move `{Self}`, since the struct has no device parameter",
        note = "give the struct a type parameter `D`, and use it in this field, as in `Linear<I, O, f32, D>`",
        note = "to leave the field on its device, mark it `#[module(keep_device)]`"
    )]
    pub trait OnNoDevice<To>: Sized {
        fn copied(&self, mover: &mut Mover<To>) -> Result<Self>;
    }

    #[diagnostic::do_not_recommend]
    impl<To: Device, M: ToDevice<To, Output: Is<M>>> OnNoDevice<To> for M {
        fn copied(&self, mover: &mut Mover<To>) -> Result<M> {
            self.moved(mover).map(Into::into)
        }
    }

    #[diagnostic::on_unimplemented(
        message = "`derive(ToDtype)` cannot convert `{Self}`, since the struct has no element type parameter",
        note = "give the struct a type parameter `E`, and use it in this field, as in `Linear<I, O, E>`",
        note = "to leave the field in its element type, mark it `#[module(keep_dtype)]`"
    )]
    pub trait OfNoDtype<To>: Sized {
        fn copied(&self, converter: &mut Converter<To>) -> Result<Self>;
    }

    #[diagnostic::do_not_recommend]
    impl<To: Float, M: ToDtype<To, Output: Is<M>>> OfNoDtype<To> for M {
        fn copied(&self, converter: &mut Converter<To>) -> Result<M> {
            self.converted(converter).map(Into::into)
        }
    }
}
