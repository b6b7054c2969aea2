//! The ops, a file per family, each with its gradient rule. Most are methods of [`Tensor`](crate::Tensor).
mod arithmetic;
mod attention;
mod categorical;
mod checkpoint;
mod compare;
mod conv;
mod convolution;
mod custom;
mod elementwise;
mod functional;
mod fuse;
mod index;
mod join;
mod linalg;
mod loss;
mod normalize;
mod patches;
mod primals;
mod reduce;
mod reshape;
mod scan;
mod view;
mod window;
mod zip;

// What the folders above need of the core: the erased tensor, and formulas over it.
pub(crate) use crate::autodiff::{Arg, Elementwise, Link, Value};

pub(crate) use arithmetic::formulas;
pub use arithmetic::{Pow, TryAdd, TryDiv, TryMul, TrySub, add, div, mul, pow, sub, try_pow};
pub use attention::AttentionOptions;
pub use checkpoint::checkpoint;
pub use conv::{Conv2dOptions, Pool2dOptions};
pub use custom::custom_gradient;
pub(crate) use functional::Variables;
pub use functional::{grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp};
pub use functional::{try_grad, try_hessian, try_hvp, try_jacobian, try_jvp, try_value_and_grad, try_vjp};
pub use fuse::{Formula, Fused, Fusible, Inputs, Join, fuse, try_fuse};
pub(crate) use linalg::{MatMulSizes, kron_dims};
pub use primals::Primals;
pub(crate) use reduce::Reduction;
pub use zip::{Compare, Keeps, Mask, Zip, Zipped, ZippedReal};
