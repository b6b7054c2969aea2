// error: einsum
// says: ^^^^
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.zeros();
    let _ = einsum!("row col -> col rows", &a); // rejected
}
