// error: type annotations needed
// says: `ElementType`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    println!("{}", (dev.normal_of((2, 3)) * 2.0).sum()); // rejected
    let x: Tensor<_> = dev.normal_of((2, 3));
    println!("{}", (x * 2.0).sum());
}
