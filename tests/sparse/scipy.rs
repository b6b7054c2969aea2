//! The files of `scipy.sparse.save_npz`. Those in `scipy/` come from SciPy itself, through `write.py`.
use crate::{Matrix, assert_refused, matrix};
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::assert_close;
use std::io::Cursor;
use std::path::Path;
use zip::{ZipArchive, ZipWriter};

const DENSE: [f64; 12] = [0.0, 2.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 4.0, 0.0, 0.0, 5.0];

fn path(name: &str) -> String {
    format!("{}/tests/sparse/scipy/{name}.npz", env!("CARGO_MANIFEST_DIR"))
}

fn load(name: &str) -> Result<Matrix, Error> {
    Coo::load_npz(&Cpu::default(), path(name))
}

/// Reads a file of SciPy with one array replaced.
fn altered<S: Shape, E: Dtype>(name: &str, member: &str, array: Tensor<S, E>) -> Result<Matrix, Error> {
    let mut old = ZipArchive::new(std::fs::File::open(path(name)).unwrap()).unwrap();
    let (mut new, member) = (ZipWriter::new(Cursor::new(Vec::new())), format!("{member}.npy"));
    let replaced = old.index_for_name(&member).unwrap();
    for index in (0..old.len()).filter(|&index| index != replaced) {
        new.raw_copy_file(old.by_index(index).unwrap()).unwrap();
    }
    new.start_file(member, zip::write::SimpleFileOptions::default()).unwrap();
    array.write_npy(&mut new).unwrap();
    Coo::read_npz(&Cpu::default(), Cursor::new(new.finish().unwrap().into_inner()))
}

#[test]
fn each_form_of_scipy_is_read() {
    // Every element of a block is an entry.
    let cases: [(_, &[usize], _); 8] = [
        ("coo", &[3, 4], 4),
        ("csr", &[3, 4], 4),
        ("csc", &[3, 4], 4),
        ("dia", &[3, 4], 4),
        ("bsr", &[3, 4], 12),
        ("bsr_rows", &[3, 4], 8),
        ("csr_vector", &[12], 4),
        ("coo_rank3", &[3, 2, 2], 4),
    ];
    for (name, dims, nnz) in cases {
        let a = Coo::<DynShape, f64>::load_npz_converted(&Cpu::default(), path(name)).unwrap();
        assert_eq!((a.dims(), a.nnz(), a.to_dense().to_vec()), (dims, nnz, DENSE.to_vec()), "{name}");
    }
    let ragged = [([0, 0], 1.0), ([1, 1], 2.0), ([2, 0], 4.0), ([0, 1], 8.0), ([1, 2], 9.0)];
    assert_close!(load("dia_ragged").unwrap(), matrix(&ragged, 3, 4));
    let last = (1 << 40) - 1;
    assert_close!(load("coo_wide").unwrap(), matrix(&[([0, last], 1.0), ([0, last], 2.0)], 1, last + 1));
}

#[test]
fn a_complex_matrix_of_each_form_survives_a_load_and_a_save() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (own, identity) = (folder.path().join("z.npz"), [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0].map(f64::from));
    let dense = |path: &Path| {
        let (re, im) = Matrix::<f64>::load_npz_complex(&dev, path).unwrap();
        [re.to_dense().to_vec(), im.to_dense().to_vec()]
    };
    for form in ["coo", "csr", "csc", "dia", "bsr"] {
        let theirs = path(&format!("complex_{form}"));
        assert_eq!(dense(theirs.as_ref()), [DENSE, identity], "{form}");
        let (re, im) = Matrix::<f64>::load_npz_complex(&dev, &theirs).unwrap();
        Coo::save_npz_complex(&re, &im, &own).unwrap();
        assert_eq!(dense(&own), [DENSE, identity], "{form}");
    }
    let other_positions = matrix(&[([0, 0], 1.0), ([1, 1], 1.0), ([2, 2], 1.0)], 3, 4);
    Coo::save_npz_complex(&load("csr").unwrap(), &other_positions, &own).unwrap();
    assert_eq!(dense(&own), [DENSE, identity]);

    assert_refused(Coo::save_npz_complex(&other_positions, &matrix(&[], 3, 5), &own), "must have one shape");
    assert_refused(Matrix::<f32>::load_npz_complex(&dev, &own), "f64, not f32");
    assert_refused(Matrix::<f64>::load_npz_complex(&dev, path("csr")), "f64, not complex");
}

#[test]
fn a_converting_load_refuses_a_sum_that_does_not_fit() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("a.npz");
    matrix(&[([0, 1], 1_500_000_000i64), ([0, 1], 1_500_000_000)], 1, 2).save_npz(&path).unwrap();
    assert_refused(Matrix::<i32>::load_npz_converted(&dev, &path), "3000000000 does not fit in i32");
    assert_refused(Matrix::<f16>::load_npz_converted(&dev, &path), "does not fit in f16");
    assert_eq!(Matrix::<u32>::load_npz_converted(&dev, &path).unwrap().to_dense().to_vec(), [0, 3_000_000_000]);
}

#[test]
fn a_saved_file_has_the_entries_as_they_are_stored() {
    let dev = Cpu::default();
    let cases = [
        Coo::from_entries(&dev, &[([2, 1], 1), ([0, 3], 0), ([2, 1], -4)], DynShape::new(&[3, 4])),
        Coo::from_entries(&dev, &[([1, 1 << 40, 0], 7)], DynShape::new(&[2, 1 << 41, 1])),
        Coo::from_entries(&dev, &[([1], 7)], DynShape::new(&[2])),
        Coo::zeros(&dev, DynShape::new(&[0, 5])),
    ];
    for (a, compressed) in cases.iter().flat_map(|a| [(a, false), (a, true)]) {
        let mut file = Cursor::new(Vec::new());
        a.write_npz(&mut file, compressed).unwrap();
        assert_close!(Coo::<DynShape, i32>::read_npz(&dev, Cursor::new(file.into_inner())).unwrap(), a);
    }
    assert_refused(matrix(&[([0, 0], f16::ONE)], 1, 1).write_npz(Cursor::new(Vec::new()), false), "no sparse f16");
    assert_refused(dev.tensor(1).to_sparse().write_npz(Cursor::new(Vec::new()), false), "at least one axis");
}

#[test]
fn a_wrong_or_damaged_file_says_what_is_wrong() {
    let dev = Cpu::default();
    let cases = [
        (load("complex_csr"), "load_npz_complex"),
        (altered("dia", "offsets", dev.tensor([0])), "1 offsets and 3 diagonals"),
        (altered("dia", "shape", dev.tensor([12])), "cannot have shape [12]"),
        (altered("bsr", "shape", dev.tensor([4, 4])), "blocks of [3, 2] do not tile"),
        (altered("bsr", "data", dev.zeros::<Rank3<2, 0, 2>, f64>()), "blocks of [0, 2] do not tile"),
        (altered("bsr", "indices", dev.tensor([0, i64::MAX])), "out of range"),
        (load("coo_rank3"), "the type asks for [_, _]"),
        (altered("coo", "data", dev.tensor([1f32; 4])), "the elements are f32, not f64"),
        (altered("coo", "data", dev.tensor([1f64; 3])), "4 indices and 3 values"),
        (altered("coo", "data", dev.tensor([[1f64; 4]])), "must have rank 1"),
        (altered("coo", "row", dev.tensor([0, 0, 3, 2])), "entry 2 has index [3, 0]"),
        (altered("coo", "row", dev.tensor([0.0; 4])), "not integers"),
        (altered("coo", "row", dev.tensor([0; 3])), "3 rows and 4 columns"),
        (altered("coo", "shape", dev.tensor([3, -4])), "its shape is [3, -4]"),
        (altered("coo", "format", dev.tensor(1)), "not text"),
        (altered("csr", "shape", dev.tensor([i64::MAX, 4])), "\"indptr\" has 4 numbers"),
        (altered("csr", "shape", dev.tensor([3, 2, 2])), "cannot have shape [3, 2, 2]"),
        (altered("csr", "indptr", dev.tensor([0, 3, 2, 4])), "never fall"),
        (altered("csr", "indptr", dev.tensor([0, 2, 2, i64::MAX])), "not pass the 4 values"),
        (altered("csc", "indices", dev.tensor([2, 0, 0, -1])), "entry 3 has index [-1, 3]"),
    ];
    cases.into_iter().for_each(|(result, cause)| assert_refused(result, cause));

    let mut dense = Cursor::new(Vec::new());
    NamedTensors::<Cpu>::new().write_npz(&mut dense, false).unwrap();
    assert_refused(Matrix::<f64>::read_npz(&dev, Cursor::new(dense.into_inner())), "it has no array \"format\"");
    let whole = std::fs::read(path("csc")).unwrap();
    assert!((0..whole.len()).all(|len| Matrix::<f64>::read_npz(&dev, Cursor::new(&whole[..len])).is_err()));
}
