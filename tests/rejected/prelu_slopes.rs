// error: `Const<4>` slopes do not fit shape `(Const<2>, Const<3>, Const<4>)`
use shapewise::nn::PRelu;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank3<2, 3, 4>> = dev.ones();
    let _ = PRelu::new(&dev, Const::<4>).forward(&x); // rejected
    let _ = PRelu::new(&dev, Const::<3>).forward(&x);
}
