//! A tensor of whichever element type a case names. Floats are always traced.
use crate::device::Dev;
use shapewise::prelude::*;

pub type Plain<E> = Tensor<DynShape, E, Dev>;
pub type Taped<E> = Tensor<DynShape, E, Dev, Traced>;

#[derive(Clone, Debug)]
pub enum Any {
    Bool(Plain<bool>),
    U8(Plain<u8>),
    I32(Plain<i32>),
    I64(Plain<i64>),
    F16(Taped<f16>),
    BF16(Taped<bf16>),
    F32(Taped<f32>),
    F64(Taped<f64>),
}

/// An input of an op.
#[derive(Clone, Debug)]
pub enum Input {
    Tensor(Any),
    Int(i64),
    Float(f64),
    Absent,
}

impl Input {
    pub fn tensor(&self) -> &Any {
        if let Self::Tensor(tensor) = self { tensor } else { panic!("{self:?} is not a tensor") }
    }

    pub fn optional(&self) -> Option<&Any> {
        (!matches!(self, Self::Absent)).then(|| self.tensor())
    }
}

/// An element type, with the tape that `Any` keeps it on.
pub trait Held: Dtype {
    type Tape: Tape;
    fn held(any: &Any) -> &Tensor<DynShape, Self, Dev, Self::Tape>;
}

macro_rules! variants {
    ($($variant:ident $e:ty, $tape:ty $(, $lifted:ty)?;)*) => {$(
        impl Held for $e {
            type Tape = $tape;
            fn held(any: &Any) -> &Tensor<DynShape, Self, Dev, $tape> {
                if let Any::$variant(tensor) = any { tensor } else { panic!("{any:?} is not {}", stringify!($e)) }
            }
        }

        impl<S: Shape> From<Tensor<S, $e, Dev, $tape>> for Any {
            fn from(tensor: Tensor<S, $e, Dev, $tape>) -> Self {
                Self::$variant(tensor.to_dyn())
            }
        }

        $(impl<S: Shape> From<Tensor<S, $e, Dev, $lifted>> for Any {
            fn from(tensor: Tensor<S, $e, Dev>) -> Self {
                tensor.with_tape::<Traced>().into()
            }
        })?
    )*};
}
variants! {
    Bool bool, NoTape;
    U8 u8, NoTape;
    I32 i32, NoTape;
    I64 i64, NoTape;
    F16 f16, Traced, NoTape;
    BF16 bf16, Traced, NoTape;
    F32 f32, Traced, NoTape;
    F64 f64, Traced, NoTape;
}

impl Any {
    /// The tensor inside, whose element type the caller knows.
    pub fn of<E: Held>(&self) -> &Tensor<DynShape, E, Dev, E::Tape> {
        E::held(self)
    }

    /// The tensor inside, which has the element type of `other`.
    pub fn like<S, E: Held, T>(&self, _other: &Tensor<S, E, Dev, T>) -> &Tensor<DynShape, E, Dev, E::Tape> {
        E::held(self)
    }
}

/// `each!(float any, x => ...)` runs the body on the typed tensor, if it is a `float`, a `number`, or of `any` type.
macro_rules! each {
    (any $($rest:tt)*) => { $crate::any::each!([Bool U8 I32 I64 F16 BF16 F32 F64] $($rest)*) };
    (number $($rest:tt)*) => { $crate::any::each!([U8 I32 I64 F16 BF16 F32 F64] $($rest)*) };
    (float $($rest:tt)*) => { $crate::any::each!([F16 BF16 F32 F64] $($rest)*) };
    ([$($variant:ident)*] $any:expr, $x:ident => $body:expr) => {
        match $any {
            $($crate::any::Any::$variant($x) => $body,)*
            #[allow(unreachable_patterns)]
            other => panic!("the op does not take {other:?}"),
        }
    };
}
pub(crate) use each;

/// As `each!`, for a body that gives a `Result` of a tensor.
macro_rules! map {
    ($class:tt $any:expr, $x:ident => $body:expr) => {
        $crate::any::each!($class $any, $x => $body.map($crate::any::Any::from))
    };
}
pub(crate) use map;

/// Evaluates the body with `$E` naming the element type called `$name`.
macro_rules! with_dtype {
    ($name:expr, $E:ident => $body:expr) => { $crate::any::with_dtype!($name, $E, $body; bool u8 i32 i64 f16 bf16 f32 f64) };
    ($name:expr, $E:ident, $body:expr; $($e:ident)*) => {
        match $name {
            $(stringify!($e) => {
                type $E = $e;
                $body
            })*
            other => panic!("{other} is not a dtype here"),
        }
    };
}
pub(crate) use with_dtype;
