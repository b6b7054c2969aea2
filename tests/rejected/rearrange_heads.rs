// error: Const<384>
// says: Const<7>
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<10, 384>> = dev.zeros();
    let _ = rearrange!("t (h d) -> h t d", &x, h = Const::<7>); // rejected
}
