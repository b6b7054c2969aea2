// error: cannot broadcast shape `(Const<2>, Const<3>)` with shape `(Const<5>, Const<3>)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a: Tensor<Rank1<3>> = dev.zeros();
    let b: Tensor<Rank2<5, 3>> = dev.zeros();
    let _ = Tensor::stack_array(At::<0>, [&a, &a]) + b; // rejected
}
