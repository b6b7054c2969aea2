//! Activations that take more than their input: a setting, learned slopes, or an axis to gate along.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Float, Scalar};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, Dims};
use crate::shape::{AxisOf, Const, Dim, DividedBy, MaybeVector, NamedDims, Quotient, Shape, check_names};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

/// Applies PReLU. `Count` is the size type of `slopes`, whose name, if it has one, must not broadcast.
pub(crate) fn prelu<Count: Dim>(x: &Value, slopes: &Value) -> Result<Value> {
    let op = "prelu";
    if let Some(after_channels) = x.rank().checked_sub(2) {
        check_names(
            op,
            &[NamedDims::of::<(Count,)>(slopes.dims()), NamedDims::unnamed(x.dims()).batch(after_channels)],
        )?;
    }
    let per_channel = match slopes.dims()[..] {
        [1] => Dims::default(),
        [count] if x.dims().get(1) == Some(&count) => Dims::filled(x.rank(), 1).with(1, count),
        _ => {
            let rule = "it needs one slope, or one for each channel along axis 1";
            return Err(Error::incompatible(op, x.dims(), slopes.dims(), rule));
        }
    };
    let formula = expr!(|x, slope| x.greater(0).choose(x, x * slope));
    Elementwise::new(op, formula, x.kind()).of([x, &slopes.reshape(op, &per_channel)?])
}

fn glu(x: &Value, axis: isize) -> Result<Value> {
    let op = "glu";
    let axis = dims::axis(op, x.dims(), axis)?;
    let half = x.dims()[axis] / 2;
    if 2 * half != x.dims()[axis] {
        return Err(Error::invalid_shape(op, x.dims(), format!("axis {axis} must have an even size")));
    }
    let [values, gates] = [0, half].map(|start| x.narrowed(op, axis, start, half));
    Elementwise::new(op, expr!(|value, gate| value * gate.sigmoid()), x.kind()).of([&values, &gates])
}

impl<S: Shape, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `x` where it is positive, and `alpha * (e^x - 1)` elsewhere. PyTorch's default `alpha` is 1.
        #[doc = example!("assert_eq!(dev.tensor([-900.0, 2.0]).elu(1.0).array(), [-1.0, 2.0]);")]
        fn elu | try_elu(&self, alpha: impl Scalar) -> Self {
            Elementwise::new("elu", expr!(|x, alpha| x.elu(alpha)), E::KIND)
                .run(&mut [Arg::Shared(&self.value), Arg::Number(alpha.number())])
        }

        /// [`leaky_relu`](Self::leaky_relu) with slopes that have a gradient: one, or one for each channel along axis 1.
        #[doc = example!("assert_eq!(dev.tensor([[-4.0, -4.0]]).prelu(&dev.tensor([0.25, 0.5])).array(), [[-1.0, -2.0]]);")]
        fn prelu | try_prelu[R: MaybeVector, U](&self, slopes: &Tensor<R, E, D, U>) -> Tensor<S, E, D, Merged<T, U>> where [T: Merge<U>] {
            prelu::<R::Len>(&self.value, &slopes.value)
        }

        /// The gated linear unit: the first half of an [axis](AxisOf), times the sigmoid of its second half.
        #[doc = example!("assert_eq!(dev.tensor([2.0, 6.0, 0.0, 0.0]).glu(At::<-1>).array(), [1.0, 3.0]);")]
        fn glu | try_glu[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Tensor<P::Changed<Quotient<P::Dim, Const<2>>>, E, D, T>
        where [P::Dim: DividedBy<Const<2>>] {
            glu(&self.value, axis.position())
        }
    }
}
