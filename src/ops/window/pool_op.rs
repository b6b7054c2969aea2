//! The ops behind every pooling: those over the height and width of images.
use super::conv_op::convolve_transposed;
use super::im2col::im2col;
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, MapKernel, ReduceOp, Source};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::reduce::reduction::Reduction;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::sliding::{Role, Sliding};

/// The axes of im2col's patches that run over one window.
fn window_axes() -> AxisSet {
    [2, 3].into_iter().collect()
}

fn pooled(call: &Call, sliding: Sliding) -> Result<Spec> {
    let images = call.operand(0);
    Ok(images.spec().with_dims(sliding.checked(call.name, images.dims())?.without(window_axes())))
}

/// The mean of each window, with the padding as zeros.
pub(super) fn means(op: &'static str, images: &Value, sliding: Sliding) -> Result<Value> {
    apply_in(op, AvgPool { sliding }, [images])
}

/// The largest of each window. Every window must hold an element of `images`.
pub(super) fn maxima(op: &'static str, images: &Value, sliding: Sliding) -> Result<Value> {
    Call::new(op, &mut [images.into()]).run(MaxPool { sliding }).map(|[maxima, _]| maxima)
}

#[derive(Debug, PartialEq)]
struct AvgPool {
    sliding: Sliding,
}

impl Op for AvgPool {
    fn name(&self) -> &'static str {
        "avg_pool"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([pooled(call, self.sliding)?])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, images) = (call.name, call.operand(0));
        let patches = im2col(op, &images.widened(op)?, self.sliding, 0.0)?;
        let means = Reduction { op, x: &patches, axes: window_axes() }.mean()?;
        Ok(Some([means.without(op, window_axes())?.cast(op, images.kind())?]))
    }

    /// Runs as a depthwise convolution. The weight is a power of two, so it rounds nothing, and the sum cannot
    /// overflow.
    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, images, [height, width]) = (call.name, call.operand(0), self.sliding.kernel_size);
        let (count, kind) = (height as f64 * width as f64, result.kind.compute());
        // With few windows in a row, most SIMD lanes would be empty.
        if !images.backend().tuning().has_depthwise_kernel || result.dims[3] < 4 || count > 1024.0 {
            return Ok(None);
        }
        let (weight, sizes) =
            (1.0 / (height * width).next_power_of_two() as f64, Dims::from(&[result.dims[1], 1, height, width][..]));
        let filters = Array::full(op, images.backend(), &sizes, kind, Number::Float(weight))?;
        let (dims, given) = ([*images.dims(), sizes, result.dims], [images.array(Because::OpHasRule), &filters]);
        let Some(sums) = Array::convolved(op, self.sliding, &dims, Role::Outputs, given, None, kind)? else {
            return Ok(None);
        };
        if count * weight == 1.0 {
            return Ok(Some([sums.dense_as(op, result.kind)?]));
        }
        let divide = Elementwise::new(op, expr!(|sum, total| sum / total), result.kind);
        let means = divide.run(&mut [Arg::Spare(&mut sums.into()), (count * weight).into()])?;
        Ok(Some([means.into_array(Because::OpHasRule)]))
    }

    /// Each window's gradient is divided equally among its pixels, which is a transposed convolution by ones. For a
    /// large window that is done along the width and then along the height.
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, Spec { dims: images, kind }, Sliding { kernel_size, stride, padding, dilation }) =
            (pass.name, pass.gradient_spec(0), self.sliding);
        let divide = Elementwise::new(op, expr!(|gradient, count| gradient / count), kind.compute());
        let mut grad_inputs =
            divide.run(&mut [(&gradient).into(), (kernel_size[0] as f64 * kernel_size[1] as f64).into()])?;
        let is_small = kernel_size.iter().all(|&size| size <= 5);
        for sides in if is_small { &[[true, true]][..] } else { &[[false, true], [true, false]] } {
            let only = |pair: [usize; 2], neutral| [0, 1].map(|side| if sides[side] { pair[side] } else { neutral });
            let sliding = Sliding {
                kernel_size: only(kernel_size, 1),
                stride: only(stride, 1),
                padding: only(padding, 0),
                dilation: only(dilation, 1),
            };
            let ones = grad_inputs.full_of(
                op,
                &[images[1], 1, sliding.kernel_size[0], sliding.kernel_size[1]][..].into(),
                1,
            )?;
            let size = |side: usize| if sides[side] { images[2 + side] } else { grad_inputs.dims()[2 + side] };
            grad_inputs =
                convolve_transposed(op, &grad_inputs, &ones, sliding, images.with(2, size(0)).with(3, size(1)))?;
        }
        pass.give(0, grad_inputs.cast(op, kind)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run(Self { sliding: self.sliding }, |i| batch.merged(i))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

/// Its results are the maximum of each window, and the first position of that maximum within its plane.
#[derive(Debug, PartialEq)]
struct MaxPool {
    sliding: Sliding,
}

impl Op<2> for MaxPool {
    const VJP_NEEDS_VALUES: bool = true;

    fn name(&self) -> &'static str {
        "max_pool"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        pooled(call, self.sliding).map(|maxima| [maxima, maxima.with_kind(Kind::I64)])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let (op, images) = (call.name, call.operand(0));
        let patches = im2col(op, images, self.sliding, f64::NEG_INFINITY)?.into_array(Because::Discrete);
        let maxima = patches.reduced(op, window_axes(), ReduceOp::Max, images.kind())?;
        let places = first_places(op, &patches, &maxima, self.sliding, images.dims())?;
        Ok(Some([Value::from(maxima).without(op, window_axes())?, Value::from(places).without(op, window_axes())?]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        Ok(call.array(0).max_pool(call.name, self.sliding)?.map(Into::into))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (op, images) = (pass.name, pass.gradient_spec(0).dims);
        let positions = pass.result(1).into_array(Because::OpHasRule);
        if !pass.options.create_graph
            && let Some(grad_input) =
                gradient.array(Because::OpHasRule).max_pool_gradient(op, self.sliding, &positions, &images)?
        {
            return pass.give(0, grad_input.into());
        }
        let planes = |dims: &Dims| Dims::from(&[dims[0], dims[1], dims[2] * dims[3]][..]);
        let flat = |x: &Value| x.reshape(op, &planes(x.dims()));
        let summed =
            flat(&gradient)?.scattered(op, 2, flat(&positions.into())?.array(Because::OpHasRule), &planes(&images))?;
        pass.give(0, summed.reshape(op, &images)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        batch.run(Self { sliding: self.sliding }, |i| batch.merged(i))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

/// Where in its plane the first maximum of each patch lies.
fn first_places(op: &'static str, patches: &Array, maxima: &Array, sliding: Sliding, images: &Dims) -> Result<Array> {
    let plane = images[2] * images[3];
    let compute = if plane < 1 << f32::MANTISSA_DIGITS { patches.kind().compute() } else { Kind::F64 };
    let places = Value::from(Array::positions(op, patches.backend(), plane)?).cast(op, compute)?;
    let places = places.reshape(op, &[1, 1, images[2], images[3]])?;
    let places = im2col(op, &places, sliding, f64::INFINITY)?.array(Because::Discrete).copied_as(op, compute)?;
    let program = &expr!(|x, max, place| (x.equal(max) | x.is_nan()).choose(place, f64::INFINITY)).program;
    let search = MapKernel { op, program, compute, dims: patches.dims() };
    search.reduce(&[patches, maxima, &places].map(Source::Array), maxima.dims(), Kind::I64, ReduceOp::Min)
}

#[test]
fn the_kernel_of_max_pool_meets_its_definition() {
    use super::im2col::tests::{IMAGES, whole, windows};
    for sliding in windows([0, 0]).chain(windows([1, 1])).filter(|sliding| sliding.dilation == [1, 1]) {
        Call::new("test", &mut [(&whole(&IMAGES)).into()]).assert_kernel_meets_definition(MaxPool { sliding });
    }
}
