//! Tensors in tuples, lists and structs, as a flat list of values. It is how they pass through `compile`, `vmap`, `scan`
//! and `checkpoint`.
use super::{ByParameter, Gradients, ParamKey, Status, Tensor};
use crate::autodiff::{GradientSum, Value};
use crate::device::Device;
use crate::dtype::Kind;
use std::any::Any;
use std::sync::Arc;

pub(crate) type Values = smallvec::SmallVec<[Value; 8]>;

/// Tensors without their types, and what else is needed to put them together again.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Flat {
    pub(crate) values: Values,
    pub(crate) marks: Vec<Mark>,
}

/// The values of a [`Flat`] that has no marks, borrowed.
#[doc(hidden)]
#[derive(Default)]
pub struct Lent<'a>(pub(crate) smallvec::SmallVec<[&'a Value; 12]>);

/// What a container holds besides its tensors.
#[derive(Clone, PartialEq)]
pub(crate) enum Mark {
    /// The length of a list or an option.
    Len(usize),
    /// The parameters that [`Gradients`] are for, and their element types.
    Parameters(Vec<(ParamKey, Kind)>, Status),
    Other(AnyOutline),
}

/// The outline of a container from another module, such as the pattern of a sparse matrix.
#[derive(Clone)]
pub(crate) struct AnyOutline {
    outline: Arc<dyn Any + Send + Sync>,
    equals: fn(&dyn Any, &dyn Any) -> bool,
}

impl PartialEq for AnyOutline {
    fn eq(&self, other: &Self) -> bool {
        (self.equals)(&*self.outline, &*other.outline)
    }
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
    pub(crate) fn of(tensors: &impl Tensors) -> Self {
        let mut flat = Self::default();
        tensors.flatten(&mut flat);
        flat
    }

    pub(crate) fn push_list<X: Tensors>(&mut self, items: &[X]) {
        self.marks.push(Mark::Len(items.len()));
        items.iter().for_each(|item| item.flatten(self));
    }

    pub(crate) fn push_outline<X: Any + PartialEq + Send + Sync>(&mut self, outline: X) {
        let equals = |a: &dyn Any, b: &dyn Any| a.downcast_ref::<X>() == b.downcast_ref();
        self.marks.push(Mark::Other(AnyOutline { outline: Arc::new(outline), equals }));
    }

    /// Its outlines of one type.
    pub(crate) fn outlines<X: Any>(&self) -> impl Iterator<Item = &X> {
        self.marks.iter().filter_map(|mark| if let Mark::Other(own) = mark { own.outline.downcast_ref() } else { None })
    }

    #[inline]
    pub(crate) fn rebuilt<X: Tensors>(self) -> X {
        X::rebuild(&mut Reader { values: self.values.into_iter(), marks: self.marks.into_iter() })
    }
}

impl Reader {
    #[inline]
    pub(crate) fn value(&mut self) -> Value {
        self.values.next().expect(MATCHES)
    }

    pub(crate) fn outline<X: Any + Clone>(&mut self) -> X {
        let Some(Mark::Other(own)) = self.marks.next() else { unreachable!("{MATCHES}") };
        own.outline.downcast_ref::<X>().expect(MATCHES).clone()
    }

    fn len(&mut self) -> usize {
        let Some(Mark::Len(len)) = self.marks.next() else { unreachable!("{MATCHES}") };
        len
    }
}

/// What goes into and comes out of `compile`, `vmap`, `scan` and `checkpoint`: a tensor, a complex or a sparse one,
/// [`NamedTensors`](crate::io::NamedTensors), [`Gradients`], a [`KvCache`](crate::nn::KvCache), a struct with
/// `#[derive(Tensors)]`, or a tuple, array, `Vec` or `Option` of such.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor, or a tuple, `Vec` or `Option` of tensors",
    note = "a struct of tensors needs `#[derive(Tensors)]`",
    note = "a number that is computed from tensors must stay a tensor; read it outside the function"
)]
pub trait Tensors: Sized {
    #[doc(hidden)]
    fn flatten(&self, flat: &mut Flat);
    #[doc(hidden)]
    fn rebuild(reader: &mut Reader) -> Self;

    /// Adds its tensors to `values` without cloning them. Returns false, and may have added some, if flattening it takes
    /// more than that.
    #[doc(hidden)]
    fn lend<'a>(&'a self, _values: &mut Lent<'a>) -> bool {
        false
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

    #[inline]
    fn lend<'a>(&'a self, values: &mut Lent<'a>) -> bool {
        values.0.push(&self.value);
        true
    }
}

impl<X: Tensors, const N: usize> Tensors for [X; N] {
    fn flatten(&self, flat: &mut Flat) {
        self.iter().for_each(|item| item.flatten(flat));
    }

    fn rebuild(reader: &mut Reader) -> Self {
        std::array::from_fn(|_| X::rebuild(reader))
    }

    fn lend<'a>(&'a self, values: &mut Lent<'a>) -> bool {
        self.iter().all(|item| item.lend(values))
    }
}

impl<X: Tensors> Tensors for Vec<X> {
    fn flatten(&self, flat: &mut Flat) {
        flat.push_list(self);
    }

    fn rebuild(reader: &mut Reader) -> Self {
        (0..reader.len()).map(|_| X::rebuild(reader)).collect()
    }
}

impl<X: Tensors> Tensors for Option<X> {
    fn flatten(&self, flat: &mut Flat) {
        flat.push_list(self.as_slice());
    }

    fn rebuild(reader: &mut Reader) -> Self {
        (reader.len() == 1).then(|| X::rebuild(reader))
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

            #[inline]
            fn lend<'a>(&'a self, _values: &mut Lent<'a>) -> bool {
                true $(&& self.$at.lend(_values))*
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
