//! Opening and replacing files. An error names the file.
use crate::error::{Error, Result};
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, BufWriter, ErrorKind, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The most symbolic links that a path may pass through, as on Linux.
const MAX_LINKS: usize = 40;

pub(crate) fn load<R>(path: &Path, read: impl FnOnce(&mut BufReader<File>) -> Result<R>) -> Result<R> {
    File::open(path)
        .map_err(Error::from)
        .and_then(|file| read(&mut BufReader::new(file)))
        .map_err(|error| error.in_file(path))
}

/// Writes a temporary file and renames it, so that a failure leaves the old file whole.
pub(crate) fn save(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error| error.in_file(path))
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let (old, target) = (replaceable(path)?, follow_links(path)?);
    let temporary = crate::temporary::create_in(target.parent().unwrap_or(&target))?;
    if let Some(old) = old {
        copy_protection(&old, temporary.as_file())?;
    }
    let mut writer = BufWriter::new(temporary.as_file());
    write(&mut writer)?;
    writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
    temporary.persist(&target).map_err(|error| error.error)?;
    Ok(())
}

/// The metadata of the file that is at `path` now, if there is one. It is an error if this user may not write it.
fn replaceable(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(old) if old.is_file() => {
            // A rename needs only the folder's permission, so ask for the file's too.
            File::options().write(true).open(path)?;
            Ok(Some(old))
        }
        Ok(_) => Err(Error::argument("save", "this is not a regular file, so it cannot be replaced")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Where a write to `path` would go. Unlike `fs::canonicalize`, it follows a link whose target is not there yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        let target = fs::read_link(&path)?;
        path.pop();
        path.push(target);
    }
    Err(Error::argument("save", "its symbolic links form a loop"))
}

fn copy_protection(old: &Metadata, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only a member may set the group, and only root the owner. For others the file becomes their own.
        let _ = fchown(new, None, Some(old.gid()));
        let _ = fchown(new, Some(old.uid()), None);
    }
    new.set_permissions(old.permissions())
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
