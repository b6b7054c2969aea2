//! The loop of each primitive, compiled once per compute type and SIMD level.
use super::arith::Arith;
use super::copy::copy;
use super::math::{self, Real};
use super::tile::{Block, Extent, LANES, Tile};
use crate::dtype::Kind;
use crate::dtype::cast::Cast;
use crate::kernel::Prim;
use fearless_simd::{Level, Simd, SimdBase, SimdFloat, dispatch};

/// Each tile has a column stride of 1, or of 0 over a value that is repeated [`LANES`] times.
pub(super) struct Call {
    pub(super) args: [Tile; 3],
    pub(super) out: Tile,
    pub(super) extent: Extent,
}

/// Covers the whole blocks of [`LANES`] columns.
type Kernel = unsafe fn(Level, &Call);

/// # Safety
/// The arguments are readable and the output writable over the extent, all of one compute type. The output is
/// exactly an argument, or apart from it.
#[inline]
pub(super) unsafe fn apply(level: Level, prim: Prim, call: &Call) {
    let kernel = match call.out.kind {
        // SAFETY: the caller vouches for the exponent's tile.
        Kind::F32 => float_kernel::<f32>(prim, || unsafe { uniform_value::<f32>(&call.args[1]) }),
        // SAFETY: as above.
        Kind::F64 => float_kernel::<f64>(prim, || unsafe { uniform_value::<f64>(&call.args[1]) }),
        Kind::U8 => integer_kernel::<u8>(prim),
        Kind::I32 => integer_kernel::<i32>(prim),
        Kind::I64 => integer_kernel::<i64>(prim),
        other => unreachable!("{other} is not a compute type"),
    };
    // SAFETY: the contract is this function's own.
    unsafe {
        if call.extent.cols >= LANES {
            kernel(level, call);
        }
        if !call.extent.cols.is_multiple_of(LANES) {
            finish_rows(level, kernel, call);
        }
    }
}

/// Runs the last few columns of each row as a padded block, so that they get the very same instructions.
#[inline(never)]
unsafe fn finish_rows(level: Level, kernel: Kernel, call: &Call) {
    let (start, rest) = (call.extent.cols / LANES * LANES, Extent::row(call.extent.cols % LANES));
    let mut room = [Block::default(); 4];
    let [a, b, c, out] = room.each_mut().map(|block| Tile::dense(block.address(), call.out.kind, LANES));
    let padded = Call { args: [a, b, c], out, extent: Extent::row(LANES) };
    for row in 0..call.extent.rows {
        // SAFETY: `rest` columns from `start` lie within the extent, and a block has room for them.
        unsafe {
            (0..3).for_each(|i| copy(level, call.args[i].from(row, start), padded.args[i], rest));
            kernel(level, &padded);
            copy(level, out, call.out.from(row, start), rest);
        }
    }
}

unsafe fn uniform_value<C: Cast>(tile: &Tile) -> Option<f64> {
    // SAFETY: the tile holds at least one `C`.
    (tile.row == 0 && tile.col == 0).then(|| unsafe { tile.at::<C>(0, 0).read() }.cast())
}

/// Calls `block` with the addresses of each block's arguments and output.
#[inline(always)]
fn each_block<C>(call: &Call, mut block: impl FnMut([*const C; 3], *mut C)) {
    let Call { args: [a, b, c], out, extent } = *call;
    let steps = [a.col * LANES as isize, b.col * LANES as isize, c.col * LANES as isize];
    for row in 0..extent.rows {
        let mut args: [*const C; 3] = [a.at(row, 0), b.at(row, 0), c.at(row, 0)];
        let mut out = out.at::<C>(row, 0);
        for _ in 0..extent.cols / LANES {
            block(args, out);
            args = [
                args[0].wrapping_offset(steps[0]),
                args[1].wrapping_offset(steps[1]),
                args[2].wrapping_offset(steps[2]),
            ];
            out = out.wrapping_add(LANES);
        }
    }
}

/// A kernel from a formula on single elements, simple enough for the compiler to vectorize a block of it.
macro_rules! lanewise {
    ($Bound:ident, |$($arg:ident),+| $formula:expr) => {{
        unsafe fn kernel<C: $Bound>(level: Level, call: &Call) {
            dispatch!(level, _simd => each_block::<C>(call, #[inline(always)] |[$($arg,)+ ..], out| {
                // SAFETY: by the contract of `apply`, each address is that of `LANES` elements.
                unsafe {
                    $(let $arg = $arg.cast::<[C; LANES]>().read();)+
                    let mut block = [C::ZERO; LANES];
                    for lane in 0..LANES {
                        $(let $arg = $arg[lane];)+
                        block[lane] = $formula;
                    }
                    out.cast::<[C; LANES]>().write(block);
                }
            }))
        }
        kernel::<C>
    }};
}

/// A kernel from a formula on vectors.
macro_rules! vectorwise {
    ($S:ident, |$($arg:ident),+| $formula:expr) => {{
        #[inline(always)]
        unsafe fn run<$S: Simd, C: Real>(simd: $S, call: &Call) {
            let width = C::Native::<$S>::LEN;
            each_block::<C>(call, #[inline(always)] |[$($arg,)+ ..], out| {
                for vector in 0..LANES / width {
                    // SAFETY: by the contract of `apply`, each address is that of `LANES` elements. The arguments
                    // are loaded before the output, which may be one of them, is written.
                    unsafe {
                        $(let $arg = C::Native::<$S>::from_slice(simd, std::slice::from_raw_parts($arg.add(vector * width), width));)+
                        let result: C::Native<$S> = $formula;
                        out.add(vector * width).copy_from_nonoverlapping(result.as_slice().as_ptr(), width);
                    }
                }
            })
        }
        unsafe fn kernel<C: Real>(level: Level, call: &Call) {
            // SAFETY: the contract is this function's own.
            dispatch!(level, simd => unsafe { run::<_, C>(simd, call) })
        }
        kernel::<C>
    }};
}

fn float_kernel<C: Real>(prim: Prim, exponent: impl FnOnce() -> Option<f64>) -> Kernel {
    match prim {
        Prim::Sqrt => vectorwise!(S, |x| x.sqrt()),
        Prim::Floor => vectorwise!(S, |x| x.floor()),
        Prim::Ceil => vectorwise!(S, |x| x.ceil()),
        Prim::Round => vectorwise!(S, |x| x.round_ties_even()),
        Prim::Exp => vectorwise!(S, |x| math::exp(x)),
        Prim::Expm1 => vectorwise!(S, |x| math::expm1(x)),
        Prim::Ln => vectorwise!(S, |x| math::ln(x)),
        Prim::Ln1p => vectorwise!(S, |x| math::ln_1p(x)),
        Prim::Sin => vectorwise!(S, |x| math::sin(x)),
        Prim::Cos => vectorwise!(S, |x| math::cos(x)),
        Prim::Tanh => vectorwise!(S, |x| math::tanh(x)),
        Prim::Sigmoid => vectorwise!(S, |x| math::sigmoid(x)),
        Prim::Erf => vectorwise!(S, |x| math::erf(x)),
        Prim::Div => lanewise!(Real, |a, b| a / b),
        Prim::Pow => match exponent() {
            Some(1.0) => lanewise!(Real, |x| x),
            Some(2.0) => lanewise!(Real, |x| x * x),
            Some(3.0) => lanewise!(Real, |x| x * x * x),
            _ => vectorwise!(S, |a, b| C::pow::<S>(a, b)),
        },
        _ => common_kernel::<C>(prim),
    }
}

fn integer_kernel<C: Arith>(prim: Prim) -> Kernel {
    match prim {
        Prim::Pow => lanewise!(Arith, |a, b| integer_power(a, b)),
        _ => common_kernel::<C>(prim),
    }
}

fn common_kernel<C: Arith>(prim: Prim) -> Kernel {
    match prim {
        Prim::Neg => lanewise!(Arith, |x| x.neg()),
        Prim::Abs => lanewise!(Arith, |x| x.abs()),
        Prim::Add => lanewise!(Arith, |a, b| a.add(b)),
        Prim::Sub => lanewise!(Arith, |a, b| a.sub(b)),
        Prim::Mul => lanewise!(Arith, |a, b| a.mul(b)),
        Prim::Maximum => lanewise!(Arith, |a, b| a.maximum(b)),
        Prim::Minimum => lanewise!(Arith, |a, b| a.minimum(b)),
        Prim::Equal => lanewise!(Arith, |a, b| C::flag(a == b)),
        Prim::NotEqual => lanewise!(Arith, |a, b| C::flag(a != b)),
        Prim::Less => lanewise!(Arith, |a, b| C::flag(a < b)),
        Prim::LessEqual => lanewise!(Arith, |a, b| C::flag(a <= b)),
        Prim::Choose => lanewise!(Arith, |mask, yes, no| if mask != C::ZERO { yes } else { no }),
        _ => unreachable!("{prim:?} needs floats"),
    }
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

/// Roughly how many times the cheapest primitive this one costs.
pub(super) fn cost(prim: Prim) -> usize {
    match prim {
        Prim::Pow => 32,
        Prim::Ln1p | Prim::Sin | Prim::Cos | Prim::Erf => 8,
        Prim::Exp | Prim::Expm1 | Prim::Ln | Prim::Tanh | Prim::Sigmoid => 4,
        Prim::Div | Prim::Sqrt => 2,
        _ => 1,
    }
}
