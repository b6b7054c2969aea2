//! Training: optimizers, what is done to gradients before a step, schedules, loss scaling, and resuming a run.
mod adam;
mod gradients;
mod moments;
mod scaler;
mod schedule;
mod sgd;
mod snapshot;

pub use adam::Adam;
pub use scaler::LossScaler;
pub use schedule::Schedule;
pub use sgd::Sgd;
pub use snapshot::Snapshot;

use crate::device::Device;
use crate::error::{Result, or_panic};
use crate::io::NamedTensors;
use crate::nn::Module;
use crate::tensor::Gradients;

/// A rule that updates a module's parameters from their gradients. It knows them by name, so its state fits a model
/// that is built again. To write one, read [`Gradients::by_name`] and [`Module::state`], and give the new values to
/// [`Module::load_state`].
pub trait Optimizer {
    /// [`step`](Self::step), with an error in place of the panic.
    fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()>;

    /// Updates each parameter that has a gradient, once. It works in place unless something else holds the values,
    /// as the loss's graph does until it is dropped.
    /// # Panics
    /// If no parameter has a gradient, which means that the loss did not come from this model.
    #[track_caller]
    fn step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) {
        or_panic(self.try_step(model, gradients));
    }

    /// Makes `gradients` those that the next step would use, so that a [`LossScaler`] can judge them. Most optimizers
    /// leave them alone; a distributed one averages them over its ranks.
    fn prepare<D: Device>(&mut self, _model: &impl Module, _gradients: &mut Gradients<D>) -> Result<()> {
        Ok(())
    }

    /// The learning rate.
    fn rate(&self) -> f64;

    /// Sets the learning rate, as from a [`Schedule`].
    fn set_rate(&mut self, rate: f64);

    /// What it has gathered about each parameter, on the CPU.
    fn state(&self) -> Result<NamedTensors>;

    /// Takes a [`state`](Self::state) that was gathered on a model like this one. A failure changes nothing.
    fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()>;
}
