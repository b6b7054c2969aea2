// error: cannot take
// says: Const<1568>
// says: Const<999>
use shapewise::nn::{Conv, FlattenFrom, Linear, Relu};
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let conv = Conv::new(&dev, Const::<1>, Const::<8>, Window2::<3, 2, 1>::default());
    let model = (conv, Relu, FlattenFrom::<1>, Linear::new(&dev, Const::<999>, Const::<10>));
    let images: Tensor<Rank4<1, 1, 28, 28>> = dev.zeros();
    model.forward(images); // rejected
}
