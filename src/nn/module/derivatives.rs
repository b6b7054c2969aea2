//! Derivatives of a closure by a module's parameters.
use crate::autodiff::{Because, DelayedError, GradientSum, ResultHistory, ScaledLoss, Value, Variables, seed};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::nn::param::clone_group::{CloneGroup, OpenDerivative};
use crate::nn::{Module, Parts, Tied};
use crate::ops::Loss;
use crate::shape::{DynShape, MaybeScalar, Shape};
use crate::tape::Tape;
use crate::tensor::{ByParameter, Gradients, Tensor, example, twins};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Derivatives by the parameters of any [`Module`].
///
/// Inside the closure, every parameter that is not frozen is differentiated, whatever the tape of the input that it
/// meets and whichever thread uses it. Only `detach` and `fork` cut the graph. The same goes for a
/// [`grad`](crate::ops::grad) or another of these methods within the closure.
///
/// A tensor that the closure keeps for later is a constant from then on, and keeps no graph in memory. For several
/// models, call these on `(&mut a, &mut b)`. For the gradient by an input too, put the input in a [`Param`](crate::nn::Param).
///
/// # Errors
/// If the module holds a parameter and its [clone](crate::nn::Param#copies), or the loss uses a clone of one.
pub trait Derivatives: Module {
    twins! {
        typed_in_trait:
        /// A loss and its gradients. The closure may return [`(loss, extra)`](Loss), as for the logits or an accuracy.
        #[doc = example!(
            "let mut layer = shapewise::nn::Linear::new(&dev, Const::<1>, Const::<1>).without_bias();"
            "layer.weight.set(&dev.tensor([[1.0f32]])).unwrap();"
            "let (a, b) = (dev.tensor([3.0f32]), dev.tensor([2.0f32]));"
            "let (loss, gradients) = layer.value_and_grad(|f| (f.forward(&a) - f.forward(&b)).square().sum());"
            "assert_eq!((loss.item(), layer.weight.gradient(&gradients).unwrap().array()), (1.0, [[2.0]]));"
        )]
        fn value_and_grad | try_value_and_grad[L: Loss<D, T, Shape: MaybeScalar, Elem: Float>, D: Device, T: Tape](
            &self, loss: impl FnOnce(&Self) -> L,
        ) -> (L::With<Tensor<L::Shape, L::Elem, D>>, Gradients<D>) {
            let (run, extra) = Run::of_loss("value_and_grad", self, || loss(self))?;
            Ok((L::join(run.output(), extra), run.vjp(None)?))
        }

        /// The gradients of a loss. If the closure returns [`(loss, extra)`](Loss), the result is `(gradients, extra)`.
        fn grad | try_grad[L: Loss<D, T, Shape: MaybeScalar, Elem: Float>, D: Device, T: Tape](
            &self, loss: impl FnOnce(&Self) -> L,
        ) -> L::With<Gradients<D>> {
            let (run, extra) = Run::of_loss("grad", self, || loss(self))?;
            Ok(L::join(run.vjp(None)?, extra))
        }

        /// The value of a function, and `cotangent` times its Jacobian.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let (_, pulled) = w.vjp(&dev.tensor([1.0, 10.0]), |w| w.tensor().square());"
            "assert_eq!(w.gradient(&pulled).unwrap().array(), [2.0, 40.0]);"
        )]
        fn vjp | try_vjp[S: Shape, E: Float, D: Device, T: Tape](
            &self, cotangent: &Tensor<S, E, D>, f: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> (Tensor<S, E, D>, Gradients<D>) {
            let run = Run::new("vjp", self, || f(self).value, [&cotangent.value])?;
            Ok((run.output(), run.vjp(Some(&cotangent.value))?))
        }

        /// The value of a function, and its derivative along `tangents`: gradients, or a direction made by
        /// [`Gradients::from_named`]. A parameter that has none there stands still.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let ones = w.grad(|w| w.tensor().sum());"
            "assert_eq!(w.jvp(&ones, |w| w.tensor().square()).1.array(), [2.0, 4.0]);"
        )]
        fn jvp | try_jvp[S: Shape, E: Float, D: Device, T: Tape](
            &self, tangents: &Gradients<D>, f: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> (Tensor<S, E, D>, Tensor<S, E, D>) {
            let tangents = direction("jvp", self, &tangents.by_parameter)?;
            let run = Run::new("jvp", self, || f(self).value, &tangents)?;
            let slope = run.variables.jvp(&run.output, &tangents, run.history.is_recorded())?;
            Ok((run.output(), Tensor::new(run.history.finish(slope))))
        }

        /// The Hessian of a loss times `tangents`, which are as for [`jvp`](Self::jvp()).
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let ones = w.grad(|w| w.tensor().sum());"
            "let product = w.hvp(&ones, |w| w.tensor().pow(3).sum());"
            "assert_eq!(w.gradient(&product).unwrap().array(), [6.0, 12.0]);"
        )]
        fn hvp | try_hvp[S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, tangents: &Gradients<D>, loss: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> Gradients<D> {
            let tangents = direction("hvp", self, &tangents.by_parameter)?;
            let run = Run::new("hvp", self, || loss(self).value, &tangents)?;
            let variables = &run.variables;
            let products = variables.vjp(&variables.gradient(&run.output, None, true)?, &tangents, run.history.is_recorded())?;
            Ok(run.gradients(products.into_iter().map(Some)))
        }

        /// For each parameter by name, the derivative of every output element by every element of it, shaped as the
        /// output followed by the parameter. It takes one backward pass per output element.
        #[doc = example!(
            "let layer = shapewise::nn::Linear::new(&dev, Const::<2>, Const::<1>);"
            "let blocks = layer.jacobian(|layer| layer.forward(dev.tensor([3.0f32, 4.0])));"
            "assert_eq!((blocks[\"weight\"].dims(), blocks[\"weight\"].to_vec()), (&[1, 1, 2][..], vec![3.0, 4.0]));"
        )]
        fn jacobian | try_jacobian[S: Shape, E: Float, D: Device, T: Tape](
            &self, f: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> BTreeMap<String, Tensor<DynShape, E, D>> {
            Parts::of(self).uniquely_named("jacobian")?;
            let run = Run::new("jacobian", self, || f(self).value, [])?;
            let blocks = run.variables.jacobian(&run.output, run.history.is_recorded())?;
            let named = |(tied, block): (&Tied, Value)| (tied.name().into(), Tensor::new(run.history.finish(block)));
            Ok(run.parameters.iter().zip(blocks).map(named).collect())
        }
    }
}

impl<M: Module + ?Sized> Derivatives for M {}

/// One run of a closure, with a variable for each parameter of the model.
struct Run<'m> {
    op: &'static str,
    parameters: Vec<Tied<'m>>,
    output: Value,
    /// The history of the results, which an enclosing derivative may differentiate.
    history: ResultHistory,
    /// It lasts through the backward passes, in which a checkpoint reads the parameters again.
    _registration: Registration,
    variables: Variables,
}

/// While it lives, reading a parameter of these clone groups gives the variable of the scope with this id.
struct Registration(u64, Vec<Arc<CloneGroup>>);

impl Drop for Registration {
    fn drop(&mut self) {
        self.1.iter().for_each(|group| group.unregister(self.0));
    }
}

impl Registration {
    fn new(op: &'static str, parameters: &[Tied], variables: &Variables) -> Self {
        let scope = &variables.scope;
        let register = |(tied, variable): (&Tied, &Value)| {
            let (group, (_, variable)) = (tied.param().lock().group.clone(), variable.clone().into_parts());
            let scope = (scope.id(), scope.dependence());
            group.register(OpenDerivative { op, scope, key: tied.key, name: tied.name().into(), variable });
            group
        };
        Self(scope.id(), parameters.iter().zip(&variables.values).map(register).collect())
    }
}

impl<'m> Run<'m> {
    fn new<'d>(
        op: &'static str,
        model: &'m (impl Module + ?Sized),
        f: impl FnOnce() -> Value,
        directions: impl IntoIterator<Item = &'d Value>,
    ) -> Result<Self> {
        let (parameters, variables) = variables_of(op, Parts::of(model))?;
        let _registration = Registration::new(op, &parameters, &variables);
        let output = f();
        let directions: Vec<_> = directions.into_iter().collect();
        let history = result_history(op, &variables, &output, &directions);
        Ok(Self { op, parameters, output, history, _registration, variables })
    }

    /// Gives the loss's extra value too.
    fn of_loss<L: Loss<D, T>, D, T>(
        op: &'static str,
        model: &'m (impl Module + ?Sized),
        loss: impl FnOnce() -> L,
    ) -> Result<(Self, L::Extra)> {
        let mut extra = None;
        let value = || {
            let (value, own) = loss().split();
            extra = Some(own);
            value
        };
        Ok((Self::new(op, model, value, [])?, extra.expect("the closure has run")))
    }

    fn output<S, E, D>(&self) -> Tensor<S, E, D> {
        let is_recorded = self.history.is_recorded();
        let output = if is_recorded { self.output.clone() } else { self.output.detached(Because::NoHistory) };
        Tensor::new(self.history.finish(output))
    }

    fn vjp<D: Device>(&self, cotangent: Option<&Value>) -> Result<Gradients<D>> {
        let (output, cotangent) = (std::slice::from_ref(&self.output), seed(self.op, &self.output, cotangent)?);
        Ok(self.gradients(self.variables.vjp_where_used(output, &[cotangent], self.history.is_recorded())?))
    }

    /// `found` has an item for each parameter.
    fn gradients<D>(&self, found: impl IntoIterator<Item = Option<Value>>) -> Gradients<D> {
        let (now, later) = match &self.history {
            failing @ ResultHistory::Failing(..) => (&ResultHistory::Constant, failing.clone()),
            other => (other, ResultHistory::Recorded),
        };
        let entry = |(tied, gradient): (&Tied, Option<Value>)| {
            Some((tied.key, GradientSum::new(now.finish(gradient?), tied.param().kind)))
        };
        let mut all: ByParameter = self.parameters.iter().zip(found).filter_map(entry).collect();
        (all.history, all.status.is_scaled) = (later, self.output.is_made_by::<ScaledLoss>());
        Gradients::new(all)
    }
}

/// The trainable parameters, and a variable for each. Reading a parameter adds any history that it has of its own.
fn variables_of<'m>(op: &'static str, parts: Parts<'m>) -> Result<(Vec<Tied<'m>>, Variables)> {
    let parameters: Vec<_> = parts.checked(op)?.trainable().collect();
    let value = |tied: &Tied| tied.param().array(Because::Reattached).map(Value::from);
    let values = parameters.iter().map(value).collect::<Result<Vec<_>>>()?;
    Ok((parameters, Variables::new(op, &values)))
}

/// Records the backward pass only inside another derivative's closure on this thread. Recording it for a traced input,
/// or for another thread that differentiates the same model, would be costly and is rarely needed.
fn result_history(op: &'static str, variables: &Variables, output: &Value, directions: &[&Value]) -> ResultHistory {
    let outside = variables.scope.outside(directions.iter().copied().chain([output]));
    if outside.has_scope_of_this_thread() || !outside.is_live() {
        return ResultHistory::needed_for(&outside);
    }
    let reason = if outside.has_scopes() {
        "it ran on another thread than the closure that uses its result; run it on that closure's thread, or `detach` \
         the result"
    } else {
        "its closure uses a traced tensor, and `backward` does not pass through its result; differentiate by that \
         tensor with `grad(&x, |x| ..)`, or `detach` the result"
    };
    ResultHistory::Failing(outside, DelayedError::NoDerivative { op, reason })
}

/// A tangent for each trainable parameter of `model`.
fn direction(op: &'static str, model: &(impl Module + ?Sized), tangents: &ByParameter) -> Result<Vec<Value>> {
    let parameters: Vec<_> = Parts::of(model).trainable().collect();
    if parameters.iter().all(|tied| tied.gradient(tangents).is_none()) {
        return Err(Error::argument(op, "the tangents are for no parameter of this model"));
    }
    let tangent = |tied: &Tied| match tied.gradient(tangents) {
        Some(tangent) => tangents.finished(op, tangent),
        None => Value::from(tied.param().array(Because::Discrete)?).full_like(op, 0),
    };
    parameters.iter().map(tangent).collect()
}
