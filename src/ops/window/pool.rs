//! Pooling of images.
use super::conv::spread;
use super::im2col::im2col;
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device, MapKernel, ReduceOp, Source};
use crate::dtype::{Dtype, Float, Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::reduce::reduction::Reduction;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::sliding::{Role, Sliding};
use crate::shape::{Images, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// The window of a pooling. Each pair is `[height, width]`, and output sizes round down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Pool2dOptions {
    /// Its size.
    pub kernel: [usize; 2],
    /// The step between windows.
    pub stride: [usize; 2],
    /// On both sides; at most half the kernel.
    pub padding: [usize; 2],
}

impl Pool2dOptions {
    /// Windows of this size, side by side.
    pub fn new(kernel: [usize; 2]) -> Self {
        Self { kernel, stride: kernel, padding: [0; 2] }
    }

    /// Squares of this size, side by side.
    pub fn square(size: usize) -> Self {
        Self::new([size; 2])
    }

    /// With this [`stride`](Self#structfield.stride).
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// With this [`padding`](Self#structfield.padding).
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    fn sliding(self) -> Sliding {
        Sliding { kernel: self.kernel, stride: self.stride, padding: self.padding, dilation: [1; 2] }
    }
}

/// The axes of im2col's patches that run over one window.
fn kernel_axes() -> AxisSet {
    [2, 3].into_iter().collect()
}

fn pooled(call: &Call, sliding: Sliding) -> Result<Spec> {
    let (op, images, Sliding { kernel, padding, .. }) = (call.name, call.operand(0), sliding);
    let pooled = sliding.checked(op, images.dims())?.without(kernel_axes());
    if (0..2).any(|side| padding[side] > kernel[side] / 2 || images.dims()[2 + side] == 0) {
        let rule = format!("with kernel {kernel:?} and padding {padding:?} a window would hold only padding");
        return Err(Error::invalid_shape(op, images.dims(), rule));
    }
    Ok(images.spec().with_dims(pooled))
}

pub(crate) fn avg_pool2d(images: &Value, options: Pool2dOptions) -> Result<Value> {
    means("avg_pool2d", images, options.sliding())
}

pub(crate) fn max_pool2d(images: &Value, options: Pool2dOptions) -> Result<Value> {
    maxima("max_pool2d", images, options.sliding())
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
        "avg_pool2d"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([pooled(call, self.sliding)?])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 1]>> {
        let (op, images) = (call.name, call.operand(0));
        let patches = im2col(op, &images.widened(op)?, self.sliding, 0.0)?;
        let means = Reduction { op, x: &patches, axes: kernel_axes() }.mean()?;
        Ok(Some([means.without(op, kernel_axes())?.cast(op, images.kind())?]))
    }

    /// A depthwise convolution. Its weight is a power of two, so it rounds nothing, and the sum cannot overflow.
    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (op, images, [height, width]) = (call.name, call.operand(0), self.sliding.kernel);
        let (count, kind) = (height as f64 * width as f64, result.kind.compute());
        // With few windows in a row, most lanes would be empty.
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
        let divide = Elementwise::new(op, expr!(|sum, share| sum / share), result.kind);
        Ok(Some([divide
            .run(&mut [Arg::Spare(&mut sums.into()), (count * weight).into()])?
            .into_array(Because::OpHasRule)]))
    }

    /// Each window gives its pixels an equal share: a transposed convolution by ones. That of a large window goes along
    /// one side and then the other.
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, Spec { dims: images, kind }, Sliding { kernel, stride, padding, dilation }) =
            (pass.name, pass.gradient_spec(0), self.sliding);
        let divide = Elementwise::new(op, expr!(|gradient, count| gradient / count), kind.compute());
        let mut shares = divide.run(&mut [(&gradient).into(), (kernel[0] as f64 * kernel[1] as f64).into()])?;
        let is_small = kernel.iter().all(|&size| size <= 5);
        for sides in if is_small { &[[true, true]][..] } else { &[[false, true], [true, false]] } {
            let only = |pair: [usize; 2], neutral| [0, 1].map(|side| if sides[side] { pair[side] } else { neutral });
            let sliding = Sliding {
                kernel: only(kernel, 1),
                stride: only(stride, 1),
                padding: only(padding, 0),
                dilation: only(dilation, 1),
            };
            let ones = shares.full_of(op, &[images[1], 1, sliding.kernel[0], sliding.kernel[1]][..].into(), 1)?;
            let size = |side: usize| if sides[side] { images[2 + side] } else { shares.dims()[2 + side] };
            shares = spread(op, &shares, &ones, sliding, images.with(2, size(0)).with(3, size(1)))?;
        }
        pass.give(0, shares.cast(op, kind)?)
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
        "max_pool2d"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        pooled(call, self.sliding).map(|maxima| [maxima, maxima.with_kind(Kind::I64)])
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 2]>> {
        let (op, images) = (call.name, call.operand(0));
        let patches = im2col(op, images, self.sliding, f64::NEG_INFINITY)?.into_array(Because::Discrete);
        let maxima = patches.reduced(op, kernel_axes(), ReduceOp::Max, images.kind())?;
        let places = first_places(op, &patches, &maxima, self.sliding, images.dims())?;
        Ok(Some([Value::from(maxima).without(op, kernel_axes())?, Value::from(places).without(op, kernel_axes())?]))
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        Ok(call.array(0).max_pool(call.name, self.sliding)?.map(Into::into))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.result(1)
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (op, images) = (pass.name, pass.gradient_spec(0).dims);
        if !pass.options.traced
            && let Some(share) = gradient.array(Because::OpHasRule).max_pool_gradient(
                op,
                self.sliding,
                pass.result(1).array(Because::OpHasRule),
                &images,
            )?
        {
            return pass.give(0, share.into());
        }
        let planes = |dims: &Dims| Dims::from(&[dims[0], dims[1], dims[2] * dims[3]][..]);
        let flat = |x: &Value| x.reshape(op, &planes(x.dims()));
        let spread =
            flat(&gradient)?.scattered(op, 2, flat(&pass.result(1))?.array(Because::OpHasRule), &planes(&images))?;
        pass.give(0, spread.reshape(op, &images)?)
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

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The largest of each window of these images, or NaN if it has one. The first of a tie gets the gradient.
        #[doc = example!(
            "let x = dev.tensor([[[[1.0, 4.0], [3.0, 2.0]]]]);"
            "assert_eq!(x.max_pool2d(shapewise::ops::Pool2dOptions::square(2)).to_vec(), [4.0]);"
        )]
        fn max_pool2d | try_max_pool2d(&self, options: Pool2dOptions) -> Tensor<S::Mapped<S::Channels>, E, D, T>
        where [S: Images, E: Float] {
            max_pool2d(&self.value, options)
        }

        /// The mean of each window of these images. Padding counts, as zeros.
        #[doc = example!(
            "let x = dev.tensor([[[[1.0, 4.0], [3.0, 2.0]]]]);"
            "assert_eq!(x.avg_pool2d(shapewise::ops::Pool2dOptions::square(2)).to_vec(), [2.5]);"
        )]
        fn avg_pool2d | try_avg_pool2d(&self, options: Pool2dOptions) -> Tensor<S::Mapped<S::Channels>, E, D, T>
        where [S: Images, E: Float] {
            avg_pool2d(&self.value, options)
        }
    }
}

#[test]
fn the_kernel_of_max_pool_meets_its_definition() {
    use super::im2col::tests::{IMAGES, whole, windows};
    for sliding in windows([0, 0]).chain(windows([1, 1])).filter(|sliding| sliding.dilation == [1, 1]) {
        Call::new("test", &mut [(&whole(&IMAGES)).into()]).assert_kernel_meets_definition(MaxPool { sliding });
    }
}
