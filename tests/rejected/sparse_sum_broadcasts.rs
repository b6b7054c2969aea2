// error: the shape `(Const<2>, Const<3>)` does not fit the shape `(Const<1>, Const<3>)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (a, b): (Tensor<Rank2<2, 3>>, Tensor<Rank2<1, 3>>) = (dev.ones(), dev.ones());
    let _ = a.to_sparse() + b.to_sparse(); // rejected
    let _ = a.to_sparse() * &b;
}
