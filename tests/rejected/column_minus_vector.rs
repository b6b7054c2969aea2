// error: cannot broadcast shape `(Batch, Const<1>)` with shape `(Batch,)`
use shapewise::prelude::*;

dims!(Batch);

fn main() {
    let dev = Cpu::default();
    let predicted: Tensor<(Batch, Const<1>)> = dev.zeros_of((Batch(8), Const));
    let target: Tensor<(Batch,)> = dev.zeros_of((Batch(8),));
    let _ = &predicted - &target; // rejected
}
