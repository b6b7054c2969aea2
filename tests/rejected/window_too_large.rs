// error: a window of `Const<31>` with padding `Const<0>` and dilation `Const<1>` does not fit the size `Const<14>`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let images: Tensor<Rank4<1, 3, 14, 14>> = dev.zeros();
    let _ = images.max_pool(Window2::<31, 1>::default()); // rejected
}
