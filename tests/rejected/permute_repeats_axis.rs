// error: `permute` must name every axis once
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.ones();
    let b = a.permute::<0, -2>(); // rejected
    let b = a.permute::<1, 0>();
}
