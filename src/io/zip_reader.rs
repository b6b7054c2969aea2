//! Reading a zip archive of npy members, for npz, SciPy's sparse files and mts.
use super::identify::{self, Container};
use super::named::Unreadable;
use super::{file, header};
use crate::error::{Error, Result};
use std::io::{self, Read, Seek};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

/// The highest compression ratio that deflate can reach.
const MAX_INFLATION: u64 = 1032;

pub(super) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        other => Error::Format { format: "npz", reason: other.to_string() },
    }
}

/// Whether a member is a file of the user's. macOS adds others when it zips a folder, some of them named `.npy`.
fn is_content(name: &str) -> bool {
    !(name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store"))
}

/// An open archive.
pub(crate) struct ArchiveReader<R> {
    zip: ZipArchive<R>,
    file_len: u64,
    /// The names of the `.npy` members, without that ending.
    arrays: Vec<String>,
}

impl<R: Read + Seek> ArchiveReader<R> {
    /// Refuses a file of another kind, and an archive that has members but no arrays. `format` is what the caller reads.
    pub(crate) fn open(format: &'static str, mut reader: R) -> Result<Self> {
        identify::require(Container::Zip, format, &mut reader)?;
        let file_len = file::remaining(&mut reader)?;
        let mut zip = ZipArchive::new(reader).map_err(zip_error)?;
        // Each member's size is bounded by its compressed bytes. Overlapping members would let a small file inflate without limit.
        if zip.has_overlapping_files().map_err(zip_error)? {
            return Err(Error::Format { format, reason: "its members overlap each other or its directory".into() });
        }
        let all = zip.file_names().collect::<Result<Vec<_>, _>>().map_err(zip_error)?;
        let own = all.iter().filter(|name| is_content(name));
        let arrays = own.filter_map(|name| name.strip_suffix(".npy")).map(String::from).collect();
        let archive = Self { zip, file_len, arrays };
        if archive.arrays.is_empty() && !archive.zip.is_empty() {
            return Err(Error::Format { format, reason: format!("it is {}", archive.identify()) });
        }
        Ok(archive)
    }

    /// The names of the `.npy` members, without that ending.
    pub(crate) fn arrays(&self) -> &[String] {
        &self.arrays
    }

    /// The names of the members that are not `.npy` files.
    pub(super) fn other_files(&self) -> impl Iterator<Item = String> {
        self.zip.file_names().flatten().filter(|name| is_content(name) && !name.ends_with(".npy")).map(String::from)
    }

    pub(super) fn comment(&self) -> &[u8] {
        self.zip.comment()
    }

    /// What kind of file this is, by the names of its members.
    pub(crate) fn identify(&self) -> String {
        identify::archive(&Vec::from_iter(self.zip.file_names().flatten()))
    }

    /// [`read_member`](Self::read_member) of `name.npy`, which must be there.
    pub(crate) fn read_npy<X>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Result<X>) -> Result<X> {
        let found = self.read_member(&format!("{name}.npy"), read)?;
        found.ok_or_else(|| Error::MissingTensor { name: name.into(), available: self.arrays.clone() })
    }

    /// Gives `read` a member, if it is there, and a bound on its length. Then verifies its size and its checksum.
    pub(crate) fn read_member<X>(
        &mut self,
        path: &str,
        read: impl FnOnce(&mut dyn Read, u64) -> Result<X>,
    ) -> Result<Option<X>> {
        let Some(index) = self.zip.index_for_name(path) else { return Ok(None) };
        let read_and_verify = || {
            let mut member = self.zip.by_index(index).map_err(zip_error)?;
            let inflation = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_INFLATION };
            let len = member.size().min(member.compressed_size().min(self.file_len).saturating_mul(inflation));
            let result = read(&mut member, len);
            // Damage can look like a type that no tensor has, so only the checksum tells the two apart.
            if result.as_ref().err().is_none_or(|error| Unreadable::of(error).is_some()) {
                io::copy(&mut member, &mut io::sink()).map_err(header::read_error)?;
            }
            result.map(Some)
        };
        read_and_verify().map_err(|error: Error| error.in_file(path))
    }
}
