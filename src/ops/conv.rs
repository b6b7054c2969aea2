//! Convolution and pooling of images.
use super::convolution::Convolution;
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::{Array, Device, Fold, MapKernel, Source};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::sliding::{Role, Sliding};
use crate::shape::{Images, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// How a convolution slides its kernel. Each pair is `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Conv2dOptions {
    /// The step between places; by default 1.
    pub stride: [usize; 2],
    /// Zeros on both sides; by default none.
    pub padding: [usize; 2],
    /// The step within the kernel; by default 1.
    pub dilation: [usize; 2],
    /// The channels are split into this many groups, which do not mix; by default 1.
    pub groups: usize,
}

impl Default for Conv2dOptions {
    fn default() -> Self {
        Self { stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1 }
    }
}

impl Conv2dOptions {
    /// The defaults, with this padding on every side.
    pub fn padded(padding: usize) -> Self {
        Self::default().padding([padding; 2])
    }

    /// With this [`stride`](Self#structfield.stride).
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// With this [`padding`](Self#structfield.padding).
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// With this [`dilation`](Self#structfield.dilation).
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// With this [`groups`](Self#structfield.groups).
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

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

    fn sliding(self, op: &'static str, images: &Value) -> Result<(Sliding, Dims)> {
        let Self { kernel, stride, padding } = self;
        let sliding = Sliding { kernel, stride, padding, dilation: [1; 2] };
        let pooled = sliding.checked(op, images.dims())?.without(kernel_axes());
        if (0..2).any(|side| padding[side] > kernel[side] / 2 || images.dims()[2 + side] == 0) {
            let rule = format!("with kernel {kernel:?} and padding {padding:?} a window would hold only padding");
            return Err(Error::invalid_shape(op, images.dims(), rule));
        }
        Ok((sliding, pooled))
    }
}

fn kernel_axes() -> AxisSet {
    [2, 3].into_iter().collect()
}

impl Value {
    pub(crate) fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: Conv2dOptions) -> Result<Self> {
        let (op, Conv2dOptions { stride, padding, dilation, groups }) = ("conv2d", options);
        let misfit = |rule: String| Error::incompatible(op, self.dims(), weight.dims(), rule);
        let (&[n, channels, _, _], &[outputs, per_group, kh, kw]) = (&self.dims()[..], &weight.dims()[..]) else {
            return Err(misfit("it needs images [n, c, h, w] and a weight [o, c / groups, kh, kw]".into()));
        };
        if groups == 0 || outputs % groups != 0 || per_group.checked_mul(groups) != Some(channels) {
            return Err(misfit(format!(
                "{groups} groups must divide the outputs, and each read {per_group} of the channels"
            )));
        }
        if let Some(bias) = bias.filter(|bias| bias.dims()[..] != [outputs]) {
            return Err(Error::incompatible(op, weight.dims(), bias.dims(), "the bias needs one element per output"));
        }
        let (x, sliding) = (self.widened(op)?, Sliding { kernel: [kh, kw], stride, padding, dilation });
        let places = sliding.checked(op, self.dims())?;
        let (rows, cols, inner) = (places[4], places[5], per_group * kh * kw);
        let dims = Dims::from(&[n, outputs, rows, cols][..]);
        let y = if x.array.convolves() && !x.array.is_empty() && !weight.array.is_empty() {
            let (x, sliding) = x.padded_for(op, sliding, 0.0)?;
            let convolution = Convolution { sliding, dims: [*x.dims(), *weight.dims(), dims] };
            convolution.solve(Role::Outputs, [&x, &weight.cast(op, x.kind())?])?
        } else {
            let patches = x.patches(op, sliding, 0.0)?.reshape(op, &[n, groups, inner, rows * cols])?;
            weight
                .reshape(op, &[groups, outputs / groups, inner])?
                .matmul(op, &patches, x.kind())?
                .reshape(op, &dims)?
        };
        y.plus_bias(op, bias.map(|bias| bias.reshape(op, &[outputs, 1, 1])).transpose()?.as_ref(), self.kind())
    }

    /// This product plus a bias, in its own memory, rounded to `kind`.
    pub(crate) fn plus_bias(mut self, op: &'static str, bias: Option<&Self>, kind: Kind) -> Result<Self> {
        let Some(bias) = bias else { return self.cast(op, kind) };
        Elementwise::new(op, expr!(|y, bias| y + bias), kind).run(&mut [Arg::Spare(&mut self), bias.into()])
    }

    pub(crate) fn avg_pool2d(&self, options: Pool2dOptions) -> Result<Self> {
        let op = "avg_pool2d";
        let (sliding, pooled) = options.sliding(op, self)?;
        let patches = self.widened(op)?.patches(op, sliding, 0.0)?;
        super::reduce::Reduction { op, x: &patches, axes: kernel_axes() }
            .mean()?
            .reshape(op, &pooled)?
            .cast(op, self.kind())
    }

    pub(crate) fn max_pool2d(&self, options: Pool2dOptions) -> Result<Self> {
        let op = "max_pool2d";
        let (sliding, pooled) = options.sliding(op, self)?;
        let (maxima, places) = match self.array.max_pool(op, sliding)? {
            Some((maxima, places)) => (maxima, Some(places)),
            None => {
                let patches = self.detached().patches(op, sliding, f64::NEG_INFINITY)?.array;
                let maxima = patches.reduced(op, kernel_axes(), Fold::Max, self.kind())?;
                let places =
                    self.is_traced().then(|| first_places(&patches, &maxima, sliding, self.dims())).transpose()?;
                (Self::from(maxima).reshape(op, &pooled)?.array, places)
            }
        };
        let Some(places) = places else { return Ok(maxima.into()) };
        let (images, flat) = (*self.dims(), [pooled[0], pooled[1], pooled[2] * pooled[3]]);
        let (places, planes) =
            (Self::from(places).reshape(op, &flat)?.array, [images[0], images[1], images[2] * images[3]]);
        Ok(self.linear(maxima, move |gradient| {
            gradient.reshape(op, &flat)?.scattered(op, 2, &places, &planes[..].into())?.reshape(op, &images)
        }))
    }
}

/// Where in its plane the first maximum of each patch lies.
fn first_places(patches: &Array, maxima: &Array, sliding: Sliding, images: &Dims) -> Result<Array> {
    let (op, backend, plane) = ("max_pool2d", patches.backend(), images[2] * images[3]);
    let compute = if plane < 1 << f32::MANTISSA_DIGITS { patches.kind().compute() } else { Kind::F64 };
    let places = Value::from(Array::positions(op, backend, plane)?)
        .cast(op, compute)?
        .reshape(op, &[1, 1, images[2], images[3]])?;
    let places = places.patches(op, sliding, f64::INFINITY)?.array.copied_as(op, compute)?;
    let program = &expr!(|x, max, place| (x.equal(max) | x.is_nan()).choose(place, f64::INFINITY)).program;
    let inputs = [patches, maxima, &places].map(Source::Array);
    let search = MapKernel { op, backend, program, compute, dims: patches.dims(), inputs: &inputs };
    search.reduce(maxima.dims(), Kind::I64, Fold::Min)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Slides `weight`, `[o, c / groups, kh, kw]`, over these images, `[n, c, h, w]`. As in PyTorch the kernel is
        /// not flipped. The height and width of the result are known at run time; `with_shape` names them.
        #[doc = example!(
            "let (x, weight) = (dev.tensor([[[[1.0, 2.0, 3.0]]]]), dev.tensor([[[[1.0, 10.0]]]]));"
            "assert_eq!(x.conv2d(&weight, Default::default()).to_vec(), [21.0, 32.0]);"
        )]
        fn conv2d | try_conv2d[W: Images, U](&self, weight: &Tensor<W, E, D, U>, options: Conv2dOptions)
            -> Tensor<S::Mapped<W::Batch>, E, D, Merged<T, U>> where [S: Images, E: Float, T: Merge<U>] {
            self.value.conv2d(&weight.value, None, options)
        }

        /// [`conv2d`](Self::conv2d) plus a bias per output channel, rounded once.
        #[doc = example!(
            "let (x, weight) = (dev.tensor([[[[1.0, 2.0]]]]), dev.tensor([[[[2.0]]]]));"
            "assert_eq!(x.conv2d_biased(&weight, &dev.tensor([0.5]), Default::default()).to_vec(), [2.5, 4.5]);"
        )]
        fn conv2d_biased | try_conv2d_biased[W: Images, U](
            &self, weight: &Tensor<W, E, D, U>, bias: &Tensor<(W::Batch,), E, D, U>, options: Conv2dOptions,
        ) -> Tensor<S::Mapped<W::Batch>, E, D, Merged<T, U>> where [S: Images, E: Float, T: Merge<U>] {
            self.value.conv2d(&weight.value, Some(&bias.value), options)
        }

        /// The largest of each window of these images, or NaN if it has one. The first of a tie gets the gradient.
        #[doc = example!(
            "let x = dev.tensor([[[[1.0, 4.0], [3.0, 2.0]]]]);"
            "assert_eq!(x.max_pool2d(shapewise::ops::Pool2dOptions::square(2)).to_vec(), [4.0]);"
        )]
        fn max_pool2d | try_max_pool2d(&self, options: Pool2dOptions) -> Tensor<S::Mapped<S::Channels>, E, D, T>
        where [S: Images, E: Float] {
            self.value.max_pool2d(options)
        }

        /// The mean of each window of these images. Padding counts, as zeros.
        #[doc = example!(
            "let x = dev.tensor([[[[1.0, 4.0], [3.0, 2.0]]]]);"
            "assert_eq!(x.avg_pool2d(shapewise::ops::Pool2dOptions::square(2)).to_vec(), [2.5]);"
        )]
        fn avg_pool2d | try_avg_pool2d(&self, options: Pool2dOptions) -> Tensor<S::Mapped<S::Channels>, E, D, T>
        where [S: Images, E: Float] {
            self.value.avg_pool2d(options)
        }
    }
}
