#![no_main]
use shapewise::ops::{try_einsum, try_rearrange, try_reduce, try_repeat};
use shapewise::prelude::*;
use shapewise_fuzz::DEV;

// The first four bytes choose the shapes of two operands, and the rest is the pattern.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, pattern)) = input.split_first_chunk::<4>() else { return };
    let (Ok(pattern), sizes) = (str::from_utf8(pattern), [("n", 2), ("m", 3)]) else { return };
    let [a, b] = [0, 2].map(|at| {
        let dims: Vec<_> =
            (0..choices[at] % 5).map(|axis| [2, 3, 1, 0][usize::from(choices[at + 1] >> (2 * axis) & 3)]).collect();
        DEV.ones_of::<_, f32>(DynShape::new(&dims))
    });
    let sizes = &sizes[..usize::from(choices[0] / 5 % 3)];
    if let Ok(moved) = try_rearrange(pattern, &a, sizes) {
        assert_eq!(moved.len(), a.len());
    }
    if let Ok(sums) = try_reduce(pattern, &a, |x, axes| x.try_sum_over(axes), sizes) {
        assert_eq!(sums.sum().item(), a.len() as f32);
    }
    // A pattern may well ask for a huge result, which is no fault of the parser's.
    let counts = pattern.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u64>().ok());
    if counts.fold(1, |all: u64, count| all.saturating_mul(count.max(1))) <= 1 << 10 {
        _ = try_repeat(pattern, &a, sizes);
    }
    _ = (try_einsum(pattern, &a), try_einsum(pattern, (&a, &b)));
    _ = try_einsum(pattern, (&a, &b, &a));
});
