//! Drawing classes from logits.
use super::reduction::Reduction;
use super::{Batch, Call, Elementwise, Op, Spec, Value, apply};
use crate::device::{Device, ReduceOp};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::AxisSet;
use crate::shape::{Axis, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, random, twins};

const OP: &str = "categorical";

#[derive(Debug)]
struct Categorical;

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

    /// With Gumbel noise added, each logit is the largest with just its softmax probability.
    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let x = call.operand(0);
        let max = x.array.reduced(OP, AxisSet::one(x.rank() - 1), ReduceOp::Max, x.kind())?;
        if let Some((row, odd)) = max.to_vec::<f64>(OP)?.into_iter().enumerate().find(|(_, max)| !max.is_finite()) {
            return Err(Error::argument(OP, format!("the largest logit of row {row} is {odd}; it must be finite")));
        }
        let draws = x.backend().with_generator(|from| random::uniform(from, x.backend(), x.dims(), Kind::F64))?;
        // A draw of 0 would sink its logit to -inf, level with those that must never be picked.
        let noisy = expr!(|x, max, draw| x - max - (-draw.maximum(f64::MIN_POSITIVE).ln()).ln());
        let noisy = Elementwise::new(OP, noisy, Kind::F64).of([x, &max.into(), &draws.into()])?;
        Ok(Some([noisy.array.arg_extreme(OP, ReduceOp::Max)?.into()]))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self)
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Draws a class for each row of these logits, with the probabilities of their softmax along the last axis.
        /// Divide by a temperature first, and take `ln()` of probabilities. A logit of `-inf` is never drawn; a row
        /// with NaN or `inf`, or with nothing else, is an error. The device's seed repeats the draws.
        #[doc(alias = "multinomial")]
        #[doc = example!(
            "let probabilities = dev.tensor([[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]);"
            "assert_eq!(probabilities.ln().categorical().array(), [1, 2]);"
        )]
        fn categorical | try_categorical(&self) -> Tensor<S::Removed, i64, D> where [S: Axis<-1>, E: Float] {
            apply(Categorical, [&self.value])
        }
    }
}
