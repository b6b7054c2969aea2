//! Running the backward pass, and reading its result.
use super::{Tensor, Typed, example, twins};
use crate::autodiff::{ByLeaf, Leaf, Scope, Untraced, Value};
use crate::device::{Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::shape::{MaybeScalar, Shape};
use crate::tape::{IsTraced, NoTape, Tape, Traced};
use std::fmt;
use std::marker::PhantomData;

/// The result of a backward pass: a gradient for each leaf that the loss depends on, in the leaf's shape and element
/// type. `G` is the tape of the gradients themselves.
#[derive(Clone)]
pub struct Gradients<D = Cpu, G = NoTape> {
    pub(crate) by_leaf: ByLeaf,
    types: PhantomData<(D, G)>,
}

impl<D: Device, G: Tape> Typed for Gradients<D, G> {
    type Erased = ByLeaf;
    fn typed(by_leaf: Self::Erased) -> Self {
        Self::new(by_leaf)
    }
}

impl<D, G> fmt::Debug for Gradients<D, G> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shapes: Vec<_> = self.by_leaf.iter().map(|gradient| gradient.value.dims()).collect();
        f.debug_struct("Gradients").field("shapes", &shapes).finish()
    }
}

impl<D: Device, G: Tape> Gradients<D, G> {
    pub(crate) fn new(by_leaf: ByLeaf) -> Self {
        Self { by_leaf, types: PhantomData }
    }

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
        find(&self.by_leaf, &leaf.value)?.map(Tensor::new).ok_or_else(unused)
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
        found.map_or_else(|| leaf.value.full_like("get_or_zeros", 0), Ok).map(Tensor::new)
    }
}

fn find(by_leaf: &ByLeaf, tensor: &Value) -> Result<Option<Value>> {
    if let Some(gradient) = by_leaf.get_exactly(&tensor.link) {
        return gradient.rounded("get").map(Some);
    }
    match Leaf::at(&tensor.link) {
        Some(leaf) => by_leaf.get(&leaf).map(|gradient| gradient.rounded("get")).transpose(),
        None if tensor.is_traced() => Err(no_gradient(
            tensor,
            "it is the result of an op, and only leaves, made by `traced()`, have one; after an update such as \
             `w -= ..`, go on with `w = w.traced()`, or keep the weight in a `Param` and let an optimizer step it",
        )),
        None => Err(no_gradient(tensor, "it is a constant, and only leaves, made by `traced()`, have one")),
    }
}

fn no_gradient(tensor: &Value, reason: &'static str) -> Error {
    Error::NoGradient { shape: tensor.dims().to_vec(), reason }
}

fn backward(root: &Value, cotangent: Option<&Value>, traced: bool) -> Result<ByLeaf> {
    let cotangent = seed("backward", root, cotangent)?;
    let untraced = if traced { Untraced::Detached } else { Untraced::of([&root.link, &cotangent.link]) };
    let scope = Scope { traced: traced || untraced.keeps_history(), ..Scope::default() };
    Ok(ByLeaf::of_pass(&root.link, cotangent, scope)?.handed_out(&untraced))
}

/// The gradient that a pass from `root` starts with: `cotangent`, or 1 for a scalar.
pub(crate) fn seed(op: &'static str, root: &Value, cotangent: Option<&Value>) -> Result<Value> {
    match cotangent {
        Some(given) if given.dims() == root.dims() => Ok(given.clone()),
        Some(given) => {
            Err(Error::incompatible(op, root.dims(), given.dims(), "a direction must have its tensor's shape"))
        }
        None => root.require_scalar(op).and_then(|()| root.full_like(op, 1)),
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The gradient of this scalar by every leaf that it depends on. The graph stays, and can be used again.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().sum().backward().get(&x).array(), [2.0, 4.0]);"
        )]
        fn backward | try_backward(&self) -> Gradients<D, NoTape> where [S: MaybeScalar, T: IsTraced] {
            backward(&self.value, None, false)
        }

        /// The gradient of `(self * cotangent).sum()`, for a tensor of any shape.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().backward_with(&dev.tensor([10.0, 0.0])).get(&x).array(), [20.0, 0.0]);"
        )]
        fn backward_with | try_backward_with(&self, cotangent: &Tensor<S, E, D>) -> Gradients<D, NoTape> where [T: IsTraced] {
            backward(&self.value, Some(&cotangent.value), false)
        }

        /// As [`backward`](Self::backward), but the gradients are traced, and so can be differentiated in turn.
        #[doc = example!(
            "let x = dev.tensor(2.0).traced();"
            "let slope = x.pow(3).backward_traced().get(&x);"
            "assert_eq!((slope.item(), slope.backward().get(&x).item()), (12.0, 12.0));"
        )]
        fn backward_traced | try_backward_traced(&self) -> Gradients<D, Traced> where [S: MaybeScalar, T: IsTraced] {
            backward(&self.value, None, true)
        }

        /// As [`backward_with`](Self::backward_with), but the gradients are traced, through the cotangent too.
        #[doc = example!(
            "let (x, v) = (dev.tensor([3.0]).traced(), dev.tensor([1.0]).traced());"
            "let pulled = x.square().backward_traced_with(&v).get(&x);"
            "assert_eq!(pulled.sum().backward().get(&v).array(), [6.0]);"
        )]
        fn backward_traced_with | try_backward_traced_with[U: Tape](&self, cotangent: &Tensor<S, E, D, U>)
            -> Gradients<D, Traced> where [T: IsTraced] {
            backward(&self.value, Some(&cotangent.value), true)
        }
    }
}
