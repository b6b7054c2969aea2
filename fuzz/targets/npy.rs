#![no_main]
use shapewise::io::AnyTensor;
use shapewise::prelude::*;
use shapewise_fuzz::{DEV, written};
use std::io::Cursor;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(any) = AnyTensor::read_npy(&*DEV, Cursor::new(input)) else { return };
    let Ok(tensor) = any.converted::<DynShape, i64>() else { return };
    let again = AnyTensor::read_npy(&*DEV, written(|out| tensor.write_npy(out)).unwrap()).unwrap();
    assert!(again.downcast::<DynShape, i64>().unwrap() == tensor);
});
