// error: type annotations needed
// says: `ElementType`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let w = dev.ones_of::<_, f32>((3, 4));
    println!("{}", (dev.zeros_of((2, 3)).matmul(&w) + 1.0).sum()); // rejected
}
