// error: cannot take keys or values of shape `(Time, Heads, Width)`
use shapewise::nn::KvCache;
use shapewise::prelude::*;

dims!(Heads, Time, Width);

fn main() {
    let dev = Cpu::default();
    let (mut cache, keys) = (KvCache::new(), dev.zeros_of::<_, f32>((Heads(2), Time(2), Width(4))));
    let _ = cache.append(&keys, &keys);
    let swapped = rearrange!("h t w -> t h w", &keys);
    let _ = cache.append(&swapped, &swapped); // rejected
}
