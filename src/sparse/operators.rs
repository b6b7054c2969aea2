//! `+ - * /` and negation, in each of their forms.
use super::Coo;
use super::elementwise::{Side, Stores};
use super::entries::Entries;
use crate::autodiff::Arg;
use crate::dtype::{Dtype, Num, Promote, Promoted, Scalar, Weak};
use crate::error::{Error, Result, or_panic};
use crate::ops::{Keeps, TryAdd, TryDiv, TryMul, TrySub, formulas};
use crate::sealed::Sealed;
use crate::shape::{Broadcast, Broadcasted, DynShape, NamedDims, Rank0, SameShape, Shape, check_names};
use crate::tape::{Merge, Merged, NoTape, Tape};
use crate::tensor::{Operand, Tensor, Typed};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

/// What a sparse tensor on device `D` can be multiplied by: a scalar, or a dense or sparse tensor, owned or borrowed.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a number nor a tensor on `{D}`")]
pub trait Factor<D>: Sealed {
    /// Its shape; that of a scalar is `()`.
    type Shape: Shape;
    /// Its element type; that of a scalar is [`Weak`].
    type Elem;
    /// Its tape.
    type Tape: Tape;
    /// What the left side's shape must equal. Two sparse tensors do not broadcast; for the rest it is [`DynShape`].
    #[doc(hidden)]
    type Exact: Shape;
    #[doc(hidden)]
    fn side(&self) -> Side<'_>;
}

/// A [`Coo`], owned or borrowed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sparse tensor on `{D}`",
    label = "convert one side with `to_sparse()` or `to_dense()`"
)]
pub trait CooRef<D>: Factor<D> {
    #[doc(hidden)]
    fn entries(&self) -> &Entries;
}

/// What a sparse tensor can be divided by: a scalar or a dense tensor.
#[diagnostic::on_unimplemented(
    message = "a sparse tensor cannot be divided by `{Self}`",
    label = "expected a number or a dense tensor on `{D}`"
)]
pub trait Divisor<D>: Factor<D> {}

#[diagnostic::do_not_recommend]
impl<R: Operand<D> + Factor<D>, D> Divisor<D> for R {}

#[diagnostic::do_not_recommend]
impl<X: Scalar, D> Factor<D> for X {
    type Shape = Rank0;
    type Elem = Weak<X>;
    type Tape = NoTape;
    type Exact = DynShape;
    fn side(&self) -> Side<'_> {
        Side::Dense(Arg::Number(self.number()))
    }
}

macro_rules! factors {
    ($($dense:ty, $sparse:ty;)*) => {$(
        impl<S: Shape, E, D, T: Tape> Factor<D> for $dense {
            type Shape = S;
            type Elem = E;
            type Tape = T;
            type Exact = DynShape;
            fn side(&self) -> Side<'_> {
                Side::Dense(Arg::Shared(&self.value))
            }
        }

        impl<S, E, D, T> Sealed for $sparse {}

        impl<S: Shape, E, D, T: Tape> Factor<D> for $sparse {
            type Shape = S;
            type Elem = E;
            type Tape = T;
            type Exact = S;
            fn side(&self) -> Side<'_> {
                Side::Sparse(&self.entries)
            }
        }

        impl<S: Shape, E, D, T: Tape> CooRef<D> for $sparse {
            fn entries(&self) -> &Entries {
                &self.entries
            }
        }
    )*};
}
factors! {
    Tensor<S, E, D, T>, Coo<S, E, D, T>;
    &Tensor<S, E, D, T>, &Coo<S, E, D, T>;
}

type Same<E> = E;
type Real<E> = <E as Num>::Real;

/// An operator for an owned and a borrowed left side, from its `try_` form.
macro_rules! panicking {
    ([$($generics:tt)*] $Op:ident $op:ident, $Try:ident $try:ident, $lhs:ty, $rhs:ty) => {
        impl<$($generics)*> $Op<$rhs> for $lhs where $lhs: $Try<$rhs> {
            type Output = <$lhs as $Try<$rhs>>::Output;
            #[track_caller]
            fn $op(self, rhs: $rhs) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }

        impl<$($generics)*> $Op<$rhs> for &$lhs where $lhs: $Try<$rhs> {
            type Output = <$lhs as $Try<$rhs>>::Output;
            #[track_caller]
            fn $op(self, rhs: $rhs) -> Self::Output {
                or_panic(self.$try(rhs))
            }
        }
    };
}

macro_rules! arithmetic {
    ($(
        $(#[$doc:meta])*
        $Op:ident $op:ident $sign:tt, $Try:ident $try:ident, $Assign:ident $assign:ident | $try_assign:ident,
        $Rhs:ident, $Elem:ident, $stores:ident, $rhs:literal => $gives:literal;
    )*) => {$(
        $(#[$doc])*
        impl<S, E: Promote<R::Elem>, D, T: Merge<R::Tape>, R: $Rhs<D>> $Try<R> for Coo<S, E, D, T>
        where S: Shape + Broadcast<R::Shape> + SameShape<R::Exact> {
            type Output = Coo<Broadcasted<S, R::Shape>, $Elem<Promoted<E, R::Elem>>, D, Merged<T, R::Tape>>;
            fn $try(&self, rhs: R) -> Result<Self::Output> {
                if let Side::Dense(Arg::Shared(dense)) = rhs.side() {
                    let operands = [NamedDims::of::<S>(self.entries.dims()), NamedDims::of::<R::Shape>(dense.dims())];
                    check_names(stringify!($op), &operands)?;
                }
                let formula = formulas::$op(<$Elem<Promoted<E, R::Elem>>>::KIND);
                self.entries.zip(stringify!($op), formula, Stores::$stores, rhs.side()).map(Coo::typed)
            }
        }

        panicking!([S, E, D, T, R] $Op $op, $Try $try, Coo<S, E, D, T>, R);

        impl<S, E, D, T, R> $Assign<R> for Coo<S, E, D, T> where Self: $Try<R, Output: Keeps<Self> + AsRef<Entries>> {
            #[track_caller]
            fn $assign(&mut self, rhs: R) {
                or_panic(self.$try_assign(rhs))
            }
        }

        impl<S, E, D, T> Coo<S, E, D, T> {
            #[doc = concat!("`", stringify!($sign), "=`, with an error in place of the panic. An error leaves the tensor as it was.")]
            #[doc = example!(
                "let mut x = dev.tensor([6.0, 0.0]).to_sparse();"
                concat!("x.", stringify!($try_assign), "(", $rhs, ").unwrap();")
                concat!("assert_eq!(x.to_dense().array(), ", $gives, ");")
            )]
            pub fn $try_assign<R>(&mut self, rhs: R) -> Result<()>
            where
                Self: $Try<R, Output: Keeps<Self> + AsRef<Entries>>,
            {
                self.$try(rhs).and_then(|result| self.entries.assign(stringify!($op), result.as_ref()))
            }
        }
    )*};
}

arithmetic! {
    /// Stores the positions of either side. The shapes must be equal.
    #[doc = example!(
        "let sum = dev.tensor([1, 2, 0]).to_sparse() + dev.tensor([0, -2, 0]).to_sparse();"
        "assert_eq!(sum.values().to_vec(), [1, 0]);"
    )]
    Add add +, TryAdd try_add, AddAssign add_assign | try_add_assign, CooRef, Same, Either, "x.clone()" => "[12.0, 0.0]";

    /// Stores the positions of either side. The shapes must be equal.
    #[doc = example!(
        "let gap = dev.tensor([1, 0, 0]).to_sparse() - dev.tensor([0, 2, 0]).to_sparse();"
        "assert_eq!(gap.values().to_vec(), [1, -2]);"
    )]
    Sub sub -, TrySub try_sub, SubAssign sub_assign | try_sub_assign, CooRef, Same, Either, "x.clone()" => "[0.0, 0.0]";

    /// With a sparse tensor of equal shape, it stores the positions that both do. With a scalar or a dense tensor,
    /// it stores those of the sparse side, and either side may broadcast.
    #[doc = example!(
        "let product = dev.tensor([[2], [0], [5]]).to_sparse() * dev.tensor([[1, 10]]);"
        "assert_eq!((product.nnz(), product.to_dense().array()), (4, [[2, 20], [0, 0], [5, 50]]));"
    )]
    Mul mul *, TryMul try_mul, MulAssign mul_assign | try_mul_assign, Factor, Same, Both, "2" => "[12.0, 0.0]";

    /// True division of the stored entries. The others stay zero, whatever the divisor.
    #[doc = example!("assert_eq!((dev.tensor([3.0, 0.0]).to_sparse() / 0).to_dense().array(), [f64::INFINITY, 0.0]);")]
    Div div /, TryDiv try_div, DivAssign div_assign | try_div_assign, Divisor, Real, Both, "2" => "[3.0, 0.0]";
}

impl Entries {
    fn assign(&mut self, op: &'static str, result: &Self) -> Result<()> {
        if result.dims() != self.dims() {
            let rule = "in place, the result must keep its shape";
            return Err(Error::incompatible(op, self.dims(), result.dims(), rule));
        }
        *self = result.clone();
        Ok(())
    }
}

/// A product is the same from either side.
macro_rules! sparse_on_the_right {
    ($([$($a:lifetime)?] $sparse:ty),*) => {$(
        impl<$($a,)? S, E, D, T, R, F, U> TryMul<$sparse> for Tensor<R, F, D, U>
        where
            Coo<S, E, D, T>: TryMul<Self>,
        {
            type Output = <Coo<S, E, D, T> as TryMul<Self>>::Output;
            fn try_mul(&self, rhs: $sparse) -> Result<Self::Output> {
                Coo::<S, E, D, T>::try_mul(&rhs, self.clone())
            }
        }

        panicking!([$($a,)? S, E, D, T, R, F, U] Mul mul, TryMul try_mul, Tensor<R, F, D, U>, $sparse);
        sparse_on_the_right!(@scalar [$($a)?] $sparse, f64 => E::Real);
        sparse_on_the_right!(@scalar [$($a)?] $sparse, i64 => E);
    )*};
    (@scalar [$($a:lifetime)?] $sparse:ty, $scalar:ty => $elem:ty) => {
        impl<$($a,)? S, E: Num, D, T> TryMul<$sparse> for $scalar {
            type Output = Coo<S, $elem, D, T>;
            fn try_mul(&self, rhs: $sparse) -> Result<Self::Output> {
                let scalar = Side::Dense(Arg::Number(self.number()));
                rhs.entries.zip("mul", formulas::mul(<$elem>::KIND), Stores::Both, scalar).map(Coo::typed)
            }
        }

        impl<$($a,)? S, E: Num, D, T> Mul<$sparse> for $scalar {
            type Output = Coo<S, $elem, D, T>;
            #[track_caller]
            fn mul(self, rhs: $sparse) -> Self::Output {
                or_panic(self.try_mul(rhs))
            }
        }
    };
}
sparse_on_the_right!([] Coo<S, E, D, T>, ['a] &'a Coo<S, E, D, T>);

impl<S, E: Num, D, T> Neg for Coo<S, E, D, T> {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        or_panic(self.try_neg())
    }
}

impl<S, E: Num, D, T> Neg for &Coo<S, E, D, T> {
    type Output = Coo<S, E, D, T>;
    #[track_caller]
    fn neg(self) -> Self::Output {
        or_panic(self.try_neg())
    }
}

impl<S, E: Num, D, T> Coo<S, E, D, T> {
    /// `-self`, with an error in place of the panic. The entries stay as they are stored.
    #[doc = example!("assert_eq!(dev.tensor([1, 0]).to_sparse().try_neg().unwrap().values().to_vec(), [-1]);")]
    pub fn try_neg(&self) -> Result<Self> {
        formulas::neg(E::KIND).of([&self.entries.values]).map(|values| Self::typed(self.entries.with_values(values)))
    }
}
