// error: the size `Const<8>` does not fit the size `Const<16>`
use shapewise::nn::Rotary;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let rotary = Rotary::new(&dev, 0..4, Const::<16>, 10_000.0);
    let x: Tensor<Rank2<4, 8>> = dev.zeros();
    let _ = x.rope(&rotary); // rejected
}
