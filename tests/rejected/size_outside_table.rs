// error: cannot compute the size `Const<5>` * `Const<50257>`
// says: `dims!(Vocab = 50257)`
use shapewise::prelude::*;

dims!(Vocab = 50257);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank2<5, 50257>> = dev.zeros();
    let _ = x.flatten_over(..); // rejected
    let _ = x.with_shape::<(Const<5>, Vocab)>().flatten_over(..);
}
