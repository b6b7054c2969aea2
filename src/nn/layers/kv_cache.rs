//! The cache of keys and values that attention keeps between calls.
use super::kv_handle::{self, carried_by, handle_of};
use super::kv_storage::{KvStorage, OP};
use crate::autodiff::{Because, Spec, Value};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::ops::AttentionOptions;
use crate::shape::{AppendsTo, Axis, Dim, FitsScores, Grown, KeysFor, Matrices, SameDim, Scores, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Flat, Origin, Reader, Tensor, Tensors, example, twins};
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

    /// The number of positions. A compiled function that asks this of a cache which it was given runs op by op.
    #[track_caller]
    pub fn len(&self) -> usize {
        or_panic(self.erased.len())
    }

    /// Whether the cache has no positions.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets every position from `len` on, and keeps the capacity.
    pub fn truncate(&mut self, len: usize) {
        or_panic(self.erased.truncate(len));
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
            require_pairs(&keys.value, &values.value)?;
            let (longer, [keys, values]) = self.erased.extended([keys.value.clone(), values.value.clone()])?;
            let all = (keys.having_sizes(OP, <Longer<S>>::SIZES)?, values.having_sizes(OP, <Longer<R>>::SIZES)?);
            self.erased = longer;
            Ok((self.origin.viewed(all.0), self.origin.viewed(all.1)))
        }

        /// Adds `keys` and `values`, and gives the [attention](Tensor::attention) of `queries` to all that it then has.
        /// It counts the earlier positions itself, so causal options need no offset. Unlike [`append`](Self::append), it
        /// gives nothing whose size grows, so one plan of [`compile`](crate::transform::compile) serves every length.
        #[doc = example!(
            "let (mut cache, causal) = (shapewise::nn::KvCache::new(), shapewise::nn::AttentionOptions::causal());"
            "let zeros = dev.zeros::<Rank2<1, 4>, f32>();"
            "let _ = cache.attend(&zeros, &zeros, &dev.tensor([[2.0]]), &causal);"
            "assert_eq!(cache.attend(&zeros, &zeros, &dev.tensor([[6.0]]), &causal).array(), [[4.0]]);"
        )]
        fn attend | try_attend[Q: Matrices<Cols: SameDim<S::Cols>>, S: AppendsTo<K> + KeysFor<Q>, R: AppendsTo<V> + KeysFor<Q>, E: Float, D: Device, T: Tape, M](
            &mut self, queries: &Tensor<Q, E, D, T>, keys: &Tensor<S, E, D, T>, values: &Tensor<R, E, D, T>, options: &AttentionOptions<D, M>,
        ) -> Tensor<Stacked<Q::Batch, Q::Rows, R::Cols>, E, D, T>
        where [S::Rows: SameDim<R::Rows>, Longer<S>: Matrices, M: FitsScores<Scores<Q, Longer<S>>>] {
            require_pairs(&keys.value, &values.value)?;
            let (operands, earlier) = ([&queries.value, &keys.value, &values.value], self.erased.len_for_mask(options)?);
            let (longer, output) = self.erased.attended(options.to_dyn(), operands)?;
            let output = options.checked_output::<Q, S, R, crate::shape::DynShape>(output, earlier, operands, None)?;
            self.erased = longer;
            Ok(Tensor::new(output))
        }
    }

    twins! {
        effects:
        /// Replaces each sequence, a position along axis 0, with the one that `sources` names, as beam search does after
        /// each token. A source may come twice or not at all. A failure leaves the cache as it was.
        #[doc = example!(
            "let (mut cache, new) = (shapewise::nn::KvCache::new(), dev.tensor([[[1.0f32]], [[2.0]]]));"
            "let _ = cache.append(&new, &new);"
            "cache.reorder(&dev.tensor([1, 1]));"
            "assert_eq!(cache.append(&new, &new).0.to_vec(), [2.0, 1.0, 2.0, 2.0]);"
        )]
        fn reorder | try_reorder[N: Dim, D: Device](&mut self, sources: &Tensor<(N,), i64, D>) -> ()
        where [K: Axis<0, Dim: SameDim<N>>] {
            self.erased = self.erased.changed(&[&sources.value], None, |cache, sources| Ok((cache.reordered(sources[0])?, None)))?.0;
            Ok(())
        }
    }
}

fn require_pairs(keys: &Value, values: &Value) -> Result<()> {
    let [keys, values] = [keys.require_matrices(OP)?, values.require_matrices(OP)?];
    match keys.dims()[keys.rank() - 2] == values.dims()[values.rank() - 2] {
        true => Ok(()),
        false => Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key")),
    }
}

/// The outline of a cache that has been used, which is flattened to its [handle](kv_handle).
#[derive(Clone, PartialEq)]
pub(crate) struct CacheHandle;

impl CacheHandle {
    /// The op of the error that a recording gives if it needs the length of a cache.
    pub(crate) const OP: &str = OP;
}

impl<K, V> Tensors for KvCache<K, V> {
    fn flatten(&self, flat: &mut Flat) {
        let handle = or_panic(self.erased.to_handle()).map(Tensor::<(), (), (), ()>::new);
        handle.flatten(flat);
        if handle.is_some() {
            flat.push_outline(CacheHandle);
        }
    }

    fn rebuild(reader: &mut Reader) -> Self {
        let Some(Tensor::<(), (), (), ()> { value: handle, .. }) = Option::rebuild(reader) else { return Self::new() };
        let CacheHandle = reader.outline();
        let erased = carried_by(&handle).cloned().unwrap_or(Cache { handle: Some(handle), ..Cache::default() });
        Self { erased, ..Self::new() }
    }
}

impl<K, V> fmt::Debug for KvCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.erased.len() {
            Ok(len) => f.debug_struct("KvCache").field("len", &len).finish(),
            Err(_) => f.debug_struct("KvCache").finish_non_exhaustive(),
        }
    }
}

/// A [`KvCache`] without its types.
#[derive(Clone, Default)]
pub(super) struct Cache {
    /// The keys and the values.
    stored: Option<[KvStorage; 2]>,
    len: usize,
    /// Inside a recording that the cache was passed to, it stands for the other fields.
    handle: Option<Value>,
}

impl Cache {
    pub(super) fn len(&self) -> Result<usize> {
        if self.handle.is_some() { Err(Error::NeedsValues { op: OP }) } else { Ok(self.len) }
    }

    /// The length, to check the mask of `options` with. It is not needed if there is none.
    pub(super) fn len_for_mask<D: Device, M: Shape>(&self, options: &AttentionOptions<D, M>) -> Result<usize> {
        if options.mask.is_some() { self.len() } else { Ok(0) }
    }

    pub(super) fn truncate(&mut self, len: usize) -> Result<()> {
        self.len = self.len.min(len);
        if self.handle.is_some() {
            *self = self.changed(&[], None, move |cache, _| Ok((Self { len: cache.len.min(len), ..cache }, None)))?.0;
        }
        Ok(())
    }

    /// Runs `block`, and removes the positions that it added if it fails.
    pub(super) fn with_rollback(&mut self, block: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let (len, handle) = (self.len, self.handle.clone());
        block(self).inspect_err(|_| *self = Self { stored: self.stored.take().filter(|_| len > 0), len, handle })
    }

    /// `None` if it has never been used.
    fn to_handle(&self) -> Result<Option<Value>> {
        let Some(stored) = &self.stored else { return Ok(self.handle.clone()) };
        let whole = stored.each_ref().map(KvStorage::whole);
        if !whole.iter().any(|all| all.is_placeholder()) {
            return handle_of(self, whole).map(Some);
        }
        let fill = |mut empty: Self, all: &[&Value]| Ok((empty.extended([all[0].clone(), all[1].clone()])?.0, None));
        let [keys, values] = stored.each_ref().map(|stored| stored.first(self.len));
        kv_handle::record(None, &[&keys, &values], None, Box::new(fill)).map(|[handle, _]| Some(handle))
    }

    /// Applies `change` to a clone, or records that. Its result has the sizes `result`.
    fn changed(
        &self,
        operands: &[&Value],
        result: Option<Spec>,
        change: impl Fn(Self, &[&Value]) -> Result<(Self, Option<Value>)> + Send + Sync + 'static,
    ) -> Result<(Self, Option<Value>)> {
        let Some(handle) = &self.handle else { return change(self.clone(), operands) };
        let [handle, result] = kv_handle::record(Some(handle), operands, result, Box::new(change))?;
        Ok((Self { handle: Some(handle), ..Self::default() }, Some(result)))
    }

    fn reordered(self, sources: &Value) -> Result<Self> {
        let Some([keys, values]) = &self.stored else { return Ok(self) };
        let reordered = |stored: &KvStorage| match stored.whole().rank() {
            ..3 => {
                Err(Error::invalid_shape(OP, stored.first(self.len).dims(), "to be reordered, it needs a batch axis"))
            }
            _ => stored.whole().gathered(OP, 0, sources.array(Because::Discrete)).map(KvStorage::from),
        };
        Ok(Self { stored: Some([reordered(keys)?, reordered(values)?]), ..self })
    }

    /// As [`extended`](Self::extended) by the keys and the values, with the attention of the queries to all that it has.
    pub(super) fn attended<D: Device>(
        &mut self,
        options: AttentionOptions<D>,
        operands: [&Value; 3],
    ) -> Result<(Self, Value)> {
        let [queries, keys, values] = operands;
        if self.handle.is_none() {
            let (longer, [keys, values]) = self.extended([keys.clone(), values.clone()])?;
            return Ok((longer, options.attend(self.len, [queries, &keys, &values], None)?));
        }
        // A mask has a size for the keys, and a plan would not know that the step draws random numbers.
        if options.mask.is_some() || options.dropout > 0.0 {
            return Err(Error::NeedsValues { op: OP });
        }
        let dims = queries.require_matrices(OP)?.dims().with(queries.rank() - 1, values.dims()[values.rank() - 1]);
        let attend = move |mut cache: Self, all: &[&Value]| {
            cache.attended(options.clone(), [all[0], all[1], all[2]]).map(|(longer, output)| (longer, Some(output)))
        };
        let (longer, output) = self.changed(&operands, Some(queries.spec().with_dims(dims)), attend)?;
        Ok((longer, output.expect("attention has a result")))
    }

    /// A cache that also has the `new` keys and values, and views of all that it has. This one keeps its contents, and
    /// may share its memory.
    pub(super) fn extended(&mut self, new: [Value; 2]) -> Result<(Self, [Value; 2])> {
        let len = self.len()? + new[0].dims()[new[0].rank() - 2];
        let stored = match &mut self.stored {
            Some([keys, values]) => [keys.appended(self.len, &new[0])?, values.appended(self.len, &new[1])?],
            None => new.map(KvStorage::from),
        };
        let all = stored.each_ref().map(|stored| stored.first(len));
        Ok((Self { stored: Some(stored), len, handle: None }, all))
    }
}
