//! What a module holds: parameters, which are trained, and buffers, which are not.
use super::state::ParamState;
use crate::autodiff::{Because, Value};
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result, or_panic};
use crate::nn::{Converter, Init, Module, Mover, Parts, ToDevice, ToDtype};
use crate::shape::Shape;
use crate::tensor::{Gradients, OfModel, Tensor, example};
use std::fmt;
use std::marker::PhantomData;

/// A weight that an optimizer trains.
///
/// Only the [derivatives](crate::nn::Derivatives) of a module that holds it differentiate it. To `backward()` it is a
/// constant.
///
/// # Copies
/// There are three ways to copy a `Param`, a [`Buffer`] or a whole module, and none of them copies any data.
///
/// | Method | Gives | For |
/// |---|---|---|
/// | `clone` | A snapshot, which later changes leave alone | The best model so far; a copy for another thread |
/// | [`share`](Module::share) | The same parameter, to use in a second place | Tied weights; a layer in a `checkpoint` |
/// | [`fork`](Module::fork) | A new parameter with the same values | A teacher or a target network; each layer of a stack |
///
/// A clone beside its original could mean either of the other two. So a module that holds both is an error, and so is a
/// loss that uses a clone of a parameter by which it is differentiated.
#[doc = example!(
    "let w = shapewise::nn::Param::from(dev.tensor([3.0f32]));"
    "let gradients = w.grad(|w| w.tensor().square().sum());"
    "assert_eq!(w.gradient(&gradients).unwrap().array(), [6.0]);"
)]
pub struct Param<S, E = f32, D = Cpu> {
    pub(crate) state: ParamState,
    types: PhantomData<(S, E, D)>,
}

/// ParamData that is saved with a module and not trained, such as a running mean. A layer may set it as it runs.
/// [`Param`] says what a clone is.
pub struct Buffer<S, E = f32, D = Cpu> {
    pub(crate) state: ParamState,
    types: PhantomData<(S, E, D)>,
}

macro_rules! param_and_buffer {
    ($($Name:ident: $Bound:ident, $trained:expr;)*) => {$(
        impl<S: Shape, E: $Bound, D: Device> $Name<S, E, D> {
            /// The seed of its numbers is taken from the device now, and they are drawn on first use.
            pub fn new(dev: &D, shape: S, init: Init) -> Self {
                Self { state: ParamState::planned(dev.backend(), shape.to_dyn().0, E::KIND, init, $trained), types: PhantomData }
            }

            /// The size of each axis.
            pub fn dims(&self) -> &[usize] {
                &self.state.dims
            }

            /// Its values, without a copy. The tensor has no tape, and needs none: inside the closure of a module's
            /// [`grad`](crate::nn::Derivatives::grad), gradients flow through it to that module's parameters.
            #[track_caller]
            pub fn tensor(&self) -> Tensor<S, E, D> {
                or_panic(self.try_tensor())
            }

            /// [`tensor`](Self::tensor), with an error in place of the panic.
            pub fn try_tensor(&self) -> Result<Tensor<S, E, D>> {
                self.state.read().map(|value| self.state.cell.origin.viewed(value))
            }
        }

        impl<S, E: $Bound, D> From<Tensor<S, E, D>> for $Name<S, E, D> {
            fn from(tensor: Tensor<S, E, D>) -> Self {
                Self { state: ParamState::of(tensor.value, $trained), types: PhantomData }
            }
        }

        impl<S, E, D> Clone for $Name<S, E, D> {
            fn clone(&self) -> Self {
                Self { state: self.state.clone(), types: PhantomData }
            }
        }

        impl<S, E, D> fmt::Debug for $Name<S, E, D> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{}<{:?}, {}>", stringify!($Name), self.state.dims, self.state.kind)
            }
        }

        impl<S, E, D, To: Device> ToDevice<To> for $Name<S, E, D> {
            type Output = $Name<S, E, To>;
            fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
                Ok($Name { state: mover.param(&self.state)?, types: PhantomData })
            }
        }

        impl<S, E: Float, D, To: Float> ToDtype<To> for $Name<S, E, D> {
            type Output = $Name<S, To, D>;
            fn converted(&self, converter: &mut Converter<To>) -> Result<Self::Output> {
                Ok($Name { state: converter.param(&self.state)?, types: PhantomData })
            }
        }

        impl<S, E, D> Module for $Name<S, E, D> {
            fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
                parts.param(&self.state);
            }
        }
    )*};
}
param_and_buffer! {
    Param: Float, true;
    Buffer: Dtype, false;
}

fn replace(state: &ParamState, value: &Value) -> Result<()> {
    if *value.dims() != state.dims {
        return Err(Error::incompatible("set", &state.dims, value.dims(), "new values must have the same shape"));
    }
    state.lock().require_storable("set", value.array(Because::ReadOut))?;
    state.refuse_lost_change()?;
    state.replace(if value.is_placeholder() { value.clone() } else { value.on("set", &state.backend)? }, None);
    Ok(())
}

impl<S: Shape, E: Float, D: Device> Param<S, E, D> {
    /// Gives it new values of the same sizes. Whatever is tied to it gets them too, and its clones keep theirs.
    pub fn set(&mut self, values: &Tensor<S, E, D>) -> Result<()> {
        replace(&self.state, &values.value)
    }

    /// Its gradient, unless it is frozen or the loss does not depend on it. After a step, that is the gradient at the
    /// values which it had when the loss was computed.
    pub fn gradient(&self, gradients: &impl OfModel<D>) -> Option<Tensor<S, E, D>> {
        let (Gradients { by_parameter: all, origin, .. }, key) = (gradients.gradients(), self.state.lock().key());
        all.finished("gradient", all.get(key)?).ok().map(|gradient| origin.viewed(gradient))
    }
}

impl<S: Shape, E: Dtype, D: Device> Buffer<S, E, D> {
    /// Gives it new values of the same sizes.
    pub fn set(&self, values: &Tensor<S, E, D>) -> Result<()> {
        replace(&self.state, &values.value)
    }
}

/// The values of a parameter that a layer may not have.
pub(crate) fn optional<S, E, D>(param: &Option<Param<S, E, D>>) -> Result<Option<Value>> {
    param.as_ref().map(|param| param.state.read()).transpose()
}
