//! An op with a gradient rule of the user's own.
use super::Primals;
use super::{Backward, Value};
use crate::autodiff::{Edge, Link, Refusal, Rule, Untraced};
use crate::device::Array;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::shape::Shape;
use crate::tape::{NoTape, Tape, Traced};
use crate::tensor::{Tensor, example};
use std::fmt;

/// Runs `forward` unrecorded, and gives the result the gradient rule `pull_back(inputs, output, cotangent)`, which
/// returns the cotangent times the Jacobian, one tensor per input. For an elementwise op, write a
/// [`UnaryOp`](crate::kernel::UnaryOp) or [`BinaryOp`](crate::kernel::BinaryOp) instead.
///
/// A rule that returns traced tensors is differentiated in turn for higher orders. If it returns untraced ones, a
/// higher derivative is an [`Error::NoDerivative`] that gives `name`.
#[doc = example!(
    "let x = dev.tensor([0.4, 1.6]).traced();"
    "let y = custom_gradient(\"straight_through\", &x, |x| x.round(), |_x, _y, cotangent| cotangent);"
    "assert_eq!(y.array(), [0.0, 2.0]);"
    "assert_eq!(y.sum().backward().get(&x).array(), [1.0, 1.0]);"
)]
pub fn custom_gradient<I: Primals, R: Shape, F: Float, G: Tape>(
    name: &'static str,
    inputs: I,
    forward: impl FnOnce(I::On<NoTape>) -> Tensor<R, F, I::Device>,
    pull_back: impl Fn(I::On<Traced>, Tensor<R, F, I::Device, Traced>, Tensor<R, F, I::Device, Traced>) -> I::On<G>
    + Send
    + Sync
    + 'static,
) -> Tensor<R, F, I::Device, I::Tape> {
    let inputs = inputs.values();
    let output = forward(I::typed(inputs.iter().map(Value::detached).collect())).value;
    let reason = "its forward closure uses a parameter, for which its rule gives no gradient; \
                  pass the parameter as an input, or `detach` it";
    let output = Untraced::refusing([&output.link], Refusal { op: name, reason }).hand_out(output);
    if !inputs.iter().any(Value::is_traced) {
        return Tensor::new(output);
    }
    let (typed, erased) = (I::typed::<Traced> as fn(_) -> _, I::erased::<G> as fn(_) -> _);
    let pull_back = Box::new(move |inputs, output, cotangent| {
        erased(pull_back(typed(inputs), Tensor::new(output), Tensor::new(cotangent)))
    });
    let rule = CustomGradient {
        name,
        inputs: inputs.len(),
        uses_parameter: output.is_traced(),
        output: output.array.clone(),
        pull_back,
        traced: G::TRACED,
    };
    let refusal = output.is_traced().then(|| Edge::to(&output, false));
    let operands = inputs.iter().map(|input| Edge::to(input, true)).chain(refusal);
    let link = Link::made_by(rule, output.spec(), operands);
    Tensor::new(Value { array: output.array, link })
}

struct CustomGradient {
    name: &'static str,
    inputs: usize,
    /// Whether a [`Refusal`] follows the inputs, as one more operand.
    uses_parameter: bool,
    output: Array,
    pull_back: Box<dyn Fn(Vec<Value>, Value, Value) -> Vec<Value> + Send + Sync>,
    /// Whether `pull_back` returns traced tensors.
    traced: bool,
}

impl fmt::Debug for CustomGradient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CustomGradient")
    }
}

impl Rule for CustomGradient {
    fn name(&self) -> &'static str {
        self.name
    }

    fn backward(&self, pass: &mut Backward, cotangent: Value) -> Result<()> {
        let name = self.name;
        if self.uses_parameter {
            pass.give(self.inputs, cotangent.clone())?;
        }
        let inputs: Vec<_> = (0..self.inputs).map(|i| pass.operand(i)).collect();
        let history: Vec<_> = inputs.iter().chain([&cotangent]).map(|value| Edge::to(value, false)).collect();
        let gradients = (self.pull_back)(inputs.clone(), pass.own_result(&self.output), cotangent);
        if gradients.len() != inputs.len() {
            let reason = format!("its rule gave {} gradients for {} inputs", gradients.len(), inputs.len());
            return Err(Error::argument(name, reason));
        }
        for (i, (mut gradient, input)) in gradients.into_iter().zip(&inputs).enumerate() {
            if gradient.dims() != input.dims() {
                let rule = "a gradient must have its input's shape";
                return Err(Error::incompatible(name, input.dims(), gradient.dims(), rule));
            }
            if pass.scope.traced && !self.traced {
                let reason = "its gradient rule returns untraced tensors, so it cannot be differentiated again";
                gradient.link = Link::made_by(Refusal { op: name, reason }, gradient.spec(), history.clone());
            }
            pass.give(i, gradient)?;
        }
        Ok(())
    }
}
