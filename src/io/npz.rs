//! NumPy's `.npz` format: a zip archive of `.npy` members.
use super::zip_reader::ArchiveReader;
use super::zip_writer::ArchiveWriter;
use super::{NamedTensors, file, npy};
use crate::device::Device;
use crate::error::{Error, Result};
use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};
use std::path::Path;

/// Metadata is JSON in the archive's comment. As a member, it would show among the arrays of `numpy.load`.
const METADATA_START: &str = r#"{"__metadata__":"#;

fn metadata_in(comment: &[u8]) -> Result<BTreeMap<String, String>> {
    let Some(rest) = comment.strip_prefix(METADATA_START.as_bytes()) else { return Ok(BTreeMap::new()) };
    serde_json::from_slice(rest.strip_suffix(b"}").unwrap_or(rest))
        .map_err(|error| Error::Format { format: "npz", reason: format!("in its metadata, {error}") })
}

fn comment_for(metadata: &BTreeMap<String, String>) -> Result<String> {
    let comment = format!("{METADATA_START}{}}}", serde_json::json!(metadata));
    if comment.len() > u16::MAX.into() {
        let reason = format!("the metadata has {} bytes, and npz holds {}; save safetensors", comment.len(), u16::MAX);
        return Err(Error::argument("save", reason));
    }
    Ok(comment)
}

impl<D: Device> NamedTensors<D> {
    /// Loads the arrays of a `.npz` file, as `numpy.savez` or `numpy.savez_compressed` writes it. One that no
    /// tensor can hold is listed by [`unreadable`](Self::unreadable), and does not block the others.
    pub fn load_npz(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npz(dev, reader))
    }

    /// Reads the bytes of a `.npz` file.
    pub fn read_npz(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let (mut archive, mut all) = (ArchiveReader::open("npz", reader)?, Self::new());
        *all.metadata_mut() = metadata_in(archive.comment())?;
        all.other_files.extend(archive.other_files());
        for name in archive.arrays().to_vec() {
            let array = archive.read_npy(&name, |member, len| npy::read(dev.backend(), member, len));
            all.insert_read(name, array)?;
        }
        Ok(all)
    }

    /// Saves a `.npz` file, as `numpy.savez` does. The metadata goes in the archive's comment, which holds 64 KiB.
    pub fn save_npz(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, false))
    }

    /// As [`save_npz`](Self::save_npz), with the arrays deflated as by `numpy.savez_compressed`.
    pub fn save_npz_compressed(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| self.write_npz(writer, true))
    }

    /// Writes the bytes of a `.npz` file.
    pub fn write_npz(&self, writer: impl Write + Seek, compressed: bool) -> Result<()> {
        let members = self.to_save()?;
        let mut archive = ArchiveWriter::new(writer, compressed);
        if !self.metadata().is_empty() {
            archive.set_comment(comment_for(self.metadata())?);
        }
        members.iter().try_for_each(|(name, stored)| archive.add(name, stored))?;
        archive.finish()
    }
}
