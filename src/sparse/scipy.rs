//! The files of `scipy.sparse.save_npz`.
use super::Coo;
use super::entries::Entries;
use super::host;
use crate::device::{Array, Backend, Device};
use crate::dtype::{Dtype, Kind, Number};
use crate::error::{Error, Result};
use crate::fallible;
use crate::io::header::{self, Descr, Header};
use crate::io::zip_reader::ArchiveReader;
use crate::io::zip_writer::ArchiveWriter;
use crate::io::{file, npy};
use crate::ops::Value;
use crate::shape::Shape;
use crate::shape::dims::{self, Dims};
use crate::tape::Tape;
use crate::tensor::Typed;
use std::io::{Read, Seek, Write};
use std::path::Path;

const OP: &str = "load";
const FORMAT: &str = "SciPy sparse";

fn damaged(reason: impl Into<String>) -> Error {
    Error::Format { format: FORMAT, reason: reason.into() }
}

struct Reader<'a, R> {
    archive: ArchiveReader<R>,
    backend: &'a Backend,
}

impl<R: Read + Seek> Reader<'_, R> {
    fn has(&self, name: &str) -> bool {
        self.archive.arrays().iter().any(|each| each == name)
    }

    fn member<X>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Result<X>) -> Result<X> {
        if !self.has(name) {
            return Err(damaged(format!("it has no array {name:?}, only {:?}", self.archive.arrays())));
        }
        self.archive.read_npy(name, read)
    }

    fn array(&mut self, name: &str, rank: usize) -> Result<Value> {
        let backend = self.backend;
        match self.member(name, |member, len| npy::read(backend, member, len))? {
            array if array.dims().len() == rank => Ok(array.into()),
            array => Err(damaged(format!("{name:?} has shape {:?}, and must have rank {rank}", array.dims()))),
        }
    }

    fn integers(&mut self, name: &str, rank: usize) -> Result<Value> {
        match self.array(name, rank)? {
            array if array.kind().is_float() => Err(damaged(format!("{name:?} holds {}, not integers", array.kind()))),
            array => array.cast(OP, Kind::I64),
        }
    }

    /// Three letters, as bytes or, before SciPy 1.0, as UTF-32.
    fn format(&mut self) -> Result<String> {
        self.member("format", |member, len| {
            let header = Header::read(member, len)?;
            if !matches!(&header.descr, Descr::Plain(descr) if descr.contains(['S', 'U'])) {
                return Err(damaged("its format is not text"));
            }
            let mut text = Vec::new();
            member.take(64).read_to_end(&mut text).map_err(header::read_error)?;
            Ok(String::from_utf8_lossy(&text).replace('\0', ""))
        })
    }

    fn shape(&mut self) -> Result<Dims> {
        let given = self.integers("shape", 1)?.array.to_vec::<i64>(OP)?;
        let sizes: Option<Vec<usize>> = given.iter().map(|&size| size.try_into().ok()).collect();
        dims::checked(OP, &sizes.ok_or_else(|| damaged(format!("its shape is {given:?}")))?)
    }

    fn coordinates(&mut self) -> Result<Value> {
        if self.has("coords") {
            return self.integers("coords", 2);
        }
        let (row, col) = (self.integers("row", 1)?, self.integers("col", 1)?);
        if row.dims() != col.dims() {
            return Err(damaged(format!("it has {} rows and {} columns of entries", row.dims()[0], col.dims()[0])));
        }
        Value::stack(OP, &[&row, &col], 0)
    }

    /// The indices of the compressed form whose lines run along `axis`, and its values without any spare room.
    fn compressed(&mut self, dims: &Dims, axis: usize, values: Value) -> Result<(Value, Value)> {
        let lines = match dims[..] {
            [_, _] => dims[axis],
            [_] if axis == 0 => 1,
            _ => return Err(damaged(format!("a compressed matrix cannot have shape {dims:?}"))),
        };
        let (starts, across) = (self.integers("indptr", 1)?.array.to_vec::<i64>(OP)?, self.integers("indices", 1)?);
        let stored = values.dims()[0];
        if across.dims() != values.dims() {
            return Err(damaged(format!("it has {} indices and {stored} values", across.dims()[0])));
        }
        if starts.len() != lines + 1 {
            return Err(damaged(format!(
                "\"indptr\" has {} numbers, and shape {dims:?} needs {}",
                starts.len(),
                lines + 1
            )));
        }
        if starts[0] != 0 || !starts.is_sorted() || starts[lines] > stored as i64 {
            return Err(damaged(format!("\"indptr\" must start at 0, never fall, and not pass the {stored} values")));
        }
        let nnz = starts[lines] as usize;
        let along = starts.windows(2).zip(0..).flat_map(|(ends, line)| (ends[0]..ends[1]).map(move |_| line));
        let along = Value::from(host::vector(OP, self.backend, &fallible::collect(OP, nnz, along)?)?);
        let across = across.narrowed(OP, 0, 0, nnz);
        let rows = if axis == 0 { [&along, &across] } else { [&across, &along] };
        Ok((Value::stack(OP, &rows[2 - dims.len()..], 0)?, values.narrowed(OP, 0, 0, nnz)))
    }
}

fn read(backend: &Backend, reader: impl Read + Seek) -> Result<Entries> {
    let mut file = Reader { archive: ArchiveReader::open(FORMAT, reader)?, backend };
    if !file.has("format") {
        return Err(damaged(format!("it has no array \"format\", and is {}", file.archive.identify())));
    }
    let axis = match file.format()?.as_str() {
        "coo" => None,
        "csr" => Some(0),
        "csc" => Some(1),
        other => {
            let reason = format!("the matrix is in {other:?} form, not coo, csr or csc; save `matrix.tocoo()`");
            return Err(Error::argument(OP, reason));
        }
    };
    let (dims, values) = (file.shape()?, file.array("data", 1)?);
    let (indices, values) = match axis {
        None => (file.coordinates()?, values),
        Some(axis) => file.compressed(&dims, axis, values)?,
    };
    Entries::checked(OP, dims, &indices.array, &values)
}

fn write(entries: &Entries, writer: impl Write + Seek, compressed: bool) -> Result<()> {
    let (op, dims, values) = ("save", entries.dims(), &entries.values.array);
    if matches!(values.kind(), Kind::F16 | Kind::BF16) {
        let reason = format!("SciPy has no sparse {}; `to_dtype::<f32>()` keeps every value", values.kind());
        return Err(Error::argument(op, reason));
    }
    if dims.is_empty() {
        return Err(Error::invalid_shape(op, dims, "a sparse array of SciPy has at least one axis"));
    }
    let narrow = dims.iter().all(|&size| i32::try_from(size).is_ok());
    let indices = Value::from(entries.pattern.indices.clone()).cast(op, if narrow { Kind::I32 } else { Kind::I64 })?;
    let mut archive = ArchiveWriter::new(writer, compressed);
    if dims.len() == 2 {
        for (axis, name) in ["row", "col"].into_iter().enumerate() {
            archive.add_array(name, &indices.narrowed(op, 0, axis, 1).reshape(op, values.dims())?.array)?;
        }
    } else {
        archive.add_array("coords", &indices.array)?;
    }
    let format = archive.start_npy("format", 3)?;
    header::write(format, "'|S3'", &[])?;
    format.write_all(b"coo")?;
    let sizes: Vec<_> = dims.iter().map(|&size| size as i64).collect();
    archive.add_array("shape", &host::vector(op, values.backend(), &sizes)?)?;
    archive.add_array("data", values)?;
    archive
        .add_array("_is_array", &Array::full(op, values.backend(), &Dims::default(), Kind::Bool, Number::Int(1))?)?;
    archive.finish()
}

impl<S: Shape, E: Dtype, D: Device> Coo<S, E, D> {
    /// Loads a file of `scipy.sparse.save_npz` in COO, CSR or CSC form, with its entries as they are stored. It fails
    /// if the file's shape or element type is not the one asked for.
    pub fn load_npz(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npz(dev, reader))
    }

    /// As [`load_npz`](Self::load_npz), then [`to_dtype`](Self::to_dtype) from whichever element type the file has.
    pub fn load_npz_converted(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| {
            read(dev.backend(), reader)?.having_sizes(OP, S::SIZES)?.coalesced_as(OP, E::KIND).map(Self::typed)
        })
    }

    /// Reads the bytes of a file of `scipy.sparse.save_npz`.
    pub fn read_npz(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let entries = read(dev.backend(), reader)?.having_sizes(OP, S::SIZES)?;
        match entries.values.kind() {
            kind if kind == E::KIND => Ok(Self::typed(entries)),
            kind => Err(Error::DtypeMismatch { op: OP, found: kind.name(), expected: E::KIND.name() }),
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Coo<S, E, D, T> {
    /// Saves a file that `scipy.sparse.load_npz` reads as a `coo_array`. SciPy has no half types and no rank 0, so
    /// those are errors.
    #[doc = example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"a.npz\");"
        "dev.tensor([[0i32, 7]]).to_sparse().save_npz(&path).unwrap();"
        "let a: Coo<Rank2<1, 2>, i32> = Coo::load_npz(&dev, &path).unwrap();"
        "assert_eq!(a.to_dense().array(), [[0, 7]]);"
    )]
    pub fn save_npz(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, false))
    }

    /// As [`save_npz`](Self::save_npz), with the arrays deflated.
    pub fn save_npz_compressed(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, true))
    }

    /// Writes the bytes of that file.
    pub fn write_npz(&self, writer: impl Write + Seek, compressed: bool) -> Result<()> {
        write(&self.entries, writer, compressed)
    }
}
