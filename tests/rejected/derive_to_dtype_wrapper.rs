// error: no element type parameter
// says: keep_dtype
use shapewise::prelude::*;

#[derive(Module, ToDtype)]
struct Wrapper<M>(M);

fn main() {
    let model = Wrapper(shapewise::nn::Linear::<_, _, f32>::new(&Cpu::default(), 3, 2));
    let _ = model.to_dtype::<bf16>(); // rejected
}
