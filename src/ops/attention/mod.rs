//! Scaled dot-product attention.
mod definition;
mod op;

use super::{Call, Value};
use crate::device::{Cpu, Device, Dropping};
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::shape::{DynShape, Matrices, SameDim, Shape, Stacked};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};
use op::{Attend, matrices};
use rand::Rng;

const OP: &str = "attention";

/// Which keys each query sees. A query that sees none gives zeros, and has no gradient. What a query does
/// not see has no effect on it, even if that is NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct AttentionOptions<D: Device = Cpu> {
    /// Whether query `i` sees only keys `j <= i`; by default not.
    pub causal: bool,
    /// True where attention is allowed. It broadcasts to `[.., queries, keys]`.
    pub mask: Option<Tensor<DynShape, bool, D>>,
    /// The factor on the scores; by default `1 / sqrt(d)`.
    pub scale: Option<f64>,
    /// With `causal`, query `i` sees keys `j <= i + offset`; by default 0. For `l` queries at the end of `s` keys, it is `s - l`.
    pub offset: isize,
    /// Whether keys and values may have fewer heads, on axis -3, each shared by a run of the queries' heads; by default not.
    pub grouped_heads: bool,
    /// The probability that a weight is dropped, drawn from the queries' device; by default 0.
    pub dropout: f64,
}

impl<D: Device> Default for AttentionOptions<D> {
    fn default() -> Self {
        Self { causal: false, mask: None, scale: None, offset: 0, grouped_heads: false, dropout: 0.0 }
    }
}

impl<D: Device> AttentionOptions<D> {
    /// The defaults, but causal.
    pub fn causal() -> Self {
        Self { causal: true, ..Self::default() }
    }

    /// With this [`mask`](Self#structfield.mask).
    pub fn mask<S: Shape>(self, mask: &Tensor<S, bool, D>) -> Self {
        Self { mask: Some(mask.to_dyn()), ..self }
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

    /// Attention with these options, for queries that follow `earlier` others.
    pub(crate) fn attend(
        &self,
        earlier: usize,
        [queries, keys, values]: [&Value; 3],
        bias: Option<&Value>,
    ) -> Result<Value> {
        if !(0.0..=1.0).contains(&self.dropout) {
            return Err(Error::argument(OP, format!("the dropout {} is not from 0 to 1", self.dropout)));
        }
        let (_, rows, width) = matrices(queries)?;
        let seed = || queries.backend().with_generator(Rng::next_u64);
        let attend = Attend {
            diagonal: self.causal.then(|| self.offset.saturating_add_unsigned(earlier).max(-(rows as isize))),
            scale: self.scale.unwrap_or((width.max(1) as f64).sqrt().recip()),
            dropping: (self.dropout > 0.0).then(|| Dropping { probability: self.dropout, seed: seed() }),
        };
        let operands = [Some(queries), Some(keys), Some(values), self.mask.as_ref().map(|mask| &mask.value), bias];
        let run = |operands: [Option<&Value>; 5]| {
            Call::new(OP, &mut operands.map(Into::into)).run(attend).map(|[mixed, _]| mixed)
        };
        let (all, shared) = (heads(queries), heads(keys).max(heads(values)));
        if !self.grouped_heads || shared == 1 || shared == all {
            return run(operands);
        }
        if all.checked_rem(shared) != Some(0) {
            return Err(Error::incompatible(
                OP,
                queries.dims(),
                keys.dims(),
                "the heads of the keys must divide those of the queries",
            ));
        }
        // The heads become `[shared, run]`, and then the keys and values simply broadcast.
        let mut split = [const { None }; 5];
        for (i, x) in operands.into_iter().enumerate().filter_map(|(i, x)| Some((i, x?))) {
            let (outer, matrix) = (&x.dims()[..x.rank().saturating_sub(3)], &x.dims()[x.rank().saturating_sub(2)..]);
            let pair = if heads(x) == all { [shared, all / shared] } else { [heads(x), 1] };
            if i > 2 && ![1, all].contains(&heads(x)) {
                return Err(Error::incompatible(
                    OP,
                    queries.dims(),
                    x.dims(),
                    "a mask or bias has one head, or those of the queries",
                ));
            }
            split[i] = Some(if x.rank() < 3 { x.clone() } else { x.reshape(OP, &[outer, &pair, matrix].concat())? });
        }
        let mixed = run(split.each_ref().map(Option::as_ref))?;
        let (outer, inner) = mixed.dims().split_at(mixed.rank() - 4);
        mixed.reshape(OP, &[outer, &[all], &inner[2..]].concat())
    }
}

/// The size of axis -3, or 1 if there is none.
fn heads(x: &Value) -> usize {
    x.rank().checked_sub(3).map_or(1, |axis| x.dims()[axis])
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `softmax(self * keys^T * scale) * values`, for queries `[.., l, d]`, keys `[.., s, d]` and values
        /// `[.., s, e]`, whose batch axes broadcast to those of the queries. No scores are stored, in either pass, except
        /// for a second derivative, on the CPU where an operand is not finite, and on a GPU for `f64` or widths above 128.
        #[doc = example!(
            "let (zeros, values) = (dev.zeros::<Rank2<2, 4>, f32>(), dev.tensor([[2.0], [6.0]]));"
            "let causal = shapewise::ops::AttentionOptions::causal();"
            "assert_eq!(zeros.attention(&zeros, &values, &causal).array(), [[2.0], [4.0]]);"
        )]
        fn attention | try_attention[K: Matrices, V: Matrices](
            &self, keys: &Tensor<K, E, D, T>, values: &Tensor<V, E, D, T>, options: &AttentionOptions<D>,
        ) -> Tensor<Stacked<S::Batch, S::Rows, V::Cols>, E, D, T>
        where [S: Matrices<Cols: SameDim<K::Cols>>, K::Rows: SameDim<V::Rows>, E: Float] {
            let sizes = <Stacked<S::Batch, S::Rows, V::Cols>>::SIZES;
            options.attend(0, [&self.value, &keys.value, &values.value], None).and_then(|mixed| mixed.having_sizes(OP, sizes))
        }

        /// [`attention`](Self::attention) with a `bias` on the scores, which broadcasts to `[.., l, s]`. A bias of `-inf`
        /// hides its key.
        #[doc = example!(
            "let (zeros, values) = (dev.zeros::<Rank2<2, 4>, f32>(), dev.tensor([[2.0], [6.0]]));"
            "let bias = dev.tensor([f32::NEG_INFINITY, 0.0]);"
            "assert_eq!(zeros.attention_biased(&zeros, &values, &bias, &Default::default()).array(), [[6.0], [6.0]]);"
        )]
        fn attention_biased | try_attention_biased[K: Matrices, V: Matrices, B: Shape, U](
            &self, keys: &Tensor<K, E, D, T>, values: &Tensor<V, E, D, T>, bias: &Tensor<B, E, D, U>, options: &AttentionOptions<D>,
        ) -> Tensor<Stacked<S::Batch, S::Rows, V::Cols>, E, D, Merged<T, U>>
        where [S: Matrices<Cols: SameDim<K::Cols>>, K::Rows: SameDim<V::Rows>, E: Float, T: Merge<U>] {
            let (sizes, operands) = (<Stacked<S::Batch, S::Rows, V::Cols>>::SIZES, [&self.value, &keys.value, &values.value]);
            options.attend(0, operands, Some(&bias.value)).and_then(|mixed| mixed.having_sizes(OP, sizes))
        }
    }
}
