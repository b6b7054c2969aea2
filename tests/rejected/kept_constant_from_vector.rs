// error: cannot broadcast shape `(Batch,)` with shape `(Batch, One<Const<4>>)`
use shapewise::prelude::*;

dims!(Batch);

fn main() {
    let dev = Cpu::default();
    let values: Tensor<(Batch, Const<4>)> = dev.ones_of((Batch(8), Const));
    let rewards: Tensor<(Batch,)> = dev.ones_of((Batch(8),));
    let _ = &rewards - values.max_keep::<1>(); // rejected
    let _: Tensor<(Batch,)> = &rewards - values.max_axis::<1>();
}
