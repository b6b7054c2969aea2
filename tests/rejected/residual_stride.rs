// error: cannot broadcast
// says: Const<28>
// says: Const<56>
use shapewise::nn::Conv;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let main = Conv::new(&dev, Const::<64>, Const::<128>, Window2::<3, 2, 1>::default());
    let shortcut = Conv::new(&dev, Const::<64>, Const::<128>, Window2::<1, 1>::default());
    let x: Tensor<Rank4<1, 64, 56, 56>> = dev.zeros();
    let _ = main.forward(&x) + shortcut.forward(&x); // rejected
}
