// error: the shape `(Const<2>,)` does not fit the shape `(Const<3>,)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (x, index): (Tensor<Rank2<2, 5>>, Tensor<Rank2<3, 1>, i64>) = (dev.zeros(), dev.zeros());
    let _ = x.gather::<1, _>(&index); // rejected
}
