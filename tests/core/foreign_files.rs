//! Files that others wrote, and places that are awkward to save to.
use crate::assert_refused;
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::prelude::*;
use std::fs;
use std::io::{self, Cursor, Seek, SeekFrom, Write};

fn npy(descr: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,)}}");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn zip(members: &[(&str, &[u8])]) -> Cursor<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    Cursor::new(archive.finish().unwrap().into_inner())
}

/// A file of a member `other` with two elements of type `code`, and then `x`, which is `[3u8, 7]`.
fn safetensors(code: &str, data: &[u8]) -> Cursor<Vec<u8>> {
    let member = |code, start, end| format!(r#"{{"dtype":"{code}","shape":[2],"data_offsets":[{start},{end}]}}"#);
    let header =
        format!(r#"{{"other":{},"x":{}}}"#, member(code, 0, data.len()), member("U8", data.len(), data.len() + 2));
    Cursor::new([&(header.len() as u64).to_le_bytes(), header.as_bytes(), data, &[3, 7]].concat())
}

fn numbers(tensor: &AnyTensor) -> Vec<i64> {
    tensor.converted::<DynShape, i64>().unwrap().to_vec()
}

#[test]
fn one_member_does_not_block_the_others() {
    let dev = Cpu::default();
    let archive = zip(&[("other.npy", &npy("<U1", b"c\0\0\0d\0\0\0")), ("x.npy", &npy("|u1", &[3, 7]))]);
    let files = [NamedTensors::read_npz(&dev, archive), NamedTensors::read_safetensors(&dev, safetensors("F4", &[0]))];
    for (file, kind) in files.into_iter().zip(["text", "F4"]) {
        let mut file = file.unwrap();
        assert_eq!((numbers(file.any("x").unwrap()), Vec::from_iter(file.unreadable())), (vec![3, 7], vec!["other"]));
        assert_refused(file.any("other"), &["other", kind]);
        assert_refused(file.write_safetensors(Vec::new()), &["other", "would be lost"]);
        file.remove("other");
        assert!(file.write_safetensors(Vec::new()).is_ok());
    }
}

#[test]
fn narrow_and_unsigned_integers_load() {
    let dev = Cpu::default();
    for (descr, code, size) in [("i1", "I8", 1), ("i2", "I16", 2), ("u2", "U16", 2), ("u4", "U32", 4), ("u8", "U64", 8)]
    {
        let little = [&3u64.to_le_bytes()[..size], &7u64.to_le_bytes()[..size]].concat();
        let big = [&3u64.to_be_bytes()[8 - size..], &7u64.to_be_bytes()[8 - size..]].concat();
        for file in [npy(&format!("<{descr}"), &little), npy(&format!(">{descr}"), &big)] {
            assert_eq!(numbers(&AnyTensor::read_npy(&dev, Cursor::new(file)).unwrap()), [3, 7], "{descr}");
        }
        let file = NamedTensors::read_safetensors(&dev, safetensors(code, &little)).unwrap();
        assert_eq!(numbers(file.any("other").unwrap()), [3, 7], "{code}");
    }
    assert_eq!(numbers(&AnyTensor::read_npy(&dev, Cursor::new(npy("|i1", &[128, 255]))).unwrap()), [-128, -1]);
    assert_refused(AnyTensor::read_npy(&dev, Cursor::new(npy("<u8", &[255; 16]))), &["does not fit in i64"]);
}

#[test]
fn a_type_may_have_any_of_numpys_spellings() {
    let floats = [1f32.to_le_bytes(), 0f32.to_le_bytes()].concat();
    for (descr, data, kind) in [("<f", &floats[..], "f32"), ("float32", &floats, "f32"), ("?", &[1, 0], "bool")] {
        let tensor = AnyTensor::read_npy(&Cpu::default(), Cursor::new(npy(descr, data))).unwrap();
        assert_eq!((tensor.kind().name(), numbers(&tensor)), (kind, vec![1, 0]), "{descr}");
    }
}

#[test]
fn a_file_of_another_kind_is_named() {
    let dev = Cpu::default();
    let cases: [(&[u8], &str); 5] = [
        (&zip(&[("model/data.pkl", b"\x80\x02}"), ("model/data/0", &[0; 8])]).into_inner(), "torch.save"),
        (br#"{"metadata": {"total_size": 8}, "weight_map": {"x": "model-00001.safetensors"}}"#, "sharded"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>Sign in</html>", "HTML"),
        (b"", "empty"),
    ];
    for (bytes, kind) in cases {
        assert_refused(NamedTensors::read_npz(&dev, Cursor::new(bytes)), &[kind]);
        assert_refused(NamedTensors::read_safetensors(&dev, Cursor::new(bytes)), &[kind]);
        assert_refused(AnyTensor::read_npy(&dev, Cursor::new(bytes)), &[kind]);
    }
    assert_refused(NamedTensors::read_npz(&dev, safetensors("U8", &[0, 0])), &["load_safetensors"]);
}

#[cfg(unix)]
#[test]
fn a_save_follows_a_dangling_link_and_respects_protection() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (x, folder) = (Cpu::default().tensor([1u8]), tempfile::tempdir().unwrap());
    let (link, target) = (folder.path().join("link.npy"), folder.path().join("target.npy"));
    symlink("target.npy", &link).unwrap();
    x.save_npy(&link).unwrap();
    assert!(link.is_symlink() && target.is_file());

    // Root may write any file, so the save must do as a plain write does.
    fs::set_permissions(&target, fs::Permissions::from_mode(0o444)).unwrap();
    let (may_write, before) = (fs::File::options().write(true).open(&target).is_ok(), fs::read(&target).unwrap());
    assert_eq!((&x + 1).save_npy(&target).is_ok(), may_write);
    assert_eq!(fs::read(&target).unwrap() != before, may_write);
}

/// A disk with room for so many bytes.
struct Disk(Cursor<Vec<u8>>, u64);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.position() + bytes.len() as u64 > self.1 {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Disk {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_full_disk_is_an_error_wherever_it_fills() {
    let (mut named, mut whole) = (NamedTensors::new(), Cursor::new(Vec::new()));
    named.insert("x", &Cpu::default().tensor([1u8, 2]));
    named.write_npz(&mut whole, false).unwrap();
    for room in 0..whole.get_ref().len() as u64 {
        let error = named.write_npz(Disk(Cursor::default(), room), false).unwrap_err();
        assert!(
            matches!(error.cause(), Error::Io(cause) if cause.kind() == io::ErrorKind::StorageFull),
            "{room}: {error}"
        );
    }
}

#[test]
#[cfg_attr(emulated, ignore = "a program under an emulator cannot start itself again")]
fn a_full_disk_prints_nothing() {
    let this_program = std::env::current_exe().unwrap();
    let output =
        std::process::Command::new(this_program).args(["a_full_disk_is_an_error", "--nocapture"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn names_in_an_archive_are_kept_as_they_are() {
    let (dev, mut named) = (Cpu::default(), NamedTensors::new());
    let names = ["../up", "/root", "a//b", "dense/kernel:0", "größe", "größe:0", "x\\y"];
    names.iter().for_each(|&name| drop(named.insert(name, &dev.tensor([3u8, 7]))));
    for compressed in [false, true] {
        let mut file = Cursor::new(Vec::new());
        named.write_npz(&mut file, compressed).unwrap();
        let read = NamedTensors::read_npz(&dev, Cursor::new(file.get_ref())).unwrap();
        assert_eq!(Vec::from_iter(read.iter().map(|(name, _)| name)), names);
        // NumPy needs the UTF-8 flag, in both the header and the directory.
        let archive = rawzip::ZipArchive::from_slice(file.get_ref()).unwrap();
        for (entry, name) in archive.entries().map(Result::unwrap).zip(names) {
            let header = archive.get_entry(entry.wayfinder()).unwrap().local_header();
            assert!(name.is_ascii() || (entry.flags().is_utf8() && header.flags().is_utf8()), "{name}");
        }
    }
}

#[test]
fn the_directory_of_an_archive_is_believed_or_refused() {
    let (dev, bytes) = (Cpu::default(), zip(&[("x.npy", &npy("|u1", &[3, 7]))]).into_inner());
    let entry = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    let read_with = |at: usize, byte: u8| {
        let mut bytes = bytes.clone();
        bytes[entry + at] = byte;
        NamedTensors::read_npz(&dev, Cursor::new(bytes))
    };
    assert_refused(read_with(8, 1), &["x.npy", "encrypted"]);
    assert_refused(read_with(10, 12), &["x.npy", "BZIP2"]);
    assert_refused(read_with(16, !bytes[entry + 16]), &["x.npy", "checksum"]);
    assert_refused(read_with(24, bytes[entry + 24] + 1), &["x.npy", "size"]);
    // A name that is not UTF-8 is in code page 437.
    assert_eq!(numbers(read_with(46, 0x81).unwrap().any("ü").unwrap()), [3, 7]);
}

#[test]
fn a_safetensors_header_must_account_for_every_byte() {
    let read = |tensors: &[(&str, &str, &str, [usize; 2])]| {
        let fields = tensors.iter().map(|(name, code, shape, offsets)| {
            format!(r#""{name}":{{"dtype":"{code}","shape":{shape},"data_offsets":{offsets:?}}}"#)
        });
        let header = format!(r#"{{"__metadata__":null,{}}}"#, Vec::from_iter(fields).join(","));
        let bytes = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[1, 2, 3, 4]].concat();
        NamedTensors::read_safetensors(&Cpu::default(), Cursor::new(bytes))
    };
    let file = read(&[("a", "U8", "[2]", [2, 4]), ("b", "U8", "[2]", [0, 2]), ("c", "F32", "[0]", [2, 2])]).unwrap();
    assert_eq!(["a", "b", "c"].map(|name| numbers(file.any(name).unwrap())), [vec![3, 4], vec![1, 2], vec![]]);
    assert_refused(read(&[("a", "U8", "[1]", [0, 1]), ("b", "U8", "[2]", [2, 4])]), &["\"b\"", "offset 2"]);
    assert_refused(read(&[("a", "U8", "[3]", [0, 3]), ("b", "U8", "[2]", [2, 4])]), &["\"b\"", "offset 2"]);
    assert_refused(read(&[("a", "U8", "[2]", [0, 2]), ("a", "U8", "[2]", [2, 4])]), &["\"a\"", "offset 2"]);
    assert_refused(read(&[("a", "U8", "[3]", [0, 3])]), &["needs 3 bytes"]);
    assert_refused(read(&[("a", "U8", "[4]", [4, 0])]), &["takes 4 bytes"]);
    assert_refused(read(&[("a", "U8", "[-4]", [0, 4])]), &["shape"]);
    assert_refused(read(&[("a", "U8", "[4294967296,4294967296]", [0, 4])]), &["overflows"]);
    assert_refused(read(&[("a", "F4", "[7]", [0, 4])]), &["whole bytes"]);
    assert_refused(read(&[("a", "Q8", "[4]", [0, 4])]), &["unknown type Q8"]);
}

#[test]
fn an_archive_can_be_read_from_its_headers_alone() {
    let mut all = NamedTensors::new();
    all.insert("a", &Cpu::default().tensor([1u8, 2]));
    all.insert("größe:0", &Cpu::default().tensor([3.0f32]));
    let mut bytes = std::io::Cursor::new(Vec::new());
    all.write_npz(&mut bytes, false).unwrap();
    bytes.set_position(0);
    let mut names = Vec::new();
    while let Some(mut member) = zip::read::read_zipfile_from_stream(&mut bytes).unwrap() {
        assert_eq!(std::io::copy(&mut member, &mut std::io::sink()).unwrap(), member.size());
        names.push(member.name().unwrap().into_owned());
    }
    assert_eq!(names, ["a.npy", "größe:0.npy"]);
}
