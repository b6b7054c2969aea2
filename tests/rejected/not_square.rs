// error: this needs square matrices, but the tensor has shape
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let a = dev.ones::<Rank2<3, 2>, f32>().to_sparse();
    let b: Tensor<Rank1<2>> = dev.ones();
    let x = a.conjugate_gradient(&b, Default::default()); // rejected
}
