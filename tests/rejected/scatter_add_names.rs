// error: the shape `(Batch,)` does not fit the shape `(Time,)`
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Batch, Const<5>)> = dev.zeros_of((Batch(2), Const));
    let index: Tensor<(Time, One), i64> = dev.zeros_of((Time(2), One));
    let _ = x.scatter_add(At::<1>, &index, &index.to_dtype()); // rejected
}
