//! Matrices of 8-bit weights, `[outputs, inputs]`, with a scale for each group of inputs.
use crate::autodiff::{Backward, Because, Call, Elementwise, Op, Saves, Spec, Value};
use crate::device::{Array, QUANTIZED_GROUP, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::vjp::give_summed;
use crate::ops::{Reduction, affine, require_linear_sizes};
use crate::shape::dims::AxisSet;

/// The number of scales that each output has.
pub(crate) fn scale_count(inputs: usize) -> usize {
    inputs.div_ceil(QUANTIZED_GROUP)
}

/// `[outputs, groups, group]`, with zeros after the last input.
fn grouped(op: &'static str, weights: &Value) -> Result<Value> {
    let [outputs, inputs] = [weights.dims()[0], weights.dims()[1]];
    let missing = scale_count(inputs) * QUANTIZED_GROUP - inputs;
    let whole =
        if missing == 0 { weights.clone() } else { weights.pad(op, &[[0, 0], [0, missing]], Number::Int(0))? };
    whole.reshape(op, &[outputs, scale_count(inputs), QUANTIZED_GROUP])
}

fn ungrouped(op: &'static str, groups: &Value, inputs: usize) -> Result<Value> {
    Ok(groups.reshape(op, &[groups.dims()[0], groups.dims()[1] * QUANTIZED_GROUP])?.narrowed(op, 1, 0, inputs))
}

/// Rounds `weights` to 8 bits, and returns them with their scales. The largest weight of each group becomes ±127.
pub(crate) fn quantize(op: &'static str, weights: &Value) -> Result<[Value; 2]> {
    let groups = grouped(op, &weights.detached(Because::Reattached))?;
    // For a weight near `f32::MAX` the scale could round up, and 127 times that would overflow.
    let size = expr!(|weight| {
        let scale = weight.abs() / 127.0;
        (scale * 127.0).is_inf().choose(scale * (1.0 - f32::EPSILON as f64), scale)
    });
    let sizes = Elementwise::new(op, size, Kind::F32).of([&groups])?;
    let scales = Reduction { op, x: &sizes, axes: AxisSet::one(2) }.extreme(ReduceOp::Max)?;
    drop(sizes);
    if !scales.array(Because::Reattached).to_vec::<f32>(op)?.iter().all(|scale| scale.is_finite()) {
        return Err(Error::argument(op, "a weight is infinite or NaN, and has no 8-bit form"));
    }
    let steps = expr!(|weight, scale| scale.equal(0).choose(0, (weight / scale).round()));
    let steps = Elementwise::new(op, steps, Kind::F32).of([&groups, &scales])?;
    Ok([ungrouped(op, &steps, weights.dims()[1])?.cast(op, Kind::I8)?, scales.without(op, AxisSet::one(2))?])
}

/// The weights as `f32`.
pub(crate) fn dequantize(op: &'static str, weights: &Value, scales: &Value) -> Result<Value> {
    let scaled = Elementwise::new(op, expr!(|step, scale| step * scale), Kind::F32);
    ungrouped(op, &scaled.of([&grouped(op, weights)?, &scales.unsqueeze(op, 2)?])?, weights.dims()[1])
}

/// `x weights^T + bias`, on the last axis of `x`.
pub(crate) fn quantized_affine(
    op: &'static str,
    x: &Value,
    [weights, scales]: [&Value; 2],
    bias: Option<&Value>,
) -> Result<Value> {
    let [outputs, inputs] = [weights.dims()[0], weights.dims()[1]];
    require_linear_sizes(op, x, weights, bias)?;
    if scales.dims()[..] != [outputs, scale_count(inputs)] {
        let rule = format!("each output needs a scale for every {QUANTIZED_GROUP} inputs");
        return Err(Error::incompatible(op, weights.dims(), scales.dims(), rule));
    }
    // The op has no gradient for the scales. Traced scales take plain ops, so that a backward pass reaches their
    // history, which reports that rounding has no derivative.
    if scales.is_traced() {
        return affine(op, x, &dequantize(op, weights, scales)?.t(), bias, x.kind());
    }
    let rows = x.reshape(op, &[x.dims()[..x.rank() - 1].iter().product(), inputs])?;
    let [y] = Call::new(op, &mut [(&rows).into(), weights.into(), scales.into(), bias.into()]).run(QuantizedAffine)?;
    y.reshape(op, &x.dims().with(x.rank() - 1, outputs))
}

/// Its operands are the rows of the input, the weights, their scales and an optional bias. The weights have no gradient.
#[derive(Debug)]
struct QuantizedAffine;

impl Op for QuantizedAffine {
    fn name(&self) -> &'static str {
        "quantized_linear"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        Ok([x.spec().with_dims(x.dims().with(1, call.operand(1).dims()[0]))])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, x) = (call.name, call.operand(0));
        Ok(Some([affine(op, x, &dequantize(op, call.operand(1), call.operand(2))?.t(), call.optional(3), x.kind())?]))
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let [x, weights, scales] = [0, 1, 2].map(|i| call.array(i));
        let bias = call.optional(3).map(|bias| bias.array(Because::OpHasRule));
        let product = x.quantized_matmul(call.name, weights, scales, bias)?;
        product.map(|product| Ok([product.dense_as(call.name, result.kind)?])).transpose()
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(1).operand(2)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        /// The number of outputs whose weights are dequantized at a time.
        const BAND: usize = 256;
        if pass.wants(0) {
            let (op, weights, scales) = (pass.name, pass.operand(1), pass.operand(2));
            for first in (0..weights.dims()[0]).step_by(BAND) {
                let band = |x: &Value, axis| x.narrowed(op, axis, first, BAND.min(weights.dims()[0] - first));
                let widened = dequantize(op, &band(&weights, 0), &band(&scales, 0))?;
                pass.give(0, band(&gradient, 1).matmul(op, &widened, gradient.kind())?)?;
            }
        }
        give_summed(pass, 3, &gradient)
    }
}
