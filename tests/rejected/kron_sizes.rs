// error: kron must multiply the last two sizes
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.ones();
    let b = a.kron::<Rank2<4, 6>, _>(&a); // rejected
    let b = a.kron::<Rank2<4, 9>, _>(&a);
}
