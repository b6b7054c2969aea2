// error: is not plain data
// says: Mutex
use shapewise::prelude::*;

#[derive(Module)]
struct Model {
    #[module(skip)] state: std::sync::Mutex<Vec<f32>>, // rejected
}

fn main() {}
