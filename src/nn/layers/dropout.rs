//! Zeroing elements at random.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::nn::{Forward, Mode, Module, ToDevice, ToDtype};
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example, random};

/// In training mode, zeroes each element with a probability, and scales the rest to keep the mean. It uses the random
/// generator of its input's device. In evaluation mode it does nothing.
#[doc = example!(
    "let (mut dropout, x) = (shapewise::nn::Dropout::new(0.5), dev.ones::<Rank1<100>, f32>());"
    "let y = dropout.forward(x.clone());"
    "assert_eq!((y.min().item(), y.max().item()), (0.0, 2.0));"
    "dropout.eval();"
    "assert_eq!(dropout.forward(x.clone()), x);"
)]
#[derive(Clone, Debug, Module, ToDevice, ToDtype)]
pub struct Dropout {
    /// From 0 to 1.
    pub probability: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer in training mode.
    pub fn new(probability: f64) -> Self {
        Self { probability, mode: Mode::default() }
    }

    /// The probability in training mode, and otherwise 0.
    pub(super) fn in_effect(&self) -> f64 {
        if self.mode.is_training() { self.probability } else { 0.0 }
    }

    pub(super) fn drop_from(&self, mut x: Value) -> Result<Value> {
        let (op, p) = ("Dropout", self.probability);
        Error::require_fraction(op, "probability", p)?;
        if !self.mode.is_training() || p == 0.0 {
            return Ok(x);
        }
        // The mask is made from uniform numbers, which a GPU can draw without the host.
        let draws = random::draw_uniform(x.backend(), x.dims(), Kind::F32)?;
        let dropped = Elementwise::mask(op, expr!(|draw, p| draw.less(p).0), Kind::F32)
            .run(&mut [(&Value::from(draws)).into(), p.into()])?;
        let scale = if p < 1.0 { (1.0 - p).recip() } else { 0.0 };
        let formula = Elementwise::new(op, expr!(|x, dropped, scale| Cond(dropped).choose(0, x * scale)), x.kind());
        formula.run(&mut [Arg::Spare(&mut x), (&dropped).into(), scale.into()])
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for Dropout {
    type Output = Tensor<S, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        self.drop_from(x.value).map(Tensor::new)
    }
}
