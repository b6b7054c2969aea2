//! What goes into and comes out of a transformed function: tensors, in tuples and lists.
use crate::autodiff::{GradientSum, Value};
use crate::complex::ComplexTensor;
use crate::device::Device;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::io::{NamedTensors, Outline};
use crate::tensor::{ByParameter, Gradients, ParamKey, Status, Tensor, Typed};

pub(super) type Values = smallvec::SmallVec<[Value; 8]>;

/// Tensors without their types, and what else is needed to put them together again.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Flat {
    pub(super) values: Values,
    pub(super) marks: Vec<Mark>,
}

/// What a container holds besides its tensors.
#[derive(Clone, PartialEq)]
pub(super) enum Mark {
    /// The length of a list or an option.
    Len(usize),
    Names(Box<Outline>),
    /// The parameters that [`Gradients`] are for, and their element types.
    Parameters(Vec<(ParamKey, Kind)>, Status),
}

/// The part of a [`Flat`] that has not been rebuilt yet.
#[doc(hidden)]
pub struct Reader {
    values: smallvec::IntoIter<[Value; 8]>,
    marks: std::vec::IntoIter<Mark>,
}

const MATCHES: &str = "it is rebuilt as the type that it was";

impl Flat {
    #[inline]
    pub(super) fn of(arguments: &impl Arguments) -> Self {
        let mut flat = Self::default();
        arguments.flatten(&mut flat);
        flat
    }

    pub(super) fn of_outcome(outcome: impl Outcome) -> Result<Self> {
        let mut flat = Self::default();
        outcome.into_result()?.flatten(&mut flat);
        Ok(flat)
    }

    /// Refuses the one tensor whose first axis in memory is not its own: a complex scalar among [`NamedTensors`].
    pub(super) fn with_first_axes(self, op: &'static str, what: &str) -> Result<Self> {
        match self.marks.iter().any(|mark| matches!(mark, Mark::Names(outline) if outline.has_complex_scalar)) {
            true => Err(Error::invalid_shape(op, &[], format!("it needs a first axis, of {what}"))),
            false => Ok(self),
        }
    }

    #[inline]
    pub(super) fn rebuilt<X: Tensors>(self) -> X {
        X::rebuild(&mut Reader { values: self.values.into_iter(), marks: self.marks.into_iter() })
    }
}

impl Reader {
    #[inline]
    fn value(&mut self) -> Value {
        self.values.next().expect(MATCHES)
    }

    fn len(&mut self) -> usize {
        let Some(Mark::Len(len)) = self.marks.next() else { unreachable!("{MATCHES}") };
        len
    }
}

/// What a transformed function takes and returns: a tensor, [`NamedTensors`], or a tuple, `Vec` or `Option` of such. It
/// may also return [`Gradients`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor, or a tuple, `Vec` or `Option` of tensors",
    note = "a number that is computed from tensors must stay a tensor; read it outside the function"
)]
pub trait Tensors: Sized {
    #[doc(hidden)]
    fn flatten(&self, flat: &mut Flat);
    #[doc(hidden)]
    fn rebuild(reader: &mut Reader) -> Self;
}

/// What a transformed function is called with: a borrowed tensor or [`NamedTensors`], a slice of tensors, or a tuple or
/// `Option` of such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a borrowed tensor, or a tuple, slice or `Option` of them",
    note = "pass `&x`, or `(&x, &y)`; a number that changes between calls goes in as a tensor"
)]
pub trait Arguments {
    /// What the function gets: the same tensors, owned. A slice becomes a `Vec`.
    type Owned: Tensors;

    #[doc(hidden)]
    fn flatten(&self, flat: &mut Flat);
}

/// What the closure of a transformed function returns: [`Tensors`], or a [`Result`] of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor, a tuple, `Vec` or `Option` of tensors, or a `Result` of one of those",
    note = "a number that is computed from tensors must stay a tensor; read it outside the function"
)]
pub trait Outcome {
    /// The tensors.
    type Output: Tensors;

    #[doc(hidden)]
    fn into_result(self) -> Result<Self::Output>;
}

#[diagnostic::do_not_recommend]
impl<X: Tensors> Outcome for X {
    type Output = X;

    fn into_result(self) -> Result<X> {
        Ok(self)
    }
}

impl<X: Tensors> Outcome for Result<X> {
    type Output = X;

    fn into_result(self) -> Self {
        self
    }
}

impl<S, E, D, T> Tensors for Tensor<S, E, D, T> {
    #[inline]
    fn flatten(&self, flat: &mut Flat) {
        flat.values.push(self.value.clone());
    }

    #[inline]
    fn rebuild(reader: &mut Reader) -> Self {
        Self::new(reader.value())
    }
}

impl<S, E, D, T> Tensors for ComplexTensor<S, E, D, T> {
    fn flatten(&self, flat: &mut Flat) {
        flat.values.extend(self.parts());
    }

    fn rebuild(reader: &mut Reader) -> Self {
        Self::typed([reader.value(), reader.value()])
    }
}

#[diagnostic::do_not_recommend]
impl<X: Tensors> Arguments for &X {
    type Owned = X;

    #[inline]
    fn flatten(&self, flat: &mut Flat) {
        X::flatten(self, flat);
    }
}

impl<X: Tensors> Arguments for &[X] {
    type Owned = Vec<X>;

    fn flatten(&self, flat: &mut Flat) {
        flat.marks.push(Mark::Len(self.len()));
        self.iter().for_each(|item| item.flatten(flat));
    }
}

impl<X: Tensors, const N: usize> Tensors for [X; N] {
    fn flatten(&self, flat: &mut Flat) {
        self.iter().for_each(|item| item.flatten(flat));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        std::array::from_fn(|_| X::rebuild(reader))
    }
}

impl<X: Tensors> Tensors for Vec<X> {
    fn flatten(&self, flat: &mut Flat) {
        Arguments::flatten(&&self[..], flat);
    }

    fn rebuild(reader: &mut Reader) -> Self {
        (0..reader.len()).map(|_| X::rebuild(reader)).collect()
    }
}

impl<X: Tensors> Tensors for Option<X> {
    fn flatten(&self, flat: &mut Flat) {
        flat.marks.push(Mark::Len(self.iter().len()));
        self.iter().for_each(|item| item.flatten(flat));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        (reader.len() == 1).then(|| X::rebuild(reader))
    }
}

impl<A: Arguments> Arguments for Option<A> {
    type Owned = Option<A::Owned>;

    fn flatten(&self, flat: &mut Flat) {
        flat.marks.push(Mark::Len(self.iter().len()));
        self.iter().for_each(|item| item.flatten(flat));
    }
}

impl<D: Device> Tensors for Gradients<D> {
    fn flatten(&self, flat: &mut Flat) {
        let all = &self.by_parameter;
        let parameters = all.iter().map(|(key, gradient)| (*key, gradient.kind())).collect();
        flat.marks.push(Mark::Parameters(parameters, all.status));
        flat.values.extend(all.iter().map(|(_, gradient)| all.history.finish(gradient.value.clone())));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        let Some(Mark::Parameters(all, status)) = reader.marks.next() else { unreachable!("{MATCHES}") };
        let mut all: ByParameter =
            all.into_iter().map(|(key, kind)| (key, GradientSum::new(reader.value(), kind))).collect();
        all.status = status;
        Self::new(all)
    }
}

impl<D: Device> Tensors for NamedTensors<D> {
    fn flatten(&self, flat: &mut Flat) {
        let outline = Outline::of(self, |value| flat.values.push(value));
        flat.marks.push(Mark::Names(Box::new(outline)));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        let Some(Mark::Names(outline)) = reader.marks.next() else { unreachable!("{MATCHES}") };
        outline.filled(|| reader.value())
    }
}

macro_rules! tuples {
    ($($($X:ident $at:tt)*;)*) => {$(
        impl<$($X: Tensors),*> Tensors for ($($X,)*) {
            #[inline]
            fn flatten(&self, _flat: &mut Flat) {
                $(self.$at.flatten(_flat);)*
            }

            #[inline]
            #[allow(clippy::unused_unit, reason = "one macro serves every length")]
            fn rebuild(_reader: &mut Reader) -> Self {
                ($($X::rebuild(_reader),)*)
            }
        }

        impl<$($X: Arguments),*> Arguments for ($($X,)*) {
            type Owned = ($($X::Owned,)*);

            #[inline]
            fn flatten(&self, _flat: &mut Flat) {
                $(self.$at.flatten(_flat);)*
            }
        }
    )*};
}

tuples! {
    ;
    X0 0;
    X0 0 X1 1;
    X0 0 X1 1 X2 2;
    X0 0 X1 1 X2 2 X3 3;
    X0 0 X1 1 X2 2 X3 3 X4 4;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5 X6 6;
    X0 0 X1 1 X2 2 X3 3 X4 4 X5 5 X6 6 X7 7;
}
