// error: cannot compute
// says: needs a name
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<101, 103>> = dev.zeros();
    let _ = x.flatten_over(..); // rejected
}
