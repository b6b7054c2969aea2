//! Scaled dot-product attention.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::{Cpu, Device, Fold};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::shape::dims::AxisSet;
use crate::shape::{DynShape, Matrices, SameDim, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "attention";

/// Which keys each query sees. A query that sees none gives zeros, and has no gradient.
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
}

impl<D: Device> Default for AttentionOptions<D> {
    fn default() -> Self {
        Self { causal: false, mask: None, scale: None }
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

    /// For queries that follow `earlier` others.
    pub(crate) fn erased(&self, earlier: usize) -> Attention<'_> {
        Attention {
            diagonal: self.causal.then_some(earlier),
            mask: self.mask.as_ref().map(|mask| &mask.value),
            scale: self.scale,
        }
    }
}

pub(crate) struct Attention<'a> {
    /// Query `i` sees keys `j <= i + diagonal`.
    diagonal: Option<usize>,
    mask: Option<&'a Value>,
    scale: Option<f64>,
}

impl Attention<'_> {
    pub(crate) fn run(&self, queries: &Value, keys: &Value, values: &Value) -> Result<Value> {
        let last_two = |x: &Value| x.require_matrices(OP).map(|x| (x.dims()[x.rank() - 2], x.dims()[x.rank() - 1]));
        let ((rows, width), (cols, key_width), (value_rows, _)) =
            (last_two(queries)?, last_two(keys)?, last_two(values)?);
        if width != key_width {
            return Err(Error::incompatible(
                OP,
                queries.dims(),
                keys.dims(),
                "queries and keys must have the same last size",
            ));
        }
        if cols != value_rows {
            return Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key"));
        }
        let (wide, scale) = (queries.kind().compute(), self.scale.unwrap_or((width.max(1) as f64).sqrt().recip()));
        let mut scores = queries.matmul(OP, &keys.t(), wide)?;
        if let Some(mask) = self.mask.filter(|mask| !mask.array.layout().stretches_to(scores.dims())) {
            return Err(Error::incompatible(OP, scores.dims(), mask.dims(), "the mask must broadcast to the scores"));
        }
        let diagonal = self.diagonal.filter(|&diagonal| diagonal + 1 < cols);
        let causal = diagonal.map(|diagonal| queries.lower_mask(OP, rows, cols, diagonal as i64)).transpose()?;
        let mask = match (causal, self.mask) {
            (Some(causal), Some(mask)) => {
                Some(Elementwise::mask(OP, expr!(|a, b| (Cond(a) & Cond(b)).0), Kind::Bool).of([&causal, mask])?)
            }
            (causal, mask) => causal.or(mask.cloned()),
        };
        let Some(mask) = mask else {
            let scores = Elementwise::new(OP, expr!(|scores, scale| scores * scale), wide)
                .run(&mut [Arg::Spare(&mut scores), scale.into()])?;
            return scores.softmax(OP, -1, false)?.matmul(OP, values, queries.kind());
        };

        // A row of only -inf would make the softmax, and then every gradient, NaN.
        let keys_axis = mask.rank().checked_sub(1).map(AxisSet::one).unwrap_or_default();
        let sees = Value::from(mask.array.reduced(OP, keys_axis, Fold::Max, Kind::Bool)?);
        let masked = expr!(
            |scores, scale, mask, sees| Cond(mask).choose(scores * scale, Cond(sees).choose(f64::NEG_INFINITY, 0))
        );
        let scores = Elementwise::new(OP, masked, wide).run(&mut [
            Arg::Spare(&mut scores),
            scale.into(),
            (&mask).into(),
            (&sees).into(),
        ])?;
        let mut mixed = scores.softmax(OP, -1, false)?.matmul(OP, values, wide)?;
        super::compare::choice(OP, queries.kind()).run(&mut [(&sees).into(), Arg::Spare(&mut mixed), 0.0.into()])
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `softmax(self * keys^T * scale) * values`, for queries `[.., l, d]`, keys `[.., s, d]` and values
        /// `[.., s, e]`, whose batch axes broadcast to those of the queries.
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
            options.erased(0).run(&self.value, &keys.value, &values.value).and_then(|mixed| mixed.having_sizes(OP, sizes))
        }
    }
}
