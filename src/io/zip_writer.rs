//! Writing a zip archive of npy members, for npz, SciPy's sparse files and mts.
//!
//! Each member has its checksum and sizes in its own header, since some readers of npz, such as cnpy, never look at the
//! directory. `rawzip` can only put them after the data. The layouts are those of PKWARE's APPNOTE, section 4.3.
use super::element::Stored;
use super::npy;
use crate::device::Array;
use crate::error::{Error, Result};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use std::io::{self, Seek, SeekFrom, Write};

/// The Unix mode of each member: a regular file that all may read.
const MODE: u64 = 0o100644;
/// In a field of 32 bits, this says that the number is in a zip64 field.
const WIDE: u64 = u32::MAX as u64;
/// The version of the format that has zip64, and that for all else.
const VERSION_ZIP64: u64 = 45;
const VERSION: u64 = 20;

/// Writes the contents of one member.
type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

/// An archive being written. Only [`finish`](Self::finish) writes the directory, so a partial archive never looks whole.
pub(crate) struct ArchiveWriter<W> {
    writer: W,
    compressed: bool,
    members: u64,
    directory: Vec<u8>,
    comment: String,
}

impl<W: Write + Seek> ArchiveWriter<W> {
    pub(crate) fn new(writer: W, compressed: bool) -> Self {
        Self { writer, compressed, members: 0, directory: Vec::new(), comment: String::new() }
    }

    /// Adds the member `name.npy`, whose bytes `contents` writes.
    pub(crate) fn add_npy(&mut self, name: &str, contents: Contents) -> Result<()> {
        // NumPy would cut the name at a NUL, and a zip entry has 16 bits for its length.
        if name.contains('\0') || name.len() > 65_000 {
            return Err(Error::argument("save", format!("{name:.80?} cannot be a name in a zip archive")));
        }
        self.add_member(&format!("{name}.npy"), contents)
    }

    /// Adds a member of any kind.
    pub(crate) fn add_member(&mut self, path: &str, contents: Contents) -> Result<()> {
        let start = self.writer.stream_position()?;
        let mut member = Member { path, start, compressed: self.compressed, crc: 0, len: 0, stored_len: 0 };
        self.writer.write_all(&member.header())?;
        let data = self.writer.stream_position()?;
        (member.crc, member.len) =
            write_member(&mut self.writer, self.compressed, contents).map_err(|error| error.in_file(path))?;
        member.stored_len = self.writer.stream_position()? - data;

        self.writer.seek(SeekFrom::Start(start))?;
        self.writer.write_all(&member.header())?;
        self.writer.seek(SeekFrom::Start(data + member.stored_len))?;
        self.directory.extend(member.directory_record());
        self.members += 1;
        Ok(())
    }

    /// Adds the member `name.npy`.
    pub(crate) fn add(&mut self, name: &str, stored: &Stored) -> Result<()> {
        self.add_npy(name, &|member| npy::write(stored, member))
    }

    /// [`add`](Self::add), for real numbers.
    pub(crate) fn add_array(&mut self, name: &str, array: &Array) -> Result<()> {
        self.add(name, &Stored::Real(array.clone()))
    }

    pub(super) fn set_comment(&mut self, comment: String) {
        self.comment = comment;
    }

    pub(crate) fn finish(self) -> Result<()> {
        let Self { mut writer, members, mut directory, comment, .. } = self;
        let (start, len) = (writer.stream_position()?, directory.len() as u64);
        let comment_len = u16::try_from(comment.len())
            .map_err(|_| Error::argument("save", "the metadata passes the 64 KiB of a zip archive's comment"))?;
        if members >= 0xffff || start >= WIDE || len >= WIDE {
            directory.extend(fields(&[(0x0606_4b50, 4), (44, 8), (VERSION_ZIP64, 2), (VERSION_ZIP64, 2), (0, 8)]));
            directory.extend(fields(&[(members, 8), (members, 8), (len, 8), (start, 8)]));
            directory.extend(fields(&[(0x0706_4b50, 4), (0, 4), (start + len, 8), (1, 4)]));
        }
        directory.extend(fields(&[(0x0605_4b50, 4), (0, 4), (members.min(0xffff), 2), (members.min(0xffff), 2)]));
        directory.extend(fields(&[(len.min(WIDE), 4), (start.min(WIDE), 4), (comment_len.into(), 2)]));
        directory.extend(comment.as_bytes());
        writer.write_all(&directory)?;
        Ok(writer.flush()?)
    }
}

/// Each number in little-endian order, in so many bytes.
fn fields(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(number, bytes)| number.to_le_bytes().into_iter().take(bytes)).collect()
}

struct Member<'a> {
    path: &'a str,
    /// Where its header is in the file.
    start: u64,
    compressed: bool,
    crc: u32,
    len: u64,
    stored_len: u64,
}

impl Member<'_> {
    fn is_large(&self) -> bool {
        self.len.max(self.stored_len) >= WIDE
    }

    /// The fields that the header and the directory share, from the version to the length of the extra field.
    fn description(&self, is_zip64: bool, extra: &[u8]) -> Vec<u8> {
        let (utf8_flag, first_of_1980) = (1 << 11, 0x0021_0000);
        let (version, [stored_len, len]) =
            if is_zip64 { (VERSION_ZIP64, [WIDE; 2]) } else { (VERSION, [self.stored_len, self.len]) };
        let method = if self.compressed { 8 } else { 0 };
        let sizes = [(stored_len, 4), (len, 4), (self.path.len() as u64, 2), (extra.len() as u64, 2)];
        [fields(&[(version, 2), (utf8_flag, 2), (method, 2), (first_of_1980, 4), (self.crc.into(), 4)]), fields(&sizes)]
            .concat()
    }

    /// Its length does not depend on the sizes. A small member has a "growth hint" of padding in place of zip64.
    fn header(&self) -> Vec<u8> {
        let extra = match self.is_large() {
            true => fields(&[(1, 2), (16, 2), (self.len, 8), (self.stored_len, 8)]),
            false => fields(&[(0xa220, 2), (16, 2), (0xa028, 2), (12, 2), (0, 8), (0, 4)]),
        };
        [&b"PK\x03\x04"[..], &self.description(self.is_large(), &extra), self.path.as_bytes(), &extra].concat()
    }

    fn directory_record(&self) -> Vec<u8> {
        let is_zip64 = self.is_large() || self.start >= WIDE;
        let zip64 = [(1, 2), (24, 2), (self.len, 8), (self.stored_len, 8), (self.start, 8)];
        let extra = fields(if is_zip64 { &zip64 } else { &[] });
        let made_on_unix = fields(&[(0x0201_4b50, 4), (3 << 8 | VERSION_ZIP64, 2)]);
        let place = fields(&[(0, 6), (MODE << 16, 4), (if is_zip64 { WIDE } else { self.start }, 4)]);
        [made_on_unix, self.description(is_zip64, &extra), place, self.path.into(), extra].concat()
    }
}

/// Returns the checksum and the length of the contents.
fn write_member(out: &mut dyn Write, compressed: bool, contents: Contents) -> Result<(u32, u64)> {
    let encoder = compressed.then(|| DeflateEncoder::new(Vec::new(), Compression::default()));
    let mut member = MemberWriter { out, encoder, crc: Crc::new(), len: 0 };
    contents(&mut member)?;
    if let Some(encoder) = member.encoder {
        member.out.write_all(&encoder.finish()?)?;
    }
    Ok((member.crc.sum(), member.len))
}

struct MemberWriter<'a> {
    out: &'a mut dyn Write,
    /// An encoder writes when it is dropped. It has a buffer of its own, so that nothing reaches `out` after a failure.
    encoder: Option<DeflateEncoder<Vec<u8>>>,
    crc: Crc,
    len: u64,
}

impl Write for MemberWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.encoder {
            None => self.out.write(bytes)?,
            Some(encoder) => {
                let written = encoder.write(bytes)?;
                self.out.write_all(encoder.get_ref())?;
                encoder.get_mut().clear();
                written
            }
        };
        self.crc.update(&bytes[..written]);
        self.len += written as u64;
        Ok(written)
    }

    /// The archive is flushed once, when it is finished.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
