//! The axis argument of an op that works along one axis: a name, an [`At`], or a number chosen at run time.
use crate::shape::{At, Axis, Dim, DynShape, HasAxis, Named, NewAxis, PickAxis, SameShape, Shape};

/// An axis of the shape `S`, and the shapes that an op along it can give. The compiler infers `A`.
///
/// | Argument | Checked | The result keeps |
/// |---|---|---|
/// | A name, such as `Time` | By the compiler | Every size that the op does not change |
/// | A position, such as `At::<1>` or `At::<-1>` | By the compiler | The same |
/// | An `isize`, such as `1` or `-1` | At run time | Its whole shape if no size changes, and else its rank if that stays |
/// ```
/// use shapewise::prelude::*;
///
/// dims!(Batch, Time);
///
/// let x: Tensor<(Batch, Time)> = Cpu::default().ones_of((Batch(2), Time(5)));
/// let _: Tensor<(Batch, Time)> = x.slice_over(Time, 1..);
/// let _: Tensor<(Batch, usize)> = x.slice_over(At::<1>, 1..);
/// let _: Tensor<(usize, usize)> = x.slice_over(1, 1..);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an axis of the shape `{S}`",
    label = "an axis is a name from `dims!`, a position such as `At::<1>` or `At::<-1>`, or an `isize`",
    note = "a `usize` needs `as isize`"
)]
pub trait AxisOf<S, const A: isize> {
    /// The size of the axis.
    type Dim: Dim;
    /// The shape without the axis.
    type Removed: Shape;
    /// The shape with `X` in place of the axis.
    type Resized<X: Dim>: Shape;
    /// The shape once the axis has the size `Computed`. An axis that was picked by a run-time name keeps the name.
    type Changed<Computed: Dim>: Shape;
    /// The shape once an index of length `Len` has picked along the axis. If `Len` is `usize`, a run-time name stays.
    type Indexed<Len: Dim>: Shape;
    /// The shape with the axes of `Parts` in place of the axis.
    type Spliced<Parts: Shape>: Shape;
    /// The position of the axis, from the end if negative.
    fn position(&self) -> isize;
}

impl<P: PickAxis, S: HasAxis<P::Key, A>, const A: isize> AxisOf<S, A> for P {
    type Dim = S::Dim;
    type Removed = S::Removed;
    type Resized<X: Dim> = S::Resized<X>;
    type Changed<Computed: Dim> = S::Changed<Computed>;
    type Indexed<Len: Dim> = S::Indexed<Len>;
    type Spliced<Parts: Shape> = S::Spliced<Parts>;
    fn position(&self) -> isize {
        A
    }
}

// The types cannot know the position, so `A` is unused.
impl<S: Shape> AxisOf<S, 0> for isize {
    type Dim = usize;
    type Removed = DynShape;
    type Resized<X: Dim> = S::Loose;
    type Changed<Computed: Dim> = S::Loose;
    type Indexed<Len: Dim> = S::Loose;
    type Spliced<Parts: Shape> = DynShape;
    fn position(&self) -> isize {
        *self
    }
}

/// An [axis](AxisOf) that the shapes `S` and `R` both have. Their other sizes must fit each other.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an axis of the shape `{S}`",
    label = "an axis is a name from `dims!`, a position such as `At::<1>` or `At::<-1>`, or an `isize`",
    note = "a `usize` needs `as isize`"
)]
pub trait SharedAxis<S, R, const A: isize>: AxisOf<S, A> {
    /// The size of the axis in `R`.
    type OtherDim: Dim;
}

impl<P: PickAxis, S: HasAxis<P::Key, A>, R: Axis<A>, const A: isize> SharedAxis<S, R, A> for P
where
    S::Removed: SameShape<R::Removed>,
{
    type OtherDim = R::Dim;
}

impl<S: Shape, R: Shape> SharedAxis<S, R, 0> for isize {
    type OtherDim = usize;
}

/// Where an axis is added to the shape `S`, and what it is called. A position is that of the axis in the result.
///
/// | Argument | Adds |
/// |---|---|
/// | `At::<1>` | An axis with no name at that position |
/// | `Time` | A first axis with that name |
/// | `(At::<1>, Time)` | An axis with that name at that position |
/// | An `isize` | An axis at a position chosen at run time. The result has a [`DynShape`] |
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say where to add an axis to the shape `{S}`",
    label = "give its position in the result, as `At::<1>` or an `isize`, a name for a first axis, or `(At::<1>, Time)`"
)]
pub trait NewAxisOf<S> {
    /// The shape with the new axis, whose size is `Unnamed` unless the argument names it.
    type With<Unnamed: Dim>: Shape;
    /// The position of the axis, from the end if negative.
    fn position(&self) -> isize;
}

impl<S: NewAxis<A>, const A: isize> NewAxisOf<S> for At<A> {
    type With<Unnamed: Dim> = S::With<Unnamed>;
    fn position(&self) -> isize {
        A
    }
}

#[diagnostic::do_not_recommend]
impl<S: NewAxis<0>, P: PickAxis<Key: Named>> NewAxisOf<S> for P {
    type With<Unnamed: Dim> = S::With<P::Key>;
    fn position(&self) -> isize {
        0
    }
}

impl<S: NewAxis<A>, P: PickAxis<Key: Named>, const A: isize> NewAxisOf<S> for (At<A>, P) {
    type With<Unnamed: Dim> = S::With<P::Key>;
    fn position(&self) -> isize {
        A
    }
}

impl<S: Shape> NewAxisOf<S> for isize {
    type With<Unnamed: Dim> = DynShape;
    fn position(&self) -> isize {
        *self
    }
}
