// error: the shape `(Const<2>, Const<3>)` does not end with the shape `(Const<1>,)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (x, weight): (Tensor<Rank2<2, 3>>, Tensor<Rank1<1>>) = (dev.ones(), dev.ones());
    let _ = x.rms_norm_affine(&weight, 1e-5); // rejected
}
