//! Reading a zip archive of npy members, for npz, SciPy's sparse files and mts.
use super::header;
use super::identify::{self, Container};
use super::named::Unreadable;
use super::zip_directory::{Directory, Member, damaged};
use crate::error::{Error, Result};
use flate2::Crc;
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipVerification};
use std::io::{self, Read, Seek, SeekFrom};

/// The highest compression ratio that deflate can reach.
const MAX_INFLATION: u64 = 1032;

/// Whether a member is a file of the user's. macOS adds others when it zips a folder, some of them named `.npy`.
fn is_content(name: &str) -> bool {
    !(name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store"))
}

/// An open archive.
pub(crate) struct ArchiveReader<R> {
    reader: R,
    directory: Directory,
    /// The names of the `.npy` members, without that ending.
    arrays: Vec<String>,
}

impl<R: Read + Seek> ArchiveReader<R> {
    /// Refuses a file of another kind, and an archive that has members but no arrays. `format` is what the caller reads.
    pub(crate) fn open(format: &'static str, mut reader: R) -> Result<Self> {
        identify::require(Container::Zip, format, &mut reader)?;
        let directory = Directory::read(&mut reader)?;
        // Each member's size is bounded by its compressed bytes. Overlapping members would let a small file inflate without limit.
        if directory.has_overlap {
            return Err(Error::Format { format, reason: "its members overlap each other or its directory".into() });
        }
        let own = directory.names.iter().filter(|name| is_content(name));
        let arrays = own.filter_map(|name| name.strip_suffix(".npy")).map(String::from).collect();
        let archive = Self { reader, directory, arrays };
        if archive.arrays.is_empty() && !archive.directory.names.is_empty() {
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
        self.directory.names.iter().filter(|name| is_content(name) && !name.ends_with(".npy")).map(String::from)
    }

    pub(super) fn comment(&self) -> &[u8] {
        &self.directory.comment
    }

    /// What kind of file this is, by the names of its members.
    pub(crate) fn identify(&self) -> String {
        identify::archive(&self.directory.names)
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
        let Some(member) = self.directory.members.get(path) else { return Ok(None) };
        let read_and_verify = || {
            self.reader.seek(SeekFrom::Start(member.data.start))?;
            let (mut member, len) = MemberReader::new(member, &mut self.reader)?;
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

/// The contents of a member. It fails at their end if they differ from what the directory claims.
struct MemberReader<'a> {
    contents: Box<dyn Read + 'a>,
    claimed: ZipVerification,
    crc: Crc,
    len: u64,
}

impl<'a> MemberReader<'a> {
    /// `file` is at the member's data. Also returns a bound on the length of the contents.
    fn new(member: &Member, file: &'a mut dyn Read) -> Result<(Self, u64)> {
        let compressed_len = member.data.end - member.data.start;
        let data = file.take(compressed_len);
        let (contents, inflation): (Box<dyn Read>, _) = match member.method {
            _ if member.is_encrypted => return Err(damaged("it is encrypted; unpack it with its password".into())),
            CompressionMethod::STORE => (Box::new(data), 1),
            CompressionMethod::DEFLATE => (Box::new(DeflateDecoder::new(data)), MAX_INFLATION),
            other => return Err(damaged(format!("it is compressed by method {other}, and only deflate is supported"))),
        };
        let bound = member.claimed.uncompressed_size.min(compressed_len.saturating_mul(inflation));
        Ok((Self { contents, claimed: member.claimed, crc: Crc::new(), len: 0 }, bound))
    }
}

impl Read for MemberReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.contents.read(buffer)?;
        self.crc.update(&buffer[..count]);
        self.len += count as u64;
        if self.len > self.claimed.uncompressed_size {
            let reason = "File is larger than its declared uncompressed size";
            return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        }
        if count == 0 && !buffer.is_empty() {
            let found = ZipVerification { crc: self.crc.sum(), uncompressed_size: self.len };
            self.claimed.valid(found).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        }
        Ok(count)
    }
}
