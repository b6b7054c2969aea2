// error: cannot broadcast shape `(Batch, Time, Width)` with shape `(One<Time>, One<Batch>, Width)`
use shapewise::prelude::*;

dims!(Batch, Time, Width = 4);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Batch, Time, Width)> = dev.ones_of((Batch(8), Time(8), Width));
    let _ = &x - x.permute::<1, 0, 2>().mean_over(Keep((Batch, Time))); // rejected
}
