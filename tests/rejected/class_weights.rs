// error: the shape `(Const<5>,)` does not fit the shape `(Const<3>,)`
use shapewise::ops::CrossEntropyOptions;
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (logits, classes) = (dev.zeros::<Rank2<2, 5>, f32>(), dev.tensor([0i64, 1]));
    let options = CrossEntropyOptions::default().weight(&dev.tensor([1.0f32, 2.0, 3.0]));
    let _ = logits.cross_entropy_with(&classes, &options); // rejected
}
