//! Copying a module to another device, which changes its type.
use super::copies::{Copies, copy_containers};
use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::{Result, or_panic};
use crate::nn::param::state::ParamState;
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

/// A module that can be copied to a device of type `To`. The layers have it, and so do tuples and lists of them.
///
/// Derive it for a struct whose device is a type parameter, named `D` or bound by `Device`. Each field whose type
/// mentions that parameter is moved, and any other is cloned. If the struct has no such parameter, a field that holds
/// weights is a compile error, unless it is marked `#[module(keep_device)]`.
#[doc = example!(
    "use shapewise::nn::Linear;"
    ""
    "#[derive(Module, ToDevice)]"
    "struct Model<D> {"
    "    layers: Vec<Linear<usize, usize, f32, D>>,"
    "    scale: f64,"
    "}"
    ""
    "let model = Model { layers: vec![Linear::new(&dev, 3, 2)], scale: 0.5 };"
    "let moved = model.to_device(&Cpu::builder().threads(1).build().unwrap());"
    "let weight = moved.layers[0].weight.tensor();"
    "assert_eq!((weight.device().threads(), moved.scale), (1, 0.5));"
    "assert_eq!(weight, model.layers[0].weight.tensor());"
)]
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be moved to a device", note = "derive `ToDevice` for it")]
pub trait ToDevice<To: Device> {
    /// This type, on the new device.
    type Output;

    /// Builds the copy, by calling this method of each part.
    fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output>;

    /// A copy on `device`, with parameters of its own. Tied weights stay tied, and frozen ones frozen.
    /// An optimizer's state does not follow; a [`Snapshot`](crate::optim::Snapshot) restores it on any device.
    #[track_caller]
    #[must_use]
    fn to_device(&self, device: &To) -> Self::Output {
        or_panic(self.try_to_device(device))
    }

    /// [`to_device`](Self::to_device), with an error in place of the panic.
    fn try_to_device(&self, device: &To) -> Result<Self::Output> {
        self.moved(&mut Mover { device: device.clone(), copies: Copies::default() })
    }
}

/// One move of a module: where it goes, and the parameters that have gone so far.
pub struct Mover<To> {
    device: To,
    copies: Copies,
}

impl<To: Device> Mover<To> {
    /// The device that the module goes to.
    pub fn device(&self) -> &To {
        &self.device
    }

    pub(crate) fn param(&mut self, param: &ParamState) -> Result<ParamState> {
        self.copies.of(param, |value| value.on("to_device", self.device.backend()))
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape, To: Device> ToDevice<To> for Tensor<S, E, D, T> {
    type Output = Tensor<S, E, To, T>;
    fn moved(&self, mover: &mut Mover<To>) -> Result<Self::Output> {
        self.try_to_device(mover.device())
    }
}

copy_containers!(ToDevice<Device>::moved(Mover));
