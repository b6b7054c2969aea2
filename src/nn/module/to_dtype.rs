//! Copying a module to another element type, which changes its type.
use super::copies::{Copies, copy_containers};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::param::state::ParamState;
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example};
use std::marker::PhantomData;

const OP: &str = "to_dtype";

/// A module that [`Module::to_dtype`](crate::nn::Module::to_dtype) can convert to the float type `To`. The layers have it, and so do tuples and lists
/// of them.
///
/// Derive it for a struct whose element type is a type parameter, named `E` or bound by `Float`. Each field whose type
/// mentions that parameter is converted, and any other is cloned. If the struct has no such parameter, a field that
/// holds weights is a compile error, unless it is marked `#[module(keep_dtype)]`.
#[doc = example!(
    "use shapewise::nn::{LayerNorm, Linear};"
    ""
    "#[derive(Module, ToDtype)]"
    "struct Model<E> {"
    "    linear: Linear<usize, usize, E>,"
    "    norm: LayerNorm<usize, f32>,"
    "}"
    ""
    "let model = Model { linear: Linear::new(&dev, 3, 2), norm: LayerNorm::new(&dev, 2) };"
    "let half: Model<bf16> = model.to_dtype::<bf16>();"
    "assert_eq!(half.linear.weight.tensor(), model.linear.weight.tensor().to_dtype::<bf16>());"
)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be converted to another element type",
    note = "derive `ToDtype` for it"
)]
pub trait ToDtype<To: Float> {
    /// This type, with the new elements.
    type Output;

    /// Builds the copy, by calling this method of each part.
    fn converted(&self, converter: &mut Converter<To>) -> Result<Self::Output>;
}

/// One conversion of a module: the parameters that have been converted so far.
pub struct Converter<To> {
    copies: Copies,
    to: PhantomData<To>,
}

impl<To: Float> Converter<To> {
    pub(super) fn convert<M: ToDtype<To>>(module: &M) -> Result<M::Output> {
        module.converted(&mut Self { copies: Copies::default(), to: PhantomData })
    }

    /// Converts `part` to `E` in place of `To`. Its ties with the rest of the module hold.
    pub(crate) fn convert_to<E: Float, M: ToDtype<E>>(&mut self, part: &M) -> Result<M::Output> {
        let mut inner = Converter { copies: std::mem::take(&mut self.copies), to: PhantomData };
        let copy = part.converted(&mut inner);
        self.copies = inner.copies;
        copy
    }

    pub(crate) fn param(&mut self, param: &ParamState) -> Result<ParamState> {
        self.copies.of(param, |value| value.cast(OP, To::KIND))
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape, To: Float> ToDtype<To> for Tensor<S, E, D, T> {
    type Output = Tensor<S, To, D, T>;
    fn converted(&self, _: &mut Converter<To>) -> Result<Self::Output> {
        self.value.cast(OP, To::KIND).map(Tensor::new)
    }
}

copy_containers!(ToDtype<Float>::converted(Converter));
