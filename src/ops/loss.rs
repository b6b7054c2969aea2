//! Losses. Each is a mean, and none broadcasts: a target of another shape is a mistake far more often than not.
use super::reduction::Reduction;
use super::{Call, Elementwise, Op, Spec, Value, apply};
use crate::device::Device;
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::kernel::{BinaryOp, Var, expr};
use crate::shape::dims::Dims;
use crate::shape::{Broadcast, Logits, Rank0, Shape, proofs};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// `-t ln(sigmoid(x)) - (1 - t) ln(1 - sigmoid(x))`, with no logarithm of a saturated probability.
struct BinaryCrossEntropy;

impl BinaryOp for BinaryCrossEntropy {
    const NAME: &str = "bce_with_logits";
    fn formula<'g>(&self, x: Var<'g>, target: Var<'g>) -> Var<'g> {
        // A logit on the side of a certain target costs nothing, even if it is infinite.
        let wrong_side = x.greater(0).choose(1.0 - target, target);
        wrong_side.equal(0).choose(0, x.abs() * wrong_side) + (-x.abs()).exp().ln_1p()
    }
    // Not sigmoid(x) - t alone, which cancels for a confident logit and a target of 1.
    fn derivatives<'g>(&self, x: Var<'g>, target: Var<'g>, _: Var<'g>) -> [Var<'g>; 2] {
        let tail = x.greater(0).choose(-x, x).sigmoid();
        [x.greater(0).choose((1.0 - target) - tail, tail - target), -x]
    }
}

/// The mean of a formula of predictions and targets.
#[derive(Debug)]
enum MeanLoss {
    Mse,
    BceWithLogits,
}

impl Op for MeanLoss {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        match self {
            Self::Mse => "mse",
            Self::BceWithLogits => "bce_with_logits",
        }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (x, target) = (call.operand(0), call.operand(1));
        if x.dims() != target.dims() {
            return Err(Error::incompatible(call.name, x.dims(), target.dims(), "the target must have the same shape"));
        }
        Ok([x.spec().with_dims(Dims::default())])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x, target) = (call.name, call.operand(0), call.operand(1));
        let all = Reduction { op, x, axes: (0..x.rank()).collect() };
        let mean = all.mean_of_terms(|kind, factor| {
            let (formula, factor) = match self {
                // The factor comes before the square, which may overflow where the mean does not.
                Self::Mse => (expr!(|x, target, factor| ((x - target) * factor).square()), factor.sqrt()),
                Self::BceWithLogits => {
                    (expr!(|x, target, factor| x.apply_with(target, BinaryCrossEntropy) * factor), factor)
                }
            };
            Elementwise::new(op, formula, kind).summed(&[x.into(), target.into(), factor.into()], all.axes)
        })?;
        Ok(Some([mean.reshape(op, &[])?]))
    }
}

/// Its operands are logits `[.., c]` and classes `[..]`.
#[derive(Debug)]
struct CrossEntropy;

impl Op for CrossEntropy {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (logits, classes) = (call.operand(0), call.operand(1));
        if logits.dims().split_last().is_none_or(|(_, rows)| *rows != classes.dims()[..]) {
            let rule = "it needs logits [.., c] and classes [..]";
            return Err(Error::incompatible(call.name, logits.dims(), classes.dims(), rule));
        }
        Ok([logits.spec().with_dims(Dims::default())])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, logits, classes) = (call.name, call.operand(0), call.operand(1));
        let picked = super::log_probability::log_probability(op, logits, &classes.unsqueeze(op, -1)?)?;
        let all = Reduction { op, x: &picked, axes: (0..picked.rank()).collect() };
        let mean = all.mean_of_terms(|kind, factor| {
            let losses = Elementwise::new(op, expr!(|log_p, factor| -log_p * factor), kind);
            losses.summed(&[all.x.into(), factor.into()], all.axes)
        })?;
        Ok(Some([mean.reshape(op, &[])?.cast(op, logits.kind())?]))
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The mean loss of these logits, `[.., c]`, against one class per row, `[..]`. The classes lie along the
        /// last axis, as in `[batch, length, vocabulary]`; PyTorch wants them along axis 1.
        #[doc = example!(
            "let logits = dev.tensor([[0.0, 0.0]]).traced();"
            "let loss = logits.cross_entropy(&dev.tensor([1i64]));"
            "assert_eq!(loss.item(), std::f64::consts::LN_2);"
            "assert_eq!(loss.backward().get(&logits).array(), [[0.5, -0.5]]);"
            "assert_eq!(dev.tensor([[[0.0, 900.0], [0.0, 900.0]]]).cross_entropy(&dev.tensor([[0, 1]])).item(), 450.0);"
        )]
        fn cross_entropy | try_cross_entropy[R](&self, classes: &Tensor<R, i64, D>) -> Tensor<Rank0, E, D, T>
        where [S: Logits<R>, E: Float] {
            apply(CrossEntropy, [&self.value, &classes.value])
        }

        /// The mean squared difference from a target of the same sizes.
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0]).mse(&dev.tensor([1.0, 4.0])).item(), 2.0);")]
        fn mse | try_mse[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            const { assert!(proofs::may_agree(S::SIZES, R::SIZES, None), "the target must have the same shape") };
            apply(MeanLoss::Mse, [&self.value, &target.value])
        }

        /// The mean binary cross-entropy of these logits against target probabilities of the same sizes.
        #[doc = example!("assert_eq!(dev.tensor([200.0f32, -200.0]).bce_with_logits(&dev.tensor([0.0, 0.0])).item(), 100.0);")]
        fn bce_with_logits | try_bce_with_logits[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            const { assert!(proofs::may_agree(S::SIZES, R::SIZES, None), "the target must have the same shape") };
            apply(MeanLoss::BceWithLogits, [&self.value, &target.value])
        }
    }
}
