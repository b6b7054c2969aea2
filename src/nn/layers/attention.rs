//! Multi-head attention.
use super::kv_cache::Cache;
use super::padding::{Side, Visibility};
use crate::autodiff::Value;
use crate::device::{Cpu, Device};
use crate::dtype::Float;
use crate::error::{Error, Result, or_panic};
use crate::nn::param::typed::optional;
use crate::nn::{AttentionOptions, Forward, Init, KvCache, Linear, Mode, Module, Param, ToDevice, ToDtype};
use crate::ops::check_stretch;
use crate::shape::{Dim, FitsHeads, Grown, Matrices, SameDim, Shape, Stacked, StretchesTo, dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "MultiHeadAttention";

/// The shape of the keys, and of the values, that a layer caches for sequences of shape `S`.
type Heads<S> = Stacked<<<S as Matrices>::Batch as Shape>::Push<usize>, usize, usize>;
/// The cache of a layer for sequences of shape `S`.
pub(super) type CacheOf<S> = KvCache<Heads<S>>;

/// Attention with several heads over sequences `[.., length, W]`. Its parameters are those of PyTorch's
/// `MultiheadAttention`. A mask broadcasts to `[.., heads, queries, keys]`. As a layer it is plain self-attention.
///
/// A position that the mask hides from every query is padding. If it holds NaN or an infinity it is read as zeros, so it
/// reaches no result and no gradient. In evaluation mode the dropout of the options is off.
#[doc = example!(
    "use shapewise::nn::{AttentionOptions, KvCache, MultiHeadAttention};"
    ""
    "let attention = MultiHeadAttention::new(&dev, Const::<8>, 2);"
    "let (x, causal) = (dev.normal::<Rank2<5, 8>, f32>(), AttentionOptions::causal());"
    "let mut cache = KvCache::new();"
    "let _ = attention.attend_cached(&x.slice((..4, ..)), &mut cache, &causal);"
    "let last = attention.attend_cached(&x.slice((4.., ..)), &mut cache, &causal);"
    "shapewise::testing::assert_close!(last, attention.attend(&x, &causal).slice((4.., ..)));"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct MultiHeadAttention<W, E = f32, D = Cpu> {
    /// The weights of the query, key and value projections, stacked along axis 0.
    pub in_proj_weight: Param<(usize, W), E, D>,
    /// Their biases.
    pub in_proj_bias: Option<Param<(usize,), E, D>>,
    /// The projection of the joined heads.
    pub out_proj: Linear<W, W, E, D>,
    heads: usize,
    mode: Mode,
}

impl<W: Dim, D: Device> MultiHeadAttention<W, f32, D> {
    /// A layer with biases.
    /// # Panics
    /// Unless the heads divide the width.
    #[track_caller]
    pub fn new(dev: &D, width: W, heads: usize) -> Self {
        or_panic(Self::try_typed(dev, width, heads))
    }
}

impl<W: Dim, E: Float, D: Device> MultiHeadAttention<W, E, D> {
    /// [`new`](MultiHeadAttention::new), with parameters of any float type, and an error in place of the panic.
    pub fn try_typed(dev: &D, width: W, heads: usize) -> Result<Self> {
        let (size, zeros) = (width.size(), Init::Constant(0.0));
        if heads == 0 || size % heads != 0 {
            return Err(Error::argument(OP, format!("{heads} heads do not divide the width {size}")));
        }
        let (rows, xavier) = (size.saturating_mul(3), Init::Uniform((1.5 / size.max(1) as f64).sqrt()));
        Ok(Self {
            in_proj_weight: Param::new(dev, (rows, width), xavier),
            in_proj_bias: Some(Param::new(dev, (rows,), zeros)),
            out_proj: Linear { bias: Some(Param::new(dev, (width,), zeros)), ..Linear::typed(dev, width, width) },
            heads,
            mode: Mode::default(),
        })
    }

    twins! {
        /// Self-attention.
        fn attend | try_attend[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M](
            &self, x: &Tensor<S, F, D, T>, options: &AttentionOptions<D, M>,
        ) -> Tensor<S, F, D, T> where [M: FitsHeads<S::Batch, S::Rows, S::Rows>] {
            self.on_padded(x, &mut Cache::default(), options)
        }

        /// Self-attention for positions that follow those in `cache`, to which they are added. A causal query sees
        /// all of the earlier ones. A failure leaves the cache as it was.
        ///
        /// The cache has the batch axes of `x` and three `usize`s: the heads, the positions, and the width of a head.
        fn attend_cached | try_attend_cached[S: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M](
            &self, x: &Tensor<S, F, D, T>, cache: &mut CacheOf<S>, options: &AttentionOptions<D, M>,
        ) -> Tensor<S, F, D, T> where [M: FitsHeads<S::Batch, S::Rows, Grown<S::Rows>>] {
            self.on_padded(x, &mut cache.erased, options)
        }

        /// Cross-attention: queries from `x`, and keys and values from `memory`, whose batch axes broadcast to those of `x`.
        fn attend_to | try_attend_to[S: Matrices<Cols: SameDim<W>>, R: Matrices<Cols: SameDim<W>>, F: Float, T: Tape, M](
            &self, x: &Tensor<S, F, D, T>, memory: &Tensor<R, F, D, T>, options: &AttentionOptions<D, M>,
        ) -> Tensor<S, F, D, T> where [R::Batch: StretchesTo<S::Batch>, M: FitsHeads<S::Batch, S::Rows, R::Rows>] {
            self.checked(options, &x.value, memory, 0).and_then(|options| self.on_memory(&x.value, &memory.value, &options))
        }
    }

    /// Checks that neither the mask nor `memory` would broadcast a named axis, and erases the mask's shape type. The
    /// queries come from `x`, and the keys from `earlier` cached positions and then from `memory`.
    pub(super) fn checked<M: Shape, R: Shape, F, T>(
        &self,
        options: &AttentionOptions<D, M>,
        x: &Value,
        memory: &Tensor<R, F, D, T>,
        earlier: usize,
    ) -> Result<AttentionOptions<D>> {
        let (x, memory) = (x.require_matrices(OP)?, memory.value.require_matrices(OP)?);
        check_stretch::<R>(OP, memory.dims(), x.dims(), 2)?;
        options.check_mask(OP, &self.scores(x, earlier + memory.dims()[memory.rank() - 2])?)?;
        Ok(options.to_dyn())
    }

    fn on_padded<S: Shape, F, T: Tape, M: Shape>(
        &self,
        x: &Tensor<S, F, D, T>,
        cache: &mut Cache,
        options: &AttentionOptions<D, M>,
    ) -> Result<Value> {
        let options = self.checked(options, &x.value, x, cache.len_for_mask(options)?)?;
        self.on_self(&self.without_padding(&x.value, cache, &options)?, cache, &options)
    }

    /// Zeroes each position of `x` that is not finite and that the mask of self-attention hides from every query.
    pub(super) fn without_padding(&self, x: &Value, cache: &Cache, options: &AttentionOptions<D>) -> Result<Value> {
        let Some(mask) = &options.mask else { return Ok(x.clone()) };
        let len = x.require_matrices(OP)?.dims()[x.rank() - 2];
        // Only the mask marks padding. A key that the causal rule hides from every query is still a query itself.
        let scores = self.scores(x, cache.len()? + len)?;
        Visibility { op: OP, scores, mask: Some(&mask.value), diagonal: None }.zero_padding(x, Side::Keys)
    }

    /// Self-attention for an `x` [without padding](Self::without_padding).
    pub(super) fn on_self(&self, x: &Value, cache: &mut Cache, options: &AttentionOptions<D>) -> Result<Value> {
        let [queries, keys, values] = self.project::<3>(x, 0, |x| Ok(x.clone()))?;
        let (longer, heads) = cache.attended(self.in_mode(options), [&queries, &keys, &values])?;
        let y = self.join(&heads, x)?;
        *cache = longer;
        Ok(y)
    }

    pub(super) fn on_memory(&self, x: &Value, memory: &Value, options: &AttentionOptions<D>) -> Result<Value> {
        let (&[ref batch @ .., rows, _], &[ref own @ .., cols, _]) =
            (&x.require_matrices(OP)?.dims()[..], &memory.require_matrices(OP)?.dims()[..])
        else {
            unreachable!("both ranks were checked")
        };
        if !dims::broadcast(OP, batch, own).is_ok_and(|both| both[..] == *batch) {
            let rule = "the batch axes of the memory must broadcast to those of the input";
            return Err(Error::incompatible(OP, x.dims(), memory.dims(), rule));
        }
        let (mask, diagonal) = (options.mask.as_ref().map(|mask| &mask.value), options.diagonal(0, rows));
        let visibility = Visibility { op: OP, scores: self.scores(x, cols)?, mask, diagonal };
        let [queries] = self.project::<1>(x, 0, |x| visibility.zero_padding(x, Side::Queries))?;
        let [keys, values] = self.project::<2>(memory, 1, |x| visibility.zero_padding(x, Side::Keys))?;
        self.join(&self.in_mode(options).attend(0, [&queries, &keys, &values], None)?, x)
    }

    /// The sizes of the scores of the sequences `x` against `keys` keys.
    fn scores(&self, x: &Value, keys: usize) -> Result<dims::Dims> {
        let (batch, matrix) = x.dims().split_at(x.rank() - 2);
        dims::checked(OP, &[batch, &[self.heads, matrix[0], keys]].concat())
    }

    fn in_mode(&self, options: &AttentionOptions<D>) -> AttentionOptions<D> {
        options.clone().dropout(if self.mode.is_training() { options.dropout } else { 0.0 })
    }

    /// Applies `N` of the query, key and value projections, from number `first` on. Each result is
    /// `[.., heads, length, width / heads]`. If the weight needs a gradient, the input is `for_gradient(x)`.
    fn project<const N: usize>(
        &self,
        x: &Value,
        first: usize,
        for_gradient: impl FnOnce(&Value) -> Result<Value>,
    ) -> Result<[Value; N]> {
        let (weight, bias) = (self.in_proj_weight.state.read()?, optional(&self.in_proj_bias)?);
        let (width, last) = (weight.dims()[1], x.require_matrices(OP)?.rank() - 1);
        let fits = |stacked: &Value| stacked.dims()[0] == 3 * width && width % self.heads == 0;
        if let Some(wrong) = [Some(&weight), bias.as_ref()].into_iter().flatten().find(|stacked| !fits(stacked)) {
            let rule = "the input projection stacks three of the width, which the heads divide";
            return Err(Error::invalid_shape(OP, wrong.dims(), rule));
        }
        let rows = |all: &Value| all.narrowed(OP, 0, first * width, N * width);
        let x = &if weight.is_traced() { for_gradient(x)? } else { x.clone() };
        let all = super::linear::affine(x, &rows(&weight), bias.as_ref().map(rows).as_ref())?;
        let split = all
            .reshape(OP, &[&x.dims()[..last], &[N * self.heads, width / self.heads]].concat())?
            .swapped(last - 1, last);
        Ok(std::array::from_fn(|i| split.narrowed(OP, last - 1, i * self.heads, self.heads)))
    }

    fn join(&self, heads: &Value, x: &Value) -> Result<Value> {
        let joined = heads.swapped(heads.rank() - 3, heads.rank() - 2).reshape(OP, x.dims())?;
        self.out_proj.apply(&joined)
    }
}

#[diagnostic::do_not_recommend]
impl<W: Dim, E: Float, D: Device, S, F: Float, T: Tape> Forward<Tensor<S, F, D, T>> for MultiHeadAttention<W, E, D>
where
    S: Matrices<Cols: SameDim<W>>,
{
    type Output = Tensor<S, F, D, T>;
    fn try_forward(&self, x: Tensor<S, F, D, T>) -> Result<Self::Output> {
        self.try_attend(&x, &AttentionOptions::default())
    }
}
