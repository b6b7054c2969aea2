//! One tensor in NumPy's `.npy` format.
use super::element::{Stored, StoredType};
use super::header::{self, Descr, Header};
use super::identify::{self, Container};
use super::{AnyTensor, descr, file};
use crate::autodiff::Because;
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
pub(crate) fn read(backend: &Backend, reader: &mut dyn Read, len: u64) -> Result<Stored> {
    let header = Header::read(reader, len)?;
    match &header.descr {
        Descr::Plain(descr) => match descr::parse_complex(descr) {
            Some(part) => elements(backend, reader, &header, part, true).map(Stored::Complex),
            None => elements(backend, reader, &header, descr::parse(descr)?, false).map(Stored::Real),
        },
        Descr::Record(fields) => Err(Error::UnsupportedDtype { found: format!("of records {fields:?}") }),
    }
}

/// As [`read`], where the bytes are not a member of an archive, and so may be of any other format.
pub(crate) fn read_file(backend: &Backend, reader: &mut (impl Read + Seek)) -> Result<Stored> {
    identify::require(Container::Npy, "npy", reader)?;
    let len = file::remaining(reader)?;
    read(backend, reader, len)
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

pub(crate) fn write(stored: &Stored, writer: &mut dyn Write) -> Result<()> {
    let descr = match stored {
        Stored::Real(array) => descr::of(array.kind())?,
        Stored::Complex(pairs) => descr::of_complex(pairs.kind())?,
    };
    header::write(writer, &format!("'{descr}'"), stored.shape())?;
    stored.array().read("save", &mut |bytes| Ok(writer.write_all(bytes)?))
}

impl<D: Device> AnyTensor<D> {
    /// Loads a `.npy` file of any shape and supported element type. `uint64` loads as `i64`, and a value that
    /// does not fit is an error. The `bfloat16` of `ml_dtypes` loads as `bf16`.
    pub fn load_npy(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npy(dev, reader))
    }

    /// Reads one `.npy` array, and leaves `reader` after it.
    pub fn read_npy(dev: &D, mut reader: impl Read + Seek) -> Result<Self> {
        read_file(dev.backend(), &mut reader)?.real("ComplexTensor::load_npy").map(Self::new)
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
        write(&Stored::Real(self.value.array(Because::ReadOut).clone()), &mut writer)?;
        Ok(writer.flush()?)
    }
}
