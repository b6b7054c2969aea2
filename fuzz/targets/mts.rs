#![no_main]
use shapewise::labelled::{AnyMap, Labels, TensorBlock, TensorMap};
use shapewise_fuzz::{DEV, written, zipped};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(labels) = Labels::read_mts(std::io::Cursor::new(input)) {
        assert!(Labels::read_mts(written(|out| labels.write_mts(out)).unwrap()).unwrap() == labels);
    }
    let archive = zipped(input);
    if let Ok(block) = TensorBlock::<f64>::read_mts(&DEV, archive.clone()) {
        TensorBlock::<f64>::read_mts(&DEV, written(|out| block.write_mts(out, false)).unwrap()).unwrap();
    }
    if let Ok(map) = AnyMap::read_mts(&*DEV, archive).and_then(|any| any.converted::<f64>()) {
        let again = TensorMap::<f64>::read_mts(&DEV, written(|out| map.write_mts(out, false)).unwrap()).unwrap();
        assert_eq!(again.to_string(), map.to_string());
    }
});
