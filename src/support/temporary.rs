//! Temporary files that a killed process cannot leave behind for good.
//!
//! A writer holds a lock on its file, which the system releases when the process dies. So a later writer can tell an
//! abandoned file from one that is in use, and removes it.
use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tempfile::NamedTempFile;

const PREFIX: &str = ".shapewise-";
const SUFFIX: &str = ".partial";

/// A file whose lock cannot be trusted counts as abandoned once nobody has written to it for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// How many entries of a folder one new file may cost, on average. Listing the whole folder each time would make
/// filling it quadratic.
const ENTRIES_PER_FILE: usize = 1024;

/// The prefix of this machine's files. On a cluster's file system, a lock may be invisible to other machines.
static OWN_PREFIX: LazyLock<String> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{PREFIX}{}-", String::from_iter(boot.chars().filter(char::is_ascii_hexdigit).take(8)))
});

/// Creates a hidden file in `folder`, to be renamed once it is complete. Abandoned files are removed first.
pub(crate) fn create_in(folder: &Path) -> io::Result<NamedTempFile> {
    remove_abandoned(folder);
    tempfile::Builder::new().prefix(&*OWN_PREFIX).suffix(SUFFIX).make_in(folder, |path| {
        let file = File::create_new(path)?;
        // Some file systems have no locks, and a save must still work there.
        _ = file.lock();
        // Another writer may have removed the file before it was locked. This error asks for another name.
        if path.try_exists()? { Ok(file) } else { Err(ErrorKind::AlreadyExists.into()) }
    })
}

fn remove_abandoned(folder: &Path) {
    static TO_SKIP: AtomicUsize = AtomicUsize::new(0);
    if TO_SKIP.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    // A file that cannot be removed, such as another user's, is no reason to fail.
    let count = entries.inspect(|entry| _ = remove_if_abandoned(entry)).count();
    TO_SKIP.store(count / ENTRIES_PER_FILE, Relaxed);
}

fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let name = entry.file_name();
    let name = name.to_string_lossy();
    if !(name.starts_with(PREFIX) && name.ends_with(SUFFIX) && entry.file_type()?.is_file()) {
        return Ok(());
    }
    let file = File::open(entry.path())?;
    let is_abandoned = match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => false,
        Ok(()) if name.starts_with(&*OWN_PREFIX) => true,
        _ => file.metadata()?.modified()?.elapsed().is_ok_and(|idle| idle > ABANDONED_AFTER),
    };
    if is_abandoned { fs::remove_file(entry.path()) } else { Ok(()) }
}
