//! Rust's own containers as modules, and as sequences of layers.
use crate::device::Device;
use crate::dtype::Float;
use crate::error::Result;
use crate::nn::{Converter, Forward, Mode, Module, Mover, Parts, ToDevice, ToDtype};
use crate::shape::{Const, One};
use std::marker::PhantomData;

impl<M: Module> Module for [M] {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.iter().enumerate().for_each(|(i, child)| parts.child(i, child));
    }
}

impl<X, M: Forward<X, Output = X>> Forward<X> for [M] {
    type Output = X;
    fn try_forward(&self, x: X) -> Result<X> {
        self.iter().try_fold(x, |x, layer| layer.try_forward(x))
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<M: Module, $($generics)*> Module for $list {
            fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
                self.as_slice().visit(parts);
            }
        }

        impl<X, M: Forward<X, Output = X>, $($generics)*> Forward<X> for $list {
            type Output = X;
            fn try_forward(&self, x: X) -> Result<X> {
                self.as_slice().try_forward(x)
            }
        }
    )*};
}
lists! {
    [] Vec<M>;
    [const N: usize] [M; N];
}

impl<M: Module> Module for Option<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.iter().for_each(|module| module.visit(parts));
    }
}

/// `None` passes its input on.
impl<X, M: Forward<X, Output = X>> Forward<X> for Option<M> {
    type Output = X;
    fn try_forward(&self, x: X) -> Result<X> {
        self.as_slice().try_forward(x)
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        (**self).visit(parts);
    }
}

impl<X, M: Forward<X> + ?Sized> Forward<X> for Box<M> {
    type Output = M::Output;
    fn try_forward(&self, x: X) -> Result<M::Output> {
        (**self).try_forward(x)
    }
}

/// So that one optimizer can step several modules: `&mut (&mut a, &mut b)`.
impl<M: Module + ?Sized> Module for &mut M {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        (**self).visit(parts);
    }
}

/// Grows a tuple by one layer at a time: `[layer input position..] last output, layers to come`.
macro_rules! sequences {
    ([$($M:ident $X:ty, $at:tt;)*] $input:ty,) => {};
    ([$($M:ident $X:ty, $at:tt;)*] $input:ty, $Next:ident $next:tt $($rest:tt)*) => {
        impl<$($M: Module,)* $Next: Module> Module for ($($M,)* $Next,) {
            fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
                $(parts.child($at, &self.$at);)*
                parts.child($next, &self.$next);
            }
        }

        impl<X, $($M: Forward<$X>,)* $Next: Forward<$input>> Forward<X> for ($($M,)* $Next,) {
            type Output = $Next::Output;
            fn try_forward(&self, x: X) -> Result<Self::Output> {
                $(let x = self.$at.try_forward(x)?;)*
                self.$next.try_forward(x)
            }
        }

        sequences!([$($M $X, $at;)* $Next $input, $next;] $Next::Output, $($rest)*);
    };
}
sequences!([] X, A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);

/// Settings that a model keeps beside its layers. They hold no weights, so converting or moving one clones it.
macro_rules! weightless {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Module for $type {
            fn visit<'m>(&'m self, _: &mut Parts<'m>) {}
        }
        weightless!(@copies [$($generics)*] $type);
    )*};
    (@copies $generics:tt $type:ty) => {
        weightless!(@copy $generics $type, ToDevice<Device>::moved(Mover));
        weightless!(@copy $generics $type, ToDtype<Float>::converted(Converter));
    };
    (@copy [$($generics:tt)*] $type:ty, $Trait:ident<$Bound:ident>::$method:ident($Context:ident)) => {
        impl<To: $Bound, $($generics)*> $Trait<To> for $type where Self: Clone {
            type Output = Self;
            fn $method(&self, _: &mut $Context<To>) -> Result<Self> {
                Ok(Clone::clone(self))
            }
        }
    };
}
weightless!([] (), [] bool, [] i32, [] i64, [] u32, [] u64, [] usize, [] f32, [] f64, [] String);
weightless!([const N: usize] Const<N>, [X] One<X>, [X] PhantomData<X>);
weightless!(@copies [] Mode);
