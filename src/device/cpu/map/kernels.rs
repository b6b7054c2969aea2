//! The loop of each primitive, compiled once per compute type and SIMD level.
use super::tile::{Block, Extent, LANES, Tile};
use super::{halves, pairs};
use crate::device::cpu::SimdLevel;
use crate::device::cpu::simd::arith::Arith;
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::math::{self, Real};
use crate::dtype::Kind;
use crate::kernel::{Instruction, Prim};
use fearless_simd::{Level, Simd, SimdBase, SimdFloat, f32x16};
use std::ops::{BitAnd, BitOr, BitXor};

/// The loop of one primitive over whole blocks of [`LANES`] elements: `(a, b, c, out, blocks, uniform)`. If bit `i` of
/// `uniform` is set, argument `i` is a scalar, stored as one block that repeats it.
/// # Safety
/// As for [`apply`] for `blocks * LANES` elements, on a processor with the SIMD level that the kernel was made for.
pub(crate) type Kernel = unsafe fn(*const u8, *const u8, *const u8, *mut u8, usize, u32);

/// The kernels of one SIMD level, by element type and primitive.
#[derive(Debug)]
pub(crate) struct Table {
    single: [[Option<Kernel>; Prim::ALL.len()]; 12],
    pairs: pairs::Kernels,
}

/// A kernel, with the registers that it reads and writes.
pub(super) struct Call {
    pub(super) kernel: Kernel,
    pub(super) args: [usize; 3],
    pub(super) result: usize,
}

impl Table {
    /// `level` is the token of `chosen`.
    pub(crate) fn new(chosen: SimdLevel, level: Level) -> Self {
        let table = dispatch!(level, simd => Self::of(simd, chosen, level));
        #[cfg(target_arch = "x86_64")]
        if chosen == SimdLevel::Sse4 {
            return table.with_rounding::<fearless_simd::Sse4_2>();
        }
        table
    }

    #[cfg(target_arch = "x86_64")]
    fn with_rounding<S: Simd>(mut self) -> Self {
        for prim in Prim::ALL {
            for (kind, kernel) in
                [(Kind::F32, rounding_kernel::<S, f32>(prim)), (Kind::F64, rounding_kernel::<S, f64>(prim))]
            {
                let own = &mut self.single[kind as usize][prim as usize];
                *own = kernel.or(*own);
            }
        }
        self
    }

    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn of<S: Simd>(simd: S, chosen: SimdLevel, level: Level) -> Self {
        let mut single = [[None; Prim::ALL.len()]; 12];
        for prim in Prim::ALL {
            let kernels = [
                // A block of bytes is one vector even at the baseline.
                (Kind::U8, dispatch!(level, up to Baseline, simd => integer_kernel::<_, u8>(simd, prim))),
                (Kind::I32, dispatch!(level, up to Avx2, simd => integer_kernel::<_, i32>(simd, prim))),
                (Kind::I64, dispatch!(level, up to Avx2, simd => integer_kernel::<_, i64>(simd, prim))),
                (Kind::F16, halves::f16_kernel(simd, prim)),
                (Kind::BF16, halves::bf16_kernel::<S>(prim)),
                (Kind::F32, float_kernel::<S, f32>(prim)),
                (Kind::F64, float_kernel::<S, f64>(prim)),
            ];
            kernels.into_iter().for_each(|(kind, kernel)| single[kind as usize][prim as usize] = kernel);
        }
        #[cfg(target_arch = "x86_64")]
        if chosen == SimdLevel::Avx512 {
            for (prim, kernel) in crate::device::cpu::simd::avx512::kernels::<S>() {
                single[Kind::F32 as usize][prim as usize] = Some(kernel);
            }
        }
        Self { single, pairs: pairs::kernels::<S>() }
    }

    /// A compute type has every primitive that is defined on it.
    #[inline]
    pub(super) fn get(&self, kind: Kind, prim: Prim) -> Option<Kernel> {
        self.single[kind as usize][prim as usize]
    }

    /// Removes the first instruction, or the first two if one kernel does both, and returns the call that runs it.
    #[inline(always)]
    pub(super) fn next_call(&self, kind: Kind, instructions: &mut &[Instruction]) -> Option<Call> {
        let instruction = instructions.split_off_first()?;
        if instruction.passes_on
            && kind == Kind::F32
            && let Some(call) = pairs::call(&self.pairs, instruction, &instructions[0])
        {
            *instructions = &instructions[1..];
            return Some(call);
        }
        let kernel = self.get(kind, instruction.prim).expect("the primitive is defined on this type");
        Some(Call { kernel, args: instruction.args, result: instruction.result })
    }
}

/// Runs a kernel on `len` elements of `size` bytes.
/// # Safety
/// The arguments are readable and the output writable, all of the kernel's type. The output is exactly an argument,
/// or apart from it.
#[inline(always)]
pub(super) unsafe fn apply(
    kernel: Kernel,
    [a, b, c]: [*const u8; 3],
    out: *mut u8,
    len: usize,
    uniform: u32,
    size: usize,
) {
    // SAFETY: the caller upholds the contract.
    unsafe {
        if len >= LANES {
            kernel(a, b, c, out, len / LANES, uniform);
        }
        if !len.is_multiple_of(LANES) {
            finish(kernel, [a, b, c], out, len / LANES * LANES * size..len * size, uniform);
        }
    }
}

/// [`apply`], for each row of some tiles. An argument whose column stride is 0 is uniform.
/// # Safety
/// As for [`apply`], for each row.
#[inline(always)]
pub(super) unsafe fn apply_to_rows(kernel: Kernel, [a, b, c]: [&Tile; 3], out: &Tile, Extent { rows, cols }: Extent) {
    let (tiles, size) = ([a, b, c, out], out.kind.size());
    let uniform = u32::from(a.col == 0) | u32::from(b.col == 0) << 1 | u32::from(c.col == 0) << 2;
    let (mut starts, strides) = (tiles.map(|tile| tile.address), tiles.map(|tile| tile.row * size as isize));
    let ragged = !cols.is_multiple_of(LANES) && cols > LANES && !starts[..3].contains(&out.address);
    for _ in 0..rows {
        let [a, b, c, out] = starts;
        // SAFETY: the caller upholds the contract, and the output of a ragged row is no argument.
        unsafe {
            match ragged {
                true => overlap_ends(kernel, [a, b, c], out, cols, uniform, size),
                false => apply(kernel, [a, b, c], out, cols, uniform, size),
            }
        }
        starts = std::array::from_fn(|i| starts[i].wrapping_offset(strides[i]));
    }
}

/// Covers both ends of a row with blocks that overlap the rest, so that nothing is padded and a long row is written in
/// whole cache lines.
/// # Safety
/// As for [`apply`], with a block or more, and an output apart from the arguments.
#[inline(always)]
unsafe fn overlap_ends(kernel: Kernel, args: [*const u8; 3], out: *mut u8, len: usize, uniform: u32, size: usize) {
    // SAFETY: each run of blocks ends within `len`.
    let run = |start: usize, blocks| unsafe {
        let at = |i: usize| args[i].add(if uniform >> i & 1 == 1 { 0 } else { start * size });
        kernel(at(0), at(1), at(2), out.add(start * size), blocks, uniform)
    };
    let head = if len < 16 * LANES { 0 } else { (out.addr().wrapping_neg() >> size.trailing_zeros()) % LANES };
    if head > 0 {
        run(0, 1);
    }
    run(head, (len - head) / LANES);
    if !(len - head).is_multiple_of(LANES) {
        run(len - LANES, 1);
    }
}

/// Runs the last few elements as a padded block, so that they get the very same machine code.
/// # Safety
/// As for [`apply`]. `bytes` is shorter than a block, and lies within the output and each argument that is not
/// uniform.
#[inline(never)]
unsafe fn finish(kernel: Kernel, mut args: [*const u8; 3], out: *mut u8, bytes: std::ops::Range<usize>, uniform: u32) {
    let (mut padded, given) = ([Block::default(); 3], args);
    let padded = padded.each_mut().map(Block::address);
    // SAFETY: `bytes` lies within each operand that is not uniform, and is less than a block.
    unsafe {
        for i in (0..3).filter(|i| uniform >> i & 1 == 0) {
            if i > 0 && given[i] == given[i - 1] {
                args[i] = args[i - 1];
            } else {
                padded[i].copy_from_nonoverlapping(given[i].add(bytes.start), bytes.len());
                args[i] = padded[i];
            }
        }
        kernel(args[0], args[1], args[2], padded[0], 1, uniform);
        out.add(bytes.start).copy_from_nonoverlapping(padded[0], bytes.len());
    }
}

/// The token that stands for level `S`.
/// # Safety
/// This processor has level `S`. Kernels can rely on that, since a [`Table`] holds only those of its own level.
#[inline(always)]
pub(super) unsafe fn token<S: Simd>() -> S {
    const { assert!(size_of::<S>() == 0) };
    // SAFETY: a token has no bytes, and the caller vouches for what it proves.
    unsafe { std::mem::zeroed() }
}

/// Calls `block` with the addresses of each block's arguments and output.
#[inline(always)]
pub(crate) fn each_block<C>(
    args: [*const u8; 3],
    out: *mut u8,
    blocks: usize,
    uniform: u32,
    mut block: impl FnMut([*const C; 3], *mut C),
) {
    let stride = |i: u32| if uniform >> i & 1 == 1 { 0 } else { LANES };
    let (mut a, mut b, mut c, mut out) =
        (args[0].cast::<C>(), args[1].cast::<C>(), args[2].cast::<C>(), out.cast::<C>());
    for _ in 0..blocks {
        block([a, b, c], out);
        (a, b, c, out) =
            (a.wrapping_add(stride(0)), b.wrapping_add(stride(1)), c.wrapping_add(stride(2)), out.wrapping_add(LANES));
    }
}

/// A kernel of the level `S` in scope, from what it does with each block's addresses.
macro_rules! kernel {
    ($C:ty, |$simd:pat_param, $args:pat_param, $out:ident| $body:expr) => {
        |a, b, c, out, blocks, uniform| {
            // SAFETY: by the contract of `apply`, each address is that of `LANES` elements, and the arguments are
            // loaded before the output, which may be one of them, is written.
            unsafe {
                let token = $crate::device::cpu::map::kernels::token::<S>();
                let $simd = token;
                token.vectorize(
                    #[inline(always)]
                    move || {
                        $crate::device::cpu::map::kernels::each_block::<$C>(
                            [a, b, c],
                            out,
                            blocks,
                            uniform,
                            #[inline(always)]
                            |$args, $out| $body,
                        )
                    },
                )
            }
        }
    };
}
pub(super) use kernel;

/// A kernel from a formula on single elements, simple enough for the compiler to vectorize a block of it.
macro_rules! lanewise {
    ($C:ty, |$($arg:ident),+| $formula:expr) => {
        $crate::device::cpu::map::kernels::kernel!($C, |_, [$($arg,)+ ..], out| {
            $(let $arg = $arg.cast::<[$C; LANES]>().read();)+
            let mut block = [<$C>::default(); LANES];
            for lane in 0..LANES {
                $(let $arg = $arg[lane];)+
                block[lane] = $formula;
            }
            out.cast::<[$C; LANES]>().write(block);
        })
    };
}
pub(super) use lanewise;

/// A kernel from a formula on vectors.
macro_rules! vectorwise {
    (|$($arg:ident),+| $formula:expr) => {
        kernel!(C, |simd_, [$($arg,)+ ..], out| {
            let width = C::Native::<S>::LEN;
            for vector in 0..LANES / width {
                $(let $arg = C::Native::<S>::from_slice(simd_, std::slice::from_raw_parts($arg.add(vector * width), width));)+
                let result: C::Native<S> = $formula;
                out.add(vector * width).copy_from_nonoverlapping(result.as_slice().as_ptr(), width);
            }
        })
    };
}

/// [`vectorwise`] for `f32`, and for a long chain of steps. With a whole block at once, several chains run side by
/// side.
macro_rules! blockwise {
    (|$x:ident| $formula:expr) => {
        kernel!(f32, |simd, [$x, ..], out| {
            let $x = f32x16::load_array(simd, $x.cast::<[f32; LANES]>().read());
            out.cast::<[f32; LANES]>().write($formula.to_array());
        })
    };
}

pub(crate) fn float_kernel<S: Simd, C: Real>(prim: Prim) -> Option<Kernel> {
    Some(match prim {
        Prim::Sqrt => vectorwise!(|x| x.sqrt()),
        Prim::Exp => vectorwise!(|x| math::exp(x)),
        Prim::Expm1 => vectorwise!(|x| math::expm1(x)),
        Prim::Ln => vectorwise!(|x| math::ln(x)),
        Prim::Ln1p => vectorwise!(|x| math::ln_1p(x)),
        Prim::Sin => vectorwise!(|x| math::sin(x)),
        Prim::Cos => vectorwise!(|x| math::cos(x)),
        Prim::Tanh => vectorwise!(|x| math::tanh(x)),
        Prim::Sigmoid => vectorwise!(|x| math::sigmoid(x)),
        Prim::Erf => vectorwise!(|x| math::erf(x)),
        Prim::NormalCdf if C::KIND == Kind::F32 => blockwise!(|x| math::normal_cdf(x)),
        Prim::NormalCdf => vectorwise!(|x| math::normal_cdf(x)),
        Prim::Gelu if C::KIND == Kind::F32 => blockwise!(|x| math::gelu(x)),
        Prim::Gelu => vectorwise!(|x| math::gelu(x)),
        Prim::Exp2 => vectorwise!(|x| math::exp2(x)),
        Prim::Log2 => vectorwise!(|x| math::log2(x)),
        Prim::Log10 => vectorwise!(|x| math::log10(x)),
        Prim::Erfc => vectorwise!(|x| math::erfc(x)),
        Prim::Atan2 => vectorwise!(|y, x| math::atan2(y, x)),
        Prim::Hypot => vectorwise!(|x, y| math::hypot(x, y)),
        Prim::Div => lanewise!(C, |a, b| a / b),
        _ => return rounding_kernel::<S, C>(prim).or_else(|| common_kernel::<S, C>(prim)),
    })
}

/// The kernels that round to whole numbers. SSE2 has no instruction for that, so SSE 4.2 gets its own copy.
fn rounding_kernel<S: Simd, C: Real>(prim: Prim) -> Option<Kernel> {
    Some(match prim {
        Prim::Floor => vectorwise!(|x| x.floor()),
        Prim::Ceil => vectorwise!(|x| x.ceil()),
        Prim::Round => vectorwise!(|x| x.round_ties_even()),
        Prim::Rem => vectorwise!(|a, b| math::rem(a, b)),
        Prim::FloorDiv => vectorwise!(|a, b| math::floor_div(a, b)),
        Prim::Pow => power::<S, C>,
        _ => return None,
    })
}

/// Multiplies out a uniform exponent of 1, 2 or 3, which is faster and exact.
/// # Safety
/// As for a [`Kernel`] of level `S` and type `C`.
unsafe fn power<S: Simd, C: Real>(a: *const u8, b: *const u8, c: *const u8, out: *mut u8, blocks: usize, uniform: u32) {
    // SAFETY: a uniform exponent is a block of one `C`.
    let kernel: Kernel = match (uniform & 2 != 0).then(|| unsafe { b.cast::<C>().read() }.cast::<f64>()) {
        Some(1.0) => lanewise!(C, |x| x),
        Some(2.0) => lanewise!(C, |x| x * x),
        Some(3.0) => lanewise!(C, |x| x * x * x),
        _ => vectorwise!(|a, b| C::pow::<S>(a, b)),
    };
    // SAFETY: the contract is that of any kernel.
    unsafe { kernel(a, b, c, out, blocks, uniform) }
}

fn integer_kernel<S: Simd, C>(_: S, prim: Prim) -> Option<Kernel>
where
    C: Arith + BitAnd<Output = C> + BitOr<Output = C> + BitXor<Output = C>,
{
    match prim {
        Prim::Pow => Some(lanewise!(C, |a, b| integer_power(a, b))),
        Prim::FloorDiv => Some(lanewise!(C, |a, b| floored(a, b).0)),
        Prim::Rem => Some(lanewise!(C, |a, b| floored(a, b).1)),
        Prim::BitAnd => Some(lanewise!(C, |a, b| a & b)),
        Prim::BitOr => Some(lanewise!(C, |a, b| a | b)),
        Prim::BitXor => Some(lanewise!(C, |a, b| a ^ b)),
        _ => common_kernel::<S, C>(prim),
    }
}

fn common_kernel<S: Simd, C: Arith>(prim: Prim) -> Option<Kernel> {
    Some(match prim {
        Prim::Neg => lanewise!(C, |x| x.neg()),
        Prim::Abs => lanewise!(C, |x| x.abs()),
        Prim::Add => lanewise!(C, |a, b| a.add(b)),
        Prim::Sub => lanewise!(C, |a, b| a.sub(b)),
        Prim::Mul => lanewise!(C, |a, b| a.mul(b)),
        Prim::Maximum => lanewise!(C, |a, b| a.maximum(b)),
        Prim::Minimum => lanewise!(C, |a, b| a.minimum(b)),
        Prim::Equal => lanewise!(C, |a, b| C::flag(a == b)),
        Prim::NotEqual => lanewise!(C, |a, b| C::flag(a != b)),
        Prim::Less => lanewise!(C, |a, b| C::flag(a < b)),
        Prim::LessEqual => lanewise!(C, |a, b| C::flag(a <= b)),
        Prim::Choose => lanewise!(C, |mask, yes, no| if mask != C::ZERO { yes } else { no }),
        _ => return None,
    })
}

/// Wraps. A negative exponent gives the true result rounded towards 0, and 0 for a base of 0.
#[inline(never)]
fn integer_power<C: Arith>(mut base: C, exponent: C) -> C {
    let exponent: i64 = exponent.cast();
    if exponent < 0 && base.abs() != C::ONE {
        return C::ZERO;
    }
    let (mut bits, mut power) = (exponent.unsigned_abs(), C::ONE);
    while bits != 0 {
        if bits & 1 == 1 {
            power = power.mul(base);
        }
        (base, bits) = (base.mul(base), bits >> 1);
    }
    power
}

/// The quotient rounded down, which wraps, and its remainder. Both are 0 for a divisor of 0.
#[inline(never)]
fn floored<C: Arith>(a: C, b: C) -> (C, C) {
    let (a, b): (i64, i64) = (a.cast(), b.cast());
    let (quotient, rest) = if b == 0 { (0, 0) } else { (a.wrapping_div(b), a.wrapping_rem(b)) };
    let is_lower = rest != 0 && (rest < 0) != (b < 0);
    (C::from_i64(quotient - i64::from(is_lower)), C::from_i64(if is_lower { rest + b } else { rest }))
}

/// Roughly how many times the cheapest primitive this one costs.
pub(super) fn cost(prim: Prim) -> usize {
    match prim {
        Prim::Pow => 32,
        Prim::Ln1p | Prim::Sin | Prim::Cos | Prim::Erf | Prim::NormalCdf | Prim::Gelu => 8,
        Prim::Erfc | Prim::Rem | Prim::FloorDiv | Prim::Atan2 => 8,
        Prim::Exp2 | Prim::Log2 | Prim::Log10 | Prim::Hypot => 4,
        Prim::Exp | Prim::Expm1 | Prim::Ln | Prim::Tanh | Prim::Sigmoid => 4,
        Prim::Div | Prim::Sqrt => 2,
        _ => 1,
    }
}
