//! Reading the elements of an array, as a file stores them.
use super::file::swap_bytes;
use crate::device::{Array, Backend};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;

/// An element type of a file. An integer type that no tensor has is widened to one that holds its values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StoredType {
    Same(Kind),
    I8,
    I16,
    U16,
    U32,
    /// It loads as `i64`, and a value from 2^63 up is an error.
    U64,
}

impl StoredType {
    /// The bytes of one element in the file.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Same(kind) => kind.size(),
            Self::I8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }

    fn loaded_as(self) -> Kind {
        match self {
            Self::Same(kind) => kind,
            Self::I8 | Self::I16 | Self::U16 => Kind::I32,
            Self::U32 | Self::U64 => Kind::I64,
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
        let kind = self.loaded_as();
        Array::from_bytes("load", backend, dims, kind, &mut |buffer| {
            let stored_len = buffer.len() / kind.size() * self.size();
            read_exact(&mut buffer[..stored_len])?;
            if swapped {
                swap_bytes(&mut buffer[..stored_len], self.size());
            }
            match self {
                Self::Same(_) => {}
                Self::I8 => widen(buffer, |bytes| i32::from(i8::from_ne_bytes(bytes)).to_ne_bytes()),
                Self::I16 => widen(buffer, |bytes| i32::from(i16::from_ne_bytes(bytes)).to_ne_bytes()),
                Self::U16 => widen(buffer, |bytes| i32::from(u16::from_ne_bytes(bytes)).to_ne_bytes()),
                Self::U32 => widen(buffer, |bytes| i64::from(u32::from_ne_bytes(bytes)).to_ne_bytes()),
                Self::U64 => require_i64(buffer)?,
            }
            Ok(())
        })
    }
}

/// Spreads the narrow elements at the start of `buffer` over all of it. The last goes first, so that none is
/// overwritten before it is read.
fn widen<const NARROW: usize, const WIDE: usize>(buffer: &mut [u8], convert: impl Fn([u8; NARROW]) -> [u8; WIDE]) {
    for i in (0..buffer.len() / WIDE).rev() {
        let narrow = buffer.as_chunks().0[i];
        buffer.as_chunks_mut().0[i] = convert(narrow);
    }
}

fn require_i64(buffer: &[u8]) -> Result<()> {
    let mut values = buffer.as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes));
    match values.find(|&value| i64::try_from(value).is_err()) {
        Some(value) => Err(Error::UnsupportedDtype { found: format!("u64, as its value {value} does not fit in i64") }),
        None => Ok(()),
    }
}
