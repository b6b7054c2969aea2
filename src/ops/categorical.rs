//! Drawing classes from logits.
use super::reduce::Reduction;
use crate::autodiff::{Elementwise, Value};
use crate::device::{Device, Fold};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::{Axis, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, random, twins};

const OP: &str = "categorical";

impl Value {
    /// With Gumbel noise added, each logit is the largest with just its softmax probability.
    fn categorical(&self) -> Result<Self> {
        Reduction::run(OP, &self.detached(), Some(&[-1]), false, |over| {
            over.require_elements()?;
            let Reduction { x, axes, .. } = over;
            let max = x.array.reduced(OP, axes, Fold::Max, x.kind())?;
            if let Some((row, odd)) = max.to_vec::<f64>(OP)?.into_iter().enumerate().find(|(_, max)| !max.is_finite()) {
                return Err(Error::argument(OP, format!("the largest logit of row {row} is {odd}; it must be finite")));
            }
            let draws = x.backend().with_generator(|from| random::uniform(from, x.backend(), x.dims(), Kind::F64))?;
            // A draw of 0 would sink its logit to -inf, level with those that must never be picked.
            let noisy = expr!(|x, max, draw| x - max - (-draw.maximum(f64::MIN_POSITIVE).ln()).ln());
            let noisy = Elementwise::new(OP, noisy, Kind::F64).of([x, &max.into(), &draws.into()])?;
            noisy.array.position(OP, Fold::Max).map(Self::from)
        })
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
            self.value.categorical()
        }
    }
}
