//! Running the backward pass, and reading its result.
use super::{Tensor, example};
use crate::autodiff::{Scope, Value, propagate};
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
    /// By leaf id, descending.
    pub(crate) by_leaf: Vec<(u64, Value)>,
    types: PhantomData<(D, G)>,
}

impl<D, G> fmt::Debug for Gradients<D, G> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shapes: Vec<_> = self.by_leaf.iter().rev().map(|(_, gradient)| gradient.dims()).collect();
        f.debug_struct("Gradients").field("shapes", &shapes).finish()
    }
}

impl<D: Device, G: Tape> Gradients<D, G> {
    pub(crate) fn new(by_leaf: Vec<(u64, Value)>) -> Self {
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
        find(&self.by_leaf, &leaf.value)?.cloned().map(Tensor::new).ok_or_else(unused)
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
        let found = find(&self.by_leaf, &leaf.value)?.cloned();
        found.map_or_else(|| leaf.value.full_like("get_or_zeros", 0), Ok).map(Tensor::new)
    }
}

fn find<'a>(by_leaf: &'a [(u64, Value)], leaf: &Value) -> Result<Option<&'a Value>> {
    match leaf.link.id() {
        Some(id) if leaf.link.is_leaf() => {
            Ok(by_leaf.binary_search_by(|(each, _)| id.cmp(each)).ok().map(|at| &by_leaf[at].1))
        }
        Some(_) => Err(no_gradient(leaf, "it is the result of an op, and only leaves, made by `traced()`, have one")),
        None => Err(no_gradient(leaf, "it is a constant, and only leaves, made by `traced()`, have one")),
    }
}

fn no_gradient(tensor: &Value, reason: &'static str) -> Error {
    Error::NoGradient { shape: tensor.dims().to_vec(), reason }
}

fn backward(root: &Value, cotangent: Option<&Value>, traced: bool) -> Result<Vec<(u64, Value)>> {
    propagate([(&root.link, root.seed("backward", cotangent)?)], Scope { traced, ..Scope::default() })
}

impl Value {
    /// The gradient that a pass from this value starts with: `cotangent`, or 1 for a scalar.
    pub(crate) fn seed(&self, op: &'static str, cotangent: Option<&Self>) -> Result<Self> {
        match cotangent {
            Some(given) if given.dims() == self.dims() => Ok(given.clone()),
            Some(given) => {
                Err(Error::incompatible(op, self.dims(), given.dims(), "a direction must have its tensor's shape"))
            }
            None => self.require_scalar(op).and_then(|()| self.full_like(op, 1)),
        }
    }
}

macro_rules! passes {
    ($($(#[$doc:meta])* fn $name:ident | $try:ident $(<$U:ident>)? ($($given:ident: $type:ty)?) -> $G:ty $(where $S:ident: $Bound:ident)?;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[must_use]
        pub fn $name $(<$U: Tape>)? (&self $(, $given: $type)?) -> Gradients<D, $G> where $($S: $Bound,)? T: IsTraced {
            or_panic(self.$try($($given)?))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), with an error in place of the panic.")]
        pub fn $try $(<$U: Tape>)? (&self $(, $given: $type)?) -> Result<Gradients<D, $G>> where $($S: $Bound,)? T: IsTraced {
            backward(&self.value, None $(.or(Some(&$given.value)))?, <$G>::TRACED).map(Gradients::new)
        }
    )*};
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    passes! {
        /// The gradient of this scalar by every leaf that it depends on. The graph stays, and can be used again.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().sum().backward().get(&x).array(), [2.0, 4.0]);"
        )]
        fn backward | try_backward() -> NoTape where S: MaybeScalar;

        /// The gradient of `(self * cotangent).sum()`, for a tensor of any shape.
        #[doc = example!(
            "let x = dev.tensor([1.0, 2.0]).traced();"
            "assert_eq!(x.square().backward_with(&dev.tensor([10.0, 0.0])).get(&x).array(), [20.0, 0.0]);"
        )]
        fn backward_with | try_backward_with(cotangent: &Tensor<S, E, D>) -> NoTape;

        /// As [`backward`](Self::backward), but the gradients are traced, and so can be differentiated in turn.
        #[doc = example!(
            "let x = dev.tensor(2.0).traced();"
            "let slope = x.pow(3).backward_traced().get(&x);"
            "assert_eq!((slope.item(), slope.backward().get(&x).item()), (12.0, 12.0));"
        )]
        fn backward_traced | try_backward_traced() -> Traced where S: MaybeScalar;

        /// As [`backward_with`](Self::backward_with), but the gradients are traced, through the cotangent too.
        #[doc = example!(
            "let (x, v) = (dev.tensor([3.0]).traced(), dev.tensor([1.0]).traced());"
            "let pulled = x.square().backward_traced_with(&v).get(&x);"
            "assert_eq!(pulled.sum().backward().get(&v).array(), [6.0]);"
        )]
        fn backward_traced_with | try_backward_traced_with<U>(cotangent: &Tensor<S, E, D, U>) -> Traced;
    }
}
