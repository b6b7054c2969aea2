//! Saying what a file is, when it is not what its loader reads. Nothing here decides how a file is read.
use super::header;
use super::zip_directory::Directory;
use crate::error::{Error, Result};
use std::io::{Read, Seek, SeekFrom};

/// The outer layout of the files that this crate reads. npz, SciPy's sparse files and most mts files are zips.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Container {
    Npy,
    Zip,
    Safetensors,
}

const PYTORCH: &str = "a PyTorch checkpoint from `torch.save`, which is a pickle; \
                       in Python, save its tensors with `safetensors.torch.save_file`";
/// The pickle of the number that `torch.save` wrote first, before PyTorch 1.6.
const LEGACY_PYTORCH_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// Enough to reach the key "weight_map" of a shard index.
const START_LEN: u64 = 4096;

/// The magic bytes of other formats: their offset, the bytes, and what to tell the user.
const MAGIC_BYTES: [(usize, &[u8], &str); 17] = [
    (0, b"version https://git-lfs", "a Git LFS pointer in place of the data; fetch that with `git lfs pull`"),
    (0, b"/annex/objects/", "a git-annex pointer in place of the data; fetch that with `git annex get`"),
    (0, b"GGUF", "a GGUF model, as llama.cpp reads them; use the model's safetensors file"),
    (0, b"\x89HDF\r\n\x1a\n", "an HDF5 file, as h5py, Keras and netCDF write them"),
    (0, b"MATLAB ", "a MATLAB .mat file"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (0, b"PAR1", "a Parquet table"),
    (0, b"ARROW1", "an Arrow table"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (0, b"\xff\xfe", "text in UTF-16"),
    (0, b"\x1f\x8b\x08", "compressed with gzip; decompress it first"),
    (0, b"BZh", "compressed with bzip2; decompress it first"),
    (0, b"\xfd7zXZ\0", "compressed with xz; decompress it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it first"),
    (257, b"ustar", "a tar archive; unpack it first"),
    (0, &[0; 64], "all zeros at its start, as an unfinished download or copy can be"),
];

/// Refuses a file that is plainly something else than `expected`. `format` is what the caller reads.
pub(crate) fn require(expected: Container, format: &'static str, reader: &mut (impl Read + Seek)) -> Result<()> {
    other_than(expected, reader)?.map_or(Ok(()), |what| Err(Error::Format { format, reason: format!("it is {what}") }))
}

/// What the file is, if that is known and is not `expected`. If it is not known, `reader` stays where it was.
pub(crate) fn other_than(expected: Container, reader: &mut (impl Read + Seek)) -> Result<Option<String>> {
    let start = peek(reader, START_LEN)?;
    Ok(match container(&start) {
        Some(found) if found == expected => None,
        Some(Container::Npy) => Some("an npy file of one array; load it with `AnyTensor::load_npy`".into()),
        Some(Container::Safetensors) => {
            Some("a safetensors file; load it with `NamedTensors::load_safetensors`".into())
        }
        Some(Container::Zip) => Some(match Directory::read(reader) {
            Ok(directory) => archive(&directory.names),
            Err(_) => "a zip archive, such as an npz file or a PyTorch checkpoint, and is cut short or damaged".into(),
        }),
        None => binary(&start).map(String::from).or_else(|| text(&start)),
    })
}

/// The next `len` bytes, or as many as there are. `reader` stays where it was.
pub(crate) fn peek(reader: &mut (impl Read + Seek), len: u64) -> Result<Vec<u8>> {
    let (here, mut start) = (reader.stream_position()?, Vec::new());
    reader.take(len).read_to_end(&mut start)?;
    reader.seek(SeekFrom::Start(here))?;
    Ok(start)
}

fn container(start: &[u8]) -> Option<Container> {
    match start {
        // safetensors has no magic bytes. It starts with the length of its JSON header, which can look like any.
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\n' | b'\r' | b'\t', ..] => Some(Container::Safetensors),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Container::Zip),
        _ => start.starts_with(header::MAGIC).then_some(Container::Npy),
    }
}

/// What a zip archive with members of these names is.
pub(crate) fn archive(names: &[String]) -> String {
    let has_all = |wanted: &[&str]| wanted.iter().all(|wanted| names.iter().any(|name| name == wanted));
    let has_ending = |ending: &str| names.iter().any(|name| name.ends_with(ending));
    let what = if has_ending("/data.pkl") {
        PYTORCH
    } else if has_all(&["config.json", "model.weights.h5"]) {
        "a Keras model"
    } else if has_all(&["format.npy", "shape.npy", "data.npy"]) {
        "a SciPy sparse matrix; load it with `Coo::load_npz`"
    } else if has_all(&["keys.npy", "blocks/0/values.npy"]) {
        "a metatensor map; load it with `AnyMap::load_mts`"
    } else if has_all(&["values.npy", "samples.npy", "properties.npy"]) {
        "a metatensor block; load it with `TensorBlock::load_mts`"
    } else if names.is_empty() || has_ending(".npy") {
        "an npz archive of arrays; load it with `NamedTensors::load_npz`"
    } else {
        let first = &names[..names.len().min(5)];
        return format!("a zip archive with no .npy member; unpack it first (its members begin {first:?})");
    };
    what.into()
}

fn binary(start: &[u8]) -> Option<&'static str> {
    match start {
        [] => Some("empty"),
        // A pickle starts with its protocol, and then an opcode.
        [0x80, 2..=5, 1..=0xff, ..] => {
            let is_pytorch = start.windows(LEGACY_PYTORCH_MAGIC.len()).take(16).any(|at| at == LEGACY_PYTORCH_MAGIC);
            Some(if is_pytorch { PYTORCH } else { "a Python pickle; in Python, save its arrays with `numpy.savez`" })
        }
        // ONNX is a protocol buffer with no magic bytes: field 1, a small version, and then one of the fields 2 to 8.
        [0x08, 1..=20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => Some("an ONNX model, by its first bytes"),
        _ => {
            let marked = |at: usize, mark| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
            MAGIC_BYTES.iter().find(|&&(at, mark, _)| marked(at, mark)).map(|&(_, _, what)| what)
        }
    }
}

fn text(start: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(start);
    if text.contains(|sign: char| sign.is_control() && !sign.is_whitespace()) {
        return None;
    }
    let text = text.trim_start_matches('\u{feff}').trim();
    let beginning: String = text.chars().take(60).collect();
    Some(match text.chars().next() {
        Some('{') if text.contains("\"weight_map\"") => {
            "the JSON index of a sharded checkpoint; open it with `io::Checkpoint`".into()
        }
        Some('{') => format!("JSON text, which begins {beginning:?}"),
        Some('<') if ["<html", "<!doctype html"].iter().any(|tag| text.to_lowercase().contains(tag)) => {
            "an HTML page, as a failed download leaves; download the file itself".into()
        }
        _ => format!("text, which begins {beginning:?}"),
    })
}
