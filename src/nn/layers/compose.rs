//! Layers that are made of other layers, or of a closure.
use crate::autodiff::{Arg, Elementwise};
use crate::device::Device;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::nn::{Forward, Module, Parts, ToDevice, ToDtype};
use crate::shape::{SameShape, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};
use std::fmt;

/// `x + layer(x)`, where the layer keeps the sizes. Its parameters have the names that they have in the layer.
#[doc = example!(
    "use shapewise::nn::{Linear, Relu, Residual};"
    ""
    "let block = Residual((Linear::new(&dev, Const::<4>, 16), Relu, Linear::new(&dev, 16, Const::<4>)));"
    "let x = dev.normal::<Rank2<3, 4>, f32>();"
    "assert_eq!(block.forward(&x), &x + block.0.forward(&x));"
)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Residual<M>(pub M);

/// Runs each layer of a tuple on the same input, and returns a tuple of their outputs.
#[doc(alias = "SplitInto")]
#[doc = example!(
    "use shapewise::nn::{Linear, Parallel};"
    ""
    "let heads = Parallel((Linear::new(&dev, Const::<4>, Const::<6>), Linear::new(&dev, Const::<4>, Const::<1>)));"
    "let (policy, value) = heads.forward(&dev.normal::<Rank1<4>, f32>());"
    "assert_eq!((policy.len(), value.len()), (6, 1));"
)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Parallel<Layers>(pub Layers);

/// A closure as a layer with no parameters. Captured tensors could not be trained, saved or moved, so the closure must
/// be `Copy` and `'static`: it may capture numbers, by `move`. Layers and tensors go in a struct that derives
/// [`Module`].
#[doc = example!(
    "use shapewise::nn::{Lambda, Relu};"
    ""
    "let model = (Relu, Lambda(|x: Tensor<Rank1<2>>| x.sum() * 10.0));"
    "assert_eq!(model.forward(dev.tensor([-1.0, 2.0])).item(), 20.0);"
)]
#[derive(Clone, Copy, Module, ToDevice, ToDtype)]
pub struct Lambda<F: HoldsOnlyNumbers>(#[module(skip)] pub F);

/// `Copy + 'static`, with a message of its own.
#[diagnostic::on_unimplemented(
    message = "the closure of a `Lambda` may hold only numbers",
    label = "it holds a layer, a tensor or something else that is not `Copy`",
    note = "nothing could train, save or move that; put it in a struct that derives `Module` and implements `Forward`"
)]
pub trait HoldsOnlyNumbers: Copy + 'static {}

#[diagnostic::do_not_recommend]
impl<F: Copy + 'static> HoldsOnlyNumbers for F {}

impl<M: Module> Module for Residual<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.0.visit(parts);
    }
}

impl<M, S: SameShape<R>, R: Shape, E: Float, D: Device, T: Tape> Forward<Tensor<S, E, D, T>> for Residual<M>
where
    M: Forward<Tensor<S, E, D, T>, Output = Tensor<R, E, D, T>>,
{
    type Output = Tensor<S, E, D, T>;
    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<Self::Output> {
        let (mut branch, x) = (self.0.try_forward(x.clone())?.value, x.value);
        if branch.dims() != x.dims() {
            return Err(Error::incompatible("Residual", x.dims(), branch.dims(), "the layer must keep the shape"));
        }
        let sum = Elementwise::new("Residual", expr!(|branch, x| branch + x), E::KIND);
        sum.run(&mut [Arg::Spare(&mut branch), (&x).into()]).map(Tensor::new)
    }
}

impl<Layers: Module> Module for Parallel<Layers> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.0.visit(parts);
    }
}

macro_rules! branches {
    ($($($M:ident $at:tt)+;)*) => {$(
        impl<X: Clone, $($M: Forward<X>),+> Forward<X> for Parallel<($($M,)+)> {
            type Output = ($($M::Output,)+);
            fn try_forward(&self, x: X) -> Result<Self::Output> {
                Ok(($(self.0.$at.try_forward(x.clone())?,)+))
            }
        }
    )*};
}
branches! {
    A 0 B 1;
    A 0 B 1 C 2;
    A 0 B 1 C 2 D 3;
    A 0 B 1 C 2 D 3 E 4;
    A 0 B 1 C 2 D 3 E 4 F 5;
}

impl<X, Y, F: Fn(X) -> Y + Copy + 'static> Forward<X> for Lambda<F> {
    type Output = Y;
    fn try_forward(&self, x: X) -> Result<Y> {
        Ok((self.0)(x))
    }
}

impl<F: Copy + 'static> fmt::Debug for Lambda<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Lambda")
    }
}
