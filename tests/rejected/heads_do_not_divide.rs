// error: cannot split the size `Const<384>` into `(Const<12>, Const<64>)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<10, 384>> = dev.zeros();
    let _ = x.unflatten(At::<-1>, (Const::<12>, Const::<64>)); // rejected
}
