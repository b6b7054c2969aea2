//! The ops, a file per family, each with its gradient rule. Most are methods of [`Tensor`](crate::Tensor).
mod activation;
mod arithmetic;
mod attention;
mod bits;
mod categorical;
mod checkpoint;
mod compare;
mod conjugate_gradient;
mod conv;
mod conv_nd;
mod convert;
mod cross;
mod cross_entropy;
mod cumprod;
mod custom;
mod diagonal;
mod einsum;
mod elements;
mod elementwise;
mod functional;
mod fuse;
mod group_norm;
mod guard;
mod im2col;
mod index;
mod integers;
mod join;
mod kink;
mod linalg;
mod log_probability;
mod loss;
mod normalize;
mod part;
mod pool;
mod pool_nd;
mod primals;
mod quantized;
mod recurrent;
mod reduce;
mod reduction;
mod relation;
mod reshape;
mod resize;
mod roll;
mod rope;
mod scan;
mod scatter;
mod search;
mod similarity;
mod slice;
mod softmax;
mod sort;
mod split;
mod spread;
mod tile;
mod value;
mod variables;
mod view;
mod write;
mod zip;

// What an op is written with. The folders above take it from here too, and never from `autodiff`.
pub(crate) use crate::autodiff::{
    Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, apply, apply_in,
};
// What the derivatives of a model are made of.
pub(crate) use crate::autodiff::{Dependence, Derived, GradientSum, History, Refusal, next_id};
// What `compile` and `vmap` are made of.
pub(crate) use crate::autodiff::{
    AnyOp, Operand, PerResult, Purpose, Recorded, Recording, SharedOp, Step, Trace, erase, vectorized,
};

pub(crate) use activation::prelu;
pub(crate) use arithmetic::formulas;
pub use arithmetic::{Pow, TryAdd, TryDiv, TryMul, TryRem, TrySub, add, div, mul, pow, rem, sub, try_pow};
pub use attention::AttentionOptions;
pub(crate) use attention::check_stretch;
pub use categorical::SamplingOptions;
pub use checkpoint::checkpoint;
pub(crate) use conjugate_gradient::ConjugateGradient;
pub use conjugate_gradient::{ConjugateGradientOptions, conjugate_gradient, try_conjugate_gradient};
pub use conv::Conv2dOptions;
pub(crate) use conv::conv2d;
pub(crate) use conv_nd::{conv, conv_transpose};
pub use cross_entropy::{CrossEntropyOptions, LossShape, PerRow, Total};
pub use custom::custom_gradient;
#[doc(hidden)]
pub use einsum::__einsum;
pub use einsum::{Operands, einsum, rearrange, reduce, repeat, try_einsum, try_rearrange, try_reduce, try_repeat};
pub use elements::Elements;
pub use functional::{grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp};
pub use functional::{hessian_typed, jacobian_typed, try_hessian_typed, try_jacobian_typed};
pub use functional::{try_grad, try_hessian, try_hvp, try_jacobian, try_jvp, try_value_and_grad, try_vjp};
pub use fuse::{Formula, Fused, Fusible, Inputs, Join, fuse, try_fuse};
pub(crate) use group_norm::group_norm;
pub(crate) use guard::unless_flagged;
pub(crate) use index::embedding;
pub(crate) use join::Concat;
pub(crate) use kink::hypot;
pub(crate) use linalg::{MatMulSizes, affine, kron_dims};
pub(crate) use normalize::{batch_norm, layer_norm, rms_norm};
pub use pool::Pool2dOptions;
pub(crate) use pool::{avg_pool2d, max_pool2d};
pub use primals::Primals;
pub(crate) use quantized::{dequantize, quantize, quantized_affine, scale_count};
pub(crate) use recurrent::{Cell, Padding, Recurrence};
pub use recurrent::{Direction, Reading};
pub(crate) use reduction::Reduction;
pub use resize::ResizeOptions;
pub use rope::Rotary;
pub use search::{Side, Unique};
pub use sort::Order;
pub use split::SplitSizes;
use spread::Center;
pub use tile::{GridAxes, PadMode, meshgrid, try_meshgrid};
pub(crate) use variables::Variables;
pub use write::Region;
pub use zip::{Compare, Keeps, Mask, Zip, Zipped, ZippedReal};
#[cfg(feature = "fft")]
pub(crate) use {im2col::col2im, im2col::im2col, tile::pad_with};
#[cfg(feature = "linalg")]
pub(crate) use {index::triangle, linalg::summed_product, variables::give_summed, variables::gradient_by_result};
