// error: cannot compute with the size `Const<3003>`
// says: `reshape_to`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<3, 1001>> = dev.zeros();
    let _ = x.view((Const::<3003>,)); // rejected
    let _: Tensor<Rank1<3003>> = x.reshape_to((Const::<3003>,));
}
