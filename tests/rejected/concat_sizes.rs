// error: concat must add the sizes along its axis
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.ones();
    let b = a.concat::<0, Rank2<5, 3>, _>(&a); // rejected
    let b = a.concat::<0, Rank2<4, 3>, _>(&a);
}
