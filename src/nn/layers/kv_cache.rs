//! The cache of keys and values that attention keeps between calls.
use super::kv_storage::{KvStorage, OP};
use crate::autodiff::Value;
use crate::error::{Error, Result};
use crate::shape::{AppendsTo, Grown, Matrices, SameDim, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Origin, Tensor, example, twins};
use std::fmt;
use std::marker::PhantomData;

type Longer<S> = Stacked<<S as Matrices>::Batch, Grown<<S as Matrices>::Rows>, <S as Matrices>::Cols>;

/// The keys and values of the positions that one attention layer has seen. Its memory is linear in their number, also
/// while gradients are recorded.
///
/// `K` and `V` are the shapes of the keys and of the values, with `usize` for the positions, and they are inferred from
/// the first use. A field must name them, as in `KvCache<(Batch, Heads, usize, Const<64>)>`. The default is what
/// [`MultiHeadAttention`](crate::nn::MultiHeadAttention) keeps of one sequence.
#[derive(Clone)]
pub struct KvCache<K = (usize, usize, usize), V = K> {
    pub(super) erased: Cache,
    origin: Origin,
    shapes: PhantomData<(K, V)>,
}

impl<K, V> Default for KvCache<K, V> {
    fn default() -> Self {
        Self { erased: Cache::default(), origin: Origin::default(), shapes: PhantomData }
    }
}

impl<K, V> KvCache<K, V> {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.erased.len
    }

    /// Whether the cache has no positions.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets every position from `len` on, and keeps the capacity.
    pub fn truncate(&mut self, len: usize) {
        self.erased.truncate(len);
    }

    twins! {
        typed:

        /// Adds `keys` and `values`, each `[.., positions, width]`, and returns views of all cached keys and values. If
        /// the positions have a run-time name, the views keep it. A failure leaves the cache as it was.
        #[doc = example!(
            "let (mut cache, new) = (shapewise::nn::KvCache::new(), dev.ones::<Rank3<2, 3, 8>, f32>());"
            "let _ = cache.append(&new, &new);"
            "let (keys, _) = cache.append(&new, &new);"
            "assert_eq!(keys.shape(), (Const::<2>, 6, Const::<8>));"
        )]
        fn append | try_append[S: AppendsTo<K>, R: AppendsTo<V>, E, D, T: Tape](
            &mut self, keys: &Tensor<S, E, D, T>, values: &Tensor<R, E, D, T>,
        ) -> (Tensor<Longer<S>, E, D, T>, Tensor<Longer<R>, E, D, T>) where [S::Rows: SameDim<R::Rows>] {
            let [keys, values] = [keys.value.require_matrices(OP)?, values.value.require_matrices(OP)?];
            if keys.dims()[keys.rank() - 2] != values.dims()[values.rank() - 2] {
                return Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key"));
            }
            let (longer, [keys, values]) = self.erased.extended([keys.clone(), values.clone()])?;
            let all = (keys.having_sizes(OP, <Longer<S>>::SIZES)?, values.having_sizes(OP, <Longer<R>>::SIZES)?);
            self.erased = longer;
            Ok((self.origin.viewed(all.0), self.origin.viewed(all.1)))
        }
    }
}

impl<K, V> fmt::Debug for KvCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("KvCache").field("len", &self.len()).finish()
    }
}

/// A [`KvCache`] without its types.
#[derive(Clone, Default)]
pub(super) struct Cache {
    /// The keys and the values.
    stored: Option<[KvStorage; 2]>,
    len: usize,
}

impl Cache {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Returns a cache with `new` appended, and views of all its keys and values. `self` keeps its contents, so that a
    /// caller that fails later can discard the result. The two may share memory.
    pub(super) fn extended(&mut self, new: [Value; 2]) -> Result<(Self, [Value; 2])> {
        let len = self.len + new[0].dims()[new[0].rank() - 2];
        let stored = match &mut self.stored {
            Some([keys, values]) => [keys.appended(self.len, &new[0])?, values.appended(self.len, &new[1])?],
            None => new.map(KvStorage::from),
        };
        let all = stored.each_ref().map(|stored| stored.first(len));
        Ok((Self { stored: Some(stored), len }, all))
    }
}
