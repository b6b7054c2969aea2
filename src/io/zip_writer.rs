//! Writing a zip archive of npy members, for npz, SciPy's sparse files and mts.
use super::element::Stored;
use super::npy;
use super::zip_directory::zip_error;
use crate::device::Array;
use crate::error::{Error, Result};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use rawzip::path::{EntryPath, ZipFilePath};
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter};
use std::io::{self, Seek, SeekFrom, Write};

/// The Unix mode of each member: a regular file that all may read.
const MODE: u32 = 0o100644;

/// Writes the contents of one member.
type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

/// An archive being written. Only [`finish`](Self::finish) writes the directory, so a partial archive never looks whole.
pub(crate) struct ArchiveWriter<W> {
    zip: ZipArchiveWriter<W>,
    compressed: bool,
    /// The bytes that the directory needs for the members so far.
    directory_len: u64,
    /// For each name that lacks its UTF-8 flag, where its header starts in the file and its record in the directory.
    unflagged: Vec<(u64, u64)>,
}

impl<W: Write + Seek> ArchiveWriter<W> {
    pub(crate) fn new(mut writer: W, compressed: bool) -> Result<Self> {
        let zip = ZipArchiveWriter::builder().with_offset(writer.stream_position()?).build(writer);
        Ok(Self { zip, compressed, directory_len: 0, unflagged: Vec::new() })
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
        // `rawzip` flags a name as UTF-8 only after it has removed such parts as `a:` and `../`. A name that this
        // would change is written as it is, and `finish` sets its flags.
        let (is_plain, start) = (ZipFilePath::from_str(path).as_str() == path, self.zip.stream_offset());
        if !is_plain && !path.is_ascii() {
            self.unflagged.push((start, self.directory_len));
        }
        let name = if is_plain { EntryPath::conformant(path) } else { EntryPath::verbatim(path.as_bytes()) };
        let method = if self.compressed { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
        let entry = self.zip.new_file(name).compression_method(method).unix_permissions(MODE);
        let (mut entry, _) = entry.start().map_err(zip_error)?;
        let totals = write_member(&mut entry, self.compressed, contents).map_err(|error| error.in_file(path))?;
        self.directory_len += record_len(path, [totals.uncompressed_size(), entry.compressed_bytes(), start]);
        entry.finish(totals).map(drop).map_err(zip_error)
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
        self.zip.set_comment(comment);
    }

    pub(crate) fn finish(self) -> Result<()> {
        let directory = self.zip.stream_offset();
        let mut writer = self.zip.finish().map_err(zip_error)?;
        for (header, record) in self.unflagged {
            let end = writer.stream_position()?;
            // The flag is bit 11 of a 16-bit field, and the only one that is set in the upper byte.
            for upper_byte in [header + 7, directory + record + 9] {
                writer.seek(SeekFrom::Start(upper_byte))?;
                writer.write_all(&[1 << 3])?;
            }
            writer.seek(SeekFrom::Start(end))?;
        }
        Ok(writer.flush()?)
    }
}

/// The length of a member's record in the directory. A size or an offset that passes 32 bits goes in a zip64 field.
fn record_len(path: &str, sizes_and_offset: [u64; 3]) -> u64 {
    let wide = sizes_and_offset.iter().filter(|&&number| number >= u32::MAX.into()).count();
    (46 + path.len() + if wide > 0 { 4 + 8 * wide } else { 0 }) as u64
}

/// Returns the checksum and the length of the contents.
fn write_member(out: &mut dyn Write, compressed: bool, contents: Contents) -> Result<DataDescriptorOutput> {
    let encoder = compressed.then(|| DeflateEncoder::new(Vec::new(), Compression::default()));
    let mut member = MemberWriter { out, encoder, crc: Crc::new(), len: 0 };
    contents(&mut member)?;
    if let Some(encoder) = member.encoder {
        member.out.write_all(&encoder.finish()?)?;
    }
    Ok(DataDescriptorOutput::new(member.crc.sum(), member.len))
}

struct MemberWriter<'a> {
    out: &'a mut dyn Write,
    /// An encoder writes when it is dropped. It has a buffer of its own, so that nothing reaches `out` after a failure.
    encoder: Option<DeflateEncoder<Vec<u8>>>,
    /// Unlike the checksum of `rawzip`, this one uses the processor's instructions for it.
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
