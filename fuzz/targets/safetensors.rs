#![no_main]
use shapewise::io::NamedTensors;
use shapewise_fuzz::{DEV, check_tensors};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(tensors) = NamedTensors::read_safetensors(&*DEV, std::io::Cursor::new(input)) {
        check_tensors(&tensors);
    }
});
