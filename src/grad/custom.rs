//! An op with a gradient rule of the user's own.
use crate::autodiff::{
    Arg, Backward, Batch, Because, Call, DelayedError, Dependence, Form, Op, Saves, Spec, Value, vectorized,
};
use crate::device::Array;
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::grad::primals::Primals;
use crate::shape::Shape;
use crate::tape::{NoTape, Tape, Traced};
use crate::tensor::{Tensor, example};
use std::fmt;
use std::sync::Arc;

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
    let output = forward(I::typed(inputs.iter().map(|x| x.detached(Because::Reattached)).collect())).value;
    let reason = "its forward closure uses a parameter, for which its rule gives no gradient; \
                  pass the parameter as an input, or `detach` it";
    let output = output
        .detached(Because::Reattached)
        .with_delayed_error(Dependence::of([&output]), DelayedError::NoDerivative { op: name, reason });
    if !inputs.iter().any(Value::is_traced) {
        return Tensor::new(output);
    }
    let (typed, erased) = (I::typed::<Traced> as fn(_) -> _, I::erased::<G> as fn(_) -> _);
    let pull_back = Arc::new(move |inputs, output, cotangent| {
        Ok(erased(pull_back(typed(inputs), Tensor::new(output), Tensor::new(cotangent))))
    });
    let mut args: Vec<Arg> = inputs.iter().chain([&output]).map(Arg::from).collect();
    let [output] = or_panic(Call::new(name, &mut args).run(CustomGradient { name, pull_back, traced: G::TRACED }));
    Tensor::new(output)
}

/// Its operands are the inputs and then the output, which it returns. The output has a history only if the forward
/// closure used a parameter, and that history is a [`DelayedError`].
struct CustomGradient {
    name: &'static str,
    pull_back: Arc<dyn Fn(Vec<Value>, Value, Value) -> Result<Vec<Value>> + Send + Sync>,
    /// Whether `pull_back` returns traced tensors.
    traced: bool,
}

impl fmt::Debug for CustomGradient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CustomGradient")
    }
}

impl Op for CustomGradient {
    const VJP_CALLS_USER_CODE: bool = true;
    const SPANS_DEVICES: bool = true;

    fn name(&self) -> &'static str {
        self.name
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(call.args.len() - 1).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(call.args.len() - 1).array(Because::OpHasRule).clone()]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::ALL_OPERANDS.result(0)
    }

    fn form(&self, call: &Call) -> Form {
        Form::Alias(call.args.len() - 1)
    }

    /// The batched op applies the user's gradient rule to each sample.
    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let (name, of_sample) = (self.name, self.pull_back.clone());
        let pull_back = Arc::new(move |mut all: Vec<Value>, output, cotangent| {
            all.extend([output, cotangent]);
            vectorized(name, &all, |mut inputs| {
                let (cotangent, output) = (inputs.remove(inputs.len() - 1), inputs.remove(inputs.len() - 1));
                of_sample(inputs, output, cotangent)
            })
        });
        batch.run_leading(Self { pull_back, ..*self })
    }

    fn vjp(&self, pass: &mut Backward, [cotangent]: [Value; 1]) -> Result<()> {
        let (name, mut inputs) = (self.name, Vec::from_iter(pass.saved_operands().into_iter().flatten()));
        inputs.pop();
        pass.give(inputs.len(), cotangent.clone())?;
        let dependence = Dependence::of(inputs.iter().chain([&cotangent]));
        let gradients = (self.pull_back)(inputs.clone(), pass.result(0), cotangent)?;
        if gradients.len() != inputs.len() {
            let reason = format!("its rule gave {} gradients for {} inputs", gradients.len(), inputs.len());
            return Err(Error::argument(name, reason));
        }
        for (i, (mut gradient, input)) in gradients.into_iter().zip(&inputs).enumerate() {
            if gradient.dims() != input.dims() {
                let rule = "a gradient must have its input's shape";
                return Err(Error::incompatible(name, input.dims(), gradient.dims(), rule));
            }
            if pass.options.create_graph && !self.traced {
                let reason = "its gradient rule returns untraced tensors, so it cannot be differentiated again";
                gradient =
                    gradient.with_delayed_error(dependence.clone(), DelayedError::NoDerivative { op: name, reason });
            }
            pass.give(i, gradient)?;
        }
        Ok(())
    }
}
