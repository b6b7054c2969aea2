//! `.mts` files: round trips, foreign spellings, damage, and failed saves.
use crate::build::*;
use shapewise::Result;
use shapewise::labelled::{AnyMap, Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use zip::write::SimpleFileOptions;

fn sample() -> TensorMap {
    let m = [Labels::range("m", 1)];
    let gradient = |value| block(column("sample", &[0]), &m, &[value]);
    let one = block(Labels::range("s", 2), &m, &[1.0, f64::INFINITY]);
    let one = one.with_gradient("p", gradient(2.0).with_gradient("é q", gradient(3.0)));
    let mut map = keyed([1, -6], [&one, &(&one * 2)]);
    map.info_mut().insert("a \"name\"".into(), "two\nlines, \\ ünits".into());
    map
}

fn bytes(map: &TensorMap, compressed: bool) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    map.write_mts(&mut file, compressed).unwrap();
    file.into_inner()
}

fn read(bytes: &[u8]) -> Result<TensorMap> {
    TensorMap::read_mts(&Cpu::default(), Cursor::new(bytes))
}

fn members() -> BTreeMap<String, Vec<u8>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes(&sample(), false))).unwrap();
    let names: Vec<String> = archive.file_names().map(|name| name.unwrap().into()).collect();
    let member = |name: String| {
        let mut content = Vec::new();
        archive.by_name(&name).unwrap().read_to_end(&mut content).unwrap();
        (name, content)
    };
    names.into_iter().map(member).collect()
}

/// The sample, deflated, with one member replaced, added or removed.
fn with_member(name: &str, content: Option<Vec<u8>>) -> Vec<u8> {
    let (mut all, mut archive) = (members(), zip::ZipWriter::new(Cursor::new(Vec::new())));
    all.remove(name);
    for (name, content) in all.into_iter().chain(content.map(|content| (name.into(), content))) {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(&content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{ 'descr': {descr}, 'fortran_order': False, 'shape': ({shape}, ) }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn labels_npy(name: &str, values: &[i32]) -> Vec<u8> {
    let data = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    npy(&format!("[('{name}', '<i4'), ]"), &values.len().to_string(), &data)
}

#[test]
fn maps_blocks_and_labels_come_back() {
    let (dev, folder, map) = (Cpu::default(), tempfile::tempdir().unwrap(), sample());
    let path = folder.path().join("x.mts");
    for compressed in [false, true] {
        let back = read(&bytes(&map, compressed)).unwrap();
        assert_eq!((&back, back.info()), (&map, map.info()));
        assert_eq!(read(&bytes(&keyed([], []), compressed)).unwrap(), keyed([], []));
    }
    assert_refused(Labels::read_mts(Cursor::new(bytes(&map, false))), "not Labels");
    assert_refused(TensorBlock::<f64>::read_mts(&dev, Cursor::new(bytes(&map, false))), "holds a TensorMap");

    map.block(0).to_dtype::<f16>().save_mts_compressed(&path).unwrap();
    assert_eq!(TensorBlock::<f16>::load_mts(&dev, &path).unwrap(), map.block(0).to_dtype::<f16>());
    assert_refused(TensorBlock::<f64>::load_mts(&dev, &path), "the elements are f16, not f64");
    assert_refused(AnyMap::load_mts(&dev, &path), "x.mts: not a valid mts file: it holds a TensorBlock");

    let view =
        TensorBlock::new(dev.tensor([[1.0, 2.0], [3.0, 4.0]]).t(), Labels::range("s", 2), [], Labels::range("n", 2));
    assert_eq!(read(&bytes(&view.into(), false)).unwrap().block(0).values().to_vec(), [1.0, 3.0, 2.0, 4.0]);

    // The header of these is too long for version 1.0.
    let wide = Labels::new((0..5000).map(|i| format!("column_{i}")), [[-7; 5000]]);
    wide.save_mts(&path).unwrap();
    assert_eq!(Labels::load_mts(&path).unwrap(), wide);
    assert_refused(AnyMap::load_mts(&dev, &path), "a bare array such as Labels");
}

#[test]
fn big_endian_labels_and_unknown_members_are_read() {
    let keys = npy("[(\"z\", \">i4\")]", "2", &[1i32.to_be_bytes(), (-6i32).to_be_bytes()].concat());
    assert_eq!(read(&with_member("keys.npy", Some(keys))).unwrap(), sample());
    assert_eq!(read(&with_member("blocks/0/notes.npy", Some(b"text".into()))).unwrap(), sample());
}

#[test]
fn damage_is_blamed_on_its_member() {
    let cases = [
        // (member, content, words)
        ("keys.npy", labels_npy("z", &[1, 1]), "entries 0 and 1 are both (z=1)"),
        ("keys.npy", labels_npy("z z", &[1, 2]), "does not match"),
        ("keys.npy", npy("[]", "2", &[]), "at least one name"),
        ("keys.npy", npy("'<i4'", "2", &[0; 8]), "named fields"),
        ("keys.npy", npy("[('z', '<i8')]", "1", &[0; 8]), "the column \"z\" is \"<i8\""),
        ("keys.npy", npy("[('z', '<i4')]", "4000000000000", &[]), "bytes of data"),
        ("blocks/0/values.npy", npy("'<f8'", "2", &[0; 16]), "needs an axis"),
        ("blocks/0/values.npy", npy("'<f8'", "2, 1, 1", &[0; 17]), "left over"),
        ("blocks/0/values.npy", npy("'<f8'", "4294967296, 4294967296, 1", &[]), "overflows"),
        ("blocks/0/samples.npy", labels_npy("s", &[0, 1, 2]), "3 entries cannot label axis 0"),
        ("blocks/1/samples.npy", labels_npy("t", &[0, 1]), "those of the first block"),
        ("blocks/1/gradients/p/samples.npy", labels_npy("sample", &[2]), "a row of the parent"),
        ("blocks/1/gradients/p/components/0.npy", labels_npy("m", &[4]), "differ from the parent's"),
        ("blocks/0/gradients/p/gradients/é q/values.npy", npy("'<f4'", "1, 1, 1", &[0; 4]), "the elements are f32"),
        ("blocks/0/gradients/p/values.npy", npy("'<f8'", "1, 1, 2", &[0; 16]), "cannot label axis 2"),
        ("info.json", b"{\"a\": 1}".into(), "an object of strings"),
    ];
    for (member, content, words) in cases {
        let error = read(&with_member(member, Some(content))).unwrap_err();
        assert!(matches!(error.cause(), Error::Format { format: "mts", .. }), "{error}");
        // A gradient's own gradient is read first, and may be the first to disagree.
        let (text, folder) = (error.to_string(), member.strip_suffix("components/0.npy").unwrap_or(member));
        assert!(text.starts_with(folder) && text.contains(words), "{member}: {text}");
    }
    for (member, content) in members() {
        let cut = content[..content.len() - 1].to_vec();
        assert_refused(read(&with_member(&member, Some(cut))), &format!("{member}: not a valid mts file"));
        if member != "info.json" {
            assert_refused(read(&with_member(&member, None)), &format!("{member}: not a valid mts file: this member"));
        }
    }
}

#[test]
fn a_member_that_inflates_past_its_declared_size_is_refused() {
    let keys = members()["keys.npy"].clone();
    let mut file = with_member("keys.npy", Some([&keys[..], &vec![0; 1 << 20]].concat()));
    // The last entry of the central directory is that member's.
    let entry = file.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    file[entry + 24..][..4].copy_from_slice(&(keys.len() as u32).to_le_bytes());
    assert_refused(read(&file), "keys.npy: not a valid mts file: File is larger than its declared uncompressed size");
}

#[test]
fn no_changed_byte_gives_a_panic_or_other_numbers() {
    let map = keyed([1], [&plain(&[1.5]).with_gradient("p", rows(&[0], &[2.5]))]);
    for compressed in [false, true] {
        let whole = bytes(&map, compressed);
        for position in 0..whole.len() {
            let mut file = whole.clone();
            file[position] ^= 0x81;
            if let Ok(back) = read(&file) {
                assert_eq!(back, map, "byte {position}");
            }
            assert!(read(&whole[..position]).is_err(), "{position} bytes");
        }
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_whole() {
    let (folder, map) = (tempfile::tempdir().unwrap(), sample());
    let path = folder.path().join("x.mts");
    map.save_mts(&path).unwrap();
    assert_refused(map.to_dtype::<bf16>().save_mts(&path), "bf16");
    for parameter in ["a/b", "..", "", "a\0"] {
        assert_refused(plain(&[1.0]).with_gradient(parameter, rows(&[], &[])).save_mts(&path), "cannot be a folder");
    }
    let mut with_nul = map.clone();
    with_nul.info_mut().insert("unit".into(), "\0".into());
    assert_refused(with_nul.save_mts(&path), "NUL");
    assert_eq!(std::fs::read(&path).unwrap(), bytes(&map, false));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
