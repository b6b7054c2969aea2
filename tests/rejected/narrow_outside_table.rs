// error: cannot compute with the size `Const<50257>`
// says: `dims!(Vocab = 50257)`
use shapewise::prelude::*;

dims!(Vocab = 50257);

fn main() {
    let dev = Cpu::default();
    let x: Tensor<Rank1<50257>> = dev.zeros();
    let _ = x.narrow(At::<0>, Const::<0>, Const::<4>); // rejected
    let _ = x.with_shape::<(Vocab,)>().narrow(At::<0>, Const::<0>, Const::<4>);
}
