//! Reading the elements of an array, as a file stores them.
use super::file::swap_bytes;
use super::float8::Float8;
use crate::device::{Array, Backend};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;

/// An array as a file has it.
#[derive(Clone)]
pub(crate) enum Stored {
    Real(Array),
    /// The last axis holds the real part and the imaginary part.
    Complex(Array),
}

impl Stored {
    pub(crate) fn array(&self) -> &Array {
        let (Self::Real(array) | Self::Complex(array)) = self;
        array
    }

    /// The shape that the file states.
    pub(crate) fn shape(&self) -> &[usize] {
        let dims = self.array().dims();
        &dims[..dims.len().saturating_sub(matches!(self, Self::Complex(_)).into())]
    }

    /// `complex_loader` is the method to call instead, if the array is complex.
    pub(crate) fn real(self, complex_loader: &str) -> Result<Array> {
        match self {
            Self::Real(array) => Ok(array),
            Self::Complex(pairs) => Err(not_real(&pairs, complex_loader)),
        }
    }

    pub(crate) fn pairs(&self) -> Result<&Array> {
        match self {
            Self::Real(array) => {
                Err(Error::DtypeMismatch { op: "load", found: array.kind().name(), expected: "complex" })
            }
            Self::Complex(pairs) => Ok(pairs),
        }
    }
}

pub(super) fn not_real(pairs: &Array, complex_loader: &str) -> Error {
    Error::UnsupportedDtype { found: format!("complex {} (which `{complex_loader}` reads)", pairs.kind()) }
}

/// An element type of a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredType {
    Same(Kind),
    /// It loads as `i64`, and a value from 2^63 up is an error.
    U64,
    /// It loads as `bf16`.
    Float8(Float8),
}

impl StoredType {
    /// The bytes of one element in the file.
    pub(crate) fn size(self) -> usize {
        if let Self::Float8(_) = self { 1 } else { self.loaded_as().size() }
    }

    pub(super) fn loaded_as(self) -> Kind {
        match self {
            Self::Same(kind) => kind,
            Self::U64 => Kind::I64,
            Self::Float8(_) => Kind::BF16,
        }
    }

    /// Reads a row-major array straight into its buffer. `swapped` says that the file's byte order is not this
    /// machine's, and `read_exact` fills a slice with the file's next bytes.
    pub(super) fn read(
        self,
        backend: &Backend,
        dims: &Dims,
        swapped: bool,
        read_exact: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Array> {
        Array::from_bytes("load", backend, dims, self.loaded_as(), &mut |buffer| {
            if let Self::Float8(float) = self {
                let half = buffer.len() / 2;
                return read_exact(&mut buffer[half..]).map(|()| float.widen_in_place(buffer));
            }
            read_exact(buffer)?;
            if swapped {
                swap_bytes(buffer, self.size());
            }
            if self == Self::U64 { require_i64(buffer) } else { Ok(()) }
        })
    }
}

fn require_i64(buffer: &[u8]) -> Result<()> {
    let mut values = buffer.as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes));
    match values.find(|&value| i64::try_from(value).is_err()) {
        Some(value) => Err(Error::UnsupportedDtype { found: format!("u64, as its value {value} does not fit in i64") }),
        None => Ok(()),
    }
}
