//! Convolution and its transpose over one, two or three axes, with the sizes in types.
//!
//! All are computed as 2-D convolutions. A 1-D input is an image of height 1. In 3-D, each plane is an image, and the
//! window's positions along the depth, its taps, become more channels.
use super::conv_op::{convolve, convolve_transposed};
use super::im2col::{col2im, im2col, pad_edges};
use crate::autodiff::Value;
use crate::device::Device;
use crate::dtype::{Dtype, Float, Number};
use crate::error::{Error, Result};
use crate::ops::product::matmul::require_bias;
use crate::shape::dims::{self, Dims};
use crate::shape::window_spec::WindowSpec;
use crate::shape::{Axis, Filters, FitsWeight, Floor, Shape, Slide, SlideTransposed, Ungroup};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

pub(crate) fn conv(x: &Value, weight: &Value, bias: Option<&Value>, window: WindowSpec) -> Result<Value> {
    let (op, groups) = ("conv", window.groups);
    let sizes = window.outputs(op, x.dims())?;
    let [outputs, per_group] = channels_of(op, x, weight, &window)?;
    let (n, channels) = (x.dims()[0], x.dims()[1]);
    if per_group.checked_mul(groups) != Some(channels) {
        let rule =
            format!("the weight reads {per_group} channels in each of {groups} groups, and there are {channels}");
        return Err(Error::incompatible(op, x.dims(), weight.dims(), rule));
    }
    require_bias(op, weight, bias, outputs)?;
    let result = [&[n, outputs], &sizes[..]].concat();
    dims::count(op, &result)?;

    let filters = as_filters(op, weight)?;
    if window.rank() < 3 {
        let images = if window.rank() == 1 { x.unsqueeze(op, 2)? } else { x.clone() };
        return convolve(op, &images, &filters, bias, window.plane(), groups)?.reshape(op, &result);
    }
    // Several taps read each element, whose gradient must be summed before it is rounded.
    let padded = pad_edges(op, &x.widened(op)?, ZERO, |axis| [window.padding[axis]; 2])?;
    let (window, all) = (unpadded(window), *padded.dims());
    let taps = im2col(op, &padded.reshape(op, &[n, channels, all[2], all[3] * all[4]])?, window.depth(), 0.0)?;
    let planes =
        taps.permuted(&depth_first()).reshape(op, &[n * sizes[0], channels * window.kernel_size[0], all[3], all[4]])?;
    let y = convolve(op, &planes, &filters, bias, window.plane(), groups)?.cast(op, x.kind())?;
    Ok(y.reshape(op, &[n, sizes[0], outputs, sizes[1], sizes[2]])?.swapped(1, 2))
}

pub(crate) fn conv_transpose(x: &Value, weight: &Value, bias: Option<&Value>, window: WindowSpec) -> Result<Value> {
    let (op, groups) = ("conv_transpose", window.groups);
    let sizes = window.transposed_outputs(op, x.dims())?;
    let [channels, per_group] = channels_of(op, x, weight, &window)?;
    if channels != x.dims()[1] {
        let rule = format!("the weight reads {channels} channels, and there are {}", x.dims()[1]);
        return Err(Error::incompatible(op, x.dims(), weight.dims(), rule));
    }
    let (n, outputs) = (x.dims()[0], per_group.saturating_mul(groups));
    require_bias(op, weight, bias, outputs)?;
    let spans = (0..window.rank()).map(|axis| window.covered(axis, x.dims()[2 + axis]));
    let whole: Dims = [n, outputs].into_iter().chain(spans).collect();
    dims::count(op, &whole)?;

    let (filters, plane) = (as_filters(op, weight)?, unpadded(window).plane());
    let images = |sizes: [usize; 4]| Dims::from(&sizes[..]);
    let y = match x.dims()[2..] {
        [_] => convolve_transposed(op, &x.unsqueeze(op, 2)?, &filters, plane, images([n, outputs, 1, whole[2]]))?,
        [depth, height, width] => {
            let planes = x.swapped(1, 2).reshape(op, &[n * depth, channels, height, width])?;
            let per_tap = images([n * depth, outputs * window.kernel_size[0], whole[3], whole[4]]);
            let (taps, area) = (convolve_transposed(op, &planes, &filters, plane, per_tap)?, whole[3] * whole[4]);
            let taps = taps.reshape(op, &[n, depth, outputs, window.kernel_size[0], 1, area])?;
            let volumes = Dims::from(&[n, outputs, whole[2], area][..]);
            col2im(op, &taps.permuted(&depth_first().inverse()), unpadded(window).depth(), &volumes)?
        }
        _ => convolve_transposed(op, x, &filters, plane, whole)?,
    };

    // Crop the padding from both ends. The output padding extends the far end again, with zeros if it is the larger.
    let beyond = |axis: usize| window.output_padding[axis].saturating_sub(window.padding[axis]);
    let mut y = pad_edges(op, &y.reshape(op, &whole)?, ZERO, |axis| [0, beyond(axis)])?;
    for (axis, &size) in sizes.iter().enumerate() {
        y = y.narrowed(op, 2 + axis, window.padding[axis], size);
    }
    let per_channel = Dims::filled(y.rank() - 1, 1).with(0, outputs);
    y.plus_bias(op, bias.map(|bias| bias.reshape(op, &per_channel)).transpose()?.as_ref(), x.kind())
}

const ZERO: Number = Number::Int(0);

/// Returns a weight's first two sizes. Its others must be the kernel size, and the groups must divide the first.
fn channels_of(op: &'static str, x: &Value, weight: &Value, window: &WindowSpec) -> Result<[usize; 2]> {
    let (WindowSpec { kernel_size, groups, .. }, sizes) = (window, weight.dims());
    let rule = if sizes.get(2..) != Some(kernel_size) {
        format!("the weight needs two axes of channels, and then the window's kernel {kernel_size:?}")
    } else if sizes[0].checked_rem(*groups) != Some(0) {
        format!("{groups} groups must divide the weight's first size")
    } else {
        return Ok([sizes[0], sizes[1]]);
    };
    Err(Error::incompatible(op, x.dims(), sizes, rule))
}

/// Reshapes a 1-D or 3-D weight to that of a 2-D convolution.
fn as_filters(op: &'static str, weight: &Value) -> Result<Value> {
    match weight.dims()[..] {
        [first, second, width] => weight.reshape(op, &[first, second, 1, width]),
        [first, second, depth, height, width] => weight.reshape(op, &[first, second * depth, height, width]),
        _ => Ok(weight.clone()),
    }
}

fn unpadded(window: WindowSpec) -> WindowSpec {
    WindowSpec { padding: Dims::filled(window.rank(), 0), ..window }
}

/// Takes im2col's `[n, c, taps, 1, depth, plane]` to `[n, depth, c, taps, 1, plane]`.
fn depth_first() -> Dims {
    [0, 4, 1, 2, 3, 5][..].into()
}

type Size<S, const A: isize> = <S as Axis<A>>::Dim;

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Slides `weight`, `[o, c / groups, kernel_size..]`, over the last one, two or three axes of `[n, c, ..]`, and
        /// adds `bias`. As in PyTorch the weight is not flipped. Half types accumulate in `f32` and round once.
        #[doc = example!(
            "let (x, weight) = (dev.tensor([[[1.0, 2.0, 3.0]]]), dev.tensor([[[1.0, 10.0]]]));"
            "assert_eq!(x.conv(&weight, None, Window1::<2, 1>::default()).array(), [[[21.0, 32.0]]]);"
        )]
        fn conv | try_conv[R: Axis<0>, U, W](
            &self, weight: &Tensor<R, E, D, U>, bias: Option<&Tensor<(Size<R, 0>,), E, D, U>>, window: W,
        ) -> Tensor<<S as Slide<W>>::Output<Size<R, 0>>, E, D, Merged<T, U>>
        where [S: Slide<W>, W: Filters<Size<S, 1>, Size<R, 0>, End = Floor>, W::Weight: FitsWeight<R, S>, E: Float, T: Merge<U>] {
            conv(&self.value, &weight.value, bias.map(|bias| &bias.value), window.spec())
        }

        /// The transpose of [`conv`](Self::conv): each element adds itself times `weight`,
        /// `[c, o / groups, kernel_size..]`, to a window of the result. The padding is cropped from the result.
        #[doc = example!(
            "let (x, weight) = (dev.tensor([[[1.0, 2.0]]]), dev.tensor([[[1.0, 10.0]]]));"
            "assert_eq!(x.conv_transpose(&weight, None, Window1::<2, 2>::default()).array(), [[[1.0, 10.0, 2.0, 20.0]]]);"
        )]
        fn conv_transpose | try_conv_transpose[R: Axis<1>, U, W](
            &self, weight: &Tensor<R, E, D, U>, bias: Option<&Tensor<(W::Channels,), E, D, U>>, window: W,
        ) -> Tensor<<S as SlideTransposed<W>>::Output<W::Channels>, E, D, Merged<T, U>>
        where [
            S: SlideTransposed<W>, W: Ungroup<Size<R, 1>> + Filters<<W as Ungroup<Size<R, 1>>>::Channels, Size<S, 1>>,
            W::Weight: FitsWeight<R, S>, E: Float, T: Merge<U>
        ] {
            conv_transpose(&self.value, &weight.value, bias.map(|bias| &bias.value), window.spec())
        }
    }
}
