//! The cross product.
use crate::autodiff::{Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Kind, Num};
use crate::error::{Error, Result};
use crate::kernel::{Var, expr};
use crate::shape::{Axis, Broadcast, Broadcasted, Const, SameDim, Shape, check_names};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

const OP: &str = "cross";

/// `a * b - c * d`. If a product overflows, the factors are divided by `unit` first, and the result is scaled back.
fn determinant(factors: [Var; 4], unit: f64) -> Var {
    let [plain, scaled] = [factors, factors.map(|factor| factor * unit.recip())].map(|[a, b, c, d]| a * b - c * d);
    (plain.is_finite() | !scaled.is_finite()).choose(plain, scaled * unit * unit).differentiated_as(plain)
}

fn cross(a: &Value, b: &Value) -> Result<Value> {
    if [a, b].iter().any(|x| x.dims().last() != Some(&3)) {
        return Err(Error::incompatible(OP, a.dims(), b.dims(), "the last size of both must be 3"));
    }
    crate::shape::dims::broadcast(OP, a.dims(), b.dims())?;
    // Both are widened first, so that the two terms of each element's gradient are summed before rounding.
    let (kind, a, b) = (a.kind(), a.widened(OP)?, b.widened(OP)?);
    let part = |x: &Value, at: usize| x.narrowed(OP, x.rank() - 1, at % 3, 1);
    let formula = match a.kind() {
        Kind::F32 => expr!(|a, b, c, d| determinant([a, b, c, d], 2f64.powi(65))),
        Kind::F64 => expr!(|a, b, c, d| determinant([a, b, c, d], 2f64.powi(513))),
        _ => expr!(|a, b, c, d| a * b - c * d),
    };
    let [x, y, z] = [1, 2, 3].map(|next| {
        let factors = [part(&a, next), part(&b, next + 1), part(&a, next + 1), part(&b, next)];
        Elementwise::new(OP, formula.clone(), kind).of(factors.each_ref())
    });
    Value::concat(OP, &[&x?, &y?, &z?], -1)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The cross product of vectors of three, on the last axis. The other axes broadcast.
        #[doc = example!("assert_eq!(dev.tensor([1, 0, 0]).cross(&dev.tensor([0, 1, 0])).array(), [0, 0, 1]);")]
        fn cross | try_cross[R: Axis<-1, Dim: SameDim<Const<3>>>, U](&self, rhs: &Tensor<R, E, D, U>) -> Tensor<Broadcasted<S, R>, E, D, Merged<T, U>>
        where [S: Axis<-1, Dim: SameDim<Const<3>>> + Broadcast<R>, E: Num, T: Merge<U>] {
            check_names(OP, &[self.named_dims(), rhs.named_dims()]).and_then(|()| cross(&self.value, &rhs.value))
        }
    }
}
