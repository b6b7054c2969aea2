//! Several elementwise ops in one pass.
use crate::autodiff::{Arg, Elementwise, Value};
use crate::device::Device;
use crate::dtype::{Dtype, Kind, Num, Promote};
use crate::error::{Result, or_panic};
use crate::kernel::{Cond, Expr, Var};
use crate::sealed::Sealed;
use crate::shape::{Broadcast, NamedDims, Shape, check_names};
use crate::tape::{Merge, Tape};
use crate::tensor::{Tensor, example};
use smallvec::SmallVec;

/// The result of [`fuse`]. Types cannot see the formula, so it is always a float: the inputs' promoted type, or `f32`.
pub type Fused<I> =
    Tensor<<I as Inputs>::Shape, <<I as Inputs>::Elem as Fusible>::Real, <I as Inputs>::Device, <I as Inputs>::Tape>;

/// Runs an elementwise formula over one to eight tensors, which broadcast, in one pass over memory. Its gradients
/// take one more pass, and neither stores a temporary. A `bool` input arrives in the formula as a [`Cond`].
///
/// Half types are kept in `f32` between steps and rounded once, so a fused formula can be finite, or more accurate,
/// where the same plain operators are not. Plain operators are never fused behind your back.
#[doc = example!(
    "let (a, b) = (dev.tensor([1.0f32, 2.0]).traced(), dev.tensor([3.0f32, 4.0]));"
    "let keep = dev.tensor([true, false]);"
    "let y = fuse((&a, &b, &keep), |(a, b, keep)| keep.choose(a * b + 1.0, a / b));"
    "assert_eq!(y.array(), [4.0, 0.5]);"
    "assert_eq!(y.sum().backward().get(&a).array(), [3.0, 0.25]);"
)]
#[track_caller]
pub fn fuse<I: Inputs>(inputs: I, formula: impl for<'g> Formula<'g, I>) -> Fused<I> {
    or_panic(try_fuse(inputs, formula))
}

/// [`fuse`], with an error in place of the panic.
pub fn try_fuse<I: Inputs>(inputs: I, formula: impl for<'g> Formula<'g, I>) -> Result<Fused<I>> {
    const { assert!(I::COUNT <= 32, "a formula takes at most 32 tensors, in nested tuples") };
    if I::HAS_NAMES {
        check_names("fuse", &inputs.named_dims().collect::<SmallVec<[_; 8]>>())?;
    }
    let mut args: SmallVec<[Arg; 8]> = inputs.values().map(Arg::Shared).collect();
    let expr = Expr::new(args.len(), |vars| formula(I::vars(vars)));
    let mut formula = Elementwise::new("fuse", expr.into(), <I::Elem as Fusible>::Real::KIND);
    // The formula may compare integers or take their remainders, so they must arrive with all their digits.
    if inputs.values().any(|input| input.kind().is_rounded_by_f32()) {
        formula.compute = Kind::F64;
    }
    formula.run(&mut args).map(Tensor::new)
}

/// The closure of [`fuse`]. The bound is a trait of its own, since on `fuse` itself it would be error E0582.
pub trait Formula<'g, I: Inputs>: FnOnce(I::Vars<'g>) -> Var<'g> {}
impl<'g, I: Inputs, F: FnOnce(I::Vars<'g>) -> Var<'g>> Formula<'g, I> for F {}

/// An element type as a formula sees it.
pub trait Fusible: Dtype {
    /// [`Cond`] for `bool`, else [`Var`].
    type Var<'g>;
    /// The result of a formula over this type alone.
    type Real: Num;
    #[doc(hidden)]
    fn var(var: Var<'_>) -> Self::Var<'_>;
}

impl<E: Num> Fusible for E {
    type Var<'g> = Var<'g>;
    type Real = E::Real;
    fn var(var: Var<'_>) -> Var<'_> {
        var
    }
}

impl Fusible for bool {
    type Var<'g> = Cond<'g>;
    type Real = f32;
    fn var(var: Var<'_>) -> Cond<'_> {
        Cond(var)
    }
}

/// The element types of two inputs of a formula. Numbers promote, and a mask takes no part.
#[diagnostic::on_unimplemented(message = "elements `{Self}` and `{R}` cannot be inputs of one formula")]
pub trait Join<R> {
    /// Their joint type.
    type Output: Fusible;
}

impl<L: Num + Promote<R>, R: Num> Join<R> for L {
    type Output = <L as Promote<R>>::Output;
}

impl<E: Num> Join<bool> for E {
    type Output = E;
}

impl<E: Num> Join<E> for bool {
    type Output = E;
}

impl Join<bool> for bool {
    type Output = bool;
}

/// One borrowed tensor, or a tuple of two to eight.
#[diagnostic::on_unimplemented(message = "`fuse` takes one borrowed tensor or a tuple of them, not `{Self}`")]
pub trait Inputs: Sealed {
    /// The shape that they broadcast to.
    type Shape: Shape;
    /// Their joint element type.
    type Elem: Fusible;
    /// The device that they are all on.
    type Device: Device;
    /// Traced if any of them is.
    type Tape: Tape;
    /// What the formula receives.
    type Vars<'g>;
    #[doc(hidden)]
    const COUNT: usize;
    #[doc(hidden)]
    const HAS_NAMES: bool;
    #[doc(hidden)]
    fn named_dims(&self) -> impl Iterator<Item = NamedDims<'_>>;
    #[doc(hidden)]
    fn values(&self) -> impl Iterator<Item = &Value>;
    #[doc(hidden)]
    fn vars<'g>(vars: &[Var<'g>]) -> Self::Vars<'g>;
}

impl<S: Shape, E: Fusible, D: Device, T: Tape> Inputs for &Tensor<S, E, D, T> {
    type Shape = S;
    type Elem = E;
    type Device = D;
    type Tape = T;
    type Vars<'g> = E::Var<'g>;
    const COUNT: usize = 1;
    const HAS_NAMES: bool = !S::NAMES.is_empty();
    fn named_dims(&self) -> impl Iterator<Item = NamedDims<'_>> {
        std::iter::once(Tensor::named_dims(self))
    }
    fn values(&self) -> impl Iterator<Item = &Value> {
        std::iter::once(&self.value)
    }
    fn vars<'g>(vars: &[Var<'g>]) -> E::Var<'g> {
        E::var(vars[0])
    }
}

macro_rules! inputs {
    ($($($x:ident $at:tt)+ => $rest:ty;)*) => {$(
        impl<S, E: Fusible, D: Device, T, $($x: Inputs),+> Inputs for (&Tensor<S, E, D, T>, $($x),+)
        where
            $rest: Inputs<Device = D>,
            S: Broadcast<<$rest as Inputs>::Shape>,
            E: Join<<$rest as Inputs>::Elem>,
            T: Merge<<$rest as Inputs>::Tape>,
        {
            type Shape = S::Output;
            type Elem = <E as Join<<$rest as Inputs>::Elem>>::Output;
            type Device = D;
            type Tape = T::Output;
            type Vars<'g> = (E::Var<'g>, $($x::Vars<'g>),+);
            const COUNT: usize = 1 $(+ $x::COUNT)+;
            const HAS_NAMES: bool = !S::NAMES.is_empty() $(|| $x::HAS_NAMES)+;
            fn named_dims(&self) -> impl Iterator<Item = NamedDims<'_>> {
                std::iter::once(Tensor::named_dims(self.0))$(.chain(self.$at.named_dims()))+
            }
            fn values(&self) -> impl Iterator<Item = &Value> {
                std::iter::once(&self.0.value)$(.chain(self.$at.values()))+
            }
            fn vars<'g>(vars: &[Var<'g>]) -> Self::Vars<'g> {
                let mut next = 1;
                (E::var(vars[0]), $({
                    next += $x::COUNT;
                    $x::vars(&vars[next - $x::COUNT..])
                }),+)
            }
        }
    )*};
}
inputs! {
    I 1 => I;
    I 1 J 2 => (I, J);
    I 1 J 2 K 3 => (I, J, K);
    I 1 J 2 K 3 L 4 => (I, J, K, L);
    I 1 J 2 K 3 L 4 M 5 => (I, J, K, L, M);
    I 1 J 2 K 3 L 4 M 5 N 6 => (I, J, K, L, M, N);
    I 1 J 2 K 3 L 4 M 5 N 6 O 7 => (I, J, K, L, M, N, O);
}
