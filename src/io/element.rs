//! Reading the elements of an array, as a file stores them.
use super::file::swap_bytes;
use crate::device::{Array, Backend};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;

/// An element type of a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredType {
    Same(Kind),
    /// It loads as `i64`, and a value from 2^63 up is an error.
    U64,
}

impl StoredType {
    /// The bytes of one element in the file.
    pub(crate) fn size(self) -> usize {
        self.loaded_as().size()
    }

    pub(super) fn loaded_as(self) -> Kind {
        match self {
            Self::Same(kind) => kind,
            Self::U64 => Kind::I64,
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
