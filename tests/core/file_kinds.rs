//! What a load must take and a save must keep. The files in `stored/` come from NumPy and safetensors, through `write.py`.
use crate::assert_refused;
use shapewise::complex::{Complex, ComplexTensor};
use shapewise::io::{AnyTensor, Checkpoint, NamedTensors};
use shapewise::nn::{Linear, Param};
use shapewise::prelude::*;
use shapewise::transform::vmap;
use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/core/stored").join(name)
}

/// Tells -0 from 0, and makes every NaN equal.
fn printed(tensor: &AnyTensor) -> String {
    format!("{:?}", tensor.converted::<DynShape, f32>().unwrap().to_vec())
}

fn through_npz(named: &NamedTensors) -> Result<NamedTensors, Error> {
    let mut file = Cursor::new(Vec::new());
    named.write_npz(&mut file, true)?;
    NamedTensors::read_npz(&Cpu::default(), Cursor::new(file.into_inner()))
}

fn through_safetensors(named: &NamedTensors) -> Result<NamedTensors, Error> {
    let mut file = Vec::new();
    named.write_safetensors(&mut file)?;
    NamedTensors::read_safetensors(&Cpu::default(), Cursor::new(file))
}

#[test]
fn every_8_bit_float_has_the_value_that_ml_dtypes_gives() {
    let (dev, path) = (Cpu::default(), stored("float8.safetensors"));
    let file = NamedTensors::load_safetensors(&dev, &path).unwrap();
    let saved = through_safetensors(&file).unwrap();
    for name in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"] {
        let want = printed(file.any(&format!("{name}.f32")).unwrap());
        assert_eq!([&file, &saved].map(|each| printed(each.any(name).unwrap())), [want.as_str(); 2], "{name}");

        let mut bias = Param::from(dev.zeros::<Rank1<256>, f32>());
        let own_name = bias.state().unwrap().iter().next().unwrap().0.to_string();
        let only = Checkpoint::open(&path).unwrap().renamed(|each| (each == name).then(|| own_name.clone())).unwrap();
        bias.load_checkpoint(&only).unwrap();
        assert_eq!(printed(&(&bias.tensor()).into()), want, "{name}");
    }
    let npy = AnyTensor::load_npy(&dev, stored("float8_e5m2.npy")).unwrap();
    assert_eq!(printed(&npy), printed(file.any("e5m2.f32").unwrap()));
}

#[test]
fn a_load_does_not_leave_out_the_scale_of_8_bit_floats() {
    let (dev, file) = (Cpu::default(), tempfile::NamedTempFile::new().unwrap());
    for scale in ["weight_scale", "weight_scale_inv", "scale_weight"] {
        let header = serde_json::json!({
            scale: { "dtype": "F32", "shape": [], "data_offsets": [0, 4] },
            "weight": { "dtype": "F8_E4M3", "shape": [1, 1], "data_offsets": [4, 5] },
        })
        .to_string();
        let (len, one) = ((header.len() as u64).to_le_bytes(), 0x38);
        fs::write(&file, [&len[..], header.as_bytes(), &3f32.to_le_bytes(), &[one]].concat()).unwrap();
        let (mut layer, checkpoint) = (Linear::new(&dev, 1, 1).without_bias(), Checkpoint::open(&file).unwrap());
        assert_refused(layer.load_checkpoint(&checkpoint), &[scale, "multiply"]);
        assert_refused(layer.load_partial(&file), &[scale, "multiply"]);
        let all = checkpoint.read(&dev).unwrap();
        let [weight, scale] = ["weight", scale].map(|name| all.get_converted::<DynShape, f32>(name).unwrap());
        assert_eq!((weight * scale).to_vec(), [3.0]);
    }
}

#[test]
fn the_bfloat16_of_ml_dtypes_loads() {
    let dev = Cpu::default();
    let want = dev.tensor([[1.5, -2.0, 3e9], [0.0, f64::INFINITY, 2f64.powi(-100)]]).to_dtype::<bf16>();
    assert_eq!(Tensor::load_npy(&dev, stored("bfloat16.npy")).ok(), Some(want.clone()));
    let archive = NamedTensors::load_npz(&dev, stored("mixed.npz")).unwrap();
    assert_eq!(archive.get("bfloat16").ok(), Some(want));
    assert_refused(archive.any("raw"), &["raw bytes", "ml_dtypes.bfloat16"]);
}

#[test]
fn complex_members_survive_a_load_and_a_save() {
    fn values<E: Float>(named: &NamedTensors, name: &str) -> Vec<Complex<f64>> {
        named.get_complex::<Rank2<2, 3>, E>(name).unwrap().map_parts(|part| part.to_dtype::<f64>()).to_vec()
    }
    let dev = Cpu::default();
    let want: Vec<_> = (0..6).map(|i| Complex::new(f64::from(i), f64::from(i) * -0.5 - 1.0)).collect();

    let mut archive = NamedTensors::load_npz(&dev, stored("mixed.npz")).unwrap();
    ["raw", "bfloat16"].into_iter().for_each(|name| drop(archive.remove(name)));
    for each in [&archive, &through_npz(&archive).unwrap()] {
        assert_eq!(Vec::from_iter(each.complex_names()), ["complex128", "complex64"]);
        assert_eq!([&values::<f32>(each, "complex64"), &values::<f64>(each, "complex128")], [&want; 2]);
    }
    assert_refused(through_safetensors(&archive), &["complex128", "no complex f64", "save npz"]);
    assert_refused(archive.get_converted::<DynShape, f32>("complex64"), &["complex64", "get_complex"]);
    assert_refused(archive.get_complex::<DynShape, f64>("complex64"), &["complex64", "f32, not f64"]);

    let mut file = NamedTensors::load_safetensors(&dev, stored("complex.safetensors")).unwrap();
    let checkpoint = Checkpoint::open(stored("complex.safetensors")).unwrap().read(&dev).unwrap();
    for each in [&file, &checkpoint, &through_safetensors(&file).unwrap(), &through_npz(&file).unwrap()] {
        assert_eq!(values::<f32>(each, "z"), want);
    }
    let mut bytes = Vec::new();
    file.write_safetensors(&mut bytes).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains(r#""dtype":"C64","shape":[2,3]"#));
    assert_refused(file.get_complex::<DynShape, f32>("x"), &["u8, not complex"]);

    // A module has no part for it, and a load says so.
    let report = Linear::new(&dev, 1, 1).load_state_partial(&file).unwrap();
    assert_eq!(report.extra, ["x", "z"]);

    // A name has one member.
    file.insert_complex("x", &ComplexTensor::new(&dev.tensor(1f32), &dev.tensor(2.0))).unwrap();
    file.insert("z", &dev.tensor(3));
    let saved = through_safetensors(&file).unwrap();
    assert_eq!(saved.get_complex::<Rank0, f32>("x").unwrap().item(), Complex::new(1.0, 2.0));
    assert_eq!((saved.get::<Rank0, i32>("z").unwrap().item(), saved.len(), saved.complex_names().len()), (3, 1, 1));
}

#[test]
fn an_npz_file_keeps_its_metadata_or_is_refused() {
    let mut named = Linear::new(&Cpu::default(), 2, 3).state().unwrap();
    named.metadata_mut().insert("größe".into(), "a \"quoted\"\nline, and PK\u{5}\u{6}}".into());
    let saved = through_npz(&named).unwrap();
    assert_eq!((saved.metadata(), saved.len(), saved.unreadable().len()), (named.metadata(), 2, 0));
    named.metadata_mut().insert("long".into(), "x".repeat(70_000));
    assert_refused(through_npz(&named), &["metadata", "safetensors"]);
}

#[test]
fn a_save_does_not_drop_the_other_files_of_an_archive() {
    let (dev, mut archive) = (Cpu::default(), zip::ZipWriter::new(Cursor::new(Vec::new())));
    archive.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
    dev.tensor(1).write_npy(&mut archive).unwrap();
    archive.start_file("notes.txt", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(b"the only copy").unwrap();
    let mut named = NamedTensors::read_npz(&dev, Cursor::new(archive.finish().unwrap().into_inner())).unwrap();
    assert_refused(through_npz(&named), &["notes.txt", "would be lost"]);
    named.remove("notes.txt");
    assert_eq!(through_npz(&named).unwrap().len(), 1);
}

#[test]
fn a_converting_load_changes_no_value_into_another() {
    /// For each value that `Old` holds: `New` has it, or rounds it, or the load is refused.
    fn check<Old: Dtype, New: Dtype>(is_float: bool) {
        let (dev, wide) = (Cpu::default(), 2f64.powi(63));
        let edges = [127.0, 255.0, 32767.0, 65504.0, 65535.0, 2147483647.0, 4294967295.0];
        let others = [0.0, 0.1, 2.5, 1e-30, 1e5, 3e9, wide, f32::MAX.into(), 1e39, f64::INFINITY, f64::NAN];
        for value in edges.into_iter().flat_map(|x| [x, x + 1.0]).chain(others).flat_map(|x| [x, -x]) {
            let old = dev.tensor([0.0, value]).to_dtype::<Old>();
            let (held, new) = (old.to_dtype::<f64>().array()[1], old.to_dtype::<New>());
            let became = new.to_dtype::<f64>().array()[1];
            let is_exact = became == held && (held < wide || std::any::type_name::<Old>() == "i64");
            let fits = if is_float { became.is_finite() == held.is_finite() } else { is_exact };
            let loaded =
                AnyTensor::from(&old).converted::<Rank1<2>, New>().map(|x| printed(&(&x.to_dtype::<f32>()).into()));
            let case = (held, std::any::type_name::<(Old, New)>());
            assert_eq!(loaded.ok(), fits.then(|| printed(&(&new.to_dtype::<f32>()).into())), "{case:?}");
        }
    }
    fn from<Old: Dtype>() {
        let integers = [
            check::<Old, u8>,
            check::<Old, i8>,
            check::<Old, u16>,
            check::<Old, i16>,
            check::<Old, u32>,
            check::<Old, i32>,
            check::<Old, i64>,
        ];
        integers.into_iter().for_each(|check| check(false));
        [check::<Old, f16>, check::<Old, bf16>, check::<Old, f32>, check::<Old, f64>]
            .into_iter()
            .for_each(|check| check(true));
    }
    let integers = [from::<u8>, from::<i8>, from::<u16>, from::<i16>, from::<u32>, from::<i32>, from::<i64>];
    integers.into_iter().chain([from::<f16>, from::<bf16>, from::<f32>, from::<f64>]).for_each(|from| from());
}

#[test]
fn every_converting_load_names_the_value_that_does_not_fit() {
    let (dev, folder, mut named) = (Cpu::default(), tempfile::tempdir().unwrap(), NamedTensors::new());
    named.insert("counts", &dev.tensor([[1, 3_000_000_000i64]]));
    named.insert("weight", &dev.tensor([[1f32, 1e5]]));
    for file in [through_npz(&named).unwrap(), through_safetensors(&named).unwrap()] {
        assert_refused(file.get_converted::<DynShape, i32>("counts"), &["counts", "3000000000 does not fit in i32"]);
        assert_refused(file.get_converted::<DynShape, f16>("weight"), &["weight", "100000.0 does not fit in f16"]);
        assert_eq!(file.get_converted::<DynShape, bool>("counts").unwrap().to_vec(), [true; 2]);
    }
    let in_each_row =
        shapewise::transform::try_vmap(&named, |row| row.get_converted::<Rank1<2>, i32>("counts").unwrap());
    assert_refused(in_each_row, &["does not fit"]);
    assert_eq!(vmap(&named, |row| row.get_converted::<Rank1<2>, u32>("counts").unwrap()).to_vec(), [1, 3_000_000_000]);

    let path = folder.path().join("model.safetensors");
    named.remove("counts");
    named.save_safetensors(&path).unwrap();
    let mut half = Linear::new(&dev, 2, 1).without_bias().to_dtype::<f16>();
    let before = half.weight.tensor();
    assert_refused(half.load(&path), &["model.safetensors", "weight", "does not fit in f16"]);
    assert_refused(half.load_partial(&path), &["weight", "does not fit in f16"]);
    assert_refused(half.load_state(&named), &["weight", "does not fit in f16"]);
    assert_eq!(half.weight.tensor(), before);
}

fn hidden_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with('.')).map(|entry| entry.path()).collect()
}

#[test]
#[cfg_attr(emulated, ignore = "a program under an emulator cannot start itself again")]
fn killed_saves_do_not_pile_up() {
    const FOLDER: &str = "SAVE_UNTIL_KILLED_IN";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let (x, name) = (Cpu::default().zeros_of::<_, u8>((1usize << 22,)), format!("{}.npy", std::process::id()));
        // It ends too when the test's folder is gone.
        while x.save_npy(Path::new(&folder).join(&name)).is_ok() {}
        return;
    }
    let (folder, mut left, mut killed_in_a_save) = (tempfile::tempdir().unwrap(), Vec::new(), 0);
    while killed_in_a_save < 3 {
        let mut program = Command::new(std::env::current_exe().unwrap());
        let mut saver =
            program.arg("killed_saves_do_not").env(FOLDER, folder.path()).stdout(Stdio::null()).spawn().unwrap();
        while hidden_files(folder.path()).iter().all(|file| left.contains(file)) {
            assert!(saver.try_wait().unwrap().is_none(), "the saves failed");
        }
        saver.kill().unwrap();
        saver.wait().unwrap();
        left = hidden_files(folder.path());
        assert!(left.len() <= 1, "{left:?}");
        killed_in_a_save += left.len();
    }
    Cpu::default().tensor(1).save_npy(folder.path().join("x.npy")).unwrap();
    assert_eq!(hidden_files(folder.path()), [] as [PathBuf; 0]);
}

#[test]
#[cfg(not(target_family = "wasm"))]
fn a_save_removes_no_file_that_another_is_writing() {
    let folder = tempfile::tempdir().unwrap();
    // The locks of another machine may not show here, so only the age of its files counts.
    let [recent, old] =
        ["recent", "old"].map(|name| folder.path().join(format!(".shapewise-elsewhere-{name}.partial")));
    File::create(&recent).unwrap();
    File::create(&old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let path = folder.path().join(format!("{}.npy", thread % 2));
            scope.spawn(move || (0..20).for_each(|i| Cpu::default().tensor(i).save_npy(&path).unwrap()));
        }
    });
    assert_eq!(hidden_files(folder.path()), [recent]);
}
