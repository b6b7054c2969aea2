//! Writing a zip archive of npy members, for npz, SciPy's sparse files and mts.
//!
//! When a `ZipWriter` is dropped it completes its archive, and prints to standard error if it cannot. After a failure
//! that would print, or make a partial archive look whole. So it writes through a `QuietWriter`, which hides
//! failures from it and, once writing has stopped, discards what it sends.
use super::element::Stored;
use super::npy;
use super::zip_reader::zip_error;
use crate::device::Array;
use crate::error::{Error, Result};
use std::cell::Cell;
use std::io::{self, Seek, SeekFrom, Write};
use std::rc::Rc;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// An archive being written. What is written to it goes to the member that was started last.
pub(crate) struct ArchiveWriter<W: Write + Seek> {
    /// Declared before `zip`, so that writing stops before `zip` is dropped.
    status: StopOnDrop,
    zip: ZipWriter<QuietWriter<W>>,
    method: CompressionMethod,
}

impl<W: Write + Seek> ArchiveWriter<W> {
    pub(crate) fn new(writer: W, compressed: bool) -> Self {
        let method = if compressed { CompressionMethod::Deflated } else { CompressionMethod::Stored };
        let status = Rc::new(Status::default());
        let zip = ZipWriter::new(QuietWriter { writer, status: status.clone(), position: 0, end: 0 });
        Self { status: StopOnDrop(status), zip, method }
    }

    /// Starts the member `name.npy`, of about `bytes` bytes.
    pub(crate) fn start_npy(&mut self, name: &str, bytes: usize) -> Result<&mut dyn Write> {
        // NumPy would cut the name at a NUL, and a zip entry has 16 bits for its length.
        if name.contains('\0') || name.len() > 65_000 {
            return Err(Error::argument("save", format!("{name:.80?} cannot be a name in a zip archive")));
        }
        self.start_member(&format!("{name}.npy"), bytes)
    }

    /// Starts a member of any kind, of about `bytes` bytes.
    pub(crate) fn start_member(&mut self, path: &str, bytes: usize) -> Result<&mut dyn Write> {
        let options = SimpleFileOptions::default().compression_method(self.method).large_file(bytes >= 1 << 31);
        self.zip.start_file(path, options).map_err(zip_error)?;
        Ok(self)
    }

    /// Adds the member `name.npy`.
    pub(crate) fn add(&mut self, name: &str, stored: &Stored) -> Result<()> {
        let array = stored.array();
        let member = self.start_npy(name, array.len().saturating_mul(array.kind().size()))?;
        npy::write(stored, member).map_err(|error| error.in_file(format!("{name}.npy")))
    }

    /// [`add`](Self::add), for real numbers.
    pub(crate) fn add_array(&mut self, name: &str, array: &Array) -> Result<()> {
        self.add(name, &Stored::Real(array.clone()))
    }

    pub(super) fn set_comment(&mut self, comment: String) -> Result<()> {
        self.zip.set_comment(comment).map_err(zip_error)
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.zip.finish().map_err(zip_error)?.flush()?;
        Ok(self.status.0.report()?)
    }
}

impl<W: Write + Seek> Write for ArchiveWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.zip.write(bytes);
        self.status.0.report().and(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.zip.flush();
        self.status.0.report().and(flushed)
    }
}

#[derive(Default)]
struct Status {
    stopped: Cell<bool>,
    failure: Cell<Option<io::Error>>,
}

impl Status {
    /// Runs `step` unless writing has stopped. A failure stops it, and is kept for `report`.
    fn attempt<X>(&self, step: impl FnOnce() -> io::Result<X>) -> Option<X> {
        // It stays set if the user's writer panics.
        if self.stopped.replace(true) {
            return None;
        }
        let result = step().map_err(|error| self.failure.set(Some(error))).ok();
        self.stopped.set(result.is_none());
        result
    }

    fn report(&self) -> io::Result<()> {
        if self.stopped.get() { Err(self.failure.take().unwrap_or(io::ErrorKind::Other.into())) } else { Ok(()) }
    }
}

struct StopOnDrop(Rc<Status>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stopped.set(true);
    }
}

/// A writer that never fails. It tracks its own position, so that seeks stay consistent after writing has stopped.
struct QuietWriter<W> {
    writer: W,
    status: Rc<Status>,
    position: u64,
    end: u64,
}

impl<W> QuietWriter<W> {
    fn move_to(&mut self, position: u64) {
        (self.position, self.end) = (position, self.end.max(position));
    }
}

impl<W: Write> Write for QuietWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.status.attempt(|| self.writer.write_all(bytes));
        self.move_to(self.position + bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.status.attempt(|| self.writer.flush());
        Ok(())
    }
}

impl<W: Seek> Seek for QuietWriter<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = self.status.attempt(|| self.writer.seek(to)).unwrap_or(match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
        });
        self.move_to(position);
        Ok(position)
    }
}
