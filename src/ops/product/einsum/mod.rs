//! Einstein summation, and the `rearrange`, `reduce` and `repeat` of einops.
//!
//! They compose views, sums and matrix products, so they need no gradient rule and no kernel of their own.
mod contract;
mod diagonal;
mod equation;
mod labels;
mod macros;
mod operands;
mod order;
mod pattern;
mod regroup;

pub use operands::Operands;

use crate::device::Device;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::shape::{DynShape, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use equation::Einsum;
use pattern::Form;
use regroup::Regrouping;

/// What the expansions of `einsum!` and the einops macros need. It is no part of the API.
#[doc(hidden)]
pub mod __einsum {
    pub use super::equation::Einsum;
    pub use super::operands::Input;
    pub use super::pattern::Form;
    pub use super::regroup::Regrouping;
    pub use shapewise_derive::expand_pattern;

    #[track_caller]
    #[must_use]
    pub fn or_panic<X>(result: crate::Result<X>) -> X {
        crate::error::or_panic(result)
    }
}

/// The parsed pattern, and the sizes apart from their names.
fn regrouping(form: Form, pattern: &str, sizes: &[(&str, usize)]) -> Result<(Regrouping, Vec<usize>)> {
    let parsed = Regrouping::parse(form, pattern, &sizes.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
    Ok((parsed, sizes.iter().map(|&(_, size)| size).collect()))
}

twins! {
    functions:

    /// [`einsum!`](crate::einsum!) for a pattern, or a number of operands, that is known only at run time.
    ///
    /// `operands` is a tensor, a tuple of tensors whose types may differ, or a slice of tensors of one type.
    #[doc = example!(
        "use shapewise::ops::einsum;"
        "let (a, v) = (dev.tensor([[1.0, 2.0], [3.0, 4.0]]), dev.tensor([1.0, 1.0]).traced());"
        "assert_eq!(einsum(\"ij,j->i\", (&a, &v)).to_vec(), [3.0, 7.0]);"
        "assert_eq!(einsum(\"ij,jk,ki->\", [&a; 3]).item(), 155.0);"
    )]
    #[must_use]
    fn einsum | try_einsum[O: Operands](pattern: &str, operands: O) -> Tensor<DynShape, O::Elem, O::Device, O::Tape> {
        let mut values = Vec::new();
        operands.collect_into(&mut values);
        Einsum::parse(pattern)?.run(&values)
    }

    /// [`rearrange!`](crate::rearrange!) for a pattern that is known only at run time.
    #[doc = example!(
        "use shapewise::ops::rearrange;"
        "let y = rearrange(\"(a b) -> b a\", &dev.tensor([1, 2, 3, 4, 5, 6]), &[(\"a\", 2)]);"
        "assert_eq!((y.dims(), y.to_vec()), (&[3, 2][..], vec![1, 4, 2, 5, 3, 6]));"
    )]
    #[must_use]
    fn rearrange | try_rearrange[S: Shape, E: Dtype, D: Device, T: Tape](
        pattern: &str, x: &Tensor<S, E, D, T>, sizes: &[(&str, usize)]
    ) -> Tensor<DynShape, E, D, T> {
        let (pattern, sizes) = regrouping(Form::Rearrange, pattern, sizes)?;
        pattern.run(x, &sizes)
    }

    /// [`repeat!`](crate::repeat!) for a pattern that is known only at run time.
    #[doc = example!(
        "use shapewise::ops::repeat;"
        "assert_eq!(repeat(\"a -> (a n)\", &dev.tensor([1, 2]), &[(\"n\", 2)]).to_vec(), [1, 1, 2, 2]);"
    )]
    #[must_use]
    fn repeat | try_repeat[S: Shape, E: Dtype, D: Device, T: Tape](
        pattern: &str, x: &Tensor<S, E, D, T>, sizes: &[(&str, usize)]
    ) -> Tensor<DynShape, E, D, T> {
        let (pattern, sizes) = regrouping(Form::Repeat, pattern, sizes)?;
        pattern.run(x, &sizes)
    }

    /// [`reduce!`](crate::reduce!) for a pattern that is known only at run time.
    ///
    /// `reduction` takes a tensor and the axes to remove, as [`Tensor::try_sum_over`] and its like do.
    #[doc = example!(
        "use shapewise::ops::reduce;"
        "let y = reduce(\"(a n) -> a\", &dev.tensor([1, 2, 4, 3]), |x, axes| x.try_max_over(axes), &[(\"n\", 2)]);"
        "assert_eq!(y.to_vec(), [2, 4]);"
    )]
    #[must_use]
    fn reduce | try_reduce[S: Shape, E: Dtype, F: Dtype, D: Device, T: Tape, U: Tape](
        pattern: &str,
        x: &Tensor<S, E, D, T>,
        reduction: impl FnOnce(&Tensor<DynShape, E, D, T>, &[isize]) -> Result<Tensor<DynShape, F, D, U>>,
        sizes: &[(&str, usize)]
    ) -> Tensor<DynShape, F, D, U> {
        let (pattern, sizes) = regrouping(Form::Reduce, pattern, sizes)?;
        pattern.run_reducing(x, reduction, &sizes)
    }
}
