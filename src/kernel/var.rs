//! The values that a formula is written with.
use super::graph::{Graph, Id, Node, Prim};
use crate::dtype::{Scalar, cast::Cast};
use crate::sealed::Sealed;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{
    Add, AddAssign, BitAnd, BitOr, Div, DivAssign, Mul, MulAssign, Neg, Not, Rem, RemAssign, Sub, SubAssign,
};

/// One value in the formula being built. It is `Copy`, so reuse needs no `&`; `'g` keeps it inside its formula.
#[derive(Clone, Copy)]
pub struct Var<'g> {
    pub(super) graph: &'g RefCell<Graph>,
    pub(super) id: Id,
    /// Invariant, so that values of two formulas cannot meet.
    brand: PhantomData<fn(&'g ()) -> &'g ()>,
}

/// The result of comparing a [`Var`], or a `bool` input of a formula. Combine them with `&`, `|` and `!`.
#[derive(Clone, Copy, Debug)]
pub struct Cond<'g>(pub(crate) Var<'g>);

/// A [`Var`] or a number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be used inside a formula",
    label = "expected a number or one of the formula's arguments; list a tensor among the inputs"
)]
pub trait Term<'g>: Sealed {
    #[doc(hidden)]
    fn beside(self, other: Var<'g>) -> Var<'g>;
}

impl Sealed for Var<'_> {}

impl<'g> Term<'g> for Var<'g> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<'g, X: Scalar> Term<'g> for X {
    fn beside(self, other: Var<'g>) -> Var<'g> {
        other.intern(Node::Constant(f64::from_number(self.number()).to_bits()))
    }
}

impl<'g> Var<'g> {
    pub(super) fn new(graph: &'g RefCell<Graph>, id: Id) -> Self {
        Self { graph, id, brand: PhantomData }
    }

    pub(super) fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    pub(super) fn node(self) -> Node {
        self.graph.borrow().nodes[self.id as usize]
    }

    pub(super) fn intern(self, node: Node) -> Self {
        self.at(self.graph.borrow_mut().intern(node))
    }

    pub(super) fn unary(self, prim: Prim) -> Self {
        self.intern(Node::Apply(prim, [self.id; 3]))
    }

    pub(crate) fn binary(self, prim: Prim, rhs: Self) -> Self {
        self.intern(Node::Apply(prim, [self.id, rhs.id, rhs.id]))
    }

    pub(super) fn as_constant(self) -> Option<f64> {
        if let Node::Constant(bits) = self.node() { Some(f64::from_bits(bits)) } else { None }
    }

    /// The number `value`, as a value of the same formula.
    pub fn constant(self, value: impl Scalar) -> Self {
        value.beside(self)
    }

    /// `self == rhs`.
    pub fn equal(self, rhs: impl Term<'g>) -> Cond<'g> {
        Cond(self.binary(Prim::Equal, rhs.beside(self)))
    }

    /// `self != rhs`, which is true of NaN.
    pub fn not_equal(self, rhs: impl Term<'g>) -> Cond<'g> {
        Cond(self.binary(Prim::NotEqual, rhs.beside(self)))
    }

    /// `self < rhs`.
    pub fn less(self, rhs: impl Term<'g>) -> Cond<'g> {
        Cond(self.binary(Prim::Less, rhs.beside(self)))
    }

    /// `self <= rhs`.
    pub fn less_equal(self, rhs: impl Term<'g>) -> Cond<'g> {
        Cond(self.binary(Prim::LessEqual, rhs.beside(self)))
    }

    /// `self > rhs`.
    pub fn greater(self, rhs: impl Term<'g>) -> Cond<'g> {
        rhs.beside(self).less(self)
    }

    /// `self >= rhs`.
    pub fn greater_equal(self, rhs: impl Term<'g>) -> Cond<'g> {
        rhs.beside(self).less_equal(self)
    }

    /// Whether this is NaN.
    pub fn is_nan(self) -> Cond<'g> {
        self.not_equal(self)
    }

    /// Whether this is `inf` or `-inf`.
    pub fn is_inf(self) -> Cond<'g> {
        self.abs().equal(f64::INFINITY)
    }

    /// Whether this is neither infinite nor NaN.
    pub fn is_finite(self) -> Cond<'g> {
        self.abs().less(f64::INFINITY)
    }
}

impl fmt::Debug for Var<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Var").field(&self.node()).finish()
    }
}

impl<'g> Cond<'g> {
    /// `yes` where this holds and `no` elsewhere. Both are evaluated; the gradient goes to the one chosen.
    pub fn choose(self, yes: impl Term<'g>, no: impl Term<'g>) -> Var<'g> {
        let args = [self.0.id, yes.beside(self.0).id, no.beside(self.0).id];
        self.0.intern(Node::Apply(Prim::Choose, args))
    }
}

impl BitAnd for Cond<'_> {
    type Output = Self;
    fn bitand(self, rhs: Self) -> Self {
        Self(self.0.binary(Prim::Minimum, rhs.0))
    }
}

impl BitOr for Cond<'_> {
    type Output = Self;
    fn bitor(self, rhs: Self) -> Self {
        Self(self.0.binary(Prim::Maximum, rhs.0))
    }
}

impl Not for Cond<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.0.equal(0)
    }
}

impl Neg for Var<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Prim::Neg)
    }
}

macro_rules! operators {
    ($($Op:ident $op:ident $Assign:ident $assign:ident),*) => {$(
        impl<'g, R: Term<'g>> $Op<R> for Var<'g> {
            type Output = Self;
            fn $op(self, rhs: R) -> Self {
                self.binary(Prim::$Op, rhs.beside(self))
            }
        }

        impl<'g, R: Term<'g>> $Assign<R> for Var<'g> {
            fn $assign(&mut self, rhs: R) {
                *self = self.$op(rhs);
            }
        }

        operators!(@left $Op $op f64);
        operators!(@left $Op $op i64);
    )*};
    (@left $Op:ident $op:ident $scalar:ty) => {
        impl<'g> $Op<Var<'g>> for $scalar {
            type Output = Var<'g>;
            fn $op(self, rhs: Var<'g>) -> Var<'g> {
                rhs.constant(self).$op(rhs)
            }
        }
    };
}
operators!(
    Add add AddAssign add_assign, Sub sub SubAssign sub_assign, Mul mul MulAssign mul_assign, Div div DivAssign div_assign,
    Rem rem RemAssign rem_assign
);
