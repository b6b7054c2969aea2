//! The files of `scipy.sparse.save_npz`. Those in `scipy/` come from SciPy itself, through `write.py`.
use crate::{Matrix, assert_refused, matrix};
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise::testing::assert_close;
use std::io::Cursor;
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
    let cases: [(_, &[usize]); 5] =
        [("coo", &[3, 4]), ("csr", &[3, 4]), ("csc", &[3, 4]), ("csr_vector", &[12]), ("coo_rank3", &[3, 2, 2])];
    for (name, dims) in cases {
        let a = Coo::<DynShape, f64>::load_npz_converted(&Cpu::default(), path(name)).unwrap();
        assert_eq!((a.dims(), a.nnz(), a.to_dense().to_vec()), (dims, 4, DENSE.to_vec()), "{name}");
    }
    let last = (1 << 40) - 1;
    assert_close!(load("coo_wide").unwrap(), matrix(&[([0, last], 1.0), ([0, last], 2.0)], 1, last + 1));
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
        (load("dia"), "dia.npz: load: the matrix is in \"dia\" form"),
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
