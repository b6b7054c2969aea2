//! Losses. Each is a mean, and none broadcasts: a target of another shape is a mistake far more often than not.
use super::reduce::Reduction;
use crate::autodiff::{Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::kernel::{BinaryOp, SharedExpr, Var, expr};
use crate::shape::{Broadcast, Logits, Rank0, Shape, proofs};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// `-t ln(sigmoid(x)) - (1 - t) ln(1 - sigmoid(x))`, with no logarithm of a saturated probability.
struct BinaryCrossEntropy;

impl BinaryOp for BinaryCrossEntropy {
    const NAME: &str = "bce_with_logits";
    fn formula<'g>(&self, x: Var<'g>, target: Var<'g>) -> Var<'g> {
        x.maximum(0) - x * target + (-x.abs()).exp().ln_1p()
    }
    fn derivatives<'g>(&self, x: Var<'g>, target: Var<'g>, _: Var<'g>) -> [Var<'g>; 2] {
        [x.sigmoid() - target, -x]
    }
}

impl Value {
    fn mean_loss(&self, op: &'static str, target: &Self, formula: SharedExpr) -> Result<Self> {
        if self.dims() != target.dims() {
            return Err(Error::incompatible(op, self.dims(), target.dims(), "the target must have the same shape"));
        }
        Reduction::run(op, self, None, false, |over| {
            let total = Elementwise::new(op, formula, self.kind().compute())
                .summed(&[self.into(), target.into()], over.axes)?;
            over.divided(total, over.count(), self.kind())
        })
    }

    fn cross_entropy(&self, classes: &Self) -> Result<Self> {
        let op = "cross_entropy";
        let last = classes.rank();
        if self.rank() != last + 1 || classes.dims()[..] != self.dims()[..last] {
            return Err(Error::incompatible(
                op,
                self.dims(),
                classes.dims(),
                "it needs logits [.., c] and classes [..]",
            ));
        }
        let picked = self.widened(op)?.softmax(op, -1, true)?.gathered(op, last, &classes.unsqueeze(op, -1)?.array)?;
        Reduction::run(op, &picked, None, false, |over| {
            let total =
                Elementwise::new(op, expr!(|log_p| -log_p), picked.kind()).summed(&[over.x.into()], over.axes)?;
            over.divided(total, over.count(), self.kind())
        })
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
            self.value.cross_entropy(&classes.value)
        }

        /// The mean squared difference from a target of the same sizes.
        #[doc = example!("assert_eq!(dev.tensor([1.0, 2.0]).mse(&dev.tensor([1.0, 4.0])).item(), 2.0);")]
        fn mse | try_mse[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            const { assert!(proofs::may_agree(S::SIZES, R::SIZES, None), "the target must have the same shape") };
            self.value.mean_loss("mse", &target.value, expr!(|x, target| (x - target).square()))
        }

        /// The mean binary cross-entropy of these logits against target probabilities of the same sizes.
        #[doc = example!("assert_eq!(dev.tensor([200.0f32, -200.0]).bce_with_logits(&dev.tensor([0.0, 0.0])).item(), 100.0);")]
        fn bce_with_logits | try_bce_with_logits[R: Shape, U](&self, target: &Tensor<R, E, D, U>) -> Tensor<Rank0, E, D, Merged<T, U>>
        where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            const { assert!(proofs::may_agree(S::SIZES, R::SIZES, None), "the target must have the same shape") };
            self.value.mean_loss("bce_with_logits", &target.value, expr!(|x, target| x.apply_with(target, BinaryCrossEntropy)))
        }
    }
}
