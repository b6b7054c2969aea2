//! Mini-batches.
use crate::autodiff::{Because, Trace, Value};
use crate::device::{Array, Device, Pass};
use crate::dtype::Dtype;
use crate::error::{Error, Result, or_panic};
use crate::journal;
use crate::shape::__names::SameCount;
use crate::shape::{Axis, Dim, Named, Shape, dims};
use crate::tape::Tape;
use crate::tensor::{Create, Tensor, example, twins};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

const OP: &str = "Batches";

/// Tensors whose first axis counts samples: a borrowed tensor, or a tuple of up to four whose first sizes fit.
pub trait Samples: sealed::Sealed {
    /// Their device.
    type Device: Device;
    /// The type of the first size.
    type Count: Dim;
    /// Some of the samples of each.
    type Batch;
    /// The same, with `B` as the type of the first size.
    type BatchOf<B: Dim>;
    #[doc(hidden)]
    fn values(&self) -> Vec<&Value>;
    #[doc(hidden)]
    fn batch(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::Batch>;
    #[doc(hidden)]
    fn batch_of<B: Dim>(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::BatchOf<B>>;
}

mod sealed {
    pub trait Sealed {}
}

impl<S, E, D, T> sealed::Sealed for &Tensor<S, E, D, T> {}

impl<S: Axis<0>, E: Dtype, D: Device, T: Tape> Samples for &Tensor<S, E, D, T> {
    type Device = D;
    type Count = <S as Axis<0>>::Dim;
    type Batch = Tensor<S::Resized<usize>, E, D, T>;
    type BatchOf<B: Dim> = Tensor<S::Resized<B>, E, D, T>;
    fn values(&self) -> Vec<&Value> {
        vec![&self.value]
    }
    fn batch(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::Batch> {
        self.batch_of::<usize>(pick)
    }
    fn batch_of<B: Dim>(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::BatchOf<B>> {
        pick(&self.value)?.having_sizes(OP, <S::Resized<B>>::SIZES).map(Tensor::new)
    }
}

macro_rules! tuples {
    ($($($X:ident $at:tt)+, $($P:ident = $Q:ident)+;)*) => {$(
        impl<A, $($X),+> sealed::Sealed for (A, $($X),+) {}

        impl<A: Samples, $($X: Samples<Device = A::Device>),+> Samples for (A, $($X),+)
        where
            $($P::Count: SameCount<$Q::Count>),+
        {
            type Device = A::Device;
            type Count = A::Count;
            type Batch = (A::Batch, $($X::Batch),+);
            type BatchOf<Size: Dim> = (A::BatchOf<Size>, $($X::BatchOf<Size>),+);
            fn values(&self) -> Vec<&Value> {
                [self.0.values(), $(self.$at.values()),+].concat()
            }
            fn batch(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::Batch> {
                Ok((self.0.batch(pick)?, $(self.$at.batch(pick)?),+))
            }
            fn batch_of<Size: Dim>(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::BatchOf<Size>> {
                Ok((self.0.batch_of::<Size>(pick)?, $(self.$at.batch_of::<Size>(pick)?),+))
            }
        }
    )*};
}
// Every pair is compared, since two names that do not fit each other both fit `usize`.
tuples! {
    B 1, A = B;
    B 1 C 2, A = B A = C B = C;
    B 1 C 2 D 3, A = B A = C A = D B = C B = D C = D;
}

/// Samples whose batches have the name `N` on their first axis. [`Batches::named`] makes them.
pub struct NamedSamples<X, N>(X, PhantomData<N>);

impl<X, N> sealed::Sealed for NamedSamples<X, N> {}

impl<X: Samples, N: Dim> Samples for NamedSamples<X, N> {
    type Device = X::Device;
    type Count = X::Count;
    type Batch = X::BatchOf<N>;
    type BatchOf<B: Dim> = X::BatchOf<B>;
    fn values(&self) -> Vec<&Value> {
        self.0.values()
    }
    fn batch(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::Batch> {
        self.0.batch_of::<N>(pick)
    }
    fn batch_of<B: Dim>(&self, pick: &dyn Fn(&Value) -> Result<Value>) -> Result<Self::BatchOf<B>> {
        self.0.batch_of::<B>(pick)
    }
}

/// One pass over samples, a batch at a time. The last batch may be short.
#[doc = example!(
    "let (x, labels) = (dev.arange(0.0, 5.0, 1.0), dev.arange(0, 5, 1));"
    "let mut sizes = Vec::new();"
    "for (x, labels) in shapewise::nn::Batches::shuffled((&x, &labels), 2) {"
    "    assert_eq!(x, labels.to_dtype::<f64>());"
    "    sizes.push(x.len());"
    "}"
    "assert_eq!(sizes, [2, 2, 1]);"
)]
pub struct Batches<X> {
    samples: X,
    pub(crate) shuffle: Option<Shuffle>,
    pub(crate) size: usize,
    pub(crate) rest: Range<usize>,
}

pub(crate) struct Shuffle {
    pub(crate) order: Value,
    /// Each tensor of the samples, dense. Picking from a strided view would copy all of it for every batch.
    tables: Vec<Value>,
    /// The progress that a snapshot saves. It is `None` inside a transform or a checkpoint, which draws the order again
    /// itself.
    pass: Option<Pass>,
}

impl<X: Samples> Batches<X> {
    twins! {
        typed:
        /// The samples in order, as views.
        /// # Panics
        /// If `size` is 0, or the tensors differ in their first size.
        fn new | try_new(samples: X, size: usize) -> Self {
            let values = samples.values();
            let len = values[0].dims()[dims::axis(OP, values[0].dims(), 0)?];
            if let Some(odd) = values.iter().find(|value| value.dims().first() != Some(&len)) {
                let rule = "they must have as many samples along axis 0";
                return Err(Error::incompatible(OP, values[0].dims(), odd.dims(), rule));
            }
            if size == 0 {
                return Err(Error::argument(OP, "a batch needs a size of 1 or more"));
            }
            Ok(Self { samples, shuffle: None, size, rest: 0..len })
        }

        /// As [`new`](Self::new), in an order drawn from the samples' device, so a seed repeats it.
        ///
        /// A [`Snapshot`](crate::optim::Snapshot) keeps the order. To resume in mid-epoch, restore it, call this again, and
        /// `skip` the batches that were done, which reads no samples.
        fn shuffled | try_shuffled(samples: X, size: usize) -> Self {
            let batches = Self::try_new(samples, size)?;
            let (backend, len) = (batches.samples.values()[0].backend(), batches.rest.end);
            let dense = |all: &Value| all.contiguous(OP);
            let tables = batches.samples.values().into_iter().map(dense).collect::<Result<_>>()?;
            let (pass, order) = if Trace::current().is_some() || journal::is_open() {
                (None, X::Device::of(backend).try_permutation(len)?.value)
            } else {
                let (pass, order) = Pass::begin(OP, backend, len, len)?;
                (Some(pass), Array::from_vec(OP, backend, &[len][..].into(), order)?.into())
            };
            Ok(Self { shuffle: Some(Shuffle { order, tables, pass }), ..batches })
        }
    }

    /// The same batches, with a run-time name from [`dims!`](crate::dims) in place of `usize` on their first axis.
    #[doc = example!(
        "dims!(Batch);"
        "let x = dev.zeros::<Rank2<5, 3>, f32>();"
        "let last = shapewise::nn::Batches::new(&x, 2).named(Batch).last().unwrap();"
        "assert_eq!(last.shape(), (Batch(1), Const::<3>));"
    )]
    pub fn named<N: Named>(self, _name: impl Fn(usize) -> N) -> Batches<NamedSamples<X, N>> {
        let Self { samples, shuffle, size, rest } = self;
        Batches { samples: NamedSamples(samples, PhantomData), shuffle, size, rest }
    }

    /// `next`, with an error in place of the panic.
    pub fn try_next(&mut self) -> Result<Option<X::Batch>> {
        self.next_part(|len| 0..len)
    }

    /// Skips `count` batches without making them.
    pub(crate) fn advance(&mut self, count: usize) {
        self.rest.start += count.saturating_mul(self.size).min(self.rest.len());
    }

    /// Returns part of the next batch. `part` maps the batch's length to the range of rows to keep.
    pub(crate) fn next_part(&mut self, part: impl FnOnce(usize) -> Range<usize>) -> Result<Option<X::Batch>> {
        if let Some(Shuffle { order, pass: Some(pass), .. }) = &mut self.shuffle
            && let Some(resumed) = pass.advance_to(OP, self.rest.start, self.size)?
        {
            *order = Array::from_vec(OP, order.backend(), order.dims(), resumed)?.into();
        }
        let whole = self.size.min(self.rest.len());
        if whole == 0 {
            return Ok(None);
        }
        let rows = part(whole);
        let (start, len, next) = (self.rest.start + rows.start, rows.len(), Cell::new(0));
        let batch = self.samples.batch(&|all| match &self.shuffle {
            Some(Shuffle { order, tables, .. }) => {
                let rows = order.narrowed(OP, 0, start, len);
                tables[next.replace(next.get() + 1)].gathered(OP, 0, rows.array(Because::Discrete))
            }
            None => Ok(all.narrowed(OP, 0, start, len)),
        })?;
        self.rest.start += whole;
        Ok(Some(batch))
    }
}

impl<X: Samples> Iterator for Batches<X> {
    type Item = X::Batch;

    #[track_caller]
    fn next(&mut self) -> Option<X::Batch> {
        or_panic(self.try_next())
    }

    #[track_caller]
    fn nth(&mut self, skipped: usize) -> Option<X::Batch> {
        self.advance(skipped);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.rest.len().div_ceil(self.size);
        (left, Some(left))
    }
}

impl<X: Samples> ExactSizeIterator for Batches<X> {}
