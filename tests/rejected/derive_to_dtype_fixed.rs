// error: no element type parameter
// says: keep_dtype
use shapewise::prelude::*;

#[derive(Module, ToDtype)]
struct Model {
    dropout: shapewise::nn::Dropout,
    head: shapewise::nn::Linear<usize, usize>, // rejected
}

fn main() {}
