//! Drawing classes from logits.
use super::cumsum::cumsum;
use super::reduction::Reduction;
use super::sort::{Order, first_sorted};
use crate::autodiff::{Batch, Because, Call, Elementwise, Op, Spec, Value, apply};
use crate::device::{Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::AxisSet;
use crate::shape::{Axis, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, random, twins};

const OP: &str = "categorical";

/// How [`Tensor::categorical_with`] narrows the choice. As in transformers, the temperature comes first, then top-k,
/// then top-p.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct SamplingOptions {
    /// What the logits are divided by; by default 1. At 0 the likeliest class is taken.
    pub temperature: f64,
    /// How many of the likeliest classes are kept; by default all. Of equal ones, the first are kept.
    pub top_k: Option<usize>,
    /// Keeps the fewest likeliest classes whose probabilities add up to this, and at least one; by default 1.
    pub top_p: f64,
}

impl Default for SamplingOptions {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None, top_p: 1.0 }
    }
}

impl SamplingOptions {
    /// With this [`temperature`](Self#structfield.temperature).
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// With this [`top_k`](Self#structfield.top_k).
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k: Some(top_k), ..self }
    }

    /// With this [`top_p`](Self#structfield.top_p).
    pub fn top_p(self, top_p: f64) -> Self {
        Self { top_p, ..self }
    }

    fn draw(self, logits: &Value) -> Result<Value> {
        let Self { temperature, top_k, top_p } = self;
        Error::require_not_negative(OP, "temperature", temperature)?;
        if top_k == Some(0) {
            return Err(Error::argument(OP, "top_k is 0; it must keep at least one class"));
        }
        if !(0.0..=1.0).contains(&top_p) {
            return Err(Error::argument(OP, format!("top_p is {top_p}; it must be from 0 to 1")));
        }
        let (temperature, top_k) = if temperature == 0.0 { (1.0, Some(1)) } else { (temperature, top_k) };
        let classes = logits.dims().last().copied().unwrap_or(0);
        let count = top_k.unwrap_or(classes).min(classes);
        if classes == 0 || (count == classes && top_p == 1.0) {
            return apply(Categorical { temperature }, [logits]);
        }
        let [mut kept, positions] =
            first_sorted(OP, &logits.detached(Because::Discrete), -1, Some(count), Order::Descending)?;
        if top_p < 1.0 {
            kept = nucleus(&kept, temperature, top_p)?;
        }
        let (place, last) = (apply(Categorical { temperature }, [&kept])?, logits.rank() - 1);
        positions.gathered(OP, last, place.unsqueeze(OP, -1)?.array(Because::Discrete))?.without(OP, AxisSet::one(last))
    }
}

/// Logits in descending order, with `-inf` for each whose predecessors already reach the probability `top_p`.
fn nucleus(sorted: &Value, temperature: f64, top_p: f64) -> Result<Value> {
    let largest = sorted.narrowed(OP, sorted.rank() - 1, 0, 1);
    let tempered = Elementwise::new(OP, expr!(|x, largest, temperature| (x - largest) / temperature), Kind::F64);
    let probabilities =
        tempered.run(&mut [sorted.into(), (&largest).into(), temperature.into()])?.softmax(OP, -1, false)?;
    let totals = cumsum(&probabilities, -1)?;
    let cut = expr!(|x, own, total, top_p| {
        let before = total - own;
        (before.greater_equal(top_p) & before.greater(0)).choose(f64::NEG_INFINITY, x)
    });
    let args = &mut [sorted.into(), (&probabilities).into(), (&totals).into(), top_p.into()];
    Elementwise::new(OP, cut, Kind::F64).run(args)
}

#[derive(Debug)]
struct Categorical {
    temperature: f64,
}

impl Op for Categorical {
    const RANDOM: bool = true;

    fn name(&self) -> &'static str {
        OP
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        let axes = AxisSet::of(OP, x.dims(), Some(&[-1]))?;
        Reduction { op: OP, x, axes }.require_elements()?;
        Ok([Spec { dims: x.dims().without(axes), kind: Kind::I64 }])
    }

    /// The Gumbel-max trick: with Gumbel noise added, the argmax is distributed as the softmax.
    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let x = call.operand(0);
        let max = x.array(Because::Discrete).reduced(OP, AxisSet::one(x.rank() - 1), ReduceOp::Max, x.kind())?;
        if let Some((row, wrong)) = max.to_vec::<f64>(OP)?.into_iter().enumerate().find(|(_, max)| !max.is_finite()) {
            return Err(Error::argument(OP, format!("the largest logit of row {row} is {wrong}; it must be finite")));
        }
        let draws = x.backend().with_generator(|from| random::uniform(from, x.backend(), x.dims(), Kind::F64))?;
        // A draw of 0 would turn its logit into -inf, and tie it with the classes that must never be picked.
        let noisy =
            expr!(|x, max, temperature, draw| (x - max) / temperature - (-draw.maximum(f64::MIN_POSITIVE).ln()).ln());
        let (max, draws) = (Value::from(max), Value::from(draws));
        let args = &mut [x.into(), (&max).into(), self.temperature.into(), (&draws).into()];
        let noisy = Elementwise::new(OP, noisy, Kind::F64).run(args)?;
        Ok(Some([noisy.array(Because::Discrete).arg_extreme(OP, ReduceOp::Max)?.into()]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { ..*self })
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Draws a class for each row of these logits, with the probabilities of their softmax along the last axis.
        /// Take `ln()` of probabilities. A logit of `-inf` is never drawn; a row with NaN or `inf`, or with only
        /// `-inf`, is an error. The draws follow the device's seed.
        #[doc(alias = "multinomial")]
        #[doc = example!(
            "let probabilities = dev.tensor([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]);"
            "assert_eq!(probabilities.ln().categorical().array(), [1, 2]);"
        )]
        fn categorical | try_categorical(&self) -> Tensor<S::Removed, i64, D> where [S: Axis<-1>, E: Float] {
            apply(Categorical { temperature: 1.0 }, [&self.value])
        }

        /// [`categorical`](Self::categorical) with a temperature, and among the likeliest classes alone.
        #[doc(alias = "top_p", alias = "top_k", alias = "nucleus")]
        #[doc = example!(
            "use shapewise::ops::SamplingOptions;"
            ""
            "let logits = dev.tensor([0.1, 0.6, 0.3]).ln();"
            "assert_eq!(logits.categorical_with(SamplingOptions::default().top_p(0.5)).item(), 1);"
            "assert_ne!(logits.categorical_with(SamplingOptions::default().temperature(9.0).top_k(2)).item(), 0);"
        )]
        fn categorical_with | try_categorical_with(&self, options: SamplingOptions) -> Tensor<S::Removed, i64, D>
        where [S: Axis<-1>, E: Float] {
            options.draw(&self.value)
        }
    }
}
