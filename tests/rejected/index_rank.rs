// error: does not have 3 axes
use shapewise::prelude::*;

fn main() {
    let x: Tensor<Rank2<2, 3>> = Cpu::default().zeros();
    let _ = x[[0, 1, 2]]; // rejected
}
