// error: is not plain data
// says: Buffer
use shapewise::prelude::*;

#[derive(Module)]
struct Model {
    #[module(skip)] state: shapewise::nn::Buffer<Rank0>, // rejected
}

fn main() {}
