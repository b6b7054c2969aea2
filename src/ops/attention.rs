//! Scaled dot-product attention.
use super::index::lower_mask;
use super::{Arg, Call, Elementwise, Op, Spec, Value};
use crate::device::{Cpu, Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{DynShape, Matrices, SameDim, Shape, Stacked};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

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

    /// Attention with these options, for queries that follow `earlier` others.
    pub(crate) fn attend(&self, earlier: usize, queries: &Value, keys: &Value, values: &Value) -> Result<Value> {
        let attention = Attention { diagonal: self.causal.then_some(earlier), scale: self.scale };
        let mask = self.mask.as_ref().map(|mask| &mask.value);
        Call::new(OP, &mut [queries.into(), keys.into(), values.into(), mask.into()]).run(attention).map(|[y]| y)
    }
}

/// Its operands are the queries, the keys, the values and an optional mask.
#[derive(Debug)]
struct Attention {
    /// Query `i` sees keys `j <= i + diagonal`.
    diagonal: Option<usize>,
    scale: Option<f64>,
}

/// The batch axes, rows and columns.
fn matrices(x: &Value) -> Result<(&[usize], usize, usize)> {
    let &[ref batch @ .., rows, cols] = &x.require_matrices(OP)?.dims()[..] else { unreachable!("there are two axes") };
    Ok((batch, rows, cols))
}

impl Op for Attention {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        self.scale.map_or(Ok(()), |scale| Error::require_finite(OP, "scale", scale))?;
        let [queries, keys, values] = [0, 1, 2].map(|i| call.operand(i));
        let (query_batch, rows, width) = matrices(queries)?;
        let (key_batch, cols, key_width) = matrices(keys)?;
        let (value_batch, value_rows, value_width) = matrices(values)?;
        if width != key_width {
            let rule = "queries and keys must have the same last size";
            return Err(Error::incompatible(OP, queries.dims(), keys.dims(), rule));
        }
        if cols != value_rows {
            return Err(Error::incompatible(OP, keys.dims(), values.dims(), "there must be a value per key"));
        }
        let misfit =
            |other: &Value| Error::incompatible(OP, queries.dims(), other.dims(), "their batch axes must broadcast");
        let batch = dims::broadcast(OP, query_batch, key_batch).map_err(|_| misfit(keys))?;
        let scores: Dims = batch.iter().copied().chain([rows, cols]).collect();
        if let Some(mask) = call.optional(3).filter(|mask| !mask.array.layout().stretches_to(&scores)) {
            return Err(Error::incompatible(OP, &scores, mask.dims(), "the mask must broadcast to the scores"));
        }
        let batch = dims::broadcast(OP, &batch, value_batch).map_err(|_| misfit(values))?;
        Ok([queries.spec().with_dims(batch.iter().copied().chain([rows, value_width]).collect())])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let [queries, keys, values] = [0, 1, 2].map(|i| call.operand(i));
        let ((_, rows, width), (_, cols, _)) = (matrices(queries)?, matrices(keys)?);
        let (wide, scale) = (queries.kind().compute(), self.scale.unwrap_or((width.max(1) as f64).sqrt().recip()));
        let diagonal = self.diagonal.filter(|&diagonal| diagonal + 1 < cols);
        let causal = diagonal.map(|diagonal| lower_mask(OP, queries.backend(), rows, cols, diagonal as i64));
        let mask = match (causal.transpose()?, call.optional(3)) {
            (Some(causal), Some(mask)) => {
                Some(Elementwise::mask(OP, expr!(|a, b| (Cond(a) & Cond(b)).0), Kind::Bool).of([&causal, mask])?)
            }
            (causal, mask) => causal.or(mask.cloned()),
        };
        let Some(mask) = mask else {
            let mut scores = queries.matmul(OP, &keys.t(), wide)?;
            let scaled = Elementwise::new(OP, expr!(|scores, scale| scores * scale), wide);
            let scores = scaled.run(&mut [Arg::Spare(&mut scores), scale.into()])?;
            return Ok(Some([scores.softmax(OP, -1, false)?.matmul(OP, values, queries.kind())?]));
        };

        let keys_axis = mask.rank().checked_sub(1).map(AxisSet::one).unwrap_or_default();
        let sees = Value::from(mask.array.reduced(OP, keys_axis, ReduceOp::Max, Kind::Bool)?);
        let masked = Masked { mask, sees, scale, wide };
        let mut mixed = if are_moderate([queries, keys, values])? {
            masked.weights(queries.matmul(OP, &keys.t(), wide)?)?.matmul(OP, values, wide)?
        } else {
            masked.mix_carefully(queries, keys, values)?
        };
        let args = &mut [(&masked.sees).into(), Arg::Spare(&mut mixed), 0.0.into()];
        Ok(Some([super::compare::choice(OP, queries.kind()).run(args)?]))
    }
}

/// Whether all squares are finite. If so, whatever is masked out becomes 0 when it is multiplied by 0.
fn are_moderate(operands: [&Value; 3]) -> Result<bool> {
    let mut total = 0.0;
    for x in operands {
        let squares = Elementwise::new(OP, expr!(|x| x.square()), x.kind().compute());
        let squares = squares.summed(&[(&x.detached()).into()], (0..x.rank()).collect())?;
        total += squares.cast(OP, Kind::F64)?.array.to_vec::<f64>(OP)?[0];
    }
    Ok(total.is_finite())
}

/// The steps of attention under a mask.
struct Masked {
    mask: Value,
    /// Whether a query sees any key.
    sees: Value,
    scale: f64,
    wide: Kind,
}

impl Masked {
    fn weights(&self, mut scores: Value) -> Result<Value> {
        // A row of only -inf would make the softmax, and then every gradient, NaN.
        let masked = expr!(
            |scores, scale, mask, sees| Cond(mask).choose(scores * scale, Cond(sees).choose(f64::NEG_INFINITY, 0))
        );
        let args = &mut [Arg::Spare(&mut scores), self.scale.into(), (&self.mask).into(), (&self.sees).into()];
        Elementwise::new(OP, masked, self.wide).run(args)?.softmax(OP, -1, false)
    }

    /// Multiplies the finite elements alone, and then adds the others to just the queries that see them.
    fn mix_carefully(&self, queries: &Value, keys: &Value, values: &Value) -> Result<Value> {
        let wide = self.wide;
        let finite = |x: &Value| Elementwise::new(OP, expr!(|x| x.is_finite().choose(x, 0)), wide).of([x]);
        let scores = finite(queries)?.matmul(OP, &finite(keys)?.t(), wide)?;
        let raw = queries.detached().matmul(OP, &keys.detached().t(), wide)?;
        let restore = Elementwise::new(OP, expr!(|scores, raw| scores + raw.is_finite().choose(0, raw)), wide);
        let weights = self.weights(restore.of([&scores, &raw])?)?;
        let seen = Elementwise::new(OP, expr!(|mask, weights| Cond(mask).choose(weights, 0)), wide);
        let mixed = seen.of([&self.mask, &weights])?.matmul(OP, &finite(values)?, wide)?;

        // NaN counts as both infinities, whose sum it is.
        let mask = self.mask.cast(OP, wide)?.broadcast_to(OP, weights.dims())?;
        let count =
            |is_infinite| mask.matmul(OP, &Elementwise::new(OP, is_infinite, wide).of([&values.detached()])?, wide);
        let above = count(expr!(|v| (!v.less(f64::INFINITY)).0))?;
        let below = count(expr!(|v| (!v.greater(f64::NEG_INFINITY)).0))?;
        let restore = expr!(|mixed, above, below| {
            mixed + above.greater(0).choose(f64::INFINITY, 0) + below.greater(0).choose(f64::NEG_INFINITY, 0)
        });
        Elementwise::new(OP, restore, wide).of([&mixed, &above, &below])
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
            options.attend(0, &self.value, &keys.value, &values.value).and_then(|mixed| mixed.having_sizes(OP, sizes))
        }
    }
}
