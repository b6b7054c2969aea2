//! The limited-memory BFGS method, on the parameters of a module as one vector.
use super::line_search::{Trial, strong_wolfe};
use crate::device::{Array, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::nn::{Derivatives, Module, Parts};
use crate::shape::MaybeScalar;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::collections::VecDeque;

const OP: &str = "Lbfgs";

/// A quasi-Newton method for a smooth loss that is the same at every call, such as a likelihood. It needs far fewer
/// steps than [`Adam`](super::Adam), and no learning rate. It calls the loss itself, so it is no
/// [`Optimizer`](super::Optimizer).
#[doc = example!(
    "let mut point = shapewise::nn::Param::from(dev.tensor([-1.2, 1.0]));"
    "let found = shapewise::optim::Lbfgs::default().minimize(&mut point, |point| {"
    "    let [x, y] = [0, 1].map(|i| point.tensor::<NoTape>().select::<0>(i));"
    "    (1.0 - &x).square() + (y - x.square()).square() * 100.0"
    "});"
    "assert!(found.loss < 1e-12 && found.iterations < 50);"
)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Lbfgs {
    history: usize,
    max_iterations: usize,
    tolerance: f64,
}

/// It remembers 10 steps, and has 1,000 iterations to bring every element of the gradient below 1e-7.
impl Default for Lbfgs {
    fn default() -> Self {
        Self { history: 10, max_iterations: 1000, tolerance: 1e-7 }
    }
}

/// Where [`Lbfgs::minimize`] stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Minimum {
    /// The loss there.
    pub loss: f64,
    /// The largest size of an element of the gradient. It is above the tolerance if rounding hid any further descent.
    pub gradient: f64,
    /// The steps that were taken.
    pub iterations: usize,
}

/// The parameters, with the loss and its gradient there.
struct Point {
    at: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn plus(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

/// A step, what it changed in the gradient, and the product of the two, which is positive.
struct Curvature {
    step: Vec<f64>,
    change: Vec<f64>,
    product: f64,
}

/// Newton's direction for the Hessian that `history` implies (Nocedal and Wright, algorithm 7.4).
fn direction(gradient: &[f64], history: &VecDeque<Curvature>) -> Vec<f64> {
    let (mut direction, mut shares): (Vec<_>, _) = (gradient.iter().map(|x| -x).collect(), Vec::new());
    for Curvature { step, change, product } in history.iter().rev() {
        shares.push(dot(step, &direction) / product);
        direction = plus(&direction, -shares[shares.len() - 1], change);
    }
    // With nothing known of the curvature, the first step is of length 1 at most.
    let scale = history
        .back()
        .map_or(dot(gradient, gradient).sqrt().max(1.0).recip(), |last| last.product / dot(&last.change, &last.change));
    direction.iter_mut().for_each(|x| *x *= scale);
    for (Curvature { step, change, product }, share) in history.iter().zip(shares.iter().rev()) {
        direction = plus(&direction, share - dot(change, &direction) / product, step);
    }
    direction
}

fn parameters(model: &impl Module) -> Result<Vec<f64>> {
    Parts::of(model).trainable().try_fold(Vec::new(), |mut all, tied| {
        all.extend(tied.slot().array()?.to_vec::<f64>(OP)?);
        Ok(all)
    })
}

fn set_parameters(model: &impl Module, mut values: &[f64]) -> Result<()> {
    for tied in Parts::of(model).trainable() {
        let (slot, own) =
            (tied.slot(), values.split_off(..tied.slot().dims.elements()).expect("there is one for each"));
        tied.set(Array::from_slice(OP, &slot.backend, &slot.dims, own)?.dense_as(OP, slot.kind)?.into());
    }
    Ok(())
}

impl Lbfgs {
    /// The number of steps whose curvature it remembers. Each takes 16 bytes for an element of a parameter.
    pub fn history(self, history: usize) -> Self {
        Self { history, ..self }
    }

    /// The most steps that it may take.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// It stops once no element of the gradient is larger than this.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    twins! {
        effects:
        /// Moves the parameters that are not frozen to a local minimum of `loss`. A step to where the loss is not
        /// finite is shortened. After an error they are where the last whole step ended, from which another call can go
        /// on.
        /// # Errors
        /// [`Error::NotConverged`] once the iterations are used up or if the loss falls without end, and
        /// [`Error::NotFinite`] for the loss at the start.
        fn minimize | try_minimize[M: Module, S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, model: &mut M, mut loss: impl FnMut(&M) -> Tensor<S, E, D, T>,
        ) -> Minimum {
            let model = &*model;
            let mut evaluate = |at: &[f64]| {
                set_parameters(model, at)?;
                let (value, gradients) = model.try_value_and_grad(&mut loss)?;
                let (mut gradient, mut is_reached) = (Vec::with_capacity(at.len()), false);
                for tied in Parts::of(model).trainable() {
                    match tied.gradient(&gradients.by_parameter) {
                        Some(own) => gradient.extend(own.value.array.to_vec::<f64>(OP)?),
                        None => gradient.resize(gradient.len() + tied.slot().dims.elements(), 0.0),
                    }
                    is_reached |= tied.gradient(&gradients.by_parameter).is_some();
                }
                if !is_reached {
                    return Err(Error::argument(OP, "no parameter has a gradient; compute the loss from the closure's argument"));
                }
                // The parameters have been rounded to their types.
                Ok(Point { at: parameters(model)?, loss: value.value.array.to_vec::<f64>(OP)?[0], gradient })
            };
            let mut best = evaluate(&parameters(model)?)?;
            let outcome = self.descend(&mut best, E::KIND.epsilon(), &mut evaluate);
            set_parameters(model, &best.at).and(outcome)
        }
    }

    /// `epsilon` is that of the loss's type.
    fn descend(
        &self,
        point: &mut Point,
        epsilon: f64,
        evaluate: &mut dyn FnMut(&[f64]) -> Result<Point>,
    ) -> Result<Minimum> {
        Error::require_not_negative(OP, "tolerance", self.tolerance)?;
        if !point.gradient.iter().chain([&point.loss]).all(|x| x.is_finite()) {
            return Err(Error::NotFinite { op: OP, operand: "first loss or its gradient", index: Vec::new() });
        }
        let (mut history, mut iterations) = (VecDeque::new(), 0);
        loop {
            let gradient = point.gradient.iter().fold(0.0, |largest, x| x.abs().max(largest));
            let here = Minimum { loss: point.loss, gradient, iterations };
            if gradient <= self.tolerance {
                return Ok(here);
            }
            if iterations == self.max_iterations {
                let reason = format!(
                    "after {iterations} iterations the loss is {:.6e}, with a gradient of {gradient:.1e}",
                    here.loss
                );
                return Err(Error::NotConverged { op: OP, index: Vec::new(), reason });
            }
            let direction = direction(&point.gradient, &history);
            let found =
                strong_wolfe(OP, point.loss, dot(&point.gradient, &direction), epsilon * point.loss.abs(), |step| {
                    let there = evaluate(&plus(&point.at, step, &direction))?;
                    Ok((Trial { step, loss: there.loss, slope: dot(&there.gradient, &direction) }, there))
                })?;
            let Some(next) = found else {
                if history.is_empty() {
                    return Ok(here);
                }
                history.clear();
                continue;
            };
            let (step, change) = (plus(&next.at, -1.0, &point.at), plus(&next.gradient, -1.0, &point.gradient));
            let product = dot(&step, &change);
            history.extend((product > 0.0).then_some(Curvature { step, change, product }));
            history.drain(..history.len().saturating_sub(self.history));
            (*point, iterations) = (next, iterations + 1);
        }
    }
}
