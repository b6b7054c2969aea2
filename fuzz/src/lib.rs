//! What the fuzz targets share. Each reads its input, and checks that what was accepted survives being written.
use shapewise::Cpu;
use shapewise::io::NamedTensors;
use std::io::{Cursor, Write};
use std::sync::LazyLock;
use zip::write::SimpleFileOptions;

pub static DEV: LazyLock<Cpu> = LazyLock::new(|| Cpu::builder().threads(1).build().unwrap());

/// An archive of the members in `input`, which are parted by `@@@@` and each begin with a line that names them.
/// Mutating an archive itself would seldom get past its checksums.
pub fn zipped(mut input: &[u8]) -> Cursor<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    while !input.is_empty() {
        let (name, content) = (take_until(&mut input, b"\n"), take_until(&mut input, b"@@@@"));
        if archive.start_file(String::from_utf8_lossy(name), options).is_ok() {
            archive.write_all(content).unwrap();
        }
    }
    Cursor::new(archive.finish().unwrap().into_inner())
}

fn take_until<'a>(input: &mut &'a [u8], mark: &[u8]) -> &'a [u8] {
    let end = input.windows(mark.len()).position(|window| window == mark).unwrap_or(input.len());
    let (taken, rest) = input.split_at(end);
    *input = rest.get(mark.len()..).unwrap_or_default();
    taken
}

/// The bytes that `write` gives, unless it refuses.
pub fn written(write: impl FnOnce(&mut Cursor<Vec<u8>>) -> shapewise::Result<()>) -> Option<Cursor<Vec<u8>>> {
    let mut bytes = Cursor::new(Vec::new());
    write(&mut bytes).ok().map(|()| Cursor::new(bytes.into_inner()))
}

pub fn check_tensors(tensors: &NamedTensors) {
    let Some(first) = written(|out| tensors.write_safetensors(out)) else { return };
    let again = NamedTensors::read_safetensors(&*DEV, first.clone()).unwrap();
    assert_eq!((again.len(), again.metadata()), (tensors.len(), tensors.metadata()));
    for (name, tensor) in tensors.iter() {
        let copy = again.any(name).unwrap();
        assert_eq!((copy.kind(), copy.dims()), (tensor.kind(), tensor.dims()));
    }
}
