//! Single elements, and all of them as plain Rust values.
use super::write::{Part, write};
use crate::autodiff::{Arg, Because, Value};
use crate::device::{Array, Cpu, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::fallible;
use crate::ops::layout::slice::select;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::{Position, Shape, Stepped};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};

/// The reason in the error for a gradient through `map`, `[]` or `as_mut_slice`.
const BY_ELEMENT: &str = "it has none at all; use ops such as `assign` and `fuse`, or `detach` its operand";

#[inline]
fn require_element(op: &'static str, dims: &Dims, indices: &[usize]) -> Result<()> {
    if indices.len() != dims.len() {
        return Err(Error::invalid_shape(op, dims, format!("give one index per axis, not {indices:?}")));
    }
    match (0..dims.len()).find(|&axis| indices[axis] >= dims[axis]) {
        Some(axis) => Err(Error::IndexOutOfRange { op, index: indices[axis] as i128, axis, shape: dims.to_vec() }),
        None => Ok(()),
    }
}

#[inline]
fn element<'a, E: Dtype>(x: &'a Array, indices: &[usize]) -> Result<&'a E> {
    require_element("get", x.require_values("get")?.dims(), indices)?;
    Ok(&x.buffer()[x.layout().offset_of(indices)])
}

#[inline]
fn element_mut<'a, E: Dtype>(x: &'a mut Value, indices: &[usize]) -> Result<&'a mut E> {
    require_element("set", x.dims(), indices)?;
    let at = indices.iter().zip(x.dims().iter()).fold(0, |at, (index, size)| at * size + index);
    Ok(&mut elements_mut("set", x)?[at])
}

#[inline]
fn elements_mut<'a, E: Dtype>(op: &'static str, x: &'a mut Value) -> Result<&'a mut [E]> {
    if x.is_traced() {
        // The step that can fail comes first, so that an error leaves the history as it was.
        x.array_mut(Because::Reattached).as_mut_slice::<E>(op)?;
        *x = x.detached(Because::Reattached).computed_outside(op, BY_ELEMENT, x);
    }
    x.array_mut(Because::Reattached).as_mut_slice(op)
}

fn get_from_gpu(x: &Value, indices: &[usize]) -> Result<Array> {
    require_element("get", x.dims(), indices)?;
    Ok(select(&x.detached(Because::ReadOut), &(0..x.rank() as isize).collect::<Vec<_>>(), indices)?
        .into_array(Because::ReadOut))
}

fn set_by_op(x: &mut Value, indices: &[usize], value: Arg) -> Result<()> {
    require_element("set", x.dims(), indices)?;
    let ranges: Vec<_> = indices.iter().map(|&index| Stepped::new(index..=index, 1)).collect();
    write("set", x, Part::Ranges(&ranges), value, false)
}

/// The elements of a tensor in row-major order, from [`Tensor::iter`].
#[derive(Clone)]
pub struct Elements<E> {
    /// On the host.
    array: Array,
    left: Range<usize>,
    elements: PhantomData<E>,
}

impl<E: Dtype> Elements<E> {
    fn of(op: &'static str, x: &Array) -> Result<Self> {
        x.require_values(op)?;
        let array = if x.backend().is_host() { x.clone() } else { x.sent_to(op, Cpu::builder().build()?.backend())? };
        Ok(Self { left: 0..array.len(), array, elements: PhantomData })
    }

    #[inline]
    fn at(&self, mut position: usize) -> E {
        let Layout { dims, strides, offset } = self.array.layout();
        if self.array.is_dense() {
            return self.array.buffer()[offset + position];
        }
        let mut at = *offset;
        for (size, stride) in dims.iter().zip(strides.iter()).rev() {
            (at, position) = (at.wrapping_add_signed((position % size) as isize * stride), position / size);
        }
        self.array.buffer()[at]
    }
}

impl<E: Dtype> Iterator for Elements<E> {
    type Item = E;

    #[inline]
    fn next(&mut self) -> Option<E> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<E> {
        self.left.nth(skipped).map(|position| self.at(position))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }

    fn fold<B, F: FnMut(B, E) -> B>(self, start: B, step: F) -> B {
        match self.array.as_slice() {
            Some(all) => all[self.left.clone()].iter().copied().fold(start, step),
            None => self.left.clone().map(|position| self.at(position)).fold(start, step),
        }
    }
}

impl<E: Dtype> DoubleEndedIterator for Elements<E> {
    fn next_back(&mut self) -> Option<E> {
        self.left.next_back().map(|position| self.at(position))
    }
}

impl<E: Dtype> ExactSizeIterator for Elements<E> {}
impl<E: Dtype> FusedIterator for Elements<E> {}

impl<E> std::fmt::Debug for Elements<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Elements").field("left", &self.left).finish_non_exhaustive()
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> IntoIterator for &Tensor<S, E, D, T> {
    type Item = E;
    type IntoIter = Elements<E>;

    #[track_caller]
    fn into_iter(self) -> Elements<E> {
        self.iter()
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        typed:
        /// One element, as a plain number with no gradient. On the CPU, `x[position]` is the same.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).get([1, 0]), 3);")]
        fn get | try_get(&self, position: impl Position<S>) -> E {
            match self.value.backend().is_host() {
                true => element(self.value.array(Because::ReadOut), position.indices()).copied(),
                false => Ok(get_from_gpu(&self.value, position.indices())?.to_vec("get")?[0]),
            }
        }

        /// The elements in row-major order, as does `for x in &tensor`. On the CPU they are read where they are.
        #[doc = example!("assert_eq!(dev.tensor([[1, 2], [3, 4]]).t().iter().nth(1), Some(3));")]
        fn iter | try_iter(&self) -> Elements<E> {
            Elements::of("iter", self.value.array(Because::ReadOut))
        }

        /// [`to_vec`](Self::to_vec), with no copy if the tensor was made from a `Vec`, shares it with no other, and
        /// covers all of it in order.
        #[doc = example!("assert_eq!((dev.tensor_from_vec(vec![1, 2i32], (2,)) + 1).into_vec(), [2, 3]);")]
        fn into_vec | try_into_vec(self) -> Vec<E> {
            self.value.into_array(Because::ReadOut).into_vec("into_vec")
        }
    }

    twins! {
        effects:
        /// Replaces one element, which then has no gradient. As with [`assign`](Self::assign), nothing else sees the
        /// write. On the CPU and with no tape, `x[position] = value` is the same.
        #[doc = example!(
            "let mut x = dev.tensor([[1, 2], [3, 4]]);"
            "x.set([0, 1], 9);"
            "assert_eq!(x.array(), [[1, 9], [3, 4]]);"
        )]
        fn set | try_set(&mut self, position: impl Position<S>, value: E) -> () {
            let x = self.writable("set")?;
            match x.backend().is_host() && !x.is_traced() && !x.is_placeholder() {
                true => element_mut(x, position.indices()).map(|slot| *slot = value),
                false => set_by_op(x, position.indices(), Arg::Number(value.to_number())),
            }
        }
    }
}

impl<S: Shape, E: Dtype, D: Device> Tensor<S, E, D> {
    twins! {
        typed:
        /// Applies a closure to each element in row-major order, on the host. It has no derivative, so a traced tensor
        /// must be detached first. [`fuse`](crate::ops::fuse) is differentiable and vectorized.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).map(|x| x % 2 == 0).array(), [false, true]);")]
        fn map | try_map[F: Dtype](&self, mut function: impl FnMut(E) -> F) -> Tensor<S, F, D> {
            let (x, mut mapped) = (&self.value, fallible::with_capacity("map", self.len())?);
            Elements::of("map", x.array(Because::Reattached))?.for_each(|element| mapped.push(function(element)));
            Ok(Tensor::new(Value::from(Array::from_vec("map", x.backend(), x.dims(), mapped)?).computed_outside("map", BY_ELEMENT, x)))
        }
    }
}

impl<S: Shape, E: Dtype, T: Tape> Tensor<S, E, Cpu, T> {
    /// The elements, if they lie in row-major order with no gaps. Those of a [`contiguous`](Self::contiguous) tensor do.
    #[doc = example!(
        "let x = dev.tensor([[1, 2], [3, 4]]);"
        "assert_eq!((x.as_slice(), x.t().as_slice()), (Some(&[1, 2, 3, 4][..]), None));"
    )]
    pub fn as_slice(&self) -> Option<&[E]> {
        self.value.array(Because::ReadOut).require_values("as_slice").ok()?.as_slice()
    }
}

impl<S: Shape, E: Dtype> Tensor<S, E> {
    /// The elements in row-major order, to change. They are first copied if they are shared or have gaps. As with
    /// [`assign`](Self::assign), a view is refused.
    #[doc = example!(
        "let mut x = dev.tensor([3, 1, 2]);"
        "x.as_mut_slice().reverse();"
        "assert_eq!(x.array(), [2, 1, 3]);"
    )]
    #[track_caller]
    pub fn as_mut_slice(&mut self) -> &mut [E] {
        or_panic(self.try_as_mut_slice())
    }

    /// [`as_mut_slice`](Self::as_mut_slice), with an error in place of the panic.
    pub fn try_as_mut_slice(&mut self) -> Result<&mut [E]> {
        elements_mut("as_mut_slice", self.writable("as_mut_slice")?)
    }
}

/// It panics with the error of [`try_get`](Tensor::try_get).
impl<S, E: Dtype, T, P: Position<S>> Index<P> for Tensor<S, E, Cpu, T> {
    type Output = E;

    #[inline]
    #[track_caller]
    fn index(&self, position: P) -> &E {
        or_panic(element(self.value.array(Because::ReadOut), position.indices()))
    }
}

/// It panics with the error of [`try_set`](Tensor::try_set).
impl<S, E: Dtype, P: Position<S>> IndexMut<P> for Tensor<S, E> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, position: P) -> &mut E {
        or_panic(self.writable("set").and_then(|x| element_mut(x, position.indices())))
    }
}
