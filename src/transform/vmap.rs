//! A function of one sample, for a whole batch.
use super::tensors::{Arguments, Flat, Mark, Outcome, Tensors};
use crate::autodiff::vectorized;
use crate::complex::ComplexTensor;
use crate::device::Device;
use crate::error::Error;
use crate::io::NamedTensors;
use crate::shape::{Axis, Dim, Joined, SameDim, Shape};
use crate::tensor::{Tensor, example, twins};

/// What [`vmap`] maps over: a borrowed tensor or [`NamedTensors`], a slice of tensors, or a tuple of such, each with the
/// samples on axis 0.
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

/// What the closure of [`vmap`] returns: a tensor, [`NamedTensors`], or a tuple, `Vec` or `Option` of such.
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
        let Flat { values, mut marks } = Flat::of(&inputs);
        if marks.iter().any(|mark| matches!(mark, Mark::Names(outline) if outline.has_complex_scalar)) {
            return Err(Error::invalid_shape("vmap", &[], "it needs a first axis, of samples"));
        }
        let values = vectorized("vmap", &values, |samples| {
            let samples = Flat { values: samples.into(), marks: std::mem::take(&mut marks) };
            let outputs = Flat::of_outcome(function(samples.rebuilt()))?;
            marks = outputs.marks;
            Ok(outputs.values.into_vec())
        })?;
        Ok(Flat { values: values.into(), marks }.rebuilt())
    }
}

impl<S: Axis<0>, E, D, T> Batched for &Tensor<S, E, D, T> {
    type Size = S::Dim;
    type Sample = Tensor<S::Removed, E, D, T>;
}

impl<S: Axis<0>, E, D, T> Batched for &[Tensor<S, E, D, T>] {
    type Size = S::Dim;
    type Sample = Vec<Tensor<S::Removed, E, D, T>>;
}

impl<S: Axis<0>, E, D, T> Batched for &ComplexTensor<S, E, D, T> {
    type Size = S::Dim;
    type Sample = ComplexTensor<S::Removed, E, D, T>;
}

impl<D: Device> Batched for &NamedTensors<D> {
    type Size = usize;
    type Sample = NamedTensors<D>;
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
