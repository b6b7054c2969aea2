// error: the layer `PRelu<Const<4>>` cannot take
use shapewise::nn::PRelu;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank3<2, 3, 4>> = dev.ones();
    let _ = PRelu::new(&dev, Const::<4>).forward(&x); // rejected
    let _ = PRelu::new(&dev, Const::<3>).forward(&x);
}
