//! The ops, a file per family, each with its gradient rule. Most are methods of [`Tensor`](crate::Tensor).
pub(crate) mod control;
mod elementwise;
mod guard;
mod index;
mod layers;
mod layout;
mod loss;
mod part;
mod product;
mod reduce;
mod value;
mod vjp;
mod window;

pub use crate::grad::checkpoint::checkpoint;
pub use crate::grad::conjugate_gradient::{ConjugateGradientOptions, conjugate_gradient, try_conjugate_gradient};
pub use crate::grad::custom::custom_gradient;
pub use crate::grad::functional::{grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp};
pub use crate::grad::functional::{try_grad, try_hessian, try_hvp, try_jacobian, try_jvp, try_value_and_grad, try_vjp};
pub use crate::grad::loss::Loss;
pub use crate::grad::primals::Primals;
pub(crate) use elementwise::activation::prelu;
pub(crate) use elementwise::arithmetic::formulas;
pub use elementwise::arithmetic::{Pow, TryAdd, TryDiv, TryMul, TryRem, TrySub, add, div, mul, pow, rem, sub, try_pow};
pub use elementwise::fuse::{Formula, Fused, Fusible, Inputs, Join, fuse, try_fuse};
pub(crate) use elementwise::kink::hypot;
pub use elementwise::zip::{Compare, Keeps, Mask, Zip, Zipped, ZippedReal};
pub(crate) use guard::unless_flagged;
pub use index::elements::Elements;
pub(crate) use index::gather::embedding;
pub use index::write::Region;
pub(crate) use index::write::WriteSlice;
pub use layers::attention::AttentionOptions;
pub(crate) use layers::attention::check_stretch;
pub(crate) use layers::group_norm::group_norm;
pub(crate) use layers::normalize::{batch_norm, layer_norm, rms_norm};
pub(crate) use layers::recurrent::{Cell, Padding, Recurrence};
pub use layers::recurrent::{Direction, Reading};
pub use layers::rope::Rotary;
pub(crate) use layout::join::Concat;
#[cfg(feature = "fft")]
pub(crate) use layout::pad::pad_with;
pub use layout::pad::{Fill, PadMode};
pub use layout::split::{AddUpTo, SplitSizes};
pub use layout::tile::{GridAxes, meshgrid, try_meshgrid};
#[cfg(feature = "linalg")]
pub(crate) use layout::triangle::triangle;
pub use loss::cross_entropy::{CrossEntropyOptions, LossShape, PerRow, Total};
#[doc(hidden)]
pub use product::einsum::__einsum;
pub use product::einsum::{
    Operands, einsum, rearrange, reduce, repeat, try_einsum, try_rearrange, try_reduce, try_repeat,
};
#[cfg(feature = "linalg")]
pub(crate) use product::matmul::summed_product;
pub(crate) use product::matmul::{MatMulSizes, affine, kron_dims, require_linear_sizes};
pub(crate) use product::quantized::{dequantize, quantize, quantized_affine, scale_count};
pub use reduce::categorical::SamplingOptions;
pub(crate) use reduce::reduction::AssumeWithin;
pub(crate) use reduce::reduction::Reduction;
pub(crate) use reduce::search::true_positions;
pub use reduce::search::{Side, Unique};
pub use reduce::sort::Order;
#[cfg(feature = "linalg")]
pub(crate) use vjp::{give_summed, gradient_by_result};
pub(crate) use window::conv_methods::{conv, conv_transpose};
#[cfg(feature = "fft")]
pub(crate) use window::im2col::{col2im, im2col};
pub use window::resize::ResizeOptions;
