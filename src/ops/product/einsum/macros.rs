//! The macros. Each hands its input to `shapewise-derive`, with the path by which the caller knows this crate.

/// Einstein summation, with the pattern and the sizes checked by the compiler.
///
/// The pattern has a term per operand, then `->` and the term of the result. Labels are letters (`"ij,jk->ik"`), or
/// words if any term has a space in it (`"batch i, i o -> batch o"`). A label that the result lacks is summed over, one
/// that a term repeats takes the diagonal, and `...` stands for any further axes, which broadcast. As in NumPy, with no
/// `->` the result has the axes of `...`, and then the labels that appear once, in alphabetical order.
///
/// Operands are borrowed, whether or not they are written with `&`. Element types promote and tapes merge, as for `*`.
/// Each label has the size type of the first axis that carries it.
/// ```
/// use shapewise::prelude::*;
///
/// let dev = Cpu::default();
/// let (a, v) = (dev.tensor([[1.0, 2.0], [3.0, 4.0]]), dev.tensor([1.0, 1.0]).traced());
/// assert_eq!(einsum!("ij,j->i", &a, &v).array(), [3.0, 7.0]);
/// assert_eq!(einsum!("i,ij,j->", &v, &a, &v).backward().get(&v).array(), [7.0, 13.0]);
/// ```
/// # Panics
/// If sizes known only at run time differ. [`try_einsum!`](crate::try_einsum!) returns that error.
#[macro_export]
macro_rules! einsum {
    ($($input:tt)*) => { $crate::ops::__einsum::or_panic($crate::try_einsum!($($input)*)) };
}

/// [`einsum!`](crate::einsum!), with an error in place of the panic.
#[macro_export]
macro_rules! try_einsum {
    ($($input:tt)*) => { $crate::ops::__einsum::expand_pattern!($crate einsum $($input)*) };
}

/// Splits, reorders and merges axes, in the notation of einops, with the sizes computed by the compiler.
///
/// Each side has an entry per axis: a name, a group such as `(h d)` whose first name varies slowest, or `1`. The sizes
/// after the tensor may be any [`Dim`](crate::shape::Dim), and leave at most one name of a group to be inferred. The
/// result is a view wherever strides can express it.
/// ```
/// use shapewise::prelude::*;
///
/// let x: Tensor<Rank2<5, 384>> = Cpu::default().zeros();
/// let heads: Tensor<Rank3<12, 5, 32>> = rearrange!("t (h d) -> h t d", &x, h = Const::<12>);
/// assert_eq!(rearrange!("h t d -> t (h d)", &heads), x);
/// ```
/// # Panics
/// If sizes known only at run time do not fit. [`try_rearrange!`](crate::try_rearrange!) returns that error.
#[macro_export]
macro_rules! rearrange {
    ($($input:tt)*) => { $crate::ops::__einsum::or_panic($crate::try_rearrange!($($input)*)) };
}

/// [`rearrange!`](crate::rearrange!), with an error in place of the panic.
#[macro_export]
macro_rules! try_rearrange {
    ($($input:tt)*) => { $crate::ops::__einsum::expand_pattern!($crate rearrange $($input)*) };
}

/// [`rearrange!`](crate::rearrange!) that also reduces over the names that only the left side has.
///
/// The reduction is `sum`, `mean`, `prod`, `max`, `min`, `norm`, `logsumexp`, `any` or `all`, with the result type of
/// that method, or a closure as for the function [`reduce`](crate::ops::reduce()). A number in a group is a size.
/// ```
/// use shapewise::{prelude::*, reduce};
///
/// let x = Cpu::default().tensor([[1, 2, 3, 4], [8, 7, 6, 5]]);
/// assert_eq!(reduce!("(h 2) (w 2) -> h w", &x, max).array(), [[8, 6]]);
/// ```
/// # Panics
/// If sizes known only at run time do not fit. [`try_reduce!`](crate::try_reduce!) returns that error.
#[macro_export]
macro_rules! reduce {
    ($($input:tt)*) => { $crate::ops::__einsum::or_panic($crate::try_reduce!($($input)*)) };
}

/// [`reduce!`](crate::reduce!), with an error in place of the panic.
#[macro_export]
macro_rules! try_reduce {
    ($($input:tt)*) => { $crate::ops::__einsum::expand_pattern!($crate reduce $($input)*) };
}

/// [`rearrange!`](crate::rearrange!) that also repeats the tensor along the names that only the right side has.
///
/// Each of those needs its size, or is written as a number.
/// ```
/// use shapewise::{prelude::*, repeat};
///
/// let x = Cpu::default().tensor([1, 2]);
/// assert_eq!(repeat!("a -> n (a 2)", &x, n = Const::<2>).array(), [[1, 1, 2, 2], [1, 1, 2, 2]]);
/// ```
/// # Panics
/// If sizes known only at run time do not fit. [`try_repeat!`](crate::try_repeat!) returns that error.
#[macro_export]
macro_rules! repeat {
    ($($input:tt)*) => { $crate::ops::__einsum::or_panic($crate::try_repeat!($($input)*)) };
}

/// [`repeat!`](crate::repeat!), with an error in place of the panic.
#[macro_export]
macro_rules! try_repeat {
    ($($input:tt)*) => { $crate::ops::__einsum::expand_pattern!($crate repeat $($input)*) };
}
