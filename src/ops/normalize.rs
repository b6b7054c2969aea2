//! Layer and RMS normalization. Half types compute in `f32` and round once.
use super::reduction::Reduction;
use super::{Arg, Call, Center, Elementwise, Op, Spec, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::AxisSet;
use crate::shape::{Broadcast, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// Normalizes over the last `axes` axes.
pub(crate) fn layer_norm(
    x: &Value,
    axes: usize,
    weight: Option<&Value>,
    bias: Option<&Value>,
    eps: f64,
) -> Result<Value> {
    Call::new("layer_norm", &mut [x.into(), weight.into(), bias.into()]).run(LayerNorm { axes, eps }).map(|[y]| y)
}

/// Normalizes over the last `axes` axes.
pub(crate) fn rms_norm(x: &Value, axes: usize, weight: Option<&Value>, eps: f64) -> Result<Value> {
    Call::new("rms_norm", &mut [x.into(), weight.into()]).run(RmsNorm { axes, eps }).map(|[y]| y)
}

/// The last `count` axes of the first operand. Each other operand must have their sizes.
fn last_axes(call: &Call, count: usize) -> Result<AxisSet> {
    let (op, x) = (call.name, call.operand(0));
    let Some(first) = x.rank().checked_sub(count) else {
        return Err(Error::invalid_shape(op, x.dims(), format!("it has no last {count} axes to normalize")));
    };
    if let Some(odd) = call.operands().skip(1).find(|parameter| parameter.dims()[..] != x.dims()[first..]) {
        let rule = "a weight or bias must have the last sizes of the input";
        return Err(Error::incompatible(op, x.dims(), odd.dims(), rule));
    }
    Ok((first..x.rank()).collect())
}

/// Its operands are the input, an optional weight and an optional bias.
#[derive(Debug)]
struct LayerNorm {
    axes: usize,
    eps: f64,
}

impl Op for LayerNorm {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Error::require_not_negative(call.name, "eps", self.eps)?;
        last_axes(call, self.axes).map(|_| [call.operand(0).spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x) = (call.name, call.operand(0));
        let over = Reduction { op, x, axes: last_axes(call, self.axes)? };
        let spread = over.spread(Center::Mean, self.eps, x.kind().compute())?;
        let scale = spread.inverse(self.eps)?;
        let formula = expr!(|x, rough, rest, scale, weight, bias| (x - rough - rest) * scale * weight + bias);
        let (weight, bias) = (call.optional(1).map_or(1.0.into(), Arg::Shared), call.optional(2).into());
        let args =
            &mut [(&spread.x).into(), (&spread.rough).into(), (&spread.rest).into(), (&scale).into(), weight, bias];
        Ok(Some([Elementwise::new(op, formula, x.kind()).run(args)?]))
    }
}

/// Its operands are the input and an optional weight.
#[derive(Debug)]
struct RmsNorm {
    axes: usize,
    eps: f64,
}

impl Op for RmsNorm {
    const COMPOSITE: bool = true;

    fn name(&self) -> &'static str {
        "rms_norm"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Error::require_not_negative(call.name, "eps", self.eps)?;
        last_axes(call, self.axes).map(|_| [call.operand(0).spec()])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, kind) = (call.name, call.operand(0).kind());
        let over = Reduction { op, x: call.operand(0), axes: last_axes(call, self.axes)? };
        let spread = over.spread(Center::Zero, self.eps, kind.compute())?;
        let scale = spread.inverse(self.eps)?;
        let args = &mut [(&spread.x).into(), (&scale).into(), call.optional(1).map_or(1.0.into(), Arg::Shared)];
        Ok(Some([Elementwise::new(op, expr!(|x, scale, weight| x * scale * weight), kind).run(args)?]))
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `(x - mean) / sqrt(variance + eps)` over the last `axes` axes, with the biased variance.
        #[doc = example!("assert_eq!(dev.tensor([[1.0, 5.0]]).layer_norm(1, 0.0).array(), [[-1.0, 1.0]]);")]
        fn layer_norm | try_layer_norm(&self, axes: usize, eps: f64) -> Self where [E: Float] {
            layer_norm(&self.value, axes, None, None, eps)
        }

        /// [`layer_norm`](Self::layer_norm) over as many axes as `weight` has, times `weight`, plus `bias`.
        #[doc = example!(
            "let (weight, bias) = (dev.tensor([2.0, 2.0]), dev.tensor([0.0, 1.0]));"
            "assert_eq!(dev.tensor([[1.0, 5.0]]).layer_norm_affine(&weight, &bias, 0.0).array(), [[-2.0, 3.0]]);"
        )]
        fn layer_norm_affine | try_layer_norm_affine[R, U](&self, weight: &Tensor<R, E, D, U>, bias: &Tensor<R, E, D, U>, eps: f64)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            layer_norm(&self.value, weight.value.rank(), Some(&weight.value), Some(&bias.value), eps)
        }

        /// `x / sqrt(mean(x^2) + eps)` over the last `axes` axes.
        #[doc = example!("assert_eq!(dev.tensor([[-4.0, 4.0]]).rms_norm(1, 0.0).array(), [[-1.0, 1.0]]);")]
        fn rms_norm | try_rms_norm(&self, axes: usize, eps: f64) -> Self where [E: Float] {
            rms_norm(&self.value, axes, None, eps)
        }

        /// [`rms_norm`](Self::rms_norm) over as many axes as `weight` has, times `weight`.
        #[doc = example!(
            "let weight = dev.tensor([2.0, 3.0]);"
            "assert_eq!(dev.tensor([[-4.0, 4.0]]).rms_norm_affine(&weight, 0.0).array(), [[-2.0, 3.0]]);"
        )]
        fn rms_norm_affine | try_rms_norm_affine[R, U](&self, weight: &Tensor<R, E, D, U>, eps: f64)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            rms_norm(&self.value, weight.value.rank(), Some(&weight.value), eps)
        }
    }
}
