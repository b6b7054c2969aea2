// error: cannot compute with the size `Const<3001>`
// says: `with_shape`
use shapewise::prelude::*;

fn main() {
    let dev = Cpu::default();
    let (x, window) = (dev.zeros::<Rank3<1, 2, 3001>, f32>(), Window1::<3, 1>::default());
    let _ = x.max_pool(window); // rejected
    let _ = x.with_shape::<(Const<1>, Const<2>, usize)>().max_pool(window);
}
