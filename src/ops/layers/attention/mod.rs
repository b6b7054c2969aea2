//! Scaled dot-product attention.
mod attend;
mod blocks;
mod definition;
mod derivative;
mod names;
mod op;

use crate::autodiff::{Call, Recording, Spec, Value};
use crate::device::{Array, Backend, Cpu, Device, Dropping};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use crate::shape::{Broadcast, DynShape, FitsScores, KeysFor, Matrices, SameDim, Scores, Shape, Stacked};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, random, twins};
use attend::{Attend, OP, matrices};
use names::check_keys;
pub(crate) use names::check_stretch;
use rand::Rng;

/// The options of attention: mainly, which keys each query sees. A query that sees none gives zeros, and has no
/// gradient. What a query does not see has no effect on it, even if that is NaN.
///
/// `M` is the shape of the mask, which the compiler checks against the scores. It is [`DynShape`] until there is one.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct AttentionOptions<D: Device = Cpu, M: Shape = DynShape> {
    /// Whether query `i` sees only keys `j <= i`; by default not.
    pub causal: bool,
    /// True where attention is allowed. It broadcasts to `[.., queries, keys]`.
    pub mask: Option<Tensor<M, bool, D>>,
    /// The factor on the scores; by default `1 / sqrt(d)`.
    pub scale: Option<f64>,
    /// With `causal`, query `i` sees keys `j <= i + offset`; by default 0. For `l` queries at the end of `s` keys, it is `s - l`.
    /// A layer's `attend_cached` counts its cached positions itself, and needs none.
    pub offset: isize,
    /// Whether keys and values may have fewer heads, on axis -3, each shared by consecutive query heads; by default
    /// not.
    pub grouped_heads: bool,
    /// The probability that a weight is dropped, drawn from the queries' device; by default 0. A layer in evaluation
    /// mode drops none.
    pub dropout: f64,
    /// Whether a second mask replaced a first. That is an error, since the caller may expect both to apply.
    lost_a_mask: bool,
}

impl<D: Device> Default for AttentionOptions<D> {
    fn default() -> Self {
        Self {
            causal: false,
            mask: None,
            scale: None,
            offset: 0,
            grouped_heads: false,
            dropout: 0.0,
            lost_a_mask: false,
        }
    }
}

impl<D: Device> AttentionOptions<D> {
    /// The defaults, but causal.
    pub fn causal() -> Self {
        Self { causal: true, ..Self::default() }
    }
}

impl<D: Device, M: Shape> AttentionOptions<D, M> {
    /// With this [`mask`](Self#structfield.mask). Attention refuses options that were given a second: join two with `&`.
    pub fn mask<S: Shape>(self, mask: &Tensor<S, bool, D>) -> AttentionOptions<D, S> {
        self.optional_mask(Some(mask))
    }

    /// With this [`mask`](Self#structfield.mask), or with none.
    pub fn optional_mask<S: Shape>(self, mask: Option<&Tensor<S, bool, D>>) -> AttentionOptions<D, S> {
        Self { lost_a_mask: self.lost_a_mask || self.mask.is_some(), ..self }.retyped(mask.cloned())
    }

    /// The same options, with a mask whose shape is checked only at run time.
    pub fn to_dyn(&self) -> AttentionOptions<D> {
        self.clone().retyped(self.mask.as_ref().map(|mask| Tensor::new(mask.value.clone())))
    }

    fn retyped<S: Shape>(self, mask: Option<Tensor<S, bool, D>>) -> AttentionOptions<D, S> {
        let Self { causal, mask: _, scale, offset, grouped_heads, dropout, lost_a_mask } = self;
        AttentionOptions { causal, mask, scale, offset, grouped_heads, dropout, lost_a_mask }
    }

    /// With this [`scale`](Self#structfield.scale).
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// With this [`offset`](Self#structfield.offset).
    pub fn offset(self, offset: isize) -> Self {
        Self { offset, ..self }
    }

    /// With [`grouped_heads`](Self#structfield.grouped_heads).
    pub fn grouped_heads(self) -> Self {
        Self { grouped_heads: true, ..self }
    }

    /// With this [`dropout`](Self#structfield.dropout).
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Under the causal rule, query `i` of `rows` that follow `earlier` others sees keys `j <= i + diagonal`.
    pub(crate) fn diagonal(&self, earlier: usize, rows: usize) -> Option<isize> {
        self.causal.then(|| self.offset.saturating_add_unsigned(earlier).max(-(rows as isize)))
    }

    /// Checks that broadcasting the mask to the sizes `scores` stretches no named axis.
    pub(crate) fn check_mask(&self, op: &'static str, scores: &[usize]) -> Result<()> {
        self.mask.as_ref().map_or(Ok(()), |mask| check_stretch::<M>(op, mask.dims(), scores, 0))
    }

    /// [`attend`](Self::attend) for queries, keys, values and a bias of the shapes `Q`, `K`, `V` and `B`.
    fn attend_as<Q: Matrices, K: Shape, V: Matrices, B: Shape>(
        &self,
        operands: [&Value; 3],
        bias: Option<&Value>,
    ) -> Result<Value> {
        self.checked_output::<Q, K, V, B>(self.attend(0, operands, bias)?, 0, operands, bias)
    }

    /// The `output` of attention to `earlier` keys and then to these, once its sizes and names are checked.
    pub(crate) fn checked_output<Q: Matrices, K: Shape, V: Matrices, B: Shape>(
        &self,
        output: Value,
        earlier: usize,
        [queries, keys, values]: [&Value; 3],
        bias: Option<&Value>,
    ) -> Result<Value> {
        let output = output.having_sizes(OP, <Stacked<Q::Batch, Q::Rows, V::Cols>>::SIZES)?;
        let scores = output.dims().with(output.rank() - 1, earlier + matrices(keys)?.1);
        check_stretch::<Q>(OP, queries.dims(), &scores, 2)?;
        check_keys::<Q, K>(keys.dims(), output.dims(), self.grouped_heads)?;
        check_keys::<Q, V>(values.dims(), output.dims(), self.grouped_heads)?;
        bias.map_or(Ok(()), |bias| check_stretch::<B>(OP, bias.dims(), &scores, 0))?;
        self.check_mask(OP, &scores).map(|()| output)
    }

    /// Attention with these options, for queries that follow `earlier` others.
    pub(crate) fn attend(
        &self,
        earlier: usize,
        [queries, keys, values]: [&Value; 3],
        bias: Option<&Value>,
    ) -> Result<Value> {
        Error::require_fraction(OP, "dropout", self.dropout)?;
        let ((_, rows, width), drops) = (matrices(queries)?, self.dropout > 0.0);
        if self.lost_a_mask {
            let reason = "the options were given a second mask, which would replace the first; join the two, as in \
                          `.mask(&(&a & &b))`, or start from options that have none";
            return Err(Error::argument(OP, reason));
        }
        // With a cache, an offset would expose later positions. A single query has none, so it is allowed.
        if self.causal && self.offset > 0 && earlier > 0 && rows > 1 {
            let reason = format!(
                "`attend_cached` counts the {earlier} cached positions itself, so the offset {} would let a query see \
                 later ones; leave the offset out",
                self.offset
            );
            return Err(Error::argument(OP, reason));
        }
        let drawn = (drops && Recording::is_open()).then(|| recorded_seed(queries.backend())).transpose()?;
        let seed = || if drawn.is_some() { 0 } else { queries.backend().with_generator(Rng::next_u64) };
        let attend = Attend {
            diagonal: self.diagonal(earlier, rows),
            scale: self.scale.unwrap_or((width.max(1) as f64).sqrt().recip()),
            dropping: drops.then(|| Dropping { probability: self.dropout, seed: seed() }),
        };
        let operands = [Some(queries), Some(keys), Some(values), self.mask.as_ref().map(|mask| &mask.value), bias];
        let run = |[queries, keys, values, mask, bias]: [Option<&Value>; 5]| {
            let args = &mut [queries, keys, values, mask, bias, drawn.as_ref()].map(Into::into);
            Call::new(OP, args).run(attend).map(|[output, _]| output)
        };
        let (all, shared) = (heads(queries), heads(keys).max(heads(values)));
        if !self.grouped_heads || shared == 1 || shared == all {
            return run(operands);
        }
        if all.checked_rem(shared) != Some(0) {
            let rule = "the heads of the keys must divide those of the queries";
            return Err(Error::incompatible(OP, queries.dims(), keys.dims(), rule));
        }
        // Axis -3 is split into `[key heads, query heads per key head]`, so that the keys and values broadcast.
        let mut split = [const { None }; 5];
        for (i, x) in operands.into_iter().enumerate().filter_map(|(i, x)| Some((i, x?))) {
            let (outer, matrix) = (&x.dims()[..x.rank().saturating_sub(3)], &x.dims()[x.rank().saturating_sub(2)..]);
            let pair = if heads(x) == all { [shared, all / shared] } else { [heads(x), 1] };
            if i > 2 && ![1, all].contains(&heads(x)) {
                let rule = "a mask or bias has one head, or those of the queries";
                return Err(Error::incompatible(OP, queries.dims(), x.dims(), rule));
            }
            split[i] = Some(if x.rank() < 3 { x.clone() } else { x.reshape(OP, &[outer, &pair, matrix].concat())? });
        }
        let output = run(split.each_ref().map(Option::as_ref))?;
        let (outer, inner) = output.dims().split_at(output.rank() - 4);
        output.reshape(OP, &[outer, &[all], &inner[2..]].concat())
    }
}

/// Draws a dropout seed as a recorded op, so that `compile` draws a new one on each call, and `vmap` for each sample.
fn recorded_seed(backend: &Backend) -> Result<Value> {
    let seed =
        random::draw(OP, backend, Spec { dims: Dims::default(), kind: Kind::I64 }, |generator, backend, dims| {
            Array::from_fn(OP, backend, dims, || generator.next_u64().cast_signed())
        });
    seed.map(Value::from)
}

/// The size of axis -3, or 1 if there is none.
fn heads(x: &Value) -> usize {
    x.rank().checked_sub(3).map_or(1, |axis| x.dims()[axis])
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `softmax(self * keys^T * scale) * values`, for queries `[.., l, d]`, keys `[.., s, d]` and values
        /// `[.., s, e]`, whose batch axes broadcast to those of the queries. Its memory is linear in the lengths, and so
        /// is that of each of its derivatives.
        #[doc = example!(
            "let (zeros, values) = (dev.zeros::<Rank2<2, 4>, f32>(), dev.tensor([[2.0], [6.0]]));"
            "let causal = shapewise::ops::AttentionOptions::causal();"
            "assert_eq!(zeros.attention(&zeros, &values, &causal).array(), [[2.0], [4.0]]);"
        )]
        fn attention | try_attention[K: KeysFor<S>, V: KeysFor<S>, M](
            &self, keys: &Tensor<K, E, D, T>, values: &Tensor<V, E, D, T>, options: &AttentionOptions<D, M>,
        ) -> Tensor<Stacked<S::Batch, S::Rows, V::Cols>, E, D, T>
        where [
            S: Matrices<Cols: SameDim<K::Cols>>, K::Rows: SameDim<V::Rows>, K::AnyHeads: Broadcast<V::AnyHeads>,
            M: FitsScores<Scores<S, K>>, E: Float
        ] {
            options.attend_as::<S, K, V, DynShape>([&self.value, &keys.value, &values.value], None)
        }

        /// [`attention`](Self::attention) with a `bias` on the scores, which broadcasts to `[.., l, s]`. A bias of `-inf`
        /// hides its key.
        #[doc = example!(
            "let (zeros, values) = (dev.zeros::<Rank2<2, 4>, f32>(), dev.tensor([[2.0], [6.0]]));"
            "let bias = dev.tensor([f32::NEG_INFINITY, 0.0]);"
            "assert_eq!(zeros.attention_biased(&zeros, &values, &bias, &Default::default()).array(), [[6.0], [6.0]]);"
        )]
        fn attention_biased | try_attention_biased[K: KeysFor<S>, V: KeysFor<S>, B, U, M](
            &self, keys: &Tensor<K, E, D, T>, values: &Tensor<V, E, D, T>, bias: &Tensor<B, E, D, U>, options: &AttentionOptions<D, M>,
        ) -> Tensor<Stacked<S::Batch, S::Rows, V::Cols>, E, D, Merged<T, U>>
        where [
            S: Matrices<Cols: SameDim<K::Cols>>, K::Rows: SameDim<V::Rows>, K::AnyHeads: Broadcast<V::AnyHeads>,
            B: FitsScores<Scores<S, K>>, M: FitsScores<Scores<S, K>>, E: Float, T: Merge<U>
        ] {
            options.attend_as::<S, K, V, B>([&self.value, &keys.value, &values.value], Some(&bias.value))
        }
    }
}
