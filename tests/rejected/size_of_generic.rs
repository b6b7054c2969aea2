// error: cannot compute with a generic size
// says: `where W: DividedBy<H>`
use shapewise::prelude::*;

fn split<W: Dim>(x: &Tensor<(W,)>) {
    let _ = x.unflatten(At::<0>, (Const::<3>, ..)); // rejected
}

fn main() {
    split(&Cpu::default().zeros::<Rank1<6>, f32>());
}
