//! NumPy's `.npz` format: a zip archive of `.npy` members.
use super::zip_reader::ArchiveReader;
use super::zip_writer::ArchiveWriter;
use super::{NamedTensors, file, npy};
use crate::device::Device;
use crate::error::Result;
use std::io::{Read, Seek, Write};
use std::path::Path;

impl<D: Device> NamedTensors<D> {
    /// Loads the arrays of a `.npz` file, as `numpy.savez` or `numpy.savez_compressed` writes it. One that no
    /// tensor can hold is listed by [`unreadable`](Self::unreadable), and does not block the others.
    pub fn load_npz(dev: &D, path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |reader| Self::read_npz(dev, reader))
    }

    /// Reads the bytes of a `.npz` file.
    pub fn read_npz(dev: &D, reader: impl Read + Seek) -> Result<Self> {
        let (mut archive, mut all) = (ArchiveReader::open("npz", reader)?, Self::new());
        for name in archive.arrays().to_vec() {
            let array = archive.read_npy(&name, |member, len| npy::read(dev.backend(), member, len));
            all.insert_read(name, array)?;
        }
        Ok(all)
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
        self.require_nothing_lost()?;
        let mut archive = ArchiveWriter::new(writer, compressed);
        self.iter().try_for_each(|(name, tensor)| archive.add_array(name, &tensor.array))?;
        archive.finish()
    }
}
