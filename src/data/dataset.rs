//! Batches from samples that are fetched one at a time.
use crate::autodiff::Value;
use crate::device::{Device, Pass};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::{Joined, Shape};
use crate::tensor::{Create, Tensor, example, twins};
use std::ops::Range;

const OP: &str = "DataLoader";

/// Samples that can be fetched by index, as from a folder of files. Slices and `Vec`s are data sets.
pub trait Dataset {
    /// One sample, such as an image and its class.
    type Sample;

    /// The number of samples.
    fn len(&self) -> usize;

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sample at `index`, which is below [`len`](Self::len). Pass on an error of another crate with
    /// `.map_err(std::io::Error::other)?`.
    fn sample(&self, index: usize) -> Result<Self::Sample>;
}

impl<X: Clone> Dataset for [X] {
    type Sample = X;
    fn len(&self) -> usize {
        self.len()
    }
    fn sample(&self, index: usize) -> Result<X> {
        let outside =
            || Error::IndexOutOfRange { op: "sample", index: index as i128, axis: 0, shape: vec![self.len()] };
        self.get(index).cloned().ok_or_else(outside)
    }
}

impl<X: Clone> Dataset for Vec<X> {
    type Sample = X;
    fn len(&self) -> usize {
        self.len()
    }
    fn sample(&self, index: usize) -> Result<X> {
        self[..].sample(index)
    }
}

impl<X: Dataset + ?Sized> Dataset for &X {
    type Sample = X::Sample;
    fn len(&self) -> usize {
        (**self).len()
    }
    fn sample(&self, index: usize) -> Result<X::Sample> {
        (**self).sample(index)
    }
}

/// A sample, of which several make a batch on the device `D`. Implement it for a struct of your own.
///
/// | Samples | Batch |
/// |---|---|
/// | Tensors of one shape, on any device | A tensor with a new first axis |
/// | Numbers | A vector |
/// | `Vec`s of numbers, of one length | A matrix |
/// | `String`s | A `Vec` of them |
/// | Tuples of up to four of these | A tuple of batches |
pub trait Collate<D: Device>: Sized {
    /// Several samples together.
    type Batch;

    /// Joins one or more samples.
    fn collate(dev: &D, samples: Vec<Self>) -> Result<Self::Batch>;
}

impl<S: Shape, E: Dtype, From: Device, D: Device> Collate<D> for Tensor<S, E, From> {
    type Batch = Tensor<Joined<(usize,), S>, E, D>;
    fn collate(dev: &D, samples: Vec<Self>) -> Result<Self::Batch> {
        let stacked = Value::stack(OP, &samples.iter().map(|sample| &sample.value).collect::<Vec<_>>(), 0)?;
        Ok(Tensor::new(stacked.on(OP, dev.backend())?))
    }
}

impl<E: Dtype, D: Device> Collate<D> for E {
    type Batch = Tensor<(usize,), E, D>;
    fn collate(dev: &D, samples: Vec<E>) -> Result<Self::Batch> {
        dev.try_tensor_from_slice(&samples, (samples.len(),))
    }
}

impl<E: Dtype, D: Device> Collate<D> for Vec<E> {
    type Batch = Tensor<(usize, usize), E, D>;
    fn collate(dev: &D, samples: Vec<Self>) -> Result<Self::Batch> {
        let len = samples.first().map_or(0, Vec::len);
        if let Some(odd) = samples.iter().find(|sample| sample.len() != len) {
            let rule = "the samples of a batch must have one length; pad them in `batches_with`";
            return Err(Error::incompatible(OP, &[len], &[odd.len()], rule));
        }
        dev.try_tensor_from_vec(samples.concat(), (samples.len(), len))
    }
}

impl<D: Device> Collate<D> for String {
    type Batch = Vec<Self>;
    fn collate(_: &D, samples: Vec<Self>) -> Result<Self::Batch> {
        Ok(samples)
    }
}

macro_rules! tuples {
    ($($($X:ident $at:tt)+;)*) => {$(
        impl<D: Device, $($X: Collate<D>),+> Collate<D> for ($($X,)+) {
            type Batch = ($($X::Batch,)+);
            fn collate(dev: &D, samples: Vec<Self>) -> Result<Self::Batch> {
                let columns: ($(Vec<$X>,)+) = samples.into_iter().collect();
                Ok(($($X::collate(dev, columns.$at)?,)+))
            }
        }
    )*};
}
tuples! {
    X0 0 X1 1;
    X0 0 X1 1 X2 2;
    X0 0 X1 1 X2 2 X3 3;
}

/// Makes batches from a [`Dataset`], and fetches only the samples of the batch at hand. For tensors that are in memory
/// already, [`Batches`](crate::nn::Batches) is faster.
#[doc = example!(
    "use shapewise::nn::{DataLoader, Dataset};"
    ""
    "struct Ramps(Cpu);"
    ""
    "impl Dataset for Ramps {"
    "    type Sample = (Tensor<Rank1<3>>, i64);"
    "    fn len(&self) -> usize {"
    "        10"
    "    }"
    "    fn sample(&self, index: usize) -> shapewise::Result<Self::Sample> {"
    "        Ok((self.0.tensor([0.0, 1.0, 2.0]) * index as f32, index as i64))"
    "    }"
    "}"
    ""
    "let loader = DataLoader::new(&dev, Ramps(dev.clone()), 4).shuffled();"
    "for batch in loader.batches() {"
    "    let (x, labels): (Tensor<(usize, Const<3>)>, Tensor<(usize,), i64>) = batch.unwrap();"
    "    assert_eq!(x.select::<1>(1), labels.to_dtype::<f32>());"
    "}"
)]
#[derive(Clone, Debug)]
#[must_use]
pub struct DataLoader<X, D = crate::Cpu> {
    dataset: X,
    device: D,
    size: usize,
    shuffled: bool,
    drop_last: bool,
}

impl<X: Dataset, D: Device> DataLoader<X, D> {
    twins! {
        effects:
        /// Batches of `size` samples on `dev`, in order. The last one may be short.
        /// # Panics
        /// If `size` is 0.
        fn new | try_new(dev: &D, dataset: X, size: usize) -> Self {
            if size == 0 {
                return Err(Error::argument(OP, "a batch needs a size of 1 or more"));
            }
            Ok(Self { dataset, device: dev.clone(), size, shuffled: false, drop_last: false })
        }
    }

    /// Each pass has a new order. It is drawn from the device, so a seed repeats it.
    ///
    /// A [`Snapshot`](crate::optim::Snapshot) keeps the order. To resume in mid-epoch, restore it and `skip` the
    /// [`batches`](Self::batches) that were done, which fetches no samples.
    pub fn shuffled(self) -> Self {
        Self { shuffled: true, ..self }
    }

    /// Leaves out a last batch that is short.
    pub fn drop_last(self) -> Self {
        Self { drop_last: true, ..self }
    }

    /// One pass over the samples. A batch with a sample that cannot be fetched is an error, and the pass goes on.
    pub fn batches(&self) -> impl ExactSizeIterator<Item = Result<<X::Sample as Collate<D>>::Batch>>
    where
        X::Sample: Collate<D>,
    {
        self.batches_with(|samples| Collate::collate(&self.device, samples))
    }

    /// [`batches`](Self::batches), where `collate` joins the samples, as by padding them to one length.
    pub fn batches_with<B>(
        &self,
        collate: impl FnMut(Vec<X::Sample>) -> Result<B>,
    ) -> impl ExactSizeIterator<Item = Result<B>> {
        let len = self.dataset.len();
        let end = if self.drop_last { len - len % self.size } else { len };
        Epoch { loader: self, collate, len, rest: 0..end, shuffle: None }
    }
}

/// One pass of a loader.
struct Epoch<'a, X, D, F> {
    loader: &'a DataLoader<X, D>,
    collate: F,
    len: usize,
    /// The places in the order that are still to come.
    rest: Range<usize>,
    /// The order is drawn for the first batch, which reports a failure.
    shuffle: Option<(Pass, Vec<i64>)>,
}

impl<X: Dataset, D: Device, F> Epoch<'_, X, D, F> {
    fn fetch(&mut self, places: Range<usize>) -> Result<Vec<X::Sample>> {
        let DataLoader { dataset, device, size, shuffled, .. } = self.loader;
        if *shuffled && self.shuffle.is_none() {
            self.shuffle = Some(Pass::begin(OP, device.backend(), self.len, self.rest.end)?);
        }
        if let Some((pass, order)) = &mut self.shuffle
            && let Some(resumed) = pass.advance_to(OP, places.start, *size)?
        {
            *order = resumed;
        }
        let index = |place: usize| self.shuffle.as_ref().map_or(place, |(_, order)| order[place] as usize);
        places.map(|place| dataset.sample(index(place))).collect()
    }
}

impl<X: Dataset, D: Device, B, F: FnMut(Vec<X::Sample>) -> Result<B>> Iterator for Epoch<'_, X, D, F> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Result<B>> {
        let (size, Range { start, end }) = (self.loader.size, self.rest.clone());
        if start == end {
            return None;
        }
        let first = start + skipped.saturating_mul(size).min(end - start);
        self.rest.start = first + size.min(end - first);
        // An epoch that is skipped entirely still draws its order, so that skipping does not change the next epoch's.
        let samples = self.fetch(first..self.rest.start);
        (first < end).then(|| (self.collate)(samples?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.rest.len().div_ceil(self.loader.size);
        (left, Some(left))
    }
}

impl<X: Dataset, D: Device, B, F: FnMut(Vec<X::Sample>) -> Result<B>> ExactSizeIterator for Epoch<'_, X, D, F> {}
