//! Pooling over one, two or three axes, with the sizes in types. A volume is pooled plane by plane, and then in depth.
use super::im2col::pad_edges;
use super::pool_op::{maxima, means};
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::Dims;
use crate::shape::sliding::Sliding;
use crate::shape::window_spec::WindowSpec;
use crate::shape::{AnyWindow, Axis, One, Shape, Slide};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

/// One pooling of the input `x`, whose sizes have been checked.
struct Pooling<'x> {
    op: &'static str,
    x: &'x Value,
    window: WindowSpec,
    /// The number of windows along each spatial axis.
    outputs: Dims,
}

impl<'x> Pooling<'x> {
    fn new(op: &'static str, x: &'x Value, window: WindowSpec) -> Result<Self> {
        let pooling = Self { op, x, window, outputs: window.outputs(op, x.dims())? };
        for axis in 0..window.rank() {
            let (kernel_size, padding) = (window.kernel_size[axis], window.padding[axis]);
            // With dilation, a window's taps (the positions that it reads) can all miss a short axis.
            let may_step_over = window.dilation[axis] > x.dims()[2 + axis] && !x.is_empty();
            if padding > kernel_size / 2
                || x.dims()[2 + axis] == 0
                || (may_step_over && pooling.taps(axis, false).any(|taps| taps == 0))
            {
                let rule = format!("with kernel {kernel_size} and padding {padding} a window would hold only padding");
                return Err(Error::invalid_shape(op, x.dims(), rule));
            }
        }
        Ok(pooling)
    }

    /// For each window along `axis`, how many of its taps fall on the input, or on that and its padding.
    fn taps(&self, axis: usize, count_padding: bool) -> impl Iterator<Item = usize> {
        let (size, padding) = (self.x.dims()[2 + axis], self.window.padding[axis]);
        let range = if count_padding { 0..size + 2 * padding } else { padding..size + padding };
        (0..self.outputs[axis]).map(move |i| self.window.taps_in(axis, i, range.clone()))
    }

    /// Pools `x`, which is the input in any element type, with the 2-D op `pool`. Past the padding, a window reads
    /// `fill`.
    fn run(&self, x: &Value, fill: f64, pool: fn(&'static str, &Value, Sliding) -> Result<Value>) -> Result<Value> {
        let Self { op, window, outputs, .. } = *self;
        let overhang = |axis: usize| {
            window.covered(axis, outputs[axis]).saturating_sub(x.dims()[2 + axis] + 2 * window.padding[axis])
        };
        let x = pad_edges(op, x, Number::Float(fill), |axis| [0, overhang(axis)])?;
        let pooled = match x.dims()[..] {
            [n, channels, width] => pool(op, &x.reshape(op, &[n, channels, 1, width])?, window.plane())?,
            [n, channels, depth, height, width] => {
                let planes = pool(op, &x.reshape(op, &[n, channels * depth, height, width])?, window.plane())?;
                pool(op, &planes.reshape(op, &[n, channels, depth, outputs[1] * outputs[2]])?, window.depth())?
            }
            _ => pool(op, &x, window.plane())?,
        };
        pooled.reshape(op, &[&x.dims()[..2], &outputs[..]].concat())
    }
}

fn max_pool(x: &Value, window: WindowSpec) -> Result<Value> {
    Pooling::new("max_pool", x, window)?.run(x, f64::NEG_INFINITY, maxima)
}

fn avg_pool(x: &Value, window: WindowSpec, count_padding: bool) -> Result<Value> {
    let (op, pooling) = ("avg_pool", Pooling::new("avg_pool", x, window)?);
    let mut y = pooling.run(&x.widened(op)?, 0.0, means)?;
    // `means` divided by the full window size. The number of taps that should count is a product over the axes.
    for axis in 0..if y.is_empty() { 0 } else { window.rank() } {
        let kernel_size = window.kernel_size[axis];
        if pooling.taps(axis, count_padding).any(|taps| taps != kernel_size) {
            let factors: Vec<_> =
                pooling.taps(axis, count_padding).map(|taps| kernel_size as f64 / taps as f64).collect();
            let along_axis = Dims::filled(window.rank() - axis, 1).with(0, factors.len());
            let factors = Value::from(Array::from_slice(op, x.backend(), &along_axis, &factors)?);
            let rescale = Elementwise::new(op, expr!(|mean, factor| mean * factor), y.kind());
            y = rescale.run(&mut [Arg::Spare(&mut y), Arg::Shared(&factors)])?;
        }
    }
    y.cast(op, x.kind())
}

type Pooled<S, W> = <S as Slide<W>>::Output<<S as Axis<1>>::Dim>;

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The largest of each window on the last one, two or three axes of `[n, c, ..]`, or NaN if it has one. The
        /// first of a tie gets the gradient. The padding is at most half the kernel size, and is never the maximum.
        #[doc = example!(
            "let x = dev.tensor([[[1.0, 4.0, 3.0]]]);"
            "assert_eq!(x.max_pool(Window1::<2, 2>::default()).array(), [[[4.0]]]);"
            "assert_eq!(x.max_pool(Window1::<2, 2>::default().ceil()).array(), [[[4.0, 3.0]]]);"
        )]
        fn max_pool | try_max_pool[W: AnyWindow<Groups = One>](&self, window: W) -> Tensor<Pooled<S, W>, E, D, T>
        where [S: Slide<W>, E: Float] {
            max_pool(&self.value, window.spec())
        }

        /// The mean of each window on the last one, two or three axes of `[n, c, ..]`. With `count_padding`, which is
        /// PyTorch's default, the padding counts as zeros. What lies beyond the padding never counts.
        #[doc = example!(
            "let (x, padded) = (dev.tensor([[[2.0, 4.0]]]), Window1::<2, 2, 1>::default());"
            "assert_eq!(x.avg_pool(padded, true).array(), [[[1.0, 2.0]]]);"
            "assert_eq!(x.avg_pool(padded, false).array(), [[[2.0, 4.0]]]);"
        )]
        fn avg_pool | try_avg_pool[W: AnyWindow<Groups = One>](&self, window: W, count_padding: bool) -> Tensor<Pooled<S, W>, E, D, T>
        where [S: Slide<W>, E: Float] {
            avg_pool(&self.value, window.spec(), count_padding)
        }
    }
}
