//! Running the backward pass, and reading its result.
use super::{Origin, Tensor, Typed, example, twins};
use crate::autodiff::{Dependence, GradientSum, Link, PassOptions, ResultHistory, Value, propagate_to, seed};
use crate::device::{Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::shape::{MaybeScalar, Shape};
use crate::tape::{IsTraced, NoTape, Tape, Traced};
use std::fmt;
use std::marker::PhantomData;

/// The result of [`backward`](Tensor::backward): a gradient for each leaf that the loss depends on, in the leaf's shape
/// and element type. `G` is the tape of the gradients themselves.
///
/// It has none for parameters, which are constants to `backward`. An optimizer takes the
/// [`Gradients`](super::Gradients) that a model's [`grad`](crate::nn::Derivatives::grad) gives.
#[derive(Clone)]
pub struct TensorGradients<D = Cpu, G = NoTape> {
    by_leaf: ByLeaf,
    origin: Origin,
    types: PhantomData<(D, G)>,
}

/// Leaves with their gradients, newest first.
#[derive(Clone, Default)]
pub struct ByLeaf(Vec<(Link, GradientSum)>);

impl ByLeaf {
    #[inline]
    fn position(&self, leaf: Option<u64>) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| leaf.cmp(&other.id()))
    }

    fn accumulate(&mut self, more: Self) -> Result<()> {
        GradientSum::add_all(&mut self.0, more.0, |leaf| std::cmp::Reverse(leaf.id()))?;
        // Drop the gradients of leaves whose tensors are gone, such as an earlier batch's input: they cannot be looked
        // up.
        self.0.retain(|(leaf, _)| !leaf.is_unique());
        Ok(())
    }
}

impl<D: Device, G: Tape> Typed for TensorGradients<D, G> {
    type Erased = ByLeaf;
    fn typed(by_leaf: Self::Erased) -> Self {
        Self { by_leaf, origin: Origin::default(), types: PhantomData }
    }
}

impl<D, G> fmt::Debug for TensorGradients<D, G> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shapes: Vec<_> = self.by_leaf.0.iter().rev().map(|(_, gradient)| gradient.value.dims()).collect();
        f.debug_struct("TensorGradients").field("shapes", &shapes).finish()
    }
}

/// No gradients, to [`accumulate`](TensorGradients::accumulate) into.
impl<D: Device> Default for TensorGradients<D> {
    fn default() -> Self {
        Self::typed(ByLeaf::default())
    }
}

impl<D: Device> TensorGradients<D> {
    twins! {
        effects:
        /// Adds the gradients of another pass. The total is kept in a wider type where its terms would round away.
        #[doc = example!(
            "let (w, mut total) = (dev.tensor(1.0).traced(), TensorGradients::default());"
            "for x in [2.0, 4.0] {"
            "    total.accumulate((&w * x).backward());"
            "}"
            "total.scale(0.5);"
            "assert_eq!(total.get(&w).item(), 3.0);"
        )]
        fn accumulate | try_accumulate(&mut self, more: Self) -> () {
            self.by_leaf.accumulate(more.by_leaf)
        }

        /// Multiplies every gradient by `factor`.
        fn scale | try_scale(&mut self, factor: f64) -> () {
            Error::require_finite("scale", "factor", factor)?;
            self.by_leaf.0.iter_mut().try_for_each(|(_, gradient)| gradient.scale(factor))
        }
    }
}

impl<D: Device, G: Tape> TensorGradients<D, G> {
    /// The gradient of `leaf`.
    /// # Panics
    /// Types cannot tell a leaf from a result, so anything but a leaf that the loss depends on fails at run time.
    #[track_caller]
    pub fn get<S, E, On, T: IsTraced>(&self, leaf: &Tensor<S, E, On, T>) -> Tensor<S, E, On, G> {
        or_panic(self.try_get(leaf))
    }

    /// [`get`](Self::get), with an error in place of the panic.
    pub fn try_get<S, E, On, T: IsTraced>(&self, leaf: &Tensor<S, E, On, T>) -> Result<Tensor<S, E, On, G>> {
        let unused = || no_gradient(&leaf.value, "the loss does not depend on this leaf; `get_or_zeros` allows that");
        find(&self.by_leaf, &leaf.value)?.map(|gradient| self.origin.viewed(gradient)).ok_or_else(unused)
    }

    /// The gradient of `leaf`, which is zero if the loss does not depend on it.
    /// # Panics
    /// If the tensor is not a leaf.
    #[track_caller]
    pub fn get_or_zeros<S, E, On, T: IsTraced>(&self, leaf: &Tensor<S, E, On, T>) -> Tensor<S, E, On, G> {
        or_panic(self.try_get_or_zeros(leaf))
    }

    /// [`get_or_zeros`](Self::get_or_zeros), with an error in place of the panic.
    pub fn try_get_or_zeros<S, E, On, T: IsTraced>(&self, leaf: &Tensor<S, E, On, T>) -> Result<Tensor<S, E, On, G>> {
        let found = find(&self.by_leaf, &leaf.value)?;
        found.map_or_else(|| leaf.value.full_like("get_or_zeros", 0), Ok).map(|gradient| self.origin.viewed(gradient))
    }
}

#[inline]
fn find(by_leaf: &ByLeaf, tensor: &Value) -> Result<Option<Value>> {
    match tensor.leaf_id() {
        Some(leaf) => by_leaf.position(Some(leaf)).ok().map(|at| by_leaf.0[at].1.rounded("get")).transpose(),
        None if Dependence::of([tensor]).has_leaves() => Err(no_gradient(
            tensor,
            "it is the result of an op, and only leaves, made by `traced()`, have one; after an update such as \
             `w -= ..`, go on with `w = w.traced()`, or keep the weight in a `Param` and let an optimizer step it",
        )),
        None => Err(no_gradient(
            tensor,
            "it is a constant to `backward`, and only leaves, made by `traced()`, have one; for the gradient of a \
             parameter, use `model.grad(|model| loss)`",
        )),
    }
}

fn no_gradient(tensor: &Value, reason: &'static str) -> Error {
    Error::NoGradient { shape: tensor.dims().to_vec(), reason }
}

fn backward(root: &Value, cotangent: Option<&Value>, traced: bool) -> Result<ByLeaf> {
    let cotangent = seed("backward", root, cotangent)?;
    // Untraced gradients are constants to a later `backward`. An enclosing `grad` may still need their history.
    let history = if traced { ResultHistory::Recorded } else { ResultHistory::for_scopes_of([root, &cotangent]) };
    let (root, mut found) = (root.link_to_leaves().map(|root| (root, cotangent)), Vec::new());
    propagate_to(root, PassOptions::to_leaves(history.is_recorded()), |leaf, gradient| {
        let kind = gradient.kind();
        found.push((leaf.clone(), GradientSum::new(history.finish(gradient), kind)));
    })?;
    Ok(ByLeaf(found))
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The gradient of this scalar by every leaf that it depends on. The graph stays, and can be used again.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().sum().backward().get(&x).array(), [2.0, 4.0]);"
        )]
        fn backward | try_backward(&self) -> TensorGradients<D, NoTape> where [S: MaybeScalar, T: IsTraced] {
            backward(&self.value, None, false)
        }

        /// The gradient of `(self * cotangent).sum()`, for a tensor of any shape.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().backward_with(&dev.tensor([10.0, 0.0])).get(&x).array(), [20.0, 0.0]);"
        )]
        fn backward_with | try_backward_with(&self, cotangent: &Tensor<S, E, D>) -> TensorGradients<D, NoTape> where [T: IsTraced] {
            backward(&self.value, Some(&cotangent.value), false)
        }

        /// As [`backward`](Self::backward), but the gradients are traced, and so can be differentiated in turn.
        #[doc = example!(
            "let x = dev.tensor(2.0).traced();"
            "let slope = x.pow(3).backward_traced().get(&x);"
            "assert_eq!((slope.item(), slope.backward().get(&x).item()), (12.0, 12.0));"
        )]
        fn backward_traced | try_backward_traced(&self) -> TensorGradients<D, Traced> where [S: MaybeScalar, T: IsTraced] {
            backward(&self.value, None, true)
        }

        /// As [`backward_with`](Self::backward_with), but the gradients are traced, through the cotangent too.
        #[doc = example!(
            "let (x, v) = (dev.tensor([3.0]).traced(), dev.tensor([1.0]).traced());"
            "let pulled = x.square().backward_traced_with(&v).get(&x);"
            "assert_eq!(pulled.sum().backward().get(&v).array(), [6.0]);"
        )]
        fn backward_traced_with | try_backward_traced_with[U: Tape](&self, cotangent: &Tensor<S, E, D, U>)
            -> TensorGradients<D, Traced> where [T: IsTraced] {
            backward(&self.value, Some(&cotangent.value), true)
        }
    }
}
