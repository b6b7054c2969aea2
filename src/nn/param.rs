//! What a module holds: parameters, which are trained, and buffers, which are not.
use super::slot::Slot;
use super::{Module, Parts};
use super::{Mover, ToDevice};
use crate::device::{Cpu, Device};
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result, or_panic};
use crate::ops::Value;
use crate::shape::Shape;
use crate::tape::{Tape, Traced};
use crate::tensor::{Gradients, Tensor, example};
use std::fmt;
use std::marker::PhantomData;

/// How a parameter starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This number everywhere.
    Constant(f64),
    /// Evenly between minus and plus this bound.
    Uniform(f64),
    /// Normal, with mean 0 and this standard deviation.
    Normal(f64),
}

impl Init {
    /// PyTorch's default for a layer whose outputs each read `inputs` numbers.
    pub fn for_fan_in(inputs: usize) -> Self {
        Self::Uniform(if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() })
    }
}

/// A leaf that keeps its identity across updates.
///
/// A clone is the same parameter. That is how weights are tied: within a module, clones get one summed gradient and
/// one update. [`Module::fork`] makes an independent copy.
#[doc = example!(
    "let w = shapewise::nn::Param::from(dev.tensor([3.0f32]));"
    "let gradients = w.tensor::<Traced>().square().sum().backward();"
    "assert_eq!(w.gradient(&gradients).unwrap().array(), [6.0]);"
)]
pub struct Param<S, E = f32, D = Cpu> {
    pub(super) slot: Slot,
    types: PhantomData<(S, E, D)>,
}

/// State that is saved with a module and not trained, such as a running mean. A layer may set it as it runs.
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

fn replace(slot: &Slot, value: &Value) -> Result<()> {
    if *value.dims() != slot.dims {
        return Err(Error::incompatible("set", &slot.dims, value.dims(), "new values must have the same shape"));
    }
    slot.lock().set(value.array.on("set", &slot.backend)?);
    Ok(())
}

impl<S: Shape, E: Float, D: Device> Param<S, E, D> {
    /// Its values on tape `T`. Unless it is frozen, a traced read is this leaf.
    #[track_caller]
    pub fn tensor<T: Tape>(&self) -> Tensor<S, E, D, T> {
        or_panic(self.try_tensor())
    }

    /// [`tensor`](Self::tensor), with an error in place of the panic.
    pub fn try_tensor<T: Tape>(&self) -> Result<Tensor<S, E, D, T>> {
        self.slot.read(T::TRACED).map(Tensor::new)
    }

    /// Gives it new values of the same sizes. It stays the same leaf; its clones keep their values.
    pub fn set(&mut self, values: &Tensor<S, E, D>) -> Result<()> {
        replace(&self.slot, &values.value)
    }

    /// Its gradient, unless it is frozen or the loss does not depend on it.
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
        replace(&self.slot, &values.value)
    }
}

/// A parameter that a layer may not have, on tape `T`.
pub(super) fn optional<T: Tape, S, E, D>(param: &Option<Param<S, E, D>>) -> Result<Option<Value>> {
    param.as_ref().map(|param| param.slot.read(T::TRACED)).transpose()
}
