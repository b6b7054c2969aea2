// error: cannot broadcast the size `One<Time>` with the size `Batch`
// says: unsqueeze
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Batch, Time)> = dev.ones_of((Batch(8), Time(3)));
    let weights: Tensor<(Batch,)> = dev.ones_of((Batch(8),));
    let _ = x.sum_over(Keep(Time)) * &weights; // rejected
    let _: Tensor<(Batch, Batch)> = x.sum_over(Time).unsqueeze::<1>() * &weights;
}
