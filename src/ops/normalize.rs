//! Softmax and the normalizations. Half types compute in `f32` and round once.
use super::reduce::Reduction;
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Float};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Axis, Broadcast, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

impl Value {
    pub(crate) fn softmax(&self, op: &'static str, axis: isize, log: bool) -> Result<Self> {
        let (axis, last) = (dims::axis(op, self.dims(), axis)?, self.rank() - 1);
        let rows = self.widened(op)?.swapped(axis, last);
        let array = rows.array.softmax(op, log)?;
        let (saved, axes) = (array.clone(), AxisSet::one(last));
        let rows = Self::derived(array, &[&rows], move |step, mut gradient| {
            let (y, kind) = (step.result(&saved), saved.kind());
            let (total, formula) = if log {
                (Reduction { op, x: &gradient, axes }.sum_as(kind)?, expr!(|g, y, total| g - y.exp() * total))
            } else {
                let weighted =
                    Elementwise::new(op, expr!(|g, y| g * y), kind).summed(&[(&gradient).into(), (&y).into()], axes)?;
                (weighted, expr!(|g, y, total| (g - total) * y))
            };
            step.give(
                0,
                Elementwise::new(op, formula, kind).run(&mut [
                    Arg::Spare(&mut gradient),
                    (&y).into(),
                    (&total).into(),
                ])?,
            )
        });
        rows.swapped(axis, last).cast(op, self.kind())
    }

    /// The last `count` axes, whose sizes each of `parameters` must have.
    fn last_axes(&self, op: &'static str, count: usize, parameters: &[Option<&Self>]) -> Result<AxisSet> {
        let Some(first) = self.rank().checked_sub(count) else {
            return Err(Error::invalid_shape(op, self.dims(), format!("it has no last {count} axes to normalize")));
        };
        match parameters.iter().flatten().find(|parameter| parameter.dims()[..] != self.dims()[first..]) {
            Some(odd) => Err(Error::incompatible(
                op,
                self.dims(),
                odd.dims(),
                "a weight or bias must have the last sizes of the input",
            )),
            None => Ok((first..self.rank()).collect()),
        }
    }

    /// `1 / sqrt(self / count + eps)`.
    pub(crate) fn inverse_spread(&self, op: &'static str, count: f64, eps: f64) -> Result<Self> {
        let formula = expr!(|squares, count, eps| (squares / count + eps).rsqrt());
        Elementwise::new(op, formula, self.kind()).run(&mut [self.into(), count.into(), eps.into()])
    }

    pub(crate) fn layer_norm(&self, axes: usize, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Result<Self> {
        let op = "layer_norm";
        let over = Reduction { op, axes: self.last_axes(op, axes, &[weight, bias])?, x: &self.widened(op)? };
        let [rough, rest, squares] = over.moments()?;
        let scale = squares.inverse_spread(op, over.count(), eps)?;
        let formula = expr!(|x, rough, rest, scale, weight, bias| (x - rough - rest) * scale * weight + bias);
        let (weight, bias) = (weight.map_or(1.0.into(), Arg::Shared), bias.map_or(0.0.into(), Arg::Shared));
        Elementwise::new(op, formula, self.kind()).run(&mut [
            over.x.into(),
            (&rough).into(),
            (&rest).into(),
            (&scale).into(),
            weight,
            bias,
        ])
    }

    pub(crate) fn rms_norm(&self, axes: usize, weight: Option<&Self>, eps: f64) -> Result<Self> {
        let op = "rms_norm";
        let (axes, x) = (self.last_axes(op, axes, &[weight])?, self.widened(op)?);
        let squares = Elementwise::new(op, expr!(|x| x.square()), x.kind()).summed(&[(&x).into()], axes)?;
        let scale = squares.inverse_spread(op, x.dims().elements_along(axes) as f64, eps)?;
        Elementwise::new(op, expr!(|x, scale, weight| x * scale * weight), self.kind()).run(&mut [
            (&x).into(),
            (&scale).into(),
            weight.map_or(1.0.into(), Arg::Shared),
        ])
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Probabilities in proportion to `e^x` along axis `A`. A row that holds NaN, or only `-inf`, is all NaN.
        #[doc = example!("assert_eq!(dev.tensor([[1000.0, 1000.0]]).softmax::<-1>().array(), [[0.5, 0.5]]);")]
        fn softmax | try_softmax[const A: isize](&self) -> Self where [S: Axis<A>, E: Float] {
            self.value.softmax("softmax", A, false)
        }

        /// [`softmax`](Self::softmax) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([[3.0], [3.0]]).softmax_along(0).array(), [[0.5], [0.5]]);")]
        fn softmax_along | try_softmax_along(&self, axis: isize) -> Self where [E: Float] {
            self.value.softmax("softmax", axis, false)
        }

        /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
        #[doc = example!("assert_eq!(dev.tensor([0.0, 1000.0]).log_softmax::<0>().array(), [-1000.0, 0.0]);")]
        fn log_softmax | try_log_softmax[const A: isize](&self) -> Self where [S: Axis<A>, E: Float] {
            self.value.softmax("log_softmax", A, true)
        }

        /// [`log_softmax`](Self::log_softmax) along an axis chosen at run time.
        #[doc = example!("assert_eq!(dev.tensor([0.0, 1000.0]).log_softmax_along(-1).array(), [-1000.0, 0.0]);")]
        fn log_softmax_along | try_log_softmax_along(&self, axis: isize) -> Self where [E: Float] {
            self.value.softmax("log_softmax", axis, true)
        }

        /// `(x - mean) / sqrt(variance + eps)` over the last `axes` axes, with the biased variance.
        #[doc = example!("assert_eq!(dev.tensor([[1.0, 5.0]]).layer_norm(1, 0.0).array(), [[-1.0, 1.0]]);")]
        fn layer_norm | try_layer_norm(&self, axes: usize, eps: f64) -> Self where [E: Float] {
            self.value.layer_norm(axes, None, None, eps)
        }

        /// [`layer_norm`](Self::layer_norm) over as many axes as `weight` has, times `weight`, plus `bias`.
        #[doc = example!(
            "let (weight, bias) = (dev.tensor([2.0, 2.0]), dev.tensor([0.0, 1.0]));"
            "assert_eq!(dev.tensor([[1.0, 5.0]]).layer_norm_affine(&weight, &bias, 0.0).array(), [[-2.0, 3.0]]);"
        )]
        fn layer_norm_affine | try_layer_norm_affine[R, U](&self, weight: &Tensor<R, E, D, U>, bias: &Tensor<R, E, D, U>, eps: f64)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            self.value.layer_norm(weight.value.rank(), Some(&weight.value), Some(&bias.value), eps)
        }

        /// `x / sqrt(mean(x^2) + eps)` over the last `axes` axes.
        #[doc = example!("assert_eq!(dev.tensor([[-4.0, 4.0]]).rms_norm(1, 0.0).array(), [[-1.0, 1.0]]);")]
        fn rms_norm | try_rms_norm(&self, axes: usize, eps: f64) -> Self where [E: Float] {
            self.value.rms_norm(axes, None, eps)
        }

        /// [`rms_norm`](Self::rms_norm) over as many axes as `weight` has, times `weight`.
        #[doc = example!(
            "let weight = dev.tensor([2.0, 3.0]);"
            "assert_eq!(dev.tensor([[-4.0, 4.0]]).rms_norm_affine(&weight, 0.0).array(), [[-2.0, 3.0]]);"
        )]
        fn rms_norm_affine | try_rms_norm_affine[R, U](&self, weight: &Tensor<R, E, D, U>, eps: f64)
            -> Tensor<S, E, D, Merged<T, U>> where [S: Broadcast<R>, E: Float, T: Merge<U>] {
            self.value.rms_norm(weight.value.rank(), Some(&weight.value), eps)
        }
    }
}
