//! A function of one sample, for a whole batch.
use super::arguments::{Arguments, Outcome};
use crate::autodiff::{Value, vectorized};
use crate::complex::ComplexTensor;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::io::{NamedTensors, Outline};
use crate::nn::CacheHandle;
use crate::shape::dims::AxisSet;
use crate::shape::{Axis, Dim, Joined, SameDim, Shape};
use crate::tensor::{Flat, Reader, Tensor, Tensors, example, twins};
use std::fmt;
use std::marker::PhantomData;

/// What [`vmap`] maps over: a borrow or a slice of what is [`Unstackable`], or a tuple of such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a borrowed tensor with a first axis, or a tuple or slice of such with the same first size",
    note = "what all samples share is no argument; let the closure capture it"
)]
pub trait Batched: Arguments {
    /// The size of axis 0.
    type Size: Dim;
    /// The same tensors without that axis, owned.
    type Sample: Tensors;
}

/// Tensors with the samples on axis 0: a tensor, [`NamedTensors`], a [`Stack`], or a tuple, array or `Vec` of such.
#[diagnostic::on_unimplemented(message = "`{Self}` has no first axis to map over")]
pub trait Unstackable: Tensors {
    /// The size of axis 0.
    type Size: Dim;
    /// The same tensors without that axis.
    type Sample: Tensors;
}

/// What the closure of [`vmap`] returns, and a step of a [`scan`](super::scan()) as its output: a tensor,
/// [`NamedTensors`], a struct that derives [`Tensors`], or a tuple, array, `Vec` or `Option` of such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stacked into a batch",
    note = "for the gradients of a model, return `gradients.by_name(&model)` or `parameter.gradient(&gradients)`"
)]
pub trait Stackable: Tensors {
    /// The same tensors with a new first axis of size `N`.
    type Stacked<N: Dim>: Tensors;
}

twins! {
    functions:
    /// `function` of each sample of `inputs`, which is a position along their first axis, with the results stacked.
    /// The closure is called once, on tensors that have sizes and no values, and each op then runs on the whole batch.
    /// What it captures is the same for all samples, and each sample gets random numbers of its own.
    #[doc = example!(
        "let (rows, w) = (dev.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), dev.tensor([1.0, -1.0]));"
        "let slopes: Tensor<Rank2<3, 2>, f64> = vmap(&rows, |row| grad(&w, |w| w.dot(&row).square()));"
        "assert_eq!(slopes.array(), [[-2.0, -4.0], [-6.0, -8.0], [-10.0, -12.0]]);"
    )]
    /// Samples whose number the types fix must be as many in each input:
    /// ```compile_fail
    /// # use shapewise::prelude::*;
    /// # let dev = Cpu::default();
    /// let (a, b): (Tensor<Rank2<3, 2>>, Tensor<Rank2<4, 2>>) = (dev.ones(), dev.ones());
    /// let _ = vmap((&a, &b), |(a, b)| a.dot(&b));
    /// ```
    fn vmap | try_vmap[A: Batched, R: Outcome<Output: Stackable>](inputs: A, function: impl FnOnce(A::Sample) -> R)
        -> <R::Output as Stackable>::Stacked<A::Size> {
        let Flat { values, mut marks } = with_first_axes("vmap", inputs.flat(), "samples")?;
        let values = vectorized("vmap", &values, |samples| {
            let samples = Flat { values: samples.into(), marks: std::mem::take(&mut marks) };
            let outputs = without_caches("vmap", function(samples.rebuilt()).into_flat()?)?;
            marks = outputs.marks;
            Ok(outputs.values.into_vec())
        })?;
        Ok(Flat { values: values.into(), marks }.rebuilt())
    }
}

/// Refuses the one tensor whose first axis in memory is not its own: a complex scalar among [`NamedTensors`].
pub(super) fn with_first_axes(op: &'static str, flat: Flat, what: &str) -> Result<Flat> {
    if flat.outlines::<Outline>().any(|outline| outline.has_complex_scalar) {
        return Err(Error::invalid_shape(op, &[], format!("it needs a first axis, of {what}")));
    }
    Ok(flat)
}

/// Refuses to stack a `KvCache`, whose handle would lose the cache that it carries.
pub(super) fn without_caches(op: &'static str, outputs: Flat) -> Result<Flat> {
    if outputs.outlines::<CacheHandle>().next().is_some() {
        return Err(Error::argument(op, "its outputs are stacked, and a `KvCache` cannot be"));
    }
    Ok(outputs)
}

/// `N` values of a struct `X` that derives [`Tensors`], held as one tensor for each field, with a new first axis. It is
/// what [`vmap`] and [`scan`](super::scan()) give for such a struct, and they take it too.
#[doc = example!(
    "#[derive(Tensors)]"
    "struct Particle {"
    "    position: Tensor<Rank1<2>>,"
    "    mass: Tensor<Rank0>,"
    "}"
    ""
    "let (positions, masses) = (dev.tensor([[1.0, 0.0], [0.0, 2.0], [3.0, 3.0]]), dev.tensor([1.0, 2.0, 3.0]));"
    "let particles = vmap((&positions, &masses), |(position, mass)| Particle { position, mass });"
    "assert_eq!((particles.len(), particles.get(1).mass.item()), (3, 2.0));"
    "let moments: Tensor<Rank2<3, 2>> = vmap(&particles, |particle| particle.position * particle.mass);"
    "assert_eq!(moments.array(), [[1.0, 0.0], [0.0, 4.0], [9.0, 9.0]]);"
)]
pub struct Stack<N, X> {
    flat: Flat,
    types: PhantomData<fn() -> (N, X)>,
}

impl<N: Dim, X: Tensors> Stack<N, X> {
    /// The size of the first axis.
    pub fn len(&self) -> usize {
        self.flat.values.first().map_or(N::STATIC.unwrap_or(0), |first| first.dims()[0])
    }

    /// Whether that is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    twins! {
        typed:
        /// The struct at position `index`. Its tensors share the memory of these.
        fn get | try_get(&self, index: usize) -> X {
            let (op, len) = ("get", self.len());
            if index >= len {
                return Err(Error::IndexOutOfRange { op, index: index as i128, axis: 0, shape: vec![len] });
            }
            let pick = |all: &Value| all.narrowed(op, 0, index, 1).without(op, AxisSet::one(0));
            let values = self.flat.values.iter().map(pick).collect::<Result<_>>()?;
            Ok(Flat { values, marks: self.flat.marks.clone() }.rebuilt())
        }
    }
}

impl<N, X> Clone for Stack<N, X> {
    fn clone(&self) -> Self {
        Self { flat: self.flat.clone(), types: PhantomData }
    }
}

impl<N: Dim, X: Tensors> fmt::Debug for Stack<N, X> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stack").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// It is flattened as `X` is, so that one can be rebuilt as the other.
impl<N, X: Tensors> Tensors for Stack<N, X> {
    fn flatten(&self, flat: &mut Flat) {
        flat.values.extend(self.flat.values.iter().cloned());
        flat.marks.extend(self.flat.marks.iter().cloned());
    }

    fn rebuild(reader: &mut Reader) -> Self {
        Self { flat: Flat::of(&X::rebuild(reader)), types: PhantomData }
    }
}

#[diagnostic::do_not_recommend]
impl<X: Unstackable> Batched for &X {
    type Size = X::Size;
    type Sample = X::Sample;
}

impl<X: Unstackable> Batched for &[X] {
    type Size = X::Size;
    type Sample = Vec<X::Sample>;
}

impl<S: Axis<0>, E, D, T> Unstackable for Tensor<S, E, D, T> {
    type Size = S::Dim;
    type Sample = Tensor<S::Removed, E, D, T>;
}

impl<S: Axis<0>, E, D, T> Unstackable for ComplexTensor<S, E, D, T> {
    type Size = S::Dim;
    type Sample = ComplexTensor<S::Removed, E, D, T>;
}

impl<D: Device> Unstackable for NamedTensors<D> {
    type Size = usize;
    type Sample = Self;
}

impl<N: Dim, X: Tensors> Unstackable for Stack<N, X> {
    type Size = N;
    type Sample = X;
}

impl<X: Unstackable> Unstackable for Vec<X> {
    type Size = X::Size;
    type Sample = Vec<X::Sample>;
}

impl<X: Unstackable, const LEN: usize> Unstackable for [X; LEN] {
    type Size = X::Size;
    type Sample = [X::Sample; LEN];
}

impl Stackable for () {
    type Stacked<N: Dim> = ();
}

impl<M, X: Tensors> Stackable for Stack<M, X> {
    type Stacked<N: Dim> = Stack<N, Self>;
}

impl<X: Stackable, const LEN: usize> Stackable for [X; LEN] {
    type Stacked<N: Dim> = [X::Stacked<N>; LEN];
}

impl<S: Shape, E, D, T> Stackable for Tensor<S, E, D, T> {
    type Stacked<N: Dim> = Tensor<Joined<(N,), S>, E, D, T>;
}

impl<S: Shape, E, D, T> Stackable for ComplexTensor<S, E, D, T> {
    type Stacked<N: Dim> = ComplexTensor<Joined<(N,), S>, E, D, T>;
}

impl<D: Device> Stackable for NamedTensors<D> {
    type Stacked<N: Dim> = Self;
}

impl<X: Stackable> Stackable for Vec<X> {
    type Stacked<N: Dim> = Vec<X::Stacked<N>>;
}

impl<X: Stackable> Stackable for Option<X> {
    type Stacked<N: Dim> = Option<X::Stacked<N>>;
}

macro_rules! tuples {
    ($($($X:ident)*;)*) => {$(
        impl<X0: Batched, $($X: Batched<Size: SameDim<X0::Size>>),*> Batched for (X0, $($X,)*) {
            type Size = X0::Size;
            type Sample = (X0::Sample, $($X::Sample,)*);
        }

        impl<X0: Unstackable, $($X: Unstackable<Size: SameDim<X0::Size>>),*> Unstackable for (X0, $($X,)*) {
            type Size = X0::Size;
            type Sample = (X0::Sample, $($X::Sample,)*);
        }

        impl<X0: Stackable, $($X: Stackable),*> Stackable for (X0, $($X,)*) {
            type Stacked<N: Dim> = (X0::Stacked<N>, $($X::Stacked<N>,)*);
        }
    )*};
}

tuples! {
    ;
    X1;
    X1 X2;
    X1 X2 X3;
    X1 X2 X3 X4;
    X1 X2 X3 X4 X5;
    X1 X2 X3 X4 X5 X6;
    X1 X2 X3 X4 X5 X6 X7;
}
