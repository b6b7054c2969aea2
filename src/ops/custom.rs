//! An op with a gradient rule of the user's own.
use super::Primals;
use crate::autodiff::{Link, Value};
use crate::dtype::Float;
use crate::error::Error;
use crate::shape::Shape;
use crate::tape::{NoTape, Tape, Traced};
use crate::tensor::{Tensor, example};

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
    let output = forward(I::typed(inputs.iter().map(Value::detached).collect())).value.array;
    let saved: Vec<_> = inputs.iter().map(|input| input.array.clone()).collect();
    let (typed, erased) = (I::typed::<Traced> as fn(_) -> _, I::erased::<G> as fn(_) -> _);
    let rule =
        move |inputs, output, cotangent| erased(pull_back(typed(inputs), Tensor::new(output), Tensor::new(cotangent)));
    let rule: Box<dyn Fn(Vec<Value>, Value, Value) -> Vec<Value> + Send + Sync> = Box::new(rule);
    Tensor::new(Value::derived(output.clone(), &inputs.iter().collect::<Vec<_>>(), move |step, cotangent| {
        let inputs: Vec<_> = saved.iter().enumerate().map(|(i, array)| step.operand(i, array)).collect();
        let history: Vec<_> = inputs.iter().chain([&cotangent]).map(|value| value.link.clone()).collect();
        let gradients = rule(inputs, step.result(&output), cotangent);
        if gradients.len() != saved.len() {
            return Err(Error::argument(
                name,
                format!("its rule gave {} gradients for {} inputs", gradients.len(), saved.len()),
            ));
        }
        for (i, (mut gradient, input)) in gradients.into_iter().zip(&saved).enumerate() {
            if gradient.dims() != input.dims() {
                return Err(Error::incompatible(
                    name,
                    input.dims(),
                    gradient.dims(),
                    "a gradient must have its input's shape",
                ));
            }
            if step.scope.traced && !G::TRACED {
                let reason = "its gradient rule returns untraced tensors, so it cannot be differentiated again";
                gradient.link = Link::new(history.clone(), move |_, _| Err(Error::NoDerivative { op: name, reason }));
            }
            step.give(i, gradient)?;
        }
        Ok(())
    }))
}
