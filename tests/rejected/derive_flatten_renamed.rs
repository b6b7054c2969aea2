// error: `flatten` cannot be combined with `rename`
use shapewise::prelude::*;

#[derive(Module)]
struct Model {
    #[module(flatten, rename = "out")] head: shapewise::nn::Linear<usize, usize>, // rejected
}

fn main() {}
