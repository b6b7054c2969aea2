//! Joining tensors along an axis.
use crate::autodiff::{Backward, Batch, Because, Call, Form, Op, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::{At, Axis, Const, DynShape, HasAxis, NewAxis, PickAxis, Plus, SameShape, Shape, Sum, dims, proofs};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, TensorRef, example, twins};

#[derive(Debug, PartialEq)]
pub(crate) struct Concat {
    pub(crate) axis: usize,
    /// The size of each operand along `axis`.
    pub(crate) lens: Vec<usize>,
}

impl Op for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (first, axis) = (call.operand(0), self.axis);
        let own = first.dims();
        let differs = |part: &&Value| part.rank() != own.len() || part.dims().with(axis, own[axis]) != *own;
        if let Some(odd) = call.operands().find(differs) {
            return Err(Error::incompatible(
                call.name,
                own,
                odd.dims(),
                format!("they may differ only on axis {axis}"),
            ));
        }
        let dims = own.with(axis, self.lens.iter().fold(0, |total: usize, &len| total.saturating_add(len)));
        dims::count(call.name, &dims)?;
        Ok([first.spec().with_dims(dims)])
    }

    fn kernel(&self, call: &mut Call, [all]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let parts: Vec<_> = call.operands().map(|part| part.array(Because::OpHasRule)).collect();
        Ok(Some([Array::concat(call.name, &parts, self.axis, &all.dims, all.kind)?]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let mut start = 0;
        for (i, &len) in self.lens.iter().enumerate() {
            pass.give(i, gradient.narrowed(pass.name, self.axis, start, len))?;
            start += len;
        }
        Ok(())
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axis: self.axis + 1, lens: self.lens.clone() })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Concat { equality: self.equality(), axis: self.axis }
    }
}

fn values<'a, S: 'a, E: 'a, D: 'a, T: 'a>(parts: impl IntoIterator<Item = &'a Tensor<S, E, D, T>>) -> Vec<&'a Value> {
    parts.into_iter().map(|part| &part.value).collect()
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// This tensor and then `other` along an [axis](PickAxis), whose sizes add.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).cat(At::<0>, &dev.tensor([3])).array(), [1, 2, 3]);")]
        fn cat | try_cat[P: PickAxis, R: Axis<A>, U, const A: isize](&self, _axis: P, other: &Tensor<R, E, D, U>)
            -> Tensor<S::Changed<Sum<S::Dim, R::Dim>>, E, D, Merged<T, U>>
        where [S: HasAxis<P::Key, A>, S::Dim: Plus<R::Dim>, S::Removed: SameShape<R::Removed>, T: Merge<U>] {
            Value::concat("cat", &[&self.value, &other.value], A)
        }

        /// `N` tensors of equal sizes, along a new axis of size `Const<N>`.
        #[doc = example!(
            "let (a, b) = (dev.tensor([1, 2]), dev.tensor([3, 4]));"
            "assert_eq!(Tensor::stack_array(At::<0>, [&a, &b]).array(), [[1, 2], [3, 4]]);"
        )]
        fn stack_array | try_stack_array[const A: isize, const N: usize](_axis: At<A>, parts: [&Self; N])
            -> Tensor<S::With<Const<N>>, E, D, T> where [S: NewAxis<A>] {
            Value::stack("stack", &values(parts), A)
        }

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
