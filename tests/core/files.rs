use crate::assert_refused;
use shapewise::io::{AnyTensor, NamedTensors};
use shapewise::prelude::*;
use std::fs;
use std::io::Cursor;

fn npy(header: &str, data: &[u8]) -> Cursor<Vec<u8>> {
    Cursor::new([b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat())
}

fn read(descr: &str, shape: &str, data: &[u8]) -> Result<AnyTensor, Error> {
    AnyTensor::read_npy(
        &Cpu::default(),
        npy(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}"), data),
    )
}

#[test]
fn a_view_is_written_as_numpy_writes_it() {
    let mut bytes = Vec::new();
    Cpu::default().tensor([[1u8, 2, 3], [4, 5, 6]]).t().write_npy(&mut bytes).unwrap();
    let header = format!("{:117}\n", "{'descr': '|u1', 'fortran_order': False, 'shape': (3, 2), }");
    assert_eq!(bytes, npy(&header, &[1, 4, 2, 5, 3, 6]).into_inner());
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    assert_refused(read("<f4", "(4294967296, 4294967296)", &[]), &["overflows"]);
    assert_refused(read("<f4", "(1099511627776,)", &[]), &["4398046511104 bytes", "there are 0"]);
    assert_refused(read("<f4", "(4,)", &[0; 12]), &["16 bytes", "there are 12"]);
    assert_refused(read("<f4", "(-1,)", &[]), &["shape"]);
    assert_refused(read("<f4", &"(".repeat(50_000), &[]), &["not a Python dict"]);
    assert_refused(read("<f4", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", &[0; 4]), &["at most 8 axes"]);
    assert_refused(read("<c8", "()", &[0; 8]), &["unsupported", "ComplexTensor::load_npy"]);
}

#[test]
fn other_writers_habits_are_read() {
    let dev = Cpu::default();
    let file = npy("{\"shape\": (2L,), \"fortran_order\": False, \"descr\": \"|b1\"}\r\n", &[0, 255]);
    assert_eq!(AnyTensor::read_npy(&dev, file).unwrap().downcast::<Rank1<2>, bool>().unwrap().array(), [false, true]);
}

#[test]
fn every_cut_and_every_flipped_byte_of_an_archive_is_an_error_or_harmless() {
    let dev = Cpu::default();
    let (x, mut named) = (dev.arange(0.0f32, 9.0, 1.0), NamedTensors::new());
    named.insert("größe/x", &x);
    for compressed in [false, true] {
        let mut file = Cursor::new(Vec::new());
        named.write_npz(&mut file, compressed).unwrap();
        let (bytes, load) = (file.into_inner(), |bytes: &[u8]| NamedTensors::read_npz(&dev, Cursor::new(bytes)));
        assert_eq!(load(&bytes).unwrap().get("größe/x").ok(), Some(x.clone()));
        for at in 0..bytes.len() {
            assert!(load(&bytes[..at]).is_err());
            let mut damaged = bytes.clone();
            damaged[at] ^= 0xff;
            if let Ok(loaded) = load(&damaged) {
                assert!(loaded.iter().all(|(_, tensor)| tensor.downcast().ok() == Some(x.clone())), "byte {at}");
            }
        }
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (path, mut named) = (folder.path().join("data.npz"), NamedTensors::new());
    named.insert("a", &dev.tensor([1, 2]));
    named.save_npz(&path).unwrap();
    let old = fs::read(&path).unwrap();
    named.insert("b", &dev.tensor([bf16::ONE]));
    assert_refused(named.save_npz(&path), &["data.npz", "b.npy", "bf16"]);
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (old, 1));
    assert_refused(dev.tensor(1).save_npy(folder.path().join("absent/x.npy")), &["absent"]);
}

#[test]
fn a_load_names_the_file_and_what_differs() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("x.npy");
    dev.tensor([[1.0f64, 2.0]]).save_npy(&path).unwrap();
    assert_refused(Tensor::<Rank2<1, 2>>::load_npy(&dev, &path), &["x.npy", "f64, not f32"]);
    assert_refused(Tensor::<(usize, Const<3>), f64>::load_npy(&dev, &path), &["x.npy", "[1, 2]", "[_, 3]"]);
    assert_refused(NamedTensors::load_npz(&dev, &path), &["x.npy", "npz"]);
}

#[cfg(unix)]
#[test]
fn a_save_keeps_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (real, link) = (folder.path().join("real.npy"), folder.path().join("link.npy"));
    dev.tensor(1).save_npy(&real).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    dev.tensor(2).save_npy(&link).unwrap();
    assert_eq!(Tensor::<Rank0, i32>::load_npy(&dev, &real).unwrap().item(), 2);
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn an_archive_whose_members_share_their_bytes_is_refused() {
    let (dev, mut named, mut file) = (Cpu::default(), NamedTensors::new(), Cursor::new(Vec::new()));
    ["a", "b"].into_iter().for_each(|name| drop(named.insert(name, &dev.zeros::<Rank1<4096>, f32>())));
    named.write_npz(&mut file, true).unwrap();
    let mut bytes = file.into_inner();
    // The last entry of the directory is pointed at the first member, so those bytes would be inflated twice.
    let entry = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    bytes[entry + 42..entry + 46].fill(0);
    assert_refused(NamedTensors::read_npz(&dev, Cursor::new(bytes)), &["npz", "overlap"]);
}
