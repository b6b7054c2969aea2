// error: no device parameter
// says: keep_device
use shapewise::prelude::*;

#[derive(Module, ToDevice)]
struct Model {
    dropout: shapewise::nn::Dropout,
    head: shapewise::nn::Linear<usize, usize>, // rejected
}

fn main() {}
