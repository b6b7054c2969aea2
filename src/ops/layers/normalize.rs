//! Layer, RMS and batch normalization. Half types compute in `f32` and round once.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device, Normalization, Parameters};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::reduce::reduction::{Center, Reduction};
use crate::ops::vjp::{give_summed, through_definition};
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::{EndsWith, Shape};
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
    Normalize { over: Over::Last(axes), center: Center::Mean, eps }.of(x, weight, bias).map(|[y, _]| y)
}

/// Normalizes over the last `axes` axes.
pub(crate) fn rms_norm(x: &Value, axes: usize, weight: Option<&Value>, eps: f64) -> Result<Value> {
    Normalize { over: Over::Last(axes), center: Center::Zero, eps }.of(x, weight, None).map(|[y, _]| y)
}

/// Normalizes each channel of `[n, c, ..]`. The second result is `[2, c]`: the means, and the sums of squared deviations.
pub(crate) fn batch_norm(x: &Value, weight: &Value, bias: &Value, eps: f64) -> Result<[Value; 2]> {
    Normalize { over: Over::AllButChannels, center: Center::Mean, eps }.of(x, Some(weight), Some(bias))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Over {
    Last(usize),
    AllButChannels,
}

/// Its operands are the input, an optional weight and an optional bias. Its results are the output, and the moments of
/// each set of elements, which have no gradient.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Normalize {
    over: Over,
    center: Center,
    eps: f64,
}

impl Normalize {
    fn of(self, x: &Value, weight: Option<&Value>, bias: Option<&Value>) -> Result<[Value; 2]> {
        Call::new(self.name(), &mut [x.into(), weight.into(), bias.into()]).run(self)
    }

    fn axes(&self, x: &Value) -> AxisSet {
        match self.over {
            Over::Last(count) => (x.rank() - count..x.rank()).collect(),
            Over::AllButChannels => (0..x.rank()).filter(|&axis| axis != 1).collect(),
        }
    }

    fn for_kernel(&self, x: &Value) -> Normalization {
        let (elements, (centered, eps)) =
            (|sizes: &[usize]| sizes.iter().product(), (self.center == Center::Mean, self.eps));
        let (runs, (sets, len), parameters) = match self.over {
            Over::Last(count) => (1, x.dims().split_at(x.rank() - count), Parameters::PerElement),
            Over::AllButChannels => (x.dims()[0], x.dims()[1..].split_at(1), Parameters::PerSet),
        };
        Normalization { runs, sets: elements(sets), len: elements(len), centered, eps, parameters }
    }
}

impl Op<2> for Normalize {
    const VJP_NEEDS_VALUES: bool = true;

    fn is_composite(&self, call: &Call) -> bool {
        !self.for_kernel(call.operand(0)).has_kernel(call.array(0))
    }

    fn name(&self) -> &'static str {
        match (self.over, self.center) {
            (Over::AllButChannels, _) => "BatchNorm",
            (_, Center::Mean) => "layer_norm",
            (_, Center::Zero) => "rms_norm",
        }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        let (op, x) = (call.name, call.operand(0));
        Error::require_not_negative(op, "eps", self.eps)?;
        if let Over::Last(count) = self.over {
            let Some(first) = x.rank().checked_sub(count) else {
                return Err(Error::invalid_shape(op, x.dims(), format!("it has no last {count} axes to normalize")));
            };
            if let Some(wrong) = call.operands().skip(1).find(|parameter| parameter.dims()[..] != x.dims()[first..]) {
                let rule = "a weight or bias must have the last sizes of the input";
                return Err(Error::incompatible(op, x.dims(), wrong.dims(), rule));
            }
        }
        Ok([x.spec(), Spec { dims: [2, self.for_kernel(x).sets][..].into(), kind: Kind::F64 }])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let (op, x) = (call.name, call.operand(0));
        let stats = Reduction { op, x, axes: self.axes(x) }.deviations(self.center, self.eps, x.kind().compute())?;
        let (scale, sets) = (stats.inverse(self.eps)?, self.for_kernel(x).sets);
        let parameter = |operand| match (self.over, call.optional(operand)) {
            (Over::AllButChannels, Some(given)) => {
                given.reshape(op, &Dims::filled(x.rank(), 1).with(1, sets)).map(Some)
            }
            (_, given) => Ok(given.cloned()),
        };
        let (weight, bias) = (parameter(1)?, parameter(2)?);
        let weight = weight.as_ref().map_or(1.0.into(), Arg::Shared);
        let (wide, scale) = ((&stats.x).into(), (&scale).into());
        let y = if self.center == Center::Zero {
            Elementwise::new(op, expr!(|x, scale, weight| x * scale * weight), x.kind())
                .run(&mut [wide, scale, weight])?
        } else {
            let formula = expr!(|x, mean, residual, scale, weight, bias| (x - mean - residual) * scale * weight + bias);
            let args = &mut [wide, (&stats.mean).into(), (&stats.residual).into(), scale, weight, bias.as_ref().into()];
            Elementwise::new(op, formula, x.kind()).run(args)?
        };
        let moments = match self.over {
            Over::AllButChannels => stats.moments()?,
            // Only batch norm reads the moments, so these are zeros.
            Over::Last(_) => {
                Value::from(Array::full(op, x.backend(), &Dims::default(), Kind::F64, crate::dtype::Number::Int(0))?)
                    .stretched(op, &[2, sets][..].into())
            }
        };
        Ok(Some([y, moments]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let parameters = [1, 2].map(|i| call.optional(i).map(|parameter| parameter.array(Because::OpHasRule)));
        self.for_kernel(call.operand(0)).run(call.name, call.array(0), parameters)
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).operand(1).operand(2).result(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (op, x, weight) = (pass.name, pass.operand(0), pass.saved_operands().swap_remove(1));
        let by_kernel = || {
            let (layout, moments) = (self.for_kernel(&x), pass.result(1));
            let [x, moments, gradient] = [&x, &moments, &gradient].map(|value| value.array(Because::OpHasRule));
            layout.gradients(op, x, weight.as_ref().map(|weight| weight.array(Because::OpHasRule)), moments, gradient)
        };
        let Some([grad_input, sums]) = (if pass.options.create_graph { None } else { by_kernel()? }) else {
            return through_definition(self, pass, &gradient);
        };
        give_summed(pass, 0, &grad_input.into())?;
        let sums = Value::from(sums);
        (1..=2).try_for_each(|operand| give_summed(pass, operand, &sums.narrowed(op, 1, operand - 1, 1)))
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        if matches!(self.over, Over::AllButChannels) || batch.is_per_sample(1) || batch.is_per_sample(2) {
            return Ok(None);
        }
        let [y, moments] = self.of(batch.operand(0), batch.optional(1), batch.optional(2))?;
        let moments = moments.reshape(batch.name, &[2, batch.size, batch.results[1].dims[1]])?;
        Ok(Some([y, moments.swapped(0, 1)]))
    }

    fn form(&self, call: &Call) -> Form {
        if self.is_composite(call) { Form::Opaque } else { Form::Pure(self.equality()) }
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
            -> Tensor<S, E, D, Merged<T, U>> where [S: EndsWith<R>, E: Float, T: Merge<U>] {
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
            -> Tensor<S, E, D, Merged<T, U>> where [S: EndsWith<R>, E: Float, T: Merge<U>] {
            rms_norm(&self.value, weight.value.rank(), Some(&weight.value), eps)
        }
    }
}
