//! What a module holds: parameters, which are trained, and buffers, which are not.
use super::slot::Slot;
use super::{Converter, Init, Module, Mover, Parts, ToDevice, ToDtype};
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result, or_panic};
use crate::ops::Value;
use crate::shape::Shape;
use crate::tape::{Tape, Traced};
use crate::tensor::{Gradients, Tensor, example};
use std::fmt;
use std::marker::PhantomData;

/// A weight that an optimizer trains.
///
/// # Clones
/// A clone of a `Param` or a [`Buffer`] is a snapshot: setting or stepping one leaves the other's values alone.
/// Clones of a parameter are one leaf for as long as they hold the same values, and two from the moment they differ.
/// So a gradient always belongs to the values at which it was computed.
///
/// - To tie weights, put clones in one module. They get one summed gradient and one update, and so stay equal.
/// - A clone outside the module is left behind by the next step. Clone anew in each step for a closure, and train a
///   part of a model by [groups](crate::optim::ParamGroup), not through clones of it.
/// - [`Module::fork`] makes a copy that is independent from the start, as a teacher or a target network must be.
///
/// [`checkpoint`](crate::ops::checkpoint) makes one exception, since its closure has to own its layers: there, what
/// changes a clone of a buffer changes the original too, unless that has changed by itself since it was cloned.
#[doc = example!(
    "let w = shapewise::nn::Param::from(dev.tensor([3.0f32]));"
    "let gradients = w.grad(|w| w.tensor::<NoTape>().square().sum());"
    "assert_eq!(w.gradient(&gradients).unwrap().array(), [6.0]);"
)]
pub struct Param<S, E = f32, D = Cpu> {
    pub(super) slot: Slot,
    types: PhantomData<(S, E, D)>,
}

/// State that is saved with a module and not trained, such as a running mean. A layer may set it as it runs.
/// [`Param`] says what a clone is.
pub struct Buffer<S, E = f32, D = Cpu> {
    pub(super) slot: Slot,
    types: PhantomData<(S, E, D)>,
}

macro_rules! holders {
    ($($Holder:ident: $Bound:ident, $trained:expr;)*) => {$(
        impl<S: Shape, E: $Bound, D: Device> $Holder<S, E, D> {
            /// The seed of its numbers is taken from the device now, and they are drawn on first use.
            pub fn new(dev: &D, shape: S, init: Init) -> Self {
                Self { slot: Slot::planned(dev.backend(), shape.to_dyn().0, E::KIND, init, $trained), types: PhantomData }
            }

            /// The size of each axis.
            pub fn dims(&self) -> &[usize] {
                &self.slot.dims
            }
        }

        impl<S, E: $Bound, D> From<Tensor<S, E, D>> for $Holder<S, E, D> {
            fn from(tensor: Tensor<S, E, D>) -> Self {
                Self { slot: Slot::of(tensor.value.array, $trained), types: PhantomData }
            }
        }

        impl<S, E, D> Clone for $Holder<S, E, D> {
            fn clone(&self) -> Self {
                Self { slot: self.slot.clone(), types: PhantomData }
            }
        }

        impl<S, E, D> fmt::Debug for $Holder<S, E, D> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{}<{:?}, {}>", stringify!($Holder), self.slot.dims, self.slot.kind)
            }
        }

        impl<S, E, D, To: Device> ToDevice<To> for $Holder<S, E, D> {
            type Output = $Holder<S, E, To>;
            fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
                Ok($Holder { slot: mover.slot(&self.slot)?, types: PhantomData })
            }
        }

        impl<S, E: Float, D, To: Float> ToDtype<To> for $Holder<S, E, D> {
            type Output = $Holder<S, To, D>;
            fn converted(&self, converter: &mut Converter<To>) -> Result<Self::Output> {
                Ok($Holder { slot: converter.slot(&self.slot)?, types: PhantomData })
            }
        }

        impl<S, E, D> Module for $Holder<S, E, D> {
            fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
                parts.slot(&self.slot);
            }
        }
    )*};
}
holders! {
    Param: Float, true;
    Buffer: Dtype, false;
}

fn replace(holder: &impl Module, value: &Value) -> Result<()> {
    let tied = Parts::of(holder).distinct().remove(0);
    let slot = tied.slot();
    if *value.dims() != slot.dims {
        return Err(Error::incompatible("set", &slot.dims, value.dims(), "new values must have the same shape"));
    }
    slot.lock().require_storable("set", &value.array)?;
    tied.set(if value.array.is_placeholder() { value.array.clone() } else { value.array.on("set", &slot.backend)? });
    Ok(())
}

impl<S: Shape, E: Float, D: Device> Param<S, E, D> {
    /// Its values on tape `T`. Unless it is frozen, a traced read is its leaf, and inside the closure of a
    /// [derivative](super::Derivatives) an untraced read is differentiated too.
    #[track_caller]
    pub fn tensor<T: Tape>(&self) -> Tensor<S, E, D, T> {
        or_panic(self.try_tensor())
    }

    /// [`tensor`](Self::tensor), with an error in place of the panic.
    pub fn try_tensor<T: Tape>(&self) -> Result<Tensor<S, E, D, T>> {
        self.slot.read(T::TRACED).map(Tensor::new)
    }

    /// Gives it new values of the same sizes. Its clones keep theirs.
    pub fn set(&mut self, values: &Tensor<S, E, D>) -> Result<()> {
        replace(self, &values.value)
    }

    /// Its gradient, unless it is frozen or the loss does not depend on it. After a step, that is the gradient at the
    /// values which it had when the loss was computed.
    pub fn gradient<G: Tape>(&self, gradients: &Gradients<D, G>) -> Option<Tensor<S, E, D, G>> {
        gradients.try_get(&self.try_tensor::<Traced>().ok()?).ok()
    }
}

impl<S: Shape, E: Dtype, D: Device> Buffer<S, E, D> {
    /// Its values.
    #[track_caller]
    pub fn tensor(&self) -> Tensor<S, E, D> {
        or_panic(self.try_tensor())
    }

    /// [`tensor`](Self::tensor), with an error in place of the panic.
    pub fn try_tensor(&self) -> Result<Tensor<S, E, D>> {
        self.slot.read(false).map(Tensor::new)
    }

    /// Gives it new values of the same sizes.
    pub fn set(&self, values: &Tensor<S, E, D>) -> Result<()> {
        replace(self, &values.value)
    }
}

/// A parameter that a layer may not have, on tape `T`.
pub(super) fn optional<T: Tape, S, E, D>(param: &Option<Param<S, E, D>>) -> Result<Option<Value>> {
    param.as_ref().map(|param| param.slot.read(T::TRACED)).transpose()
}
