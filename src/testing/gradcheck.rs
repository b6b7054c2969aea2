//! Checking derivatives against finite differences.
use crate::autodiff::{Because, Value, Variables};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::ops::Primals;
use crate::shape::Shape;
use crate::tape::Traced;
use crate::tensor::{Tensor, example};

const OP: &str = "gradcheck";

/// Checks the first and second derivatives of `f` at `inputs`, which are `f64`, with the default [`GradCheck`].
/// It runs `f` several times per input element, so keep the inputs small, and away from kinks.
#[doc = example!(
    "use shapewise::testing::gradcheck;"
    ""
    "let x = dev.tensor([0.5, 2.0]);"
    "gradcheck(&x, |x| x.tanh()).unwrap();"
    ""
    "let wrong = gradcheck(&x, |x| custom_gradient(\"cube\", &x, |x| x.pow(3), |x, _, g| g * x.square()));"
    "assert!(wrong.unwrap_err().to_string().contains(\"element [1] of input 0\"));"
)]
pub fn gradcheck<I: Primals, R: Shape>(
    inputs: I,
    f: impl Fn(I::On<Traced>) -> Tensor<R, f64, I::Device, Traced>,
) -> Result<(), GradCheckError> {
    GradCheck::default().run(inputs, f)
}

/// The settings of [`gradcheck`]. A derivative passes if `|analytic - numeric| <= atol + rtol * |numeric|`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct GradCheck {
    /// The highest order of derivative to check; by default 2.
    pub order: usize,
    /// The step of the central differences, relative to an element above 1; by default 1e-6.
    pub step: f64,
    /// By default 1e-4.
    pub rtol: f64,
    /// By default 1e-6.
    pub atol: f64,
}

impl Default for GradCheck {
    fn default() -> Self {
        Self { order: 2, step: 1e-6, rtol: 1e-4, atol: 1e-6 }
    }
}

/// Why a check failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GradCheckError {
    /// A derivative is wrong.
    #[error(transparent)]
    Mismatch(GradientMismatch),
    /// The check could not run.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// The derivative that is furthest outside its tolerance, at the lowest order that has one.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "gradcheck: the derivative of order {order} by element {element:?} of input {input} is {analytic}, and finite \
     differences give {numeric}; it is that of element {of_element:?} of {}",
    of_input.map_or("the output".into(), |input| format!("the gradient of input {input}"))
)]
#[non_exhaustive]
pub struct GradientMismatch {
    /// 1 for a first derivative.
    pub order: usize,
    /// The input that was varied.
    pub input: usize,
    /// The element of it that was varied.
    pub element: Vec<usize>,
    /// Above order 1, the input whose gradient was differentiated.
    pub of_input: Option<usize>,
    /// The element of the output, or of that gradient.
    pub of_element: Vec<usize>,
    /// What the backward pass gives.
    pub analytic: f64,
    /// What finite differences give.
    pub numeric: f64,
}

type Function<'a> = &'a dyn Fn(Vec<Value>) -> Value;

impl GradCheck {
    /// With this [`order`](Self#structfield.order).
    pub fn order(self, order: usize) -> Self {
        Self { order, ..self }
    }

    /// With this [`step`](Self#structfield.step).
    pub fn step(self, step: f64) -> Self {
        Self { step, ..self }
    }

    /// With this [`rtol`](Self#structfield.rtol).
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// With this [`atol`](Self#structfield.atol).
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// As [`gradcheck`], with these settings.
    pub fn run<I: Primals, R: Shape>(
        &self,
        inputs: I,
        f: impl Fn(I::On<Traced>) -> Tensor<R, f64, I::Device, Traced>,
    ) -> Result<(), GradCheckError> {
        let inputs: Vec<_> = inputs.values().iter().map(|x| x.detached(Because::UserAsked)).collect();
        inputs.iter().try_for_each(|input| input.kind().require(OP, Kind::F64))?;
        for order in 1..=self.order {
            if let Some(worst) = self.worst(&inputs, &|values| f(I::typed(values)).value, order)? {
                return Err(GradCheckError::Mismatch(worst));
            }
        }
        Ok(())
    }

    fn worst(&self, inputs: &[Value], f: Function, order: usize) -> Result<Option<GradientMismatch>> {
        let (variables, outputs) = differentiated(inputs, f, order - 1)?;
        let mut analytic = Vec::new();
        for y in &outputs {
            // Flat, so that each block of the Jacobian has at most one axis more than an input.
            let y = y.reshape("gradcheck", &[y.len()])?;
            analytic.push(variables.jacobian(&y, false)?.iter().map(elements).collect::<Result<Vec<_>>>()?);
        }
        let mut worst: Option<(f64, GradientMismatch)> = None;
        for (input, x) in inputs.iter().enumerate() {
            for at in 0..x.len() {
                for (of, slopes) in self.slopes(inputs, f, order, input, at)?.into_iter().enumerate() {
                    for (row, numeric) in slopes.into_iter().enumerate() {
                        let analytic = analytic[of][input][row * x.len() + at];
                        let excess = (analytic - numeric).abs() / (self.atol + self.rtol * numeric.abs());
                        let excess = if excess.is_nan() && analytic != numeric { f64::INFINITY } else { excess };
                        if excess > worst.as_ref().map_or(1.0, |(so_far, _)| *so_far) {
                            let (element, of_element) = (x.dims().unravel(at), outputs[of].dims().unravel(row));
                            let of_input = (order > 1).then_some(of);
                            worst = Some((
                                excess,
                                GradientMismatch { order, input, element, of_input, of_element, analytic, numeric },
                            ));
                        }
                    }
                }
            }
        }
        Ok(worst.map(|(_, mismatch)| mismatch))
    }

    /// The central difference of every output element, by element `at` of one input.
    fn slopes(&self, inputs: &[Value], f: Function, order: usize, input: usize, at: usize) -> Result<Vec<Vec<f64>>> {
        let mut data = elements(&inputs[input])?;
        let (center, step) = (data[at], self.step * data[at].abs().max(1.0));
        let mut outputs_at = |value: f64| {
            data[at] = value;
            let mut moved = inputs.to_vec();
            moved[input] = Array::from_slice(OP, moved[input].backend(), moved[input].dims(), &data)?.into();
            differentiated(&moved, f, order - 1)?.1.iter().map(elements).collect::<Result<Vec<_>>>()
        };
        let (above, below) = (outputs_at(center + step)?, outputs_at(center - step)?);
        let slopes = |(above, below): (&Vec<f64>, &Vec<f64>)| {
            above.iter().zip(below).map(|(a, b)| (a - b) / (2.0 * step)).collect()
        };
        Ok(above.iter().zip(&below).map(slopes).collect())
    }
}

fn elements(value: &Value) -> Result<Vec<f64>> {
    value.array(Because::ReadOut).to_vec(OP)
}

/// `f`, with its outputs replaced `times` times by the gradients of a weighted sum of them.
fn differentiated(inputs: &[Value], f: Function, times: usize) -> Result<(Variables, Vec<Value>)> {
    let variables = Variables::as_leaves(OP, inputs);
    let mut outputs = vec![f(variables.values.clone())];
    for _ in 0..times {
        // The weights are fixed and all different, so that errors do not cancel.
        let mut weight = 0.0;
        let mut next = || {
            weight = (weight + std::f64::consts::GOLDEN_RATIO) % 1.0;
            weight + 0.5
        };
        let weights = outputs.iter().map(|y| Array::from_fn(OP, y.backend(), y.dims(), &mut next).map(Value::from));
        outputs = variables.vjp(&outputs, &weights.collect::<Result<Vec<_>>>()?, true)?;
    }
    Ok((variables, outputs))
}
