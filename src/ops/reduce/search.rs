//! Finding and counting elements. If a result's size depends on the values, the op waits for a GPU.
use super::sort::{Order, first_sorted};
use crate::autodiff::{Batch, Because, Call, Elementwise, Op, Spec, Value, apply};
use crate::device::{Array, Device, ReduceOp};
use crate::dtype::{Dtype, Kind, Number, with_kind};
use crate::error::{Error, Result};
use crate::fallible;
use crate::kernel::expr;
use crate::ops::index::write::require_stretch;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::{Broadcast, Dim, MaybeVector, SameShape, Shape, check_names, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// Whether [`searchsorted`](Tensor::searchsorted) puts a value before or after the elements that equal it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

#[derive(Debug)]
struct SearchSorted {
    side: Side,
}

impl Op for SearchSorted {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "searchsorted"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        call.operand(0).require_vector(call.name)?;
        Ok([call.operand(1).spec().with_kind(Kind::I64)])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (sorted, values) = (call.array(0), call.array(1));
        Ok(Some([with_kind!(sorted.kind(), E => self.places::<E>(call.name, sorted, values))?]))
    }
}

impl SearchSorted {
    fn places<E: Dtype>(&self, op: &'static str, sorted: &Array, values: &Array) -> Result<Array> {
        let (sorted, values) = (sorted.dense_as(op, E::KIND)?, values.dense_as(op, E::KIND)?);
        let [all, wanted] = [&sorted, &values].map(|array| array.as_slice::<E>().expect("it is dense"));
        let is_nan = |x: &E| x.partial_cmp(x).is_none();
        let is_less = |a: &E, b: &E| a < b || (is_nan(b) && !is_nan(a));
        let place = |value| {
            all.partition_point(|x| if self.side == Side::Left { is_less(x, value) } else { !is_less(value, x) })
        };
        let places = fallible::listed(op, wanted.iter().map(|value| place(value) as i64))?;
        Array::from_vec(op, sorted.backend(), values.dims(), places)
    }
}

/// The row-major positions of the elements that are not 0 or false.
pub(crate) fn true_positions(op: &'static str, x: &Array) -> Result<Vec<i64>> {
    let (mask, mut first) = (x.dense_as(op, Kind::Bool)?, 0);
    let mut found = Vec::new();
    mask.read(op, &mut |piece| {
        let count = piece.iter().map(|&byte| usize::from(byte)).sum::<usize>();
        let out_of_memory = |_| Error::OutOfMemory { op, shape: x.dims().to_vec(), bytes: count * size_of::<i64>() };
        found.try_reserve(count).map_err(out_of_memory)?;
        found.extend((first..).zip(piece).filter(|(_, byte)| **byte != 0).map(|(position, _)| position));
        first += piece.len() as i64;
        Ok(())
    })?;
    Ok(found)
}

fn vector(op: &'static str, like: &Value, elements: Vec<i64>) -> Result<Array> {
    Array::from_vec(op, like.backend(), &Dims::filled(1, elements.len()), elements)
}

fn flat(op: &'static str, x: &Value) -> Result<Value> {
    x.reshape(op, &[x.len()])
}

fn nonzero(x: &Value) -> Result<Value> {
    let (op, positions) = ("nonzero", true_positions("nonzero", x.array(Because::Discrete))?);
    let mut indices = fallible::filled(op, positions.len().saturating_mul(x.rank()), 0)?;
    for (row, &(mut position)) in indices.chunks_mut(x.rank().max(1)).zip(&positions) {
        for (index, &size) in row.iter_mut().zip(x.dims().iter()).rev() {
            (*index, position) = (position % size as i64, position / size as i64);
        }
    }
    Ok(Array::from_vec(op, x.backend(), &[positions.len(), x.rank()][..].into(), indices)?.into())
}

fn mask_select(x: &Value, mask: &Value) -> Result<Value> {
    let op = "mask_select";
    require_stretch(op, x.dims(), mask, "mask")?;
    let positions = true_positions(op, mask.stretched(op, x.dims()).array(Because::Discrete))?;
    flat(op, &x.used_within(op, mask)?)?.gathered(op, 0, &vector(op, mask, positions)?)
}

/// How often each position below `len` is in `index`.
fn counts(op: &'static str, index: &Value, len: usize) -> Result<Value> {
    let ones = index.full_of(op, &Dims::default(), 1)?.stretched(op, index.dims());
    ones.scattered(op, 0, index.array(Because::Discrete), &Dims::filled(1, len))
}

fn bincount(x: &Value, min_length: usize) -> Result<Value> {
    let op = "bincount";
    let largest = x
        .require_vector(op)?
        .array(Because::Discrete)
        .reduced(op, AxisSet::one(0), ReduceOp::Max, Kind::I64)?
        .to_vec::<i64>(op)?[0];
    counts(op, x, usize::try_from(largest).map_or(0, |largest| largest.saturating_add(1)).max(min_length))
}

/// The distinct values, each element's place among them, and their counts.
fn unique(x: &Value) -> Result<[Value; 3]> {
    let (op, len) = ("unique", x.array(Because::Discrete).require_values("unique")?.len());
    let [sorted, order] =
        first_sorted(op, &flat("unique", &x.detached(Because::Discrete))?, 0, None, Order::Ascending)?;
    if len == 0 {
        return Ok([sorted, order.reshape(op, x.dims())?, order]);
    }
    let differs = Elementwise::mask(op, expr!(|a, b| (a.not_equal(b) & !(a.is_nan() & b.is_nan())).0), x.kind());
    let is_new = differs.of([&sorted.narrowed(op, 0, 1, len - 1), &sorted.narrowed(op, 0, 0, len - 1)])?;
    let values = mask_select(&sorted, &is_new.pad(op, &[[1, 0]], Number::Int(1))?)?;
    let places =
        Value::from(is_new.pad(op, &[[1, 0]], Number::Int(0))?.array(Because::Discrete).cumsum(op, 0, Kind::I64)?);
    let inverse = places.scattered(op, 0, order.array(Because::Discrete), order.dims())?.reshape(op, x.dims())?;
    let counts = counts(op, &places, values.len())?;
    Ok([values, inverse, counts])
}

#[derive(Debug)]
struct OneHot {
    classes: usize,
}

impl Op for OneHot {
    fn name(&self) -> &'static str {
        "one_hot"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        let dims = x.dims().inserted(dims::new_axis(call.name, x.dims(), -1)?, self.classes);
        Array::bytes_for(call.name, &dims, Kind::I64)?;
        Ok([Spec { dims, kind: Kind::I64 }])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x) = (call.name, call.operand(0));
        if let Some(index) = x.array(Because::Discrete).find_outside(op, self.classes)? {
            let shape = x.dims().inserted(x.rank(), self.classes).to_vec();
            return Err(Error::IndexOutOfRange { op, index: index.into(), axis: x.rank(), shape });
        }
        let (column, classes) = (x.unsqueeze(op, -1)?, Array::positions(op, x.backend(), self.classes)?.into());
        Ok(Some([Elementwise::new(op, expr!(|x, class| x.equal(class).0), Kind::I64).of([&column, &classes])?]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { classes: self.classes })
    }
}

fn one_hot(x: &Value, classes: usize) -> Result<Value> {
    apply(OneHot { classes }, [x])
}

/// What [`Tensor::unique`] finds in a tensor of shape `S`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique<S: Shape, E: Dtype, D: Device> {
    /// The distinct values, ascending. All NaNs are one value, and so are the two zeros.
    pub values: Tensor<(usize,), E, D>,
    /// For each element, its position in `values`.
    pub inverse: Tensor<S, i64, D>,
    /// How often each value occurs.
    pub counts: Tensor<(usize,), i64, D>,
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// For each of `values`, the position in this ascending vector at which it could be inserted.
        #[doc = example!(
            "let places = dev.tensor([1, 3, 3, 5]).searchsorted(&dev.tensor([3, 9]), shapewise::ops::Side::Left);"
            "assert_eq!(places.array(), [1, 4]);"
        )]
        fn searchsorted | try_searchsorted[R: Shape, U](&self, values: &Tensor<R, E, D, U>, side: Side) -> Tensor<R, i64, D>
        where [S: MaybeVector] {
            apply(SearchSorted { side }, [&self.value, &values.value])
        }

        /// A row of indices for each element that is not 0 or false, in row-major order.
        #[doc = example!("assert_eq!(dev.tensor([[0, 7], [8, 0]]).nonzero().to_vec(), [0, 1, 1, 0]);")]
        fn nonzero | try_nonzero(&self) -> Tensor<(usize, usize), i64, D> {
            nonzero(&self.value)
        }

        /// The elements where `mask`, which broadcasts to this tensor, is true: NumPy's `x[mask]`.
        #[doc(alias = "masked_select")]
        #[doc = example!("let x = dev.tensor([[1.0, 5.0], [7.0, 2.0]]);" "assert_eq!(x.mask_select(&x.greater(3)).to_vec(), [5.0, 7.0]);")]
        fn mask_select | try_mask_select[M: Shape](&self, mask: &Tensor<M, bool, D>) -> Tensor<(usize,), E, D, T>
        where [S: Broadcast<M, Output: SameShape<S>>] {
            check_names("mask_select", &[mask.named_dims(), self.named_dims()]).and_then(|()| mask_select(&self.value, &mask.value))
        }
    }

    twins! {
        typed:
        /// The distinct values of the whole tensor, where each element is among them, and their counts. It has no gradient.
        #[doc = example!(
            "let found = dev.tensor([7, 2, 7]).unique();"
            "assert_eq!((found.values.to_vec(), found.inverse.array(), found.counts.to_vec()), (vec![2, 7], [1, 0, 1], vec![1, 2]));"
        )]
        fn unique | try_unique(&self) -> Unique<S, E, D> {
            let [values, inverse, counts] = unique(&self.value)?;
            let values = values.computed_outside("unique", "it has none; `detach` its operand", &self.value);
            Ok(Unique { values: Tensor::new(values), inverse: Tensor::new(inverse), counts: Tensor::new(counts) })
        }
    }
}

impl<S: Shape, D: Device> Tensor<S, i64, D> {
    twins! {
        /// How often each number from 0 to the largest is in this vector, with zeros up to `min_length`.
        #[doc = example!("assert_eq!(dev.tensor([2i64, 0, 2]).bincount(4).to_vec(), [1, 0, 2, 0]);")]
        fn bincount | try_bincount(&self, min_length: usize) -> Tensor<(usize,), i64, D> where [S: MaybeVector] {
            bincount(&self.value, min_length)
        }

        /// A new last axis of `classes`, with 1 at each element's class and 0 elsewhere.
        #[doc = example!("assert_eq!(dev.tensor([2i64, 0]).one_hot(Const::<3>).array(), [[0, 0, 1], [1, 0, 0]]);")]
        fn one_hot | try_one_hot[N: Dim](&self, classes: N) -> Tensor<S::Push<N>, i64, D> {
            one_hot(&self.value, classes.size())
        }
    }
}
