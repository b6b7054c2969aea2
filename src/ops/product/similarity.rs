//! The cosine of the angle between vectors.
use crate::autodiff::{Elementwise, Value};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::reduce::reduction::Reduction;
use crate::shape::dims::{self, AxisSet};
use crate::shape::{Axis, Broadcast, Broadcasted, Shape, check_names};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, example, twins};

const OP: &str = "cosine_similarity";

/// Each vector is scaled before the product, which could otherwise overflow.
fn unit_vectors(x: &Value, eps: f64) -> Result<Value> {
    Reduction { op: OP, x, axes: AxisSet::one(x.rank() - 1) }.unit_vectors(eps)
}

fn cosine_similarity(a: &Value, b: &Value, eps: f64) -> Result<Value> {
    Error::require_not_negative(OP, "eps", eps)?;
    if a.rank() == 0 || a.dims().last() != b.dims().last() {
        return Err(Error::incompatible(OP, a.dims(), b.dims(), "both need a last axis of one size"));
    }
    let last = AxisSet::one(dims::broadcast(OP, a.dims(), b.dims())?.len() - 1);
    let (kind, a, b) = (a.kind(), unit_vectors(a, eps)?, unit_vectors(b, eps)?);
    let products = Elementwise::new(OP, expr!(|a, b| a * b), a.kind());
    let cosines = products.summed(&[(&a).into(), (&b).into()], last)?.without(OP, last)?;
    // Only rounding takes it beyond 1, so the limit has no part in the derivatives.
    Elementwise::new(OP, expr!(|cosine| cosine.maximum(-1).minimum(1).differentiated_as(cosine)), kind).of([&cosines])
}

impl<S: Shape, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// `sum(a * b) / (max(norm(a), eps) * max(norm(b), eps))` along the last axis. The other axes broadcast.
        /// It is always from -1 to 1. PyTorch's default `eps` is 1e-8.
        #[doc = example!(
            "let rows = dev.tensor([[3.0, 0.0], [0.0, -2.0]]);"
            "assert_eq!(rows.cosine_similarity(&dev.tensor([0.0, 5.0]), 1e-8).array(), [0.0, -1.0]);"
        )]
        fn cosine_similarity | try_cosine_similarity[R: Shape, U](&self, other: &Tensor<R, E, D, U>, eps: f64)
            -> Tensor<<Broadcasted<S, R> as Axis<-1>>::Removed, E, D, Merged<T, U>>
        where [S: Broadcast<R>, Broadcasted<S, R>: Axis<-1>, T: Merge<U>] {
            check_names(OP, &[self.named_dims(), other.named_dims()]).and_then(|()| cosine_similarity(&self.value, &other.value, eps))
        }
    }
}
