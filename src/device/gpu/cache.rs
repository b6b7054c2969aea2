//! Compiled kernels on disk. An entry that is missing, damaged or cannot be written only costs a compilation.
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The bytes stored for `key`, which `make` supplies the first time.
pub(crate) fn get_or_make<E>(key: &str, make: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
    let Some(folder) = folder() else { return make() };
    let path = folder.join(format!("{:016x}.kernel", hash(key.as_bytes())));
    if let Some(stored) = read(&path, key) {
        return Ok(stored);
    }
    let made = make()?;
    _ = write(&folder, &path, key, &made);
    Ok(made)
}

fn folder() -> Option<PathBuf> {
    if let Some(chosen) = env::var_os("SHAPEWISE_CUDA_CACHE") {
        return (!chosen.is_empty()).then(|| chosen.into());
    }
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = absolute("XDG_CACHE_HOME").or_else(|| absolute("LOCALAPPDATA"));
    Some(caches.or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("shapewise").join("cuda"))
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// An entry holds its whole key, since names may collide, and a checksum, since the driver trusts what it is given.
fn read(path: &Path, key: &str) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (checksum, value) = entry.strip_prefix(key.as_bytes())?.split_first_chunk()?;
    (*checksum == hash(value).to_le_bytes()).then(|| value.to_vec())
}

/// Other processes see the whole entry or none of it.
fn write(folder: &Path, path: &Path, key: &str, value: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = crate::temporary::create_in(folder)?;
    file.write_all(&[key.as_bytes(), &hash(value).to_le_bytes(), value].concat())?;
    file.persist(path)?;
    Ok(())
}
