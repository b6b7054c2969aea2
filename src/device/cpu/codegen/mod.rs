//! Generating machine code for formulas and for sequences of small ops.
//!
//! [`formula`] and [`sequence`] lower their work to vector instructions in SSA form ([`ir`]). [`allocate`] assigns
//! registers to each straight-line block, the architecture's `Assembler` encodes it and the loops around it, and [`pages`]
//! makes the result executable. Any stage may decline, and the caller then interprets. Both ways give the same bits.
#[cfg(not(target_arch = "x86_64"))]
mod aarch64;
mod allocate;
mod cache;
mod code;
pub(super) mod formula;
mod interleave;
mod ir;
mod math;
mod pages;
pub(super) mod sequence;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(not(target_arch = "x86_64"))]
use aarch64::Assembler;
#[cfg(target_arch = "x86_64")]
use x86::Assembler;

use super::{Kernels, SimdLevel};
use crate::dtype::Kind;

/// A larger function would take long to generate, and would not stay in the processor's caches.
const MAX_INSTRUCTIONS: usize = 40_000;

/// The instruction sets that code is generated for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Isa {
    Avx2,
    Avx512,
    Neon,
}

impl Isa {
    /// That of `level`, which this processor has. `None` if there is no generator for it.
    pub(super) fn of(level: SimdLevel) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        let has_narrow_avx512 = is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512dq");
        #[cfg(not(target_arch = "x86_64"))]
        let has_narrow_avx512 = false;
        match level {
            _ if cfg!(miri) => None,
            SimdLevel::Avx512 => has_narrow_avx512.then_some(Self::Avx512),
            SimdLevel::Avx2 => Some(Self::Avx2),
            _ => cfg!(all(target_arch = "aarch64", target_endian = "little", target_feature = "neon"))
                .then_some(Self::Neon),
        }
    }

    /// That of `cpu`, if it generates code for elements of `kind`.
    pub(super) fn for_elements(cpu: &Kernels, kind: Kind) -> Option<Self> {
        cpu.isa.filter(|_| matches!(kind, Kind::F32 | Kind::F64) && !pages::are_refused())
    }

    fn widest_bytes(self) -> usize {
        match self {
            Self::Avx512 => 64,
            Self::Avx2 => 32,
            Self::Neon => 16,
        }
    }

    /// The vector registers that hold values. The next one is the assembler's scratch register.
    fn registers(self) -> u8 {
        if self == Self::Avx2 { 15 } else { 31 }
    }
}

/// The vectors of one function, which all have the same element type and width.
#[derive(Clone, Copy, Debug)]
struct Target {
    isa: Isa,
    /// `f32` or `f64`.
    kind: Kind,
    bytes: usize,
}

impl Target {
    fn lanes(self) -> usize {
        self.bytes / self.kind.size()
    }

    fn is_double(self) -> bool {
        self.kind == Kind::F64
    }
}
