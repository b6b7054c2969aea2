//! The files of `scipy.sparse.save_npz`.
mod forms;

use super::entries::Entries;
use super::pattern::Pattern;
use super::{Coo, host};
use crate::autodiff::{Because, Value};
use crate::device::{Array, Backend, Device};
use crate::dtype::{Dtype, Float, Kind, Number};
use crate::error::{Error, Result};
use crate::fallible;
use crate::io::element::Stored;
use crate::io::header::{self, Descr, Header};
use crate::io::zip_reader::ArchiveReader;
use crate::io::zip_writer::ArchiveWriter;
use crate::io::{converted, file, npy};
use crate::shape::Shape;
use crate::shape::dims::{self, Dims};
use crate::tape::Tape;
use crate::tensor::Typed;
use forms::{FORMAT, Positions, damaged};
use std::io::{Read, Seek, Write};
use std::path::Path;

const OP: &str = "load";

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

    fn array(&mut self, name: &str, rank: usize) -> Result<Stored> {
        let backend = self.backend;
        match self.member(name, |member, len| npy::read(backend, member, len))? {
            array if array.shape().len() == rank => Ok(array),
            array => Err(damaged(format!("{name:?} has shape {:?}, and must have rank {rank}", array.shape()))),
        }
    }

    fn integers(&mut self, name: &str, rank: usize) -> Result<Value> {
        match self.array(name, rank)? {
            Stored::Real(array) if !array.kind().is_float() => Value::from(array).cast(OP, Kind::I64),
            other => Err(damaged(format!("{name:?} holds {}, not integers", other.array().kind()))),
        }
    }

    fn list(&mut self, name: &str) -> Result<Vec<i64>> {
        self.integers(name, 1)?.array(Because::ReadOut).to_vec(OP)
    }

    /// Reads the name of the sparse format: three letters, stored as bytes or, before SciPy 1.0, as UTF-32.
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
        let given = self.list("shape")?;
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

    /// The positions of a compressed form with `lines` rows, whose data has `stored` values or blocks.
    fn compressed(&mut self, lines: usize, stored: usize) -> Result<Positions> {
        let (starts, across) = (self.list("indptr")?, self.list("indices")?);
        if across.len() != stored {
            return Err(damaged(format!("it has {} indices and {stored} values", across.len())));
        }
        Positions::compressed(lines, &starts, across)
    }

    /// The indices of the entries, and their values with one column if real and two if complex.
    fn entries(&mut self, form: &str, dims: &Dims) -> Result<(Value, Value)> {
        let data_rank = match form {
            "coo" | "csr" | "csc" => 1,
            "dia" => 2,
            "bsr" => 3,
            other => return Err(damaged(format!("its form is {other:?}, not coo, csr, csc, dia or bsr"))),
        };
        let data = self.array("data", data_rank)?;
        let parts = if let Stored::Complex(_) = data { 2 } else { 1 };
        let values = Value::from(data.array().clone()).reshape(OP, &[data.array().len() / parts, parts])?;
        let positions = match (form, &dims[..], data.shape()) {
            ("coo", ..) => return Ok((self.coordinates()?, values)),
            ("csr", &[_], &[stored]) => self.compressed(1, stored)?,
            ("csr", &[rows, _], &[stored]) => self.compressed(rows, stored)?,
            ("csc", &[_, columns], &[stored]) => self.compressed(columns, stored)?.transposed(),
            ("bsr", &[rows, columns], &[stored, height, width]) => {
                if rows.checked_rem(height) != Some(0) || columns.checked_rem(width) != Some(0) {
                    return Err(damaged(format!("blocks of [{height}, {width}] do not tile shape {dims:?}")));
                }
                self.compressed(rows / height, stored)?.in_blocks([height, width])?
            }
            ("dia", &[rows, columns], &[diagonals, len]) => {
                let offsets = self.list("offsets")?;
                if offsets.len() != diagonals {
                    return Err(damaged(format!("it has {} offsets and {diagonals} diagonals", offsets.len())));
                }
                let each_part = values.array(Because::ReadOut).to_vec::<bool>(OP)?;
                let is_nonzero = fallible::listed(OP, each_part.chunks(parts).map(|parts| parts.contains(&true)))?;
                let (positions, sources) = Positions::diagonals([rows, columns], &offsets, len, &is_nonzero)?;
                let values = values.gathered(OP, 0, &host::vector(OP, self.backend, &sources)?)?;
                return Ok((positions.indices(self.backend, 2)?, values));
            }
            _ => return Err(damaged(format!("a matrix in {form} form cannot have shape {dims:?}"))),
        };
        Ok((positions.indices(self.backend, dims.len())?, values.narrowed(OP, 0, 0, positions.len())))
    }
}

/// The file's matrix, or the real and the imaginary part of a complex one.
fn read(backend: &Backend, reader: impl Read + Seek, sizes: Option<&[Option<usize>]>) -> Result<Vec<Entries>> {
    let mut file = Reader { archive: ArchiveReader::open(FORMAT, reader)?, backend };
    if !file.has("format") {
        return Err(damaged(format!("it has no array \"format\", and is {}", file.archive.identify())));
    }
    let (form, dims) = (file.format()?, file.shape()?);
    let (indices, values) = file.entries(&form, &dims)?;
    let pattern = Pattern::checked(OP, dims, indices.array(Because::ReadOut))?;
    let part = |i| {
        let values = values.narrowed(OP, 1, i, 1).reshape(OP, &values.dims()[..1])?.contiguous(OP)?;
        Entries::on(OP, pattern.clone(), &values)?.having_sizes(OP, sizes)
    };
    (0..values.dims()[1]).map(part).collect()
}

fn real(parts: Vec<Entries>) -> Result<Entries> {
    let complex = |_| Error::UnsupportedDtype { found: "complex (which `Coo::load_npz_complex` reads)".into() };
    <[_; 1]>::try_from(parts).map(|[entries]| entries).map_err(complex)
}

fn of_kind(entries: Entries, kind: Kind) -> Result<Entries> {
    match entries.values.kind() {
        found if found == kind => Ok(entries),
        found => Err(Error::DtypeMismatch { op: OP, found: found.name(), expected: kind.name() }),
    }
}

/// The indices and the values of `re + i im`.
fn complex(re: &Entries, im: &Entries) -> Result<(Array, Stored)> {
    let op = "save";
    if re.dims() != im.dims() {
        return Err(Error::incompatible(op, re.dims(), im.dims(), "the real and imaginary parts must have one shape"));
    }
    let [of_re, of_im] = [re, im].map(|part| &part.pattern.indices);
    let [re, im] = [re, im].map(|part| part.values.detached(Because::ReadOut));
    let pairs = |re: Value, im: Value| {
        Value::stack(op, &[&re, &im], 1).map(|both| Stored::Complex(both.into_array(Because::ReadOut)))
    };
    if of_re.to_vec::<i64>(op)? == of_im.to_vec::<i64>(op)? {
        return Ok((of_re.clone(), pairs(re, im)?));
    }
    // Duplicates add up, so each part can have entries of its own in which the other is 0.
    let [re_len, im_len] = [&re, &im].map(|part| part.dims()[0]);
    let (re, im) = (re.pad(op, &[[0, im_len]], Number::Int(0))?, im.pad(op, &[[re_len, 0]], Number::Int(0))?);
    let indices = Value::concat(op, &[&of_re.clone().into(), &of_im.clone().into()], 1)?;
    Ok((indices.into_array(Because::ReadOut), pairs(re, im)?))
}

fn write(dims: &Dims, indices: &Array, data: &Stored, writer: impl Write + Seek, compressed: bool) -> Result<()> {
    let (op, values) = ("save", data.array());
    if matches!(values.kind(), Kind::F16 | Kind::BF16) {
        let reason = format!("SciPy has no sparse {}; `to_dtype::<f32>()` keeps every value", values.kind());
        return Err(Error::argument(op, reason));
    }
    if dims.is_empty() {
        return Err(Error::invalid_shape(op, dims, "a sparse array of SciPy has at least one axis"));
    }
    let narrow = dims.iter().all(|&size| i32::try_from(size).is_ok());
    let indices = Value::from(indices.clone()).cast(op, if narrow { Kind::I32 } else { Kind::I64 })?;
    let mut archive = ArchiveWriter::new(writer, compressed);
    if dims.len() == 2 {
        for (axis, name) in ["row", "col"].into_iter().enumerate() {
            archive
                .add_array(name, indices.narrowed(op, 0, axis, 1).reshape(op, data.shape())?.array(Because::ReadOut))?;
        }
    } else {
        archive.add_array("coords", indices.array(Because::ReadOut))?;
    }
    archive.add_npy("format", &|member| {
        header::write(member, "'|S3'", &[])?;
        Ok(member.write_all(b"coo")?)
    })?;
    let sizes: Vec<_> = dims.iter().map(|&size| size as i64).collect();
    archive.add_array("shape", &host::vector(op, values.backend(), &sizes)?)?;
    archive.add("data", data)?;
    archive
        .add_array("_is_array", &Array::full(op, values.backend(), &Dims::default(), Kind::Bool, Number::Int(1))?)?;
    archive.finish()
}

impl<S: Shape, E: Dtype, D: Device> Coo<S, E, D> {
    /// Loads a file of `scipy.sparse.save_npz` in any form, with the entries that SciPy's `tocoo` gives. It fails
    /// if the file's shape or element type is not the one asked for.
    pub fn load_npz(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npz(dev, reader))
    }

    /// As [`load_npz`](Self::load_npz), from whichever real element type the file has. The entries are coalesced, and
    /// then converted as by [`AnyTensor::converted`](crate::io::AnyTensor::converted).
    pub fn load_npz_converted(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| {
            let sums = real(read(dev.backend(), reader, S::SIZES)?)?.summed(OP)?;
            Ok(Self::typed(sums.with_values(converted(&sums.values, E::KIND)?)))
        })
    }

    /// Reads the bytes of a file of `scipy.sparse.save_npz`.
    pub fn read_npz(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        of_kind(real(read(dev.backend(), reader, S::SIZES)?)?, E::KIND).map(Self::typed)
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
        let Entries { pattern, values, .. } = &self.entries;
        let data = Stored::Real(values.array(Because::ReadOut).clone());
        write(&pattern.dims, &pattern.indices, &data, writer, compressed)
    }
}

impl<S: Shape, E: Float, D: Device> Coo<S, E, D> {
    /// As [`load_npz`](Self::load_npz), for a file of `complex64` as `f32` or of `complex128` as `f64`. Gives the real
    /// part and the imaginary part, which have the same stored positions.
    pub fn load_npz_complex(dev: &D, path: impl AsRef<Path>) -> Result<(Self, Self)> {
        file::load(path.as_ref(), |reader| match <[_; 2]>::try_from(read(dev.backend(), reader, S::SIZES)?) {
            Ok([re, im]) => Ok((Self::typed(of_kind(re, E::KIND)?), Self::typed(im))),
            Err(real) => Err(Error::DtypeMismatch { op: OP, found: real[0].values.kind().name(), expected: "complex" }),
        })
    }
}

impl<S: Shape, E: Float, D: Device, T: Tape> Coo<S, E, D, T> {
    /// Saves `re + i im` as a file that `scipy.sparse.load_npz` reads as a complex `coo_array`.
    #[doc = example!(
        "# let folder = tempfile::tempdir().unwrap();"
        "# let path = folder.path().join(\"a.npz\");"
        "let [re, im] = [[[0.0f32, 7.0]], [[1.0, 0.0]]].map(|part| dev.tensor(part).to_sparse());"
        "Coo::save_npz_complex(&re, &im, &path).unwrap();"
        "let (_, im) = Coo::<Rank2<1, 2>>::load_npz_complex(&dev, &path).unwrap();"
        "assert_eq!(im.to_dense().array(), [[1.0, 0.0]]);"
    )]
    pub fn save_npz_complex(re: &Self, im: &Self, path: impl AsRef<Path>) -> Result<()> {
        let (indices, data) = complex(&re.entries, &im.entries)?;
        file::save(path.as_ref(), |writer| write(re.entries.dims(), &indices, &data, writer, false))
    }
}
