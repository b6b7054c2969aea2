//! Derivatives of a closure by a module's parameters.
use super::{Module, Parts, Tied};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::ops::{ByLeaf, Leaf, LeafGradient, Scope, Untraced, Value, Variables, Watch};
use crate::shape::{DynShape, MaybeScalar, Shape};
use crate::tape::Tape;
use crate::tensor::{Gradients, Tensor, example, seed, twins};
use std::collections::BTreeMap;

/// Derivatives by the parameters of any [`Module`].
///
/// Inside the closure, every parameter that is not frozen is differentiated, whatever the tape of the input that it
/// meets and whichever thread uses it. Only `detach`, and `traced` which starts a new leaf, cut the graph. The same
/// goes for a [`grad`](crate::ops::grad) or another of these methods within the closure.
///
/// A tensor that the closure keeps for later is a constant from then on, but holds its graph's memory until it is
/// detached. For several models, call these on `(&mut a, &mut b)`.
pub trait Derivatives: Module {
    twins! {
        typed_in_trait:
        /// A loss and its gradients.
        #[doc = example!(
            "let mut layer = shapewise::nn::Linear::new(&dev, Const::<1>, Const::<1>).without_bias();"
            "layer.weight.set(&dev.tensor([[1.0f32]])).unwrap();"
            "let (a, b) = (dev.tensor([3.0f32]), dev.tensor([2.0f32]));"
            "let (loss, gradients) = layer.value_and_grad(|f| (f.forward(&a) - f.forward(&b)).square().sum());"
            "assert_eq!((loss.item(), layer.weight.gradient(&gradients).unwrap().array()), (1.0, [[2.0]]));"
        )]
        fn value_and_grad | try_value_and_grad[S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, loss: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> (Tensor<S, E, D>, Gradients<D>) {
            let run = Run::new("value_and_grad", self, || loss(self).value, []);
            Ok((run.output(), run.pull(None)?))
        }

        /// The gradients of a loss.
        fn grad | try_grad[S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, loss: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> Gradients<D> {
            Run::new("grad", self, || loss(self).value, []).pull(None)
        }

        /// The value of a function, and `cotangent` times its Jacobian.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let (_, pulled) = w.vjp(&dev.tensor([1.0, 10.0]), |w| w.tensor::<NoTape>().square());"
            "assert_eq!(w.gradient(&pulled).unwrap().array(), [2.0, 40.0]);"
        )]
        fn vjp | try_vjp[S: Shape, E: Float, D: Device, T: Tape](
            &self, cotangent: &Tensor<S, E, D>, f: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> (Tensor<S, E, D>, Gradients<D>) {
            let run = Run::new("vjp", self, || f(self).value, [&cotangent.value]);
            Ok((run.output(), run.pull(Some(&cotangent.value))?))
        }

        /// The value of a function, and its derivative along `tangents`: gradients, or a direction made by
        /// [`Gradients::from_named`]. A parameter that has none there stands still.
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let ones = w.grad(|w| w.tensor::<NoTape>().sum());"
            "assert_eq!(w.jvp(&ones, |w| w.tensor::<NoTape>().square()).1.array(), [2.0, 4.0]);"
        )]
        fn jvp | try_jvp[S: Shape, E: Float, D: Device, T: Tape](
            &self, tangents: &Gradients<D>, f: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> (Tensor<S, E, D>, Tensor<S, E, D>) {
            let tangents = direction("jvp", self, &tangents.by_leaf)?;
            let run = Run::new("jvp", self, || f(self).value, &tangents);
            let slope = run.variables()?.push(&run.output, &tangents, run.scope.traced)?;
            Ok((run.output(), Tensor::new(run.untraced.hand_out(slope))))
        }

        /// The Hessian of a loss times `tangents`, which are as for [`jvp`](Self::jvp()).
        #[doc = example!(
            "let w = shapewise::nn::Param::from(dev.tensor([1.0f32, 2.0]));"
            "let ones = w.grad(|w| w.tensor::<NoTape>().sum());"
            "let product = w.hvp(&ones, |w| w.tensor::<NoTape>().pow(3).sum());"
            "assert_eq!(w.gradient(&product).unwrap().array(), [6.0, 12.0]);"
        )]
        fn hvp | try_hvp[S: MaybeScalar, E: Float, D: Device, T: Tape](
            &self, tangents: &Gradients<D>, loss: impl FnOnce(&Self) -> Tensor<S, E, D, T>,
        ) -> Gradients<D> {
            let tangents = direction("hvp", self, &tangents.by_leaf)?;
            let run = Run::new("hvp", self, || loss(self).value, &tangents);
            let variables = run.variables()?;
            let products = variables.pull(&variables.gradient(&run.output, None, true)?, &tangents, run.scope.traced)?;
            let pairs = run.parameters.iter().map(leaf_of).zip(products);
            let products: ByLeaf = pairs.map(|(leaf, product)| LeafGradient::new(leaf, product)).collect();
            Ok(Gradients::new(products.handed_out(&run.untraced)))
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
            let run = Run::new("jacobian", self, || f(self).value, []);
            let blocks = run.variables()?.jacobian(&run.output, run.scope.traced)?;
            let named = |(tied, block): (&Tied, Value)| (tied.name().into(), Tensor::new(run.untraced.hand_out(block)));
            Ok(run.parameters.iter().zip(blocks).map(named).collect())
        }
    }
}

impl<M: Module + ?Sized> Derivatives for M {}

/// One run of a closure, with the model's parameters watched.
struct Run<'m> {
    op: &'static str,
    parameters: Vec<Tied<'m>>,
    output: Value,
    scope: Scope,
    /// For the results, which an enclosing closure may differentiate in turn.
    untraced: Untraced,
}

impl<'m> Run<'m> {
    fn new<'d>(
        op: &'static str,
        model: &'m (impl Module + ?Sized),
        f: impl FnOnce() -> Value,
        directions: impl IntoIterator<Item = &'d Value>,
    ) -> Self {
        let parameters: Vec<_> = Parts::of(model).trainable().collect();
        let watch = Watch::new(parameters.iter().map(leaf_of).collect());
        let (output, scope) = (f(), watch.end());
        let untraced = Untraced::of_model(directions.into_iter().map(|value| &value.link).chain([&output.link]), op);
        Self { op, parameters, output, scope: Scope { traced: untraced.keeps_history(), ..scope }, untraced }
    }

    fn output<S, E, D>(&self) -> Tensor<S, E, D> {
        Tensor::new(self.untraced.hand_out(self.output.clone()))
    }

    fn pull<D: Device>(&self, cotangent: Option<&Value>) -> Result<Gradients<D>> {
        let found = ByLeaf::of_pass(&self.output.link, seed(self.op, &self.output, cotangent)?, self.scope)?;
        Ok(Gradients::new(found.handed_out(&self.untraced)))
    }

    fn variables(&self) -> Result<Variables> {
        let leaves = self.parameters.iter().map(|tied| Ok(leaf_of(tied).holding(tied.slot().array()?)));
        Ok(Variables::of_leaves(self.op, leaves.collect::<Result<_>>()?, self.scope))
    }
}

fn leaf_of(parameter: &Tied) -> Leaf {
    parameter.leaf.clone().expect("a parameter has a leaf")
}

/// A tangent for each trainable parameter of `model`.
fn direction(op: &'static str, model: &(impl Module + ?Sized), tangents: &ByLeaf) -> Result<Vec<Value>> {
    let parameters: Vec<_> = Parts::of(model).trainable().collect();
    if parameters.iter().all(|tied| tied.gradient(tangents).is_none()) {
        return Err(Error::argument(op, "the tangents are for no parameter of this model"));
    }
    let tangent = |tied: &Tied| match tied.gradient(tangents) {
        Some(tangent) => tangent.rounded(op),
        None => Value::from(tied.slot().array()?).full_like(op, 0),
    };
    parameters.iter().map(tangent).collect()
}
