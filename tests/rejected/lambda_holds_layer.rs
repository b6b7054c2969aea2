// error: the closure of a `Lambda` may hold only numbers
// says: derives `Module`
use shapewise::nn::{Lambda, Linear};
use shapewise::prelude::*;

fn main() {
    let inner = Linear::new(&Cpu::default(), Const::<2>, Const::<2>);
    let _ = Lambda(move |x: Tensor<Rank1<2>>| inner.forward(&x)); // rejected
}
