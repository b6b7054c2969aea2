//! What the machine allows: a loop written for the one formula and compiled for this processor, into memory that is
//! already mapped. Each thread repeats its own share, with no synchronization between runs.
use crate::case::{Case, numbers};
use std::hint::black_box;
use std::thread;
use wide::f32x16;

/// A cache line. Its operators are whole aligned vectors.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([f32; 16]);

macro_rules! operators {
    ($($Op:ident $op:ident $sign:tt),*) => {$(
        impl std::ops::$Op for Line {
            type Output = Self;
            #[inline(always)]
            fn $op(self, rhs: Self) -> Self {
                Self(bytemuck::cast(bytemuck::cast::<_, f32x16>(self.0) $sign bytemuck::cast::<_, f32x16>(rhs.0)))
            }
        }
    )*};
}
operators!(Add add +, Sub sub -, Mul mul *, Div div /);

const ZERO: Line = Line([0.0; 16]);

/// One thread's share of the inputs and of the outputs.
type Kernel<const I: usize, const O: usize> = fn([&[Line]; I], [&mut [Line]; O]);

fn case<const I: usize, const O: usize>(len: usize, kernel: Kernel<I, O>) -> Case {
    let line = |chunk: &[f32]| Line(std::array::from_fn(|i| *chunk.get(i).unwrap_or(&1.0)));
    let inputs: [Vec<Line>; I] = std::array::from_fn(|salt| numbers(len, salt as u32).chunks(16).map(line).collect());
    let mut outputs: [Vec<Line>; O] = std::array::from_fn(|_| inputs[0].clone());
    kernel(inputs.each_ref().map(Vec::as_slice), outputs.each_mut().map(Vec::as_mut_slice));
    let result = outputs.iter().flat_map(|output| output.iter().flat_map(|line| line.0).take(len)).collect();

    let threads = if len < 1 << 15 { 1 } else { rayon::current_num_threads() };
    let share = inputs[0].len().div_ceil(threads);
    let run = move |count| {
        let mut ins = inputs.each_ref().map(|input| input.chunks(share));
        let mut outs = outputs.each_mut().map(|output| output.chunks_mut(share));
        thread::scope(|scope| {
            while ins[0].len() > 0 {
                let ins = ins.each_mut().map(|shares| shares.next().unwrap());
                let mut outs = outs.each_mut().map(|shares| shares.next().unwrap());
                scope.spawn(move || {
                    (0..count).for_each(|_| kernel(black_box(ins), outs.each_mut().map(|out| &mut **out)))
                });
            }
        });
    };
    Case { run: Box::new(run), result }
}

#[inline(always)]
fn each<const I: usize>(inputs: [&[Line]; I], out: &mut [Line], formula: impl Fn([Line; I]) -> Line) {
    let inputs = inputs.map(|input| &input[..out.len()]);
    for (i, out) in out.iter_mut().enumerate() {
        *out = formula(std::array::from_fn(|input| inputs[input][i]));
    }
}

#[cfg(target_feature = "avx")]
fn streamed_product([a, b]: [&[Line]; 2], [out]: [&mut [Line]; 1]) {
    use std::arch::x86_64::{_mm_sfence, _mm256_load_ps, _mm256_stream_ps};
    for ((&a, &b), out) in a.iter().zip(b).zip(out) {
        let product = a * b;
        for half in [0, 8] {
            // SAFETY: half a line is eight aligned floats, and AVX is enabled for this whole build.
            unsafe { _mm256_stream_ps(out.0[half..].as_mut_ptr(), _mm256_load_ps(product.0[half..].as_ptr())) };
        }
    }
    // SAFETY: SSE is part of x86-64.
    unsafe { _mm_sfence() };
}

fn chain_and_gradients([a, b, c, d]: [&[Line]; 4], [da, db, dc, dd]: [&mut [Line]; 4]) {
    // The workload stores the chain and then sums it; here that borrows a gradient's memory.
    each([a, b, c, d], da, |[a, b, c, d]| (a * b + c) / d);
    black_box(da.chunks_exact(4).fold([ZERO; 4], |sums, lines| std::array::from_fn(|i| sums[i] + lines[i])));
    for i in 0..a.len() {
        let share = Line([1.0; 16]) / d[i];
        (da[i], db[i], dc[i], dd[i]) = (share * b[i], share * a[i], share, ZERO - (a[i] * b[i] + c[i]) * share * share);
    }
}

/// Each thread does 2^20 vector multiply-adds of 16 floats, with nothing to load.
fn multiply_adds() -> Case {
    fn chains() {
        // As many as the registers hold.
        const CHAINS: usize = if cfg!(target_feature = "avx512f") { 16 } else { 4 };
        let factor = black_box(f32x16::splat(0.5));
        // Hidden one by one, since an array whose address is seen would stay in memory.
        let mut sums = [1.0; CHAINS].map(|start| black_box(f32x16::splat(start)));
        for _ in 0..(1 << 20) / CHAINS {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, factor);
            }
        }
        black_box(sums.into_iter().reduce(|a, b| a + b));
    }
    let run = |count| {
        thread::scope(|scope| {
            (0..rayon::current_num_threads()).for_each(|_| _ = scope.spawn(move || (0..count).for_each(|_| chains())))
        })
    };
    Case { run: Box::new(run), result: vec![0.0] }
}

/// Reads a buffer as four streams.
fn read_only([all]: [&[Line]; 1], []: [&mut [Line]; 0]) {
    let quarter = all.len() / 4;
    black_box((0..quarter).fold([ZERO; 4], |sums, i| std::array::from_fn(|part| sums[part] + all[part * quarter + i])));
}

pub fn setup(workload: &str, (rows, cols): (usize, usize)) -> Option<Case> {
    let len = rows * cols;
    Some(match workload {
        #[cfg(target_feature = "avx")]
        "mul_16m" => case(len, streamed_product),
        "mul_4k" | "mul_64k" | "mul_1m" => case(len, |inputs, [out]| each(inputs, out, |[a, b]| a * b)),
        "div_1m" => case(len, |inputs, [out]| each(inputs, out, |[a, b]| a / b)),
        "chain_fused" => case(len, |inputs, [out]| each(inputs, out, |[a, b, c, d]| (a * b + c) / d)),
        "chain_grad" => case(len, chain_and_gradients),
        "peak" => multiply_adds(),
        "bandwidth" => Case { result: vec![0.0], ..case(1 << 27, read_only) },
        _ => return None,
    })
}
