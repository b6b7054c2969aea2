// error: Const<4>
// says: Const<3>
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.zeros();
    let b: Tensor<Rank2<4, 5>> = dev.zeros();
    let _ = einsum!("i j, j k -> i k", &a, &b); // rejected
}
