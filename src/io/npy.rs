//! One tensor in NumPy's `.npy` format.
use super::element::StoredType;
use super::header::{self, Descr, Header};
use super::identify::{self, Container};
use super::{AnyTensor, descr, file};
use crate::device::{Array, Backend, Device};
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::shape::Shape;
use crate::shape::dims::{self, Dims};
use crate::tape::Tape;
use crate::tensor::{Tensor, example};
use std::io::{Read, Seek, Write};
use std::path::Path;

/// `len` bounds the bytes that `reader` has.
pub(crate) fn read(backend: &Backend, reader: &mut dyn Read, len: u64) -> Result<Array> {
    let header = Header::read(reader, len)?;
    let (element, swapped) = match &header.descr {
        Descr::Plain(descr) => descr::parse(descr)?,
        Descr::Record(fields) => return Err(Error::UnsupportedDtype { found: format!("of records {fields:?}") }),
    };
    elements(backend, reader, &header, (element, swapped), false)
}

/// Reads complex numbers, as an array with a last axis for the two parts.
pub(crate) fn read_complex(backend: &Backend, reader: &mut (impl Read + Seek)) -> Result<Array> {
    identify::require(Container::Npy, "npy", reader)?;
    let len = file::remaining(reader)?;
    let header = Header::read(reader, len)?;
    let Descr::Plain(descr) = &header.descr else {
        return Err(Error::DtypeMismatch { op: "load", found: "records", expected: "complex" });
    };
    elements(backend, reader, &header, descr::parse_complex(descr)?, true)
}

/// The data after a header. `swapped` is as from [`descr::parse`], and with `in_pairs` each element is two numbers.
fn elements(
    backend: &Backend,
    reader: &mut dyn Read,
    header: &Header,
    (element, swapped): (StoredType, bool),
    in_pairs: bool,
) -> Result<Array> {
    header.data_len(element.size() * if in_pairs { 2 } else { 1 })?;
    let mut dims = dims::checked("load", &[&header.shape[..], if in_pairs { &[2] } else { &[] }].concat())?;
    let mut order: Dims = (0..dims.len()).collect();
    if header.fortran_order {
        dims[..header.shape.len()].reverse();
        order[..header.shape.len()].reverse();
    }
    let stored =
        element.read(backend, &dims, swapped, &mut |bytes| reader.read_exact(bytes).map_err(header::read_error))?;
    Ok(stored.view(stored.layout().permuted(&order)))
}

/// Writes an array whose last axis holds the two parts of complex numbers.
pub(crate) fn write_complex(pairs: &Array, writer: &mut dyn Write) -> Result<()> {
    header::write(writer, &format!("'{}'", descr::of_complex(pairs.kind())?), &pairs.dims()[..pairs.dims().len() - 1])?;
    pairs.read("save", &mut |bytes| Ok(writer.write_all(bytes)?))
}

pub(crate) fn write(array: &Array, writer: &mut dyn Write) -> Result<()> {
    header::write(writer, &format!("'{}'", descr::of(array.kind())?), array.dims())?;
    array.read("save", &mut |bytes| Ok(writer.write_all(bytes)?))
}

impl<D: Device> AnyTensor<D> {
    /// Loads a `.npy` file of any shape and supported element type. `int8`, `int16` and `uint16` load as `i32`, and
    /// `uint32` and `uint64` as `i64`. A `uint64` that does not fit is an error.
    pub fn load_npy(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npy(dev, reader))
    }

    /// Reads one `.npy` array, and leaves `reader` after it.
    pub fn read_npy(dev: &D, mut reader: impl Read + Seek) -> Result<Self> {
        identify::require(Container::Npy, "npy", &mut reader)?;
        let len = file::remaining(&mut reader)?;
        read(dev.backend(), &mut reader, len).map(Self::new)
    }
}

impl<S: Shape, E: Dtype, D: Device> Tensor<S, E, D> {
    /// Loads a `.npy` file, in either order and either endianness. It fails if the file's shape or element type is
    /// not the one asked for; [`AnyTensor::load_npy`] takes what the file has.
    pub fn load_npy(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| AnyTensor::read_npy(dev, reader)?.downcast())
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    /// Saves any view as a `.npy` file. NumPy has no `bf16`, so that is an error.
    #[doc = example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"x.npy\");"
        "dev.tensor([[1i32, 2, 3]]).t().save_npy(&path).unwrap();"
        "let x: Tensor<Rank2<3, 1>, i32> = Tensor::load_npy(&dev, &path).unwrap();"
        "assert_eq!(x.array(), [[1], [2], [3]]);"
    )]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npy(writer))
    }

    /// Writes the bytes of a `.npy` file.
    pub fn write_npy(&self, mut writer: impl Write) -> Result<()> {
        write(&self.value.array, &mut writer)?;
        Ok(writer.flush()?)
    }
}
