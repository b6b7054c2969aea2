//! Joining tensors along an axis.
use crate::autodiff::{Backward, Batch, Because, Call, Form, Op, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::{Axis, AxisOf, Const, NewAxis, NewAxisOf, Plus, Shape, SharedAxis, Sum, dims};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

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
        if let Some(wrong) = call.operands().find(differs) {
            let rule = format!("they may differ only on axis {axis}");
            return Err(Error::incompatible(call.name, own, wrong.dims(), rule));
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

/// Stacks `parts`, and checks the result against `R`, since a name with a constant size fixes the number of parts.
fn stack<R: Shape>(parts: &[&Value], axis: isize) -> Result<Value> {
    Value::stack("stack", parts, axis)?.having_sizes("stack", R::SIZES)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// This tensor and then `other` along an [axis](AxisOf), whose sizes add.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).cat(At::<0>, &dev.tensor([3])).array(), [1, 2, 3]);")]
        fn cat | try_cat[P: SharedAxis<S, R, A>, R: Shape, U, const A: isize](&self, axis: P, other: &Tensor<R, E, D, U>)
            -> Tensor<P::Changed<Sum<P::Dim, P::OtherDim>>, E, D, Merged<T, U>>
        where [P::Dim: Plus<P::OtherDim>, T: Merge<U>] {
            Value::concat("cat", &[&self.value, &other.value], axis.position())
        }

        /// `N` tensors of equal sizes, along a [new axis](NewAxisOf) of size `Const<N>`.
        #[doc = example!(
            "let (a, b) = (dev.tensor([1, 2]), dev.tensor([3, 4]));"
            "assert_eq!(Tensor::stack_array(At::<0>, [&a, &b]).array(), [[1, 2], [3, 4]]);"
        )]
        fn stack_array | try_stack_array[P: NewAxisOf<S>, const N: usize](axis: P, parts: [&Self; N])
            -> Tensor<P::With<Const<N>>, E, D, T> {
            stack::<P::With<Const<N>>>(&values(parts), axis.position())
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

        /// [`concat_all`](Self::concat_all) along any [axis](AxisOf).
        #[doc = example!(
            "let a = dev.tensor([[1], [2]]);"
            "assert_eq!(Tensor::concat_all_over(1, [&a, &a]).to_vec(), [1, 1, 2, 2]);"
        )]
        fn concat_all_over | try_concat_all_over['a, P: AxisOf<S, A>, const A: isize](axis: P, parts: impl IntoIterator<Item = &'a Self>)
            -> Tensor<P::Changed<usize>, E, D, T> {
            Value::concat("concat", &values(parts), axis.position())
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

        /// [`stack`](Self::stack) at any [position, or with a name](NewAxisOf).
        #[doc = example!(
            "dims!(Time);"
            "let steps = vec![dev.tensor([1, 2]); 3];"
            "let sequence: Tensor<(Const<2>, Time), i32> = Tensor::stack_over((At::<1>, Time), &steps);"
            "assert_eq!(sequence.dim(Time), Time(3));"
        )]
        fn stack_over | try_stack_over['a, P: NewAxisOf<S>](axis: P, parts: impl IntoIterator<Item = &'a Self>)
            -> Tensor<P::With<usize>, E, D, T> {
            stack::<P::With<usize>>(&values(parts), axis.position())
        }
    }
}
