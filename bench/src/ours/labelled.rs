use crate::case::Case;
use shapewise::labelled::{TensorBlock, TensorMap};
use shapewise::prelude::*;

/// `compare.py` passes its `--mts` as `BENCH_MTS`. python/metatensor_labelled.py has the same operands.
pub fn setup<D: Device>(dev: &D, workload: &str) -> Option<Case> {
    let path = std::env::var_os("BENCH_MTS").filter(|_| workload == "labelled_divide")?;
    // Two loads share no labels, so comparing them is part of what is timed.
    let [a, b] = [(); 2].map(|()| TensorMap::<f64, D>::load_mts(dev, &path).unwrap_or_else(|error| panic!("{error}")));
    let b = &b * &b + 1.0;
    let arrays = |block: TensorBlock<f64, D>| {
        let gradients = block.gradients().map(|(_, gradient)| gradient.values());
        Vec::from_iter([block.values()].into_iter().chain(gradients))
    };
    let read = |result: TensorMap<f64, D>| {
        result.blocks().flat_map(arrays).flat_map(|array| array.to_dtype::<f32>().to_vec()).collect()
    };
    Some(Case::new(move || &a / &b, read))
}
