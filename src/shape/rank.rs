//! Shapes: tuples of dimensions, and `DynShape`.
use super::dims::{self, Dims};
use super::{AxisNames, Broadcast, Const, ConstDim, Dim, EndsWith, One, SameShape};
use crate::error::{Result, or_panic};
use crate::sealed::Sealed;
use std::fmt::{self, Debug};

/// A tuple of up to six [`Dim`]s, or [`DynShape`].
///
/// The supertraits hold for every shape, so generic code need not ask for them.
pub trait Shape:
    Sealed
    + Copy
    + Debug
    + Eq
    + Send
    + Sync
    + 'static
    + AxisNames
    + Broadcast<Self, Output = Self>
    + Broadcast<Rank0, Output = Self>
    + Broadcast<DynShape, Output = DynShape>
    + SameShape<Self>
    + SameShape<DynShape>
    + EndsWith<Self>
    + EndsWith<DynShape>
{
    /// The size of each axis that the type fixes, if it fixes the rank.
    const SIZES: Option<&'static [Option<usize>]>;
    /// The number of elements, if the type fixes it.
    const LEN: Option<usize> = product(Self::SIZES);
    /// This shape with one more axis at the end.
    type Push<X: Dim>: Shape;
    /// This rank with every size known only at run time.
    type Loose: Shape;
    #[doc(hidden)]
    type After<S: Shape>: Shape;
    /// Axis 1, or `One` for a shape that has none.
    #[doc(hidden)]
    type SecondAxis: Dim;
    /// The sizes as a run-time value.
    fn to_dyn(&self) -> DynShape;
    /// The shape of these sizes, unless the type fixes others.
    fn from_sizes(sizes: &[usize]) -> Option<Self>;
}

const fn product(sizes: Option<&[Option<usize>]>) -> Option<usize> {
    match sizes {
        Some([]) => Some(1),
        Some([Some(first), rest @ ..]) if let Some(rest) = product(Some(rest)) => first.checked_mul(rest),
        _ => None,
    }
}

/// The axes of `L` and then those of `R`, or [`DynShape`] if they are more than six.
pub type Joined<L, R> = <R as Shape>::After<L>;

/// A shape whose type fixes every size.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` is not known at compile time",
    note = "read with `to_vec()`, create with `zeros_of(shape)` and its like, or name the sizes with `with_shape`"
)]
pub trait ConstShape: Shape {
    /// Nested arrays of this shape.
    type Array<E>;
    /// The only value of this type.
    const VALUE: Self;
    #[doc(hidden)]
    fn array<E>(next: impl FnMut() -> E) -> Self::Array<E>;
}

/// A shape that is, or may turn out to be, that of a single number.
#[diagnostic::on_unimplemented(
    message = "this needs a scalar, but the tensor has shape `{Self}`",
    label = "reduce it first, with `sum()` or `mean()`"
)]
pub trait MaybeScalar: Shape {}
impl MaybeScalar for Rank0 {}
impl MaybeScalar for DynShape {}

/// A shape whose rank, at most [`MAX_RANK`](super::MAX_RANK), is known at run time. It derefs to its sizes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DynShape(pub(crate) Dims);

impl DynShape {
    /// The shape of these sizes.
    /// # Panics
    /// If there are more than [`MAX_RANK`](super::MAX_RANK).
    #[track_caller]
    pub fn new(sizes: &[usize]) -> Self {
        or_panic(Self::try_new(sizes))
    }

    /// [`new`](Self::new), with an error in place of the panic.
    pub fn try_new(sizes: &[usize]) -> Result<Self> {
        dims::checked("DynShape::new", sizes).map(Self)
    }
}

impl std::ops::Deref for DynShape {
    type Target = [usize];
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl Debug for DynShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DynShape({:?})", self.0)
    }
}

impl Sealed for DynShape {}

impl Shape for DynShape {
    const SIZES: Option<&'static [Option<usize>]> = None;
    type Push<X: Dim> = Self;
    type After<S: Shape> = Self;
    type SecondAxis = usize;
    type Loose = Self;
    fn to_dyn(&self) -> DynShape {
        *self
    }
    fn from_sizes(sizes: &[usize]) -> Option<Self> {
        Self::try_new(sizes).ok()
    }
}

/// The shape of a single number.
pub type Rank0 = ();

impl Sealed for Rank0 {}

impl Shape for Rank0 {
    const SIZES: Option<&'static [Option<usize>]> = Some(&[]);
    type Push<X: Dim> = (X,);
    type After<S: Shape> = S;
    type SecondAxis = One;
    type Loose = Self;
    fn to_dyn(&self) -> DynShape {
        DynShape(Dims::default())
    }
    fn from_sizes(sizes: &[usize]) -> Option<Self> {
        sizes.is_empty().then_some(())
    }
}

impl ConstShape for Rank0 {
    type Array<E> = E;
    const VALUE: Self = ();
    fn array<E>(mut next: impl FnMut() -> E) -> E {
        next()
    }
}

macro_rules! nested {
    (type $e:ty;) => { $e };
    (type $e:ty; $a:ident $($rest:ident)*) => { $a::Array<nested!(type $e; $($rest)*)> };
    (value $next:ident;) => { &mut $next };
    (value $next:ident; $a:ident $($rest:ident)*) => { || $a::array(nested!(value $next; $($rest)*)) };
    (outermost $next:ident; $a:ident $($rest:ident)*) => { $a::array(nested!(value $next; $($rest)*)) };
    (pushed $s:ty;) => { $s };
    (pushed $s:ty; $a:ident $($rest:ident)*) => { nested!(pushed <$s as Shape>::Push<$a>; $($rest)*) };
    (loose $a:ident) => { usize };
    (second $only:ident) => { One };
    (second $first:ident $second:ident $($rest:ident)*) => { $second };
}

macro_rules! rank {
    ($alias:ident: $($a:ident $at:tt),+ => $pushed:ty) => {
        /// A shape of these sizes, all known at compile time.
        pub type $alias<$(const $a: usize),+> = ($(Const<$a>,)+);

        impl<$($a: Dim),+> Shape for ($($a,)+) {
            const SIZES: Option<&'static [Option<usize>]> = Some(&[$($a::STATIC),+]);
            type Push<X: Dim> = $pushed;
            type After<S: Shape> = nested!(pushed S; $($a)+);
            type Loose = ($(nested!(loose $a),)+);
            type SecondAxis = nested!(second $($a)+);
            fn to_dyn(&self) -> DynShape {
                DynShape(Dims::from(&[$(self.$at.size()),+][..]))
            }
            fn from_sizes(sizes: &[usize]) -> Option<Self> {
                if sizes.len() != [$($at),+].len() {
                    return None;
                }
                Some(($($a::from_size(sizes[$at])?,)+))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($a: ConstDim),+> ConstShape for ($($a,)+) {
            type Array<E> = nested!(type E; $($a)+);
            const VALUE: Self = ($($a::VALUE,)+);
            fn array<E>(mut next: impl FnMut() -> E) -> Self::Array<E> {
                nested!(outermost next; $($a)+)
            }
        }
    };
}
rank!(Rank1: A0 0 => (A0, X));
rank!(Rank2: A0 0, A1 1 => (A0, A1, X));
rank!(Rank3: A0 0, A1 1, A2 2 => (A0, A1, A2, X));
rank!(Rank4: A0 0, A1 1, A2 2, A3 3 => (A0, A1, A2, A3, X));
rank!(Rank5: A0 0, A1 1, A2 2, A3 3, A4 4 => (A0, A1, A2, A3, A4, X));
rank!(Rank6: A0 0, A1 1, A2 2, A3 3, A4 4, A5 5 => DynShape);
