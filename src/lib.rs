#![doc = include_str!("../README.md")]
#![allow(clippy::type_complexity, reason = "result types are computed from the operands' types")]

// `#[derive(Module)]` names this crate, here as anywhere.
extern crate self as shapewise;

mod autodiff;
pub mod complex;
mod data;
pub mod device;
#[cfg(feature = "mpi")]
pub mod distributed;
pub mod dtype;
mod error;
mod grad;
mod interop;
pub mod io;
mod journal;
pub mod kernel;
pub mod labelled;
#[cfg(feature = "linalg")]
pub mod linalg;
pub mod nn;
pub mod ops;
pub mod optim;
pub mod shape;
pub mod sparse;
mod support;
pub mod tape;
pub mod tensor;
pub mod testing;
pub mod transform;

use support::{fallible, order, sealed, sync, temporary};

#[cfg(feature = "cuda")]
pub use device::Cuda;
pub use device::{Cpu, Device};
pub use error::{Error, Result};
pub use ops::{add, div, mul, pow, sub};
// The compiler prints the shortest public path, so errors say `shapewise::Const<2>`.
pub use {shape::Const, shape::One, tensor::Tensor};
// Their traits appear in this crate's signatures, so users need these very versions.
pub use {approx, num_complex, num_traits, rand_distr};

/// What most programs need: `use shapewise::prelude::*`.
pub mod prelude {
    #[cfg(feature = "cuda")]
    pub use crate::Cuda;
    pub use crate::dtype::{Dtype, Float, Num, Promote, bf16, f16};
    pub use crate::kernel::{BinaryOp, Cond, UnaryOp, Var};
    pub use crate::nn::{Derivatives, Forward, Module, Plain, ToDevice, ToDtype};
    pub use crate::ops::{TryAdd, TryDiv, TryMul, TryRem, TrySub, add, div, fuse, mul, pow, sub, try_fuse, try_pow};
    pub use crate::ops::{checkpoint, custom_gradient, grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp};
    pub use crate::optim::Optimizer;
    pub use crate::shape::{At, Axis, Broadcast, Const, ConstShape, Dim, DynShape, Keep, MatMul, One, Shape};
    pub use crate::shape::{DynWindow, Window, Window1, Window2, Window3};
    pub use crate::shape::{Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6};
    pub use crate::tape::{Merge, NoTape, Tape, Traced};
    pub use crate::tensor::{Create, Gradients, Tensor, TensorGradients, Tensors};
    pub use crate::transform::{compile, compile_module, cond, scan, vmap, while_loop};
    pub use crate::{Cpu, Device, Error, dims, einsum, rearrange};
}

/// Runs the examples in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($page:ident $file:literal)*) => { $(#[doc = include_str!(concat!("../docs/", $file))] mod $page {})* };
    }
    pages! {
        tutorial "tutorial.md"
        shapes "shapes.md"
        indexing "indexing.md"
        element_types "element-types.md"
        gradients "gradients.md"
        fusion "fusion.md"
        training "training.md"
        layers "layers.md"
        files "files.md"
        performance "performance.md"
    }
    #[cfg(all(feature = "ndarray", feature = "nalgebra", feature = "serde"))]
    pages! { other_crates "other-crates.md" }
    #[cfg(all(feature = "linalg", feature = "fft"))]
    pages! { linear_algebra "linear-algebra.md" }
    #[cfg(feature = "cuda")]
    pages! { cuda "cuda.md" }
    #[cfg(feature = "mpi")]
    pages! { distributed "distributed.md" }
}
