// error: shape `(Batch, Const<3>)` has no axis `Time`
use shapewise::prelude::*;

dims!(Batch, Time);

fn main() {
    let x: Tensor<(Batch, Const<3>)> = Cpu::default().ones_of((Batch(2), Const));
    let y = x.slice_over(Time, 1..); // rejected
    let y = x.slice_over(Batch, 1..);
}
