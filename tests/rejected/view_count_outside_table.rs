// error: cannot view shape `(Const<3>, Const<1001>)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<3, 1001>> = dev.zeros();
    let _ = x.view((Const::<2>, ..)); // rejected
    let _ = x.view((Const::<1>, ..));
}
