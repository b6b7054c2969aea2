//! The first values of a parameter or a buffer.
use crate::autodiff::{Arg, Because, Elementwise, Spec, Value};
use crate::device::{Array, Backend, RandomState};
use crate::dtype::Number;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::tensor::random;

const OP: &str = "Init";

/// How a parameter starts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This number everywhere.
    Constant(f64),
    /// Evenly between minus and plus this bound.
    Uniform(f64),
    /// Normal, with mean 0 and this standard deviation.
    Normal(f64),
}

impl Init {
    /// PyTorch's default for a layer whose outputs each read `inputs` numbers.
    pub fn for_fan_in(inputs: usize) -> Self {
        Self::Uniform(if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() })
    }

    pub(super) fn draw(self, seed: RandomState, backend: &Backend, Spec { dims, kind }: Spec) -> Result<Array> {
        let mut generator = seed.generator();
        let (unit, scale, shift) = match self {
            Self::Constant(value) => return Array::full(OP, backend, &dims, kind, Number::Float(value)),
            Self::Uniform(bound) => {
                Error::require_not_negative(OP, "bound", bound)?;
                (random::uniform(&mut generator, backend, &dims, kind.compute())?, 2.0 * bound, -bound)
            }
            Self::Normal(std) => {
                Error::require_not_negative(OP, "standard deviation", std)?;
                (random::normal(&mut generator, backend, &dims, kind.compute())?, std, 0.0)
            }
        };
        let stretch = Elementwise::new(OP, expr!(|unit, scale, shift| unit * scale + shift), kind);
        let values = stretch.run(&mut [Arg::Spare(&mut Value::from(unit)), scale.into(), shift.into()])?;
        Ok(values.into_array(Because::NoHistory))
    }
}
