// error: needs a weight of shape
// says: Const<3>
// says: Const<4>
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let images: Tensor<Rank4<1, 3, 32, 32>> = dev.zeros();
    let weight: Tensor<Rank4<8, 4, 5, 5>> = dev.zeros();
    let _ = images.conv(&weight, None, Window2::<5, 1>::default()); // rejected
}
