//! Short ways to make blocks, and to check errors.
use shapewise::Result;
use shapewise::labelled::{Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;

pub fn column(name: &str, values: &[i32]) -> Labels {
    Labels::new([name], values.chunks(1))
}

/// A block with as many properties `n` as `data` fills.
pub fn block(samples: Labels, components: &[Labels], data: &[f64]) -> TensorBlock {
    let mut sizes: Vec<_> = [&samples].into_iter().chain(components).map(Labels::len).collect();
    let properties = Labels::range("n", data.len().checked_div(sizes.iter().product()).unwrap_or(1));
    sizes.push(properties.len());
    let values = Cpu::default().tensor_from_slice(data, DynShape::new(&sizes));
    TensorBlock::new(values, samples, components.to_vec(), properties)
}

/// A block of samples `s = 0, 1, ..` and one property.
pub fn plain(data: &[f64]) -> TensorBlock {
    block(Labels::range("s", data.len()), &[], data)
}

/// A gradient with no columns or components of its own.
pub fn rows(samples: &[i32], data: &[f64]) -> TensorBlock {
    block(column("sample", samples), &[], data)
}

pub fn keyed<const N: usize>(keys: [i32; N], blocks: [&TensorBlock; N]) -> TensorMap {
    TensorMap::new(column("z", &keys), blocks.map(Clone::clone))
}

/// The gradient at a path such as `positions/strain`.
pub fn at<E: Float, T: Tape>(block: &TensorBlock<E, Cpu, T>, path: &str) -> TensorBlock<E, Cpu, T> {
    path.split('/').fold(block.clone(), |block, parameter| block.gradient(parameter).unwrap())
}

#[track_caller]
pub fn assert_refused<X>(result: Result<X>, words: &str) {
    let Err(error) = result else { panic!("there is no error with {words:?}") };
    assert!(error.to_string().contains(words), "{:?} lacks {words:?}", error.to_string());
}
