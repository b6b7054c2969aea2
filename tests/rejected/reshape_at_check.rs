// error: cannot view shape `(Const<2>, Const<3>)` as `(Const<4>, Const<2>)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank2<2, 3>> = dev.zeros();
    let _ = a.view((Const::<4>, Const::<2>)); // rejected
}
