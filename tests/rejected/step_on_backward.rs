// error: get those from `model.grad(|model| loss)`
use shapewise::nn::Linear;
use shapewise::optim::Sgd;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let mut f = Linear::new(&dev, Const::<1>, Const::<1>);
    let (a, b) = (dev.tensor([3.0f32]).traced(), dev.tensor([2.0f32]));
    let by_inputs = (f.forward(&a) - f.forward(&b)).square().sum().backward();
    let by_weights = f.grad(|f| (f.forward(&a) - f.forward(&b)).square().sum());
    Sgd::new(0.1).step(&mut f, &by_inputs); // rejected
    Sgd::new(0.1).step(&mut f, &by_weights);
}
