//! Element types as run-time values.
use crate::error::{Error, Result};
use std::fmt;

/// An element type as a run-time value, as a file reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is the type of its name")]
pub enum Kind {
    Bool,
    U8,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    U16,
    U32,
}

/// Evaluates `$body` with `$E` naming the Rust type of `$kind`.
macro_rules! with_kind {
    ($kind:expr, $E:ident => $body:expr) => {
        $crate::dtype::with_kind!(@ $kind, $E, $body;
            Bool bool, U8 u8, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64,
            I8 i8, I16 i16, U16 u16, U32 u32)
    };
    (@ $kind:expr, $E:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $kind {
            $($crate::dtype::Kind::$variant => {
                type $E = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_kind;

impl Kind {
    /// The name of the Rust type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::U32 => "u32",
        }
    }

    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        with_kind!(self, E => size_of::<E>())
    }

    /// Whether this is one of the four float types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type with more digits than `f32` has.
    pub(crate) const fn is_rounded_by_f32(self) -> bool {
        matches!(self, Self::I32 | Self::U32 | Self::I64)
    }

    /// The type that arithmetic on this one runs in.
    #[inline]
    pub(crate) const fn compute(self) -> Self {
        match self {
            Self::Bool => Self::U8,
            Self::F16 | Self::BF16 => Self::F32,
            // The low bits of a wider result are the narrow one, so these need no loops of their own.
            Self::I8 | Self::I16 | Self::U16 => Self::I32,
            Self::U32 => Self::I64,
            other => other,
        }
    }

    /// An error unless this is the `expected` type.
    pub(crate) fn require(self, op: &'static str, expected: Self) -> Result<()> {
        if self == expected {
            Ok(())
        } else {
            Err(Error::DtypeMismatch { op, found: self.name(), expected: expected.name() })
        }
    }

    /// The type of a sum or a product.
    pub(crate) const fn sum(self) -> Self {
        if self.is_float() { self } else { Self::I64 }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
