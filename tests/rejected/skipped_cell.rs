// error: is not plain data
// says: Cell
use shapewise::prelude::*;

#[derive(Module)]
struct Model {
    #[module(skip)] state: std::cell::Cell<f32>, // rejected
}

fn main() {}
