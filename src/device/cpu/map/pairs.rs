//! Two arithmetic instructions on `f32` in one loop. Each still rounds, so the bits are the same; what is saved is
//! the store and the load between them, which bound a formula of cheap instructions.
use super::kernels::{Call, Kernel, lanewise};
use super::tile::LANES;
use crate::kernel::{Instruction, Prim};
use fearless_simd::Simd;

/// By the first instruction, and then by what the second does with its result `x`.
pub(super) type Kernels = [[Kernel; 6]; 4];

pub(super) fn kernels<S: Simd>() -> Kernels {
    macro_rules! after {
        ($sign:tt) => {
            [
                lanewise!(f32, |a, b, c| (a $sign b) + c),
                lanewise!(f32, |a, b, c| (a $sign b) - c),
                lanewise!(f32, |a, b, c| (a $sign b) * c),
                lanewise!(f32, |a, b, c| (a $sign b) / c),
                lanewise!(f32, |a, b, c| c - (a $sign b)),
                lanewise!(f32, |a, b, c| c / (a $sign b)),
            ]
        };
    }
    [after!(+), after!(-), after!(*), after!(/)]
}

/// One call for both instructions, where `second` alone reads the result of `first`.
#[inline(always)]
pub(super) fn call(kernels: &Kernels, first: &Instruction, second: &Instruction) -> Option<Call> {
    let index = |prim| [Prim::Add, Prim::Sub, Prim::Mul, Prim::Div].iter().position(|&each| each == prim);
    let (row, op, [left, right, _]) = (index(first.prim)?, index(second.prim)?, second.args);
    let (column, other) = match second.prim {
        _ if left == right => return None,
        _ if left == first.result => (op, right),
        Prim::Sub => (4, left),
        Prim::Div => (5, left),
        _ => (op, left),
    };
    Some(Call { kernel: kernels[row][column], args: [first.args[0], first.args[1], other], result: second.result })
}
