// error: cannot compute
// says: `reshape_to`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<3, 1001>> = dev.zeros();
    let _ = x.view((Const::<3003>,)); // rejected
    let _ = x.reshape_to((Const::<3003>,));
}
