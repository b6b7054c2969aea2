//! Joining tensors along an axis.
use crate::autodiff::Value;
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::dims;
use crate::shape::{Axis, DynShape, NewAxis, Shape, proofs};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, TensorRef, example, twins};

impl Value {
    /// `parts` all have one element type.
    pub(crate) fn concat(op: &'static str, parts: &[&Self], axis: isize) -> Result<Self> {
        let first = first_of(op, parts)?;
        let (own, kind) = (first.dims(), first.kind());
        let axis = dims::axis(op, own, axis)?;
        if let Some(odd) =
            parts.iter().find(|part| part.rank() != own.len() || part.dims().with(axis, own[axis]) != *own)
        {
            return Err(Error::incompatible(op, own, odd.dims(), format!("they may differ only on axis {axis}")));
        }
        let lens: Vec<_> = parts.iter().map(|part| part.dims()[axis]).collect();
        let dims = own.with(axis, lens.iter().fold(0, |total: usize, &len| total.saturating_add(len)));
        dims::count(op, &dims)?;
        let array = Array::concat(op, &parts.iter().map(|part| &part.array).collect::<Vec<_>>(), axis, &dims, kind)?;
        Ok(Self::derived(array, parts, move |step, gradient| {
            let mut start = 0;
            lens.iter().enumerate().try_for_each(|(i, &len)| {
                start += len;
                step.give(i, gradient.narrowed(op, axis, start - len, len))
            })
        }))
    }

    pub(crate) fn stack(op: &'static str, parts: &[&Self], axis: isize) -> Result<Self> {
        let own = first_of(op, parts)?.dims();
        if let Some(odd) = parts.iter().find(|part| part.dims() != own) {
            return Err(Error::incompatible(op, own, odd.dims(), "they must be equal"));
        }
        let parts = parts.iter().map(|part| part.unsqueeze(op, axis)).collect::<Result<Vec<_>>>()?;
        Self::concat(op, &parts.iter().collect::<Vec<_>>(), axis)
    }
}

fn first_of<'a>(op: &'static str, parts: &[&'a Value]) -> Result<&'a Value> {
    parts.first().copied().ok_or_else(|| Error::argument(op, "it needs at least one tensor"))
}

fn values<'a, S: 'a, E: 'a, D: 'a, T: 'a>(parts: impl IntoIterator<Item = &'a Tensor<S, E, D, T>>) -> Vec<&'a Value> {
    parts.into_iter().map(|part| &part.value).collect()
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// This tensor and then `other` along axis `A`. The caller names the shape `R` of the result, and constant
        /// sizes that do not add up fail the build.
        #[doc = example!(
            "let joined = dev.tensor([1, 2]).concat::<0, Rank1<3>, _>(dev.tensor([3]));"
            "assert_eq!(joined.array(), [1, 2, 3]);"
        )]
        fn concat | try_concat[const A: isize, R: Shape, O: TensorRef<D, Elem = E>](&self, other: O)
            -> Tensor<R, E, D, Merged<T, O::Tape>> where [S: Axis<A>, T: Merge<O::Tape>] {
            const {
                let fits = proofs::may_concat(S::SIZES, O::Shape::SIZES, R::SIZES, A);
                assert!(fits, "concat must add the sizes along its axis, and keep all others");
            }
            Value::concat("concat", &[&self.value, other.value()], A).and_then(|all| all.having_sizes("concat", R::SIZES))
        }

        /// One or more tensors end to end along axis `A`.
        #[doc = example!(
            "let (a, b) = (dev.tensor([1, 2]), dev.tensor([3, 4]));"
            "assert_eq!(Tensor::concat_all::<0>([&a, &b, &a]).to_vec(), [1, 2, 3, 4, 1, 2]);"
        )]
        fn concat_all | try_concat_all['a, const A: isize](parts: impl IntoIterator<Item = &'a Self>)
            -> Tensor<S::Resized<usize>, E, D, T> where [S: Axis<A>] {
            Value::concat("concat", &values(parts), A)
        }

        /// [`concat_all`](Self::concat_all) along an axis chosen at run time.
        #[doc = example!(
            "let a = dev.tensor([[1], [2]]);"
            "assert_eq!(Tensor::concat_along([&a, &a], 1).to_vec(), [1, 1, 2, 2]);"
        )]
        fn concat_along | try_concat_along['a](parts: impl IntoIterator<Item = &'a Self>, axis: isize) -> Tensor<S::Loose, E, D, T> {
            Value::concat("concat", &values(parts), axis)
        }

        /// One or more tensors of equal sizes, along a new axis `A`.
        #[doc = example!(
            "let rows = vec![dev.tensor([1, 2]), dev.tensor([3, 4])];"
            "assert_eq!(Tensor::stack::<1>(&rows).to_vec(), [1, 3, 2, 4]);"
        )]
        fn stack | try_stack['a, const A: isize](parts: impl IntoIterator<Item = &'a Self>)
            -> Tensor<S::With<usize>, E, D, T> where [S: NewAxis<A>] {
            Value::stack("stack", &values(parts), A)
        }

        /// [`stack`](Self::stack) along an axis chosen at run time.
        #[doc = example!(
            "let a = dev.tensor([1, 2]);"
            "assert_eq!(Tensor::stack_along([&a, &a, &a], 0).dims(), [3, 2]);"
        )]
        fn stack_along | try_stack_along['a](parts: impl IntoIterator<Item = &'a Self>, axis: isize) -> Tensor<DynShape, E, D, T> {
            Value::stack("stack", &values(parts), axis)
        }
    }
}
