//! Low-rank adaptation of a linear layer.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::kernel::expr;
use crate::nn::param::state::Persistence;
use crate::nn::{
    Buffer, Converter, Forward, Init, Linear, Module, Mover, Param, Parts, QuantizedLinear, ToDevice, ToDtype,
};
use crate::sealed::Sealed;
use crate::shape::{Dim, Rank0, Shape};
use crate::tape::Tape;
use crate::tensor::{Create, Tensor, example, twins};

const OP: &str = "Lora";

/// A layer that a [`Lora`] can adapt: a [`Linear`] or a [`QuantizedLinear`].
pub trait Adaptable: Module + Sealed {
    /// The size of its input.
    type Inputs: Dim;
    /// The size of its output.
    type Outputs: Dim;
    /// Where its weight is.
    type Device: Device;
    #[doc(hidden)]
    fn device_and_weight_dims(&self) -> (&Self::Device, &[usize]);
}

macro_rules! adaptable {
    ($([$($generics:tt)*] $layer:ty;)*) => {$(
        impl<I: Dim, O: Dim, D: Device, $($generics)*> Sealed for $layer {}

        impl<I: Dim, O: Dim, D: Device, $($generics)*> Adaptable for $layer {
            type Inputs = I;
            type Outputs = O;
            type Device = D;
            fn device_and_weight_dims(&self) -> (&D, &[usize]) {
                (D::of(&self.weight.state.backend), self.weight.dims())
            }
        }
    )*};
}
adaptable! {
    [E: Float] Linear<I, O, E, D>;
    [] QuantizedLinear<I, O, D>;
}

/// A frozen layer plus a trained correction of low rank: `base(x) + alpha / rank * lora_b(lora_a(x))`.
///
/// The base's parameters keep their names, and the adapter's are PEFT's, `lora_A.weight` and `lora_B.weight`. They are
/// `f32` whatever the base is. [`Module::trainable_state`] gives them alone. A saved state has alpha in its metadata,
/// and loading restores it.
#[doc = example!(
    "use shapewise::nn::{Linear, Lora};"
    ""
    "let mut layer = Lora::new(Linear::new(&dev, Const::<64>, Const::<32>), 4, 8.0);"
    "let x = dev.normal::<Rank2<5, 64>, f32>();"
    "assert_eq!(layer.forward(&x), layer.base.forward(&x));"
    ""
    "let gradients = layer.grad(|layer| layer.forward(&x).square().mean());"
    "shapewise::optim::Sgd::new(0.1).step(&mut layer, &gradients);"
    "assert_eq!(layer.trainable_state().unwrap().len(), 2);"
    "shapewise::testing::assert_close!(layer.merged().forward(&x), layer.forward(&x));"
)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lora<L: Adaptable> {
    /// The layer that is adapted.
    pub base: L,
    /// From the inputs down to the rank.
    pub lora_a: Linear<L::Inputs, usize, f32, L::Device>,
    /// From the rank up to the outputs. It starts as zeros, so a new adapter changes nothing.
    pub lora_b: Linear<usize, L::Outputs, f32, L::Device>,
    /// This is a buffer and not an `f64`, since loading changes it, and a compiled function must see the new value.
    alpha: Buffer<Rank0, f64, L::Device>,
}

impl<L: Adaptable> Lora<L> {
    /// Freezes `base`, and gives it an adapter of this `rank`. An `alpha` of twice the rank is common.
    /// # Panics
    /// If the rank is 0, or `alpha` is not finite.
    #[track_caller]
    pub fn new(base: L, rank: usize, alpha: f64) -> Self {
        or_panic(Self::try_new(base, rank, alpha))
    }

    /// [`new`](Self::new), with an error in place of the panic.
    pub fn try_new(mut base: L, rank: usize, alpha: f64) -> Result<Self> {
        Error::require_finite(OP, "alpha", alpha)?;
        if rank == 0 {
            return Err(Error::argument(OP, "the rank must be 1 or more"));
        }
        base.freeze();
        let (dev, dims) = base.device_and_weight_dims();
        let (outputs, inputs) =
            <(L::Outputs, L::Inputs)>::from_sizes(dims).expect("a weight has the sizes of its type");
        let lora_a = Linear::typed(dev, inputs, rank).without_bias();
        let lora_b = Linear { weight: Param::new(dev, (outputs, rank), Init::Constant(0.0)), bias: None };
        let mut alpha = Buffer::from(dev.try_tensor(alpha)?);
        alpha.state.persistence = Persistence::AsText;
        Ok(Self { base, lora_a, lora_b, alpha })
    }

    /// The correction is multiplied by `alpha / rank`.
    #[track_caller]
    pub fn alpha(&self) -> f64 {
        self.alpha.tensor().item()
    }

    /// Changes the [`alpha`](Self::alpha), which must be finite. With 0 the adapter has no effect.
    pub fn set_alpha(&mut self, alpha: f64) -> Result<()> {
        Error::require_finite(OP, "alpha", alpha)?;
        self.alpha.set(&self.base.device_and_weight_dims().0.try_tensor(alpha)?)
    }

    /// `base + alpha / rank * correction`.
    fn corrected(&self, mut base: Value, correction: &Value) -> Result<Value> {
        let (alpha, rank) = (self.alpha.state.read()?, self.lora_a.weight.dims()[0] as f64);
        let scale = Elementwise::new(OP, expr!(|alpha, rank| alpha / rank), alpha.kind())
            .run(&mut [(&alpha).into(), rank.into()])?
            .cast(OP, base.kind().compute())?;
        let sum = Elementwise::new(OP, expr!(|base, correction, scale| base + correction * scale), base.kind());
        sum.run(&mut [Arg::Spare(&mut base), correction.into(), (&scale).into()])
    }
}

impl<I: Dim, O: Dim, E: Float, D: Device> Lora<Linear<I, O, E, D>> {
    twins! {
        typed:
        /// A plain layer, not frozen, with the correction added to its weight. A half-precision weight may round much
        /// of the correction away.
        fn merged | try_merged(&self) -> Linear<I, O, E, D> {
            let (a, b) = (self.lora_a.weight.state.read()?, self.lora_b.weight.state.read()?);
            let weight = self.corrected(self.base.weight.state.read()?, &b.matmul(OP, &a, E::KIND.compute())?)?;
            let bias = crate::nn::param::typed::optional(&self.base.bias)?.map(|bias| Tensor::new(bias).into());
            Ok(Linear { weight: Tensor::new(weight).into(), bias })
        }
    }
}

impl<L: Adaptable> Module for Lora<L> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.base.visit(parts);
        parts.child("lora_A", &self.lora_a);
        parts.child("lora_B", &self.lora_b);
        // Alpha is saved with B, because B is trained even when A is frozen.
        parts.child("lora_B.weight:lora_alpha", &self.alpha);
    }
}

#[diagnostic::do_not_recommend]
impl<L, S, R, F: Float, D: Device, T: Tape> Forward<Tensor<S, F, D, T>> for Lora<L>
where
    L: Adaptable<Device = D> + Forward<Tensor<S, F, D, T>, Output = Tensor<R, F, D, T>>,
{
    type Output = Tensor<R, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        let base = self.base.try_forward(x.clone())?.value;
        let correction = self.lora_b.apply(&self.lora_a.apply(&x.value)?)?;
        self.corrected(base, &correction).map(Tensor::new)
    }
}

impl<L, To: Device> ToDevice<To> for Lora<L>
where
    L: Adaptable + ToDevice<To, Output: Adaptable<Inputs = L::Inputs, Outputs = L::Outputs, Device = To>>,
{
    type Output = Lora<<L as ToDevice<To>>::Output>;
    fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
        let (lora_a, lora_b) = (self.lora_a.moved(mover)?, self.lora_b.moved(mover)?);
        Ok(Lora { base: self.base.moved(mover)?, lora_a, lora_b, alpha: self.alpha.moved(mover)? })
    }
}

/// Only the base is converted.
impl<L, To: Float> ToDtype<To> for Lora<L>
where
    L: Adaptable + ToDtype<To, Output: Adaptable<Inputs = L::Inputs, Outputs = L::Outputs, Device = L::Device>>,
{
    type Output = Lora<<L as ToDtype<To>>::Output>;
    fn converted(&self, converter: &mut Converter<To>) -> Result<Self::Output> {
        let (lora_a, lora_b) =
            (converter.convert_to::<f32, _>(&self.lora_a)?, converter.convert_to::<f32, _>(&self.lora_b)?);
        let alpha = converter.convert_to::<f64, _>(&self.alpha)?;
        Ok(Lora { base: self.base.converted(converter)?, lora_a, lora_b, alpha })
    }
}
