// error: the shape `(Const<4>, Const<3>)` does not fit the shape `(Const<3>,)`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (mut row, mut table): (Tensor<Rank1<3>>, Tensor<Rank2<4, 3>>) = (dev.zeros(), dev.zeros());
    row.assign((..,), &table); // rejected
    table.assign((.., ..), &row);
    row.assign((..,), 1);
}
