//! NumPy's `.npz` format: a zip archive of `.npy` members.
use super::{AnyTensor, NamedTensors, file, header, npy};
use crate::device::Device;
use crate::error::{Error, Result};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// Deflate cannot expand further.
const MAX_INFLATION: u64 = 1032;

fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        other => Error::Format { format: "npz", reason: other.to_string() },
    }
}

/// An open archive.
pub(crate) struct Members<R> {
    archive: ZipArchive<R>,
    len: u64,
}

impl<R: Read + Seek> Members<R> {
    pub(crate) fn open(mut reader: R) -> Result<Self> {
        let len = file::remaining(&mut reader)?;
        let mut archive = ZipArchive::new(reader).map_err(zip_error)?;
        // Each member's bound rests on its own bytes. Shared ones would let a small file inflate without limit.
        if archive.has_overlapping_files().map_err(zip_error)? {
            return Err(Error::Format {
                format: "npz",
                reason: "its members overlap each other or its directory".into(),
            });
        }
        Ok(Self { archive, len })
    }

    /// The names of the `.npy` members, without that ending. macOS adds look-alikes when it zips a folder.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let all = self.archive.file_names().collect::<Result<Vec<_>, _>>().map_err(zip_error)?;
        let arrays =
            all.iter().filter(|name| !name.starts_with("__MACOSX/")).filter_map(|name| name.strip_suffix(".npy"));
        Ok(arrays.map(String::from).collect())
    }

    /// [`read_file`](Self::read_file) of `name.npy`, which must be there.
    pub(crate) fn read<X>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Result<X>) -> Result<X> {
        match self.read_file(&format!("{name}.npy"), read)? {
            Some(result) => Ok(result),
            None => Err(Error::MissingTensor { name: name.into(), available: self.names()? }),
        }
    }

    /// Gives `read` a member, if it is there, and a bound on its length. Then verifies its size and its checksum.
    pub(crate) fn read_file<X>(
        &mut self,
        path: &str,
        read: impl FnOnce(&mut dyn Read, u64) -> Result<X>,
    ) -> Result<Option<X>> {
        let Some(index) = self.archive.index_for_name(path) else { return Ok(None) };
        let whole = || {
            let mut member = self.archive.by_index(index).map_err(zip_error)?;
            let inflation = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_INFLATION };
            let len = member.size().min(member.compressed_size().min(self.len).saturating_mul(inflation));
            let result = read(&mut member, len)?;
            io::copy(&mut member, &mut io::sink()).map_err(header::read_error)?;
            Ok(Some(result))
        };
        whole().map_err(|error: Error| error.in_file(path))
    }
}

/// An archive being written.
pub(crate) struct Archive<W: Write + Seek> {
    writer: ZipWriter<W>,
    method: CompressionMethod,
}

impl<W: Write + Seek> Archive<W> {
    pub(crate) fn new(writer: W, compressed: bool) -> Self {
        let method = if compressed { CompressionMethod::Deflated } else { CompressionMethod::Stored };
        Self { writer: ZipWriter::new(writer), method }
    }

    /// Starts the member `name.npy`, of about `bytes` bytes.
    pub(crate) fn member(&mut self, name: &str, bytes: usize) -> Result<&mut dyn Write> {
        // NumPy would cut the name at a NUL, and a zip entry has 16 bits for its length.
        if name.contains('\0') || name.len() > 65_000 {
            return Err(Error::argument("save", format!("{name:.80?} cannot be a name in a zip archive")));
        }
        self.file(&format!("{name}.npy"), bytes)
    }

    /// Starts a member of any kind.
    pub(crate) fn file(&mut self, path: &str, bytes: usize) -> Result<&mut dyn Write> {
        let options = SimpleFileOptions::default().compression_method(self.method).large_file(bytes >= 1 << 31);
        self.writer.start_file(path, options).map_err(zip_error)?;
        Ok(&mut self.writer)
    }

    pub(crate) fn array(&mut self, name: &str, array: &crate::device::Array) -> Result<()> {
        let member = self.member(name, array.len().saturating_mul(array.kind().size()))?;
        npy::write(array, member).map_err(|error| error.in_file(format!("{name}.npy")))
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.writer.finish().map(drop).map_err(zip_error)
    }
}

impl<D: Device> NamedTensors<D> {
    /// Loads the arrays of a `.npz` file, as `numpy.savez` or `numpy.savez_compressed` writes it.
    pub fn load_npz(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npz(dev, reader))
    }

    /// Reads the bytes of a `.npz` file.
    pub fn read_npz(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let mut members = Members::open(reader)?;
        let names = members.names()?;
        let named = |name: String| {
            let array = members.read(&name, |member, len| npy::read(dev.backend(), member, len))?;
            Ok((name, AnyTensor::new(array)))
        };
        names.into_iter().map(named).collect()
    }

    /// Saves a `.npz` file, as `numpy.savez` does.
    pub fn save_npz(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, false))
    }

    /// Saves a `.npz` file, as `numpy.savez_compressed` does.
    pub fn save_npz_compressed(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, true))
    }

    /// Writes the bytes of a `.npz` file.
    pub fn write_npz(&self, writer: impl Write + Seek, compressed: bool) -> Result<()> {
        let mut archive = Archive::new(writer, compressed);
        self.iter().try_for_each(|(name, tensor)| archive.array(name, &tensor.array))?;
        archive.finish()
    }
}
