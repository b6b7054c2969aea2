// error: the sizes `(Const<2>, Const<2>)` do not add up to the size `Const<3>`
use shapewise::prelude::*;

fn main() {
    let x: Tensor<Rank2<2, 3>> = Cpu::default().zeros();
    let _ = x.split(At::<1>, (Const::<2>, Const::<2>)); // rejected
}
