//! The limited-memory BFGS method, on the parameters of a module as one vector.
use super::line_search::{Resolution, Search, Trial, strong_wolfe};
use crate::autodiff::{Because, DelayedError, Dependence, Value};
use crate::device::{Array, Device};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::nn::{Derivatives, Module, Parts};
use crate::shape::MaybeScalar;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::collections::VecDeque;

const OP: &str = "Lbfgs";
/// How many steps in a row may show no progress, in the loss or in the gradient.
const PATIENCE: usize = 10;

/// A quasi-Newton method for a smooth loss that is the same at every call, such as a likelihood. It needs far fewer
/// steps than [`Adam`](super::Adam), and no learning rate. It calls the loss itself, so it is no
/// [`Optimizer`](super::Optimizer).
#[doc = example!(
    "let mut point = shapewise::nn::Param::from(dev.tensor([-1.2, 1.0]));"
    "let found = shapewise::optim::Lbfgs::default().minimize(&mut point, |point| {"
    "    let [x, y] = [0, 1].map(|i| point.tensor().select::<0>(i));"
    "    (1.0 - &x).square() + (y - x.square()).square() * 100.0"
    "});"
    "assert!(found.loss < 1e-12 && found.iterations < 50);"
)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Lbfgs {
    history: usize,
    max_iterations: usize,
    tolerance: Option<f64>,
}

/// It remembers 10 steps, and has 1,000 iterations to bring every element of the gradient below 1e-7, and below
/// 1e-4 of the largest at the start.
impl Default for Lbfgs {
    fn default() -> Self {
        Self { history: 10, max_iterations: 1000, tolerance: None }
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

fn largest(x: &[f64]) -> f64 {
    x.iter().fold(0.0, |largest, x| x.abs().max(largest))
}

fn plus(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

/// A curvature pair: a step `s`, the change `y` in the gradient, and their dot product, which is positive.
struct Curvature {
    step: Vec<f64>,
    change: Vec<f64>,
    product: f64,
}

/// The relative rounding errors of the loss, and of each parameter.
struct Epsilons {
    loss: f64,
    parameters: Vec<f64>,
}

type Evaluate<'a> = dyn FnMut(&[f64]) -> Result<Point> + 'a;

/// The steepest descent step. Its length is at most 1, unless such a step would be too small to change the parameters.
fn steepest(gradient: &[f64], at: &[f64], epsilons: &[f64]) -> Vec<f64> {
    let length = gradient.iter().fold(0.0, |length, x| x.hypot(length));
    let unit = plus(&vec![0.0; at.len()], -length.max(f64::MIN_POSITIVE).recip(), gradient);
    let hidden: f64 =
        unit.iter().zip(at).zip(epsilons).map(|((share, x), epsilon)| share * share * x.abs() * epsilon).sum();
    unit.iter().map(|share| share * length.min(1.0).max(4.0 * hidden)).collect()
}

/// The two-loop recursion (Nocedal and Wright, algorithm 7.4). It returns `None` if `history` is empty.
fn direction(gradient: &[f64], history: &VecDeque<Curvature>) -> Option<Vec<f64>> {
    let last = history.back()?;
    let (mut direction, mut shares): (Vec<_>, _) = (gradient.iter().map(|x| -x).collect(), Vec::new());
    for Curvature { step, change, product } in history.iter().rev() {
        shares.push(dot(step, &direction) / product);
        direction = plus(&direction, -shares[shares.len() - 1], change);
    }
    let scale = last.product / dot(&last.change, &last.change);
    direction.iter_mut().for_each(|x| *x *= scale);
    for (Curvature { step, change, product }, share) in history.iter().zip(shares.iter().rev()) {
        direction = plus(&direction, share - dot(change, &direction) / product, step);
    }
    Some(direction)
}

/// Searches the line from `point` along `direction`. It finds nothing unless a parameter moves.
fn search(point: &Point, direction: &[f64], epsilons: &Epsilons, evaluate: &mut Evaluate) -> Result<Search<Point>> {
    let moving = point.at.iter().zip(&epsilons.parameters).zip(direction).filter(|(_, along)| **along != 0.0);
    let step = moving.fold(f64::INFINITY, |least, ((x, epsilon), along)| (x * epsilon / along).abs().min(least));
    let resolution = Resolution { loss: 8.0 * epsilons.loss * point.loss.abs(), step };
    let trial = |step, there: &Point| Trial { step, loss: there.loss, slope: dot(&there.gradient, direction) };
    let search = strong_wolfe(OP, trial(0.0, point), resolution, |step| {
        evaluate(&plus(&point.at, step, direction)).map(|there| (trial(step, &there), there))
    })?;
    Ok(Search { found: search.found.filter(|there| there.at != point.at), ..search })
}

/// Finds the parameters that are as near their optimum as their type allows: one rounding step changes their gradient
/// by over half.
fn settled(point: &Point, epsilons: &[f64], evaluate: &mut Evaluate) -> Result<Vec<bool>> {
    let nudges =
        point.at.iter().zip(epsilons).zip(&point.gradient).map(|((x, epsilon), slope)| (x * epsilon).copysign(*slope));
    let there = evaluate(&plus(&point.at, -1.0, &nudges.collect::<Vec<_>>()))?;
    Ok(point.gradient.iter().zip(there.gradient).map(|(old, new)| (new - old).abs() > old.abs() / 2.0).collect())
}

fn parameters(model: &impl Module) -> Result<Vec<f64>> {
    Parts::of(model).trainable().try_fold(Vec::new(), |mut all, tied| {
        all.extend(tied.param().array(Because::TrainingState)?.to_vec::<f64>(OP)?);
        Ok(all)
    })
}

fn parameter_epsilons(model: &impl Module) -> Vec<f64> {
    let params = Parts::of(model).trainable().map(|tied| tied.param());
    params.flat_map(|param| std::iter::repeat_n(param.kind.epsilon(), param.dims.elements())).collect()
}

/// Sets the parameters. Differentiating them by anything in `outside` is then an error.
fn set_parameters(model: &impl Module, mut values: &[f64], outside: &Dependence) -> Result<()> {
    let reason = "its search has none; follow it with a Newton step of tensor ops from the detached minimum, or `detach` \
                  what its loss takes from outside";
    for tied in Parts::of(model).trainable() {
        let (param, own) =
            (tied.param(), values.split_off(..tied.param().dims.elements()).expect("there is one for each"));
        let own = Value::from(Array::from_slice(OP, &param.backend, &param.dims, own)?.dense_as(OP, param.kind)?);
        tied.set(own.with_delayed_error(outside.clone(), DelayedError::NoDerivative { op: OP, reason }));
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
        Self { tolerance: Some(tolerance), ..self }
    }

    twins! {
        effects:
        /// Moves the parameters that are not frozen to a local minimum of `loss`. A step to where the loss is not
        /// finite is shortened. After an error they are where the last whole step ended, from which another call can go
        /// on.
        /// # Errors
        /// [`Error::NotConverged`] once the iterations are used up, if the loss falls without end, or if no step lowers
        /// it though its gradient says that one must. [`Error::NotFinite`] for the loss at the start.
        fn minimize | try_minimize[M: Module, S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, model: &mut M, mut loss: impl FnMut(&M) -> Tensor<S, E, D, T>,
        ) -> Minimum {
            let (model, mut outside) = (&*model, Dependence::default());
            let mut evaluate = |at: &[f64]| {
                set_parameters(model, at, &Dependence::default())?;
                let (value, gradients) = model.try_value_and_grad(&mut loss)?;
                outside.add(&Dependence::of([&value.value]).without_leaves());
                let (mut gradient, mut is_reached) = (Vec::with_capacity(at.len()), false);
                for tied in Parts::of(model).trainable() {
                    match tied.gradient(&gradients.by_parameter) {
                        Some(own) => gradient.extend(own.value.array(Because::TrainingState).to_vec::<f64>(OP)?),
                        None => gradient.resize(gradient.len() + tied.param().dims.elements(), 0.0),
                    }
                    is_reached |= tied.gradient(&gradients.by_parameter).is_some();
                }
                if !is_reached {
                    return Err(Error::argument(OP, "no parameter has a gradient; compute the loss from the closure's argument"));
                }
                // The parameters have been rounded to their types.
                Ok(Point { at: parameters(model)?, loss: value.value.array(Because::TrainingState).to_vec::<f64>(OP)?[0], gradient })
            };
            let mut best = evaluate(&parameters(model)?)?;
            let epsilons = Epsilons { loss: E::KIND.epsilon(), parameters: parameter_epsilons(model) };
            let outcome = self.descend(&mut best, &epsilons, &mut evaluate);
            set_parameters(model, &best.at, &outside).and(outcome)
        }
    }

    fn descend(&self, point: &mut Point, epsilons: &Epsilons, evaluate: &mut Evaluate) -> Result<Minimum> {
        // A loss of a small scale has a small gradient far from its minimum too.
        let tolerance = self.tolerance.unwrap_or((1e-4 * largest(&point.gradient)).min(1e-7));
        Error::require_not_negative(OP, "tolerance", tolerance)?;
        if !point.gradient.iter().chain([&point.loss]).all(|x| x.is_finite()) {
            return Err(Error::NotFinite { op: OP, operand: "first loss or its gradient", index: Vec::new() });
        }
        let (mut history, mut iterations, first_loss) = (VecDeque::new(), 0, point.loss.abs());
        let is_below = |loss: f64, earlier: f64| loss < earlier - 8.0 * epsilons.loss * loss.abs();
        // The loss and the gradient when either last fell, and the steps since then.
        let (mut marked_loss, mut marked_gradient, mut idle_steps) = (f64::INFINITY, f64::INFINITY, 0);
        // A parameter that cannot move for rounding may stall the others, so it is held still.
        let (mut is_held, mut stalled_at) = (vec![false; point.at.len()], f64::INFINITY);
        loop {
            let gradient = largest(&point.gradient);
            let here = Minimum { loss: point.loss, gradient, iterations };
            if gradient <= tolerance {
                return Ok(here);
            }
            let state = || format!("the loss is {:.6e}, with a gradient of {gradient:.1e}", here.loss);
            if iterations == self.max_iterations {
                return Err(Error::not_converged(OP, format!("after {iterations} iterations {}", state())));
            }
            if is_below(point.loss, marked_loss) || gradient < marked_gradient / 2.0 {
                (marked_loss, marked_gradient, idle_steps) = (marked_loss.min(point.loss), gradient, 0);
            }
            if idle_steps < PATIENCE {
                let free = |x: &[f64]| {
                    x.iter().zip(&is_held).map(|(&x, &held)| if held { 0.0 } else { x }).collect::<Vec<_>>()
                };
                let (slopes, was_steepest) = (free(&point.gradient), history.is_empty());
                let direction =
                    direction(&slopes, &history).unwrap_or_else(|| steepest(&slopes, &point.at, &epsilons.parameters));
                let Search { found, meets_conditions, contradiction } = search(point, &direction, epsilons, evaluate)?;
                if let Some(next) = found {
                    let (step, change) = (plus(&next.at, -1.0, &point.at), plus(&free(&next.gradient), -1.0, &slopes));
                    let product = dot(&step, &change);
                    history.extend((product > 0.0).then_some(Curvature { step, change, product }));
                    history.drain(..history.len().saturating_sub(self.history));
                    (*point, iterations, idle_steps) = (next, iterations + 1, idle_steps + 1);
                    if meets_conditions {
                        continue;
                    }
                    if contradiction == 0.0 || is_below(point.loss, here.loss) {
                        let now_held = settled(point, &epsilons.parameters, evaluate)?;
                        if now_held != is_held {
                            (history, is_held) = (VecDeque::new(), now_held);
                        }
                        continue;
                    }
                }
                history.clear();
                if contradiction > epsilons.loss.sqrt() * first_loss.max(here.loss.abs()) && was_steepest {
                    let cause = "yet no step down it lowers the loss; it must be smooth and finite there, and the same at every call";
                    return Err(Error::not_converged(OP, format!("{}, {cause}", state())));
                }
                if !was_steepest {
                    continue;
                }
            }
            let here = Minimum { loss: point.loss, gradient: largest(&point.gradient), iterations };
            if !is_below(point.loss, stalled_at) {
                return Ok(here);
            }
            let now_held = settled(point, &epsilons.parameters, evaluate)?;
            if now_held == is_held || now_held.iter().all(|&held| held) {
                return Ok(here);
            }
            (history, is_held, stalled_at, idle_steps) = (VecDeque::new(), now_held, point.loss, 0);
        }
    }
}
