//! Training: optimizers, what is done to gradients before a step, schedules, loss scaling, and resuming a run.
mod adam;
mod gradients;
mod groups;
mod lbfgs;
mod line_search;
mod moments;
mod rmsprop;
mod scaler;
mod schedule;
mod sgd;
mod snapshot;
mod stepper;

pub use adam::Adam;
pub use groups::ParamGroup;
pub use lbfgs::{Lbfgs, Minimum};
pub use rmsprop::RmsProp;
pub use scaler::LossScaler;
pub use schedule::Schedule;
pub use sgd::Sgd;
pub use snapshot::Snapshot;

use crate::device::Device;
use crate::error::{Result, or_panic};
use crate::io::NamedTensors;
use crate::nn::Module;
use crate::tensor::{Gradients, OfModel};

/// A rule that updates a module's parameters from their gradients. Its state belongs to the parameters themselves,
/// so one optimizer may step several models, or the parts of one in turn. To carry it over to a model that is built
/// again, use a [`Snapshot`] or [`load_state`](Self::load_state).
///
/// To write one, read [`Gradients::by_name`] and [`Module::state`], and give the new values to
/// [`Module::load_state`].
pub trait Optimizer {
    /// [`step`](Self::step), with an error in place of the panic.
    // The compiler quotes the next line when it is given the result of `backward()`.
    fn try_step<D: Device>(&mut self, model: &mut impl Module, gradients: &Gradients<D>) -> Result<()>; // from `model.grad`

    /// Updates each parameter that has a gradient, once. It works in place unless something else holds the values.
    /// The built-in optimizers keep an `f32` copy of a half-precision
    /// parameter, so that small steps add up, and a step of theirs that fails changes nothing. They skip gradients that
    /// [`clip_norm`](Gradients::clip_norm) or a [`LossScaler`] has found not to be finite.
    /// # Panics
    /// If no parameter has a gradient, the gradients are those of a [clone](crate::nn::Param#copies) with other values,
    /// or on the CPU if one of them is not finite and has not been through that check.
    #[track_caller]
    fn step<D: Device>(&mut self, model: &mut impl Module, gradients: &impl OfModel<D>) {
        or_panic(self.try_step(model, gradients.gradients()));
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

    /// What it has gathered about each parameter, on the CPU, under the name that the parameter had in its last step.
    /// # Errors
    /// If two had the same name, as when the parts of a model are stepped one by one.
    fn state(&self) -> Result<NamedTensors>;

    /// Its [`state`](Self::state) for the parameters of `model`, under their names there.
    fn state_of(&self, _model: &impl Module) -> Result<NamedTensors> {
        self.state()
    }

    /// What its [groups](ParamGroup) say about each parameter of `model`.
    fn group_state(&self, _model: &impl Module) -> Result<NamedTensors> {
        Ok(NamedTensors::new())
    }

    /// Takes a [`state`](Self::state) that was gathered on a model like this one. If a
    /// [`group_state`](Self::group_state) is with it, that replaces its groups. A failure changes nothing.
    fn load_state(&mut self, model: &impl Module, state: &NamedTensors) -> Result<()>;
}
