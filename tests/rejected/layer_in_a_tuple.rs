// error: the layer `Linear<Const<15>, Const<2>>` cannot take
// says: Const<16>
use shapewise::nn::{Linear, Relu};
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let model = (Linear::new(&dev, Const::<2>, Const::<16>), Relu, Linear::new(&dev, Const::<15>, Const::<2>));
    model.forward(dev.tensor([0.0f32, 1.0])); // rejected
}
