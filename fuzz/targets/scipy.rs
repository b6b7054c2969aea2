#![no_main]
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use shapewise_fuzz::{DEV, written, zipped};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The whole file is read before its element type is compared with this one.
    let Ok(matrix) = Coo::<DynShape, f64>::read_npz(&DEV, zipped(input)) else { return };
    assert!(matrix.coalesce().nnz() <= matrix.nnz());
    let Some(bytes) = written(|out| matrix.write_npz(out, false)) else { return };
    let again = Coo::<DynShape, f64>::read_npz(&DEV, bytes).unwrap();
    assert!(again.dims() == matrix.dims() && again.indices() == matrix.indices());
});
