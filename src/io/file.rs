//! Opening and replacing files. An error names the file.
use crate::error::{Error, Result};
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Seek, SeekFrom};
use std::path::Path;

pub(crate) fn load<R>(path: &Path, read: impl FnOnce(&mut BufReader<File>) -> Result<R>) -> Result<R> {
    File::open(path)
        .map_err(Error::from)
        .and_then(|file| read(&mut BufReader::new(file)))
        .map_err(|error| error.in_file(path))
}

pub(crate) fn save(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error| error.in_file(path))
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    // A link keeps pointing where it did, and an old file keeps its permissions.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let create = |temporary: &Path| File::create_new(temporary);
    let temporary = tempfile::Builder::new().make_in(target.parent().unwrap_or(&target), create)?;
    if let Ok(old) = fs::metadata(&target) {
        if !old.is_file() {
            return Err(Error::argument("save", "this is not a regular file, so it cannot be replaced"));
        }
        temporary.as_file().set_permissions(old.permissions())?;
    }
    let mut writer = BufWriter::new(temporary.as_file());
    write(&mut writer)?;
    writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
    temporary.persist(&target).map_err(|error| error.error)?;
    Ok(())
}

/// The bytes between the reader's position and its end.
pub(crate) fn remaining(reader: &mut impl Seek) -> Result<u64> {
    let (here, end) = (reader.stream_position()?, reader.seek(SeekFrom::End(0))?);
    reader.seek(SeekFrom::Start(here))?;
    Ok(end.saturating_sub(here))
}

/// Turns elements of `size` bytes between the two byte orders.
pub(crate) fn swap_bytes(bytes: &mut [u8], size: usize) {
    bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
}
