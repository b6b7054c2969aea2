// error: `usize` is not an axis of the shape
// says: as isize
use shapewise::prelude::*;

fn main() {
    let a: Tensor<Rank2<2, 3>> = Cpu::default().ones();
    let b = a.cumsum_over(a.rank() - 1); // rejected
    let b = a.cumsum_over(a.rank() as isize - 1);
}
