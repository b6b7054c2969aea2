//! Losses. Each is a mean, and none broadcasts: a target of another shape is a mistake far more often than not.
use crate::autodiff::{Arg, Call, Elementwise, Op, Spec, Value, apply};
use crate::device::Device;
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::kernel::{BinaryOp, Var, expr};
use crate::ops::reduce::reduction::Reduction;
use crate::shape::dims::{self, Dims};
use crate::shape::{Axis, Logits, Rank0, SameShape, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// `-t ln(sigmoid(x)) - (1 - t) ln(1 - sigmoid(x))`, with no logarithm of a saturated probability.
struct BinaryCrossEntropy;

impl BinaryOp for BinaryCrossEntropy {
    const NAME: &str = "bce_with_logits";
    fn formula<'g>(&self, x: Var<'g>, target: Var<'g>) -> Var<'g> {
        // A logit that agrees with a target of exactly 0 or 1 adds no linear term, even if it is infinite.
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
    L1,
    Huber { delta: f64 },
    KlDiv,
    SoftCrossEntropy,
}

impl MeanLoss {
    /// Whether the terms of a row, along the last axis, are summed before the mean is taken.
    fn sums_rows(&self) -> bool {
        matches!(self, Self::KlDiv | Self::SoftCrossEntropy)
    }
}

impl Op for MeanLoss {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        match self {
            Self::Mse => "mse",
            Self::BceWithLogits => "bce_with_logits",
            Self::L1 => "l1",
            Self::Huber { .. } => "huber",
            Self::KlDiv => "kl_div",
            Self::SoftCrossEntropy => "soft_cross_entropy",
        }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (x, target) = (call.operand(0), call.operand(1));
        if x.dims() != target.dims() {
            return Err(Error::incompatible(call.name, x.dims(), target.dims(), "the target must have the same shape"));
        }
        if self.sums_rows() {
            dims::axis(call.name, x.dims(), -1)?;
        }
        if let Self::Huber { delta } = *self
            && !(delta > 0.0 && delta.is_finite())
        {
            return Err(Error::argument(call.name, format!("delta is {delta}; it must be positive and finite")));
        }
        Ok([x.spec().with_dims(Dims::default())])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x, target) = (call.name, call.operand(0), call.operand(1));
        let kind = x.kind();
        let x = &if let Self::SoftCrossEntropy = self { x.widened(op)?.softmax(op, -1, true)? } else { x.clone() };
        let counted = Reduction { op, x, axes: (0..x.rank() - usize::from(self.sums_rows())).collect() };
        let mean = counted.mean_of_terms(|kind, factor| {
            let (formula, numbers) = match *self {
                // The factor comes before the difference and the square, which may overflow where the mean does not.
                Self::Mse => (expr!(|x, target, factor| ((x - target) * factor).square()), vec![factor.sqrt()]),
                Self::BceWithLogits => {
                    (expr!(|x, target, factor| x.apply_with(target, BinaryCrossEntropy) * factor), vec![factor])
                }
                Self::L1 => (expr!(|x, target, factor| (x * factor - target * factor).abs()), vec![factor]),
                Self::Huber { delta } => {
                    let term = expr!(|x, target, root, delta| huber(x * root - target * root, delta * root));
                    (term, vec![factor.sqrt(), delta])
                }
                Self::KlDiv => (expr!(|log_q, p, factor| divergence(log_q, p) * factor), vec![factor]),
                Self::SoftCrossEntropy => (expr!(|log_q, p, factor| neg_log_term(log_q, p) * factor), vec![factor]),
            };
            let args: Vec<Arg> =
                [x.into(), target.into()].into_iter().chain(numbers.into_iter().map(Arg::from)).collect();
            Elementwise::new(op, formula, kind).summed(&args, (0..x.rank()).collect())
        })?;
        Ok(Some([mean.reshape(op, &[])?.cast(op, kind)?]))
    }
}

fn huber<'g>(error: Var<'g>, delta: Var<'g>) -> Var<'g> {
    let is_far = error.abs().greater(delta);
    is_far.choose(delta * (error.abs() - delta * 0.5), is_far.choose(0, error).square() * 0.5)
}

/// `-p ln q`. A class that cannot occur adds nothing, even where `q` is 0 too.
fn neg_log_term<'g>(log_q: Var<'g>, p: Var<'g>) -> Var<'g> {
    -p * (p.equal(0) & log_q.is_inf()).choose(0, log_q)
}

/// `p ln(p / q)`, which is 0 where `p` is.
fn divergence<'g>(log_q: Var<'g>, p: Var<'g>) -> Var<'g> {
    let is_absent = p.equal(0);
    p * (is_absent.choose(1, p).ln() - is_absent.choose(0, log_q))
}

pub(super) fn require_a_class_per_row(op: &'static str, logits: &Value, classes: &Value) -> Result<()> {
    if logits.dims().split_last().is_none_or(|(_, rows)| *rows != classes.dims()[..]) {
        return Err(Error::incompatible(op, logits.dims(), classes.dims(), "it needs logits [.., c] and classes [..]"));
    }
    Ok(())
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
        require_a_class_per_row(call.name, logits, classes)?;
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
        /// [`cross_entropy_with`](Self::cross_entropy_with) can ignore padding, weigh classes and smooth labels.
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
        where [S: SameShape<R>, E: Float, T: Merge<U>] {
            apply(MeanLoss::Mse, [&self.value, &target.value])
        }

        /// The mean binary cross-entropy of these logits against target probabilities of the same sizes.
        #[doc = example!("assert_eq!(dev.tensor([200.0f32, -200.0]).bce_with_logits(&dev.tensor([0.0, 0.0])).item(), 100.0);")]
        fn bce_with_logits | try_bce_with_logits[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: SameShape<R>, E: Float, T: Merge<U>] {
            apply(MeanLoss::BceWithLogits, [&self.value, &target.value])
        }

        /// The mean absolute difference from a target of the same sizes.
        #[doc(alias = "mae")]
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0]).l1(&dev.tensor([1.0, 5.0])).item(), 1.5);")]
        fn l1 | try_l1[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: SameShape<R>, E: Float, T: Merge<U>] {
            apply(MeanLoss::L1, [&self.value, &target.value])
        }

        /// The mean Huber loss: half the squared difference up to `delta`, and a straight line beyond. Divided by
        /// `delta`, it is PyTorch's `smooth_l1_loss`.
        #[doc(alias = "smooth_l1")]
        #[doc = example!("assert_eq!(dev.tensor([0.0, 0.0]).huber(&dev.tensor([1.0, 4.0]), 2.0).item(), (0.5 + 6.0) / 2.0);")]
        fn huber | try_huber[R: Shape, U](&self, target: &Tensor<R, E, D, U>, delta: f64) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: SameShape<R>, E: Float, T: Merge<U>] {
            apply(MeanLoss::Huber { delta }, [&self.value, &target.value])
        }

        /// The Kullback-Leibler divergence of these log-probabilities from target probabilities: the mean over rows of
        /// `sum(target * (ln(target) - self))` along the last axis. For a matrix that is PyTorch's `batchmean`.
        #[doc = example!("assert_eq!(dev.tensor([[0.5, 0.5]]).ln().kl_div(&dev.tensor([[1.0, 0.0]])).item(), std::f64::consts::LN_2);")]
        fn kl_div | try_kl_div[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: SameShape<R> + Axis<-1>, E: Float, T: Merge<U>] {
            apply(MeanLoss::KlDiv, [&self.value, &target.value])
        }

        /// [`cross_entropy`](Self::cross_entropy) against a probability for each class, as for mixup or distillation.
        #[doc = example!("assert_eq!(dev.tensor([[0.0, 900.0]]).soft_cross_entropy(&dev.tensor([[0.5, 0.5]])).item(), 450.0);")]
        fn soft_cross_entropy | try_soft_cross_entropy[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: SameShape<R> + Axis<-1>, E: Float, T: Merge<U>] {
            apply(MeanLoss::SoftCrossEntropy, [&self.value, &target.value])
        }
    }
}
