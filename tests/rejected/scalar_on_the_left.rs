// error: `f32` cannot stand on the left of a tensor
// says: &x * alpha
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (alpha, x) = (0.5f32, dev.tensor([1.0f32, 2.0]));
    let _ = alpha * &x; // rejected
}
