// error: mismatched types
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.ones();
    let b: Tensor<Rank2<4, 6>> = a.kron(&a); // rejected
    let b: Tensor<Rank2<4, 9>> = a.kron(&a);
}
