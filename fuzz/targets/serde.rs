#![no_main]
use shapewise::prelude::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(x) = serde_json::from_slice::<Tensor<DynShape, i32>>(input) {
        assert_eq!(serde_json::from_slice::<Tensor<DynShape, i32>>(&serde_json::to_vec(&x).unwrap()).unwrap(), x);
    }
    if let Ok(x) = serde_json::from_slice::<Tensor<(usize, Const<2>), f32>>(input) {
        assert_eq!(x.to_vec().len(), 2 * x.shape().0);
    }
    _ = serde_json::from_slice::<Tensor<Rank0, bool>>(input);
});
