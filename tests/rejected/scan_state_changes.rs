// error: type mismatch
// says: expected `2`, found `3`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (start, widen): (Tensor<Rank1<2>>, Tensor<Rank2<3, 2>>) = (dev.ones(), dev.ones());
    let _ = scan(&start, 10, |x, ()| (widen.matmul(&x), ())); // rejected
}
