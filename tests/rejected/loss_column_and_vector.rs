// error: the shape `(Const<8>, Const<1>)` does not fit the shape `(Const<8>,)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (predicted, target): (Tensor<Rank2<8, 1>>, Tensor<Rank1<8>>) = (dev.zeros(), dev.zeros());
    let _ = predicted.mse(&target); // rejected
}
