// error: mismatched types
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.ones();
    let b: Tensor<Rank2<5, 3>> = a.cat(At::<0>, &a); // rejected
    let b: Tensor<Rank2<4, 3>> = a.cat(At::<0>, &a);
}
