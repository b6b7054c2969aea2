//! Measures an all-reduce of `f32` tensors by size, between whatever ranks it is started on.
use shapewise::distributed::{Group, Reduce};
use shapewise::prelude::*;
use std::time::Instant;

fn main() -> Result<(), Error> {
    let (group, dev) = (Group::init()?, Cpu::default());
    for bytes in [4, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20] {
        let x = dev.ones_of::<_, f32>((bytes / 4usize,));
        let time = |_| {
            group.barrier();
            let start = Instant::now();
            drop(group.all_reduce(&x, Reduce::Sum));
            // A step waits for the slowest rank.
            group.all_reduce(&dev.tensor(start.elapsed().as_secs_f64()), Reduce::Max).item()
        };
        let mut seconds: Vec<f64> = (0..((256 << 20) / bytes).clamp(9, 201)).map(time).collect();
        seconds.sort_by(f64::total_cmp);
        if group.rank() == 0 {
            println!("{bytes:>10} bytes on {} ranks: {:.3} ms", group.size(), seconds[seconds.len() / 2] * 1e3);
        }
    }
    Ok(())
}
