// error: get those from `model.grad(|model| loss)`
use shapewise::nn::Linear;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let f = Linear::new(&dev, Const::<1>, Const::<1>);
    let (a, b) = (dev.tensor([3.0f32]).traced(), dev.tensor([2.0f32]));
    let by_inputs = (f.forward(&a) - f.forward(&b)).square().sum().backward();
    let by_weights = f.grad(|f| (f.forward(&a) - f.forward(&b)).square().sum());
    let gradient = f.weight.gradient(&by_inputs); // rejected
    let gradient = f.weight.gradient(&by_weights);
}
