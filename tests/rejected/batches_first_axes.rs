// error: cannot batch tensors whose first axes are `Sample` and `Time`
use shapewise::nn::Batches;
use shapewise::prelude::*;

dims!(Sample, Time);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<(Sample, Time)> = dev.zeros_of((Sample(8), Time(8)));
    let y: Tensor<(Time, Sample)> = dev.zeros_of((Time(8), Sample(8)));
    let _ = Batches::new((&x, &y), 2); // rejected
    let _ = Batches::new((&x, &y.t()), 2);
}
