//! Chooses the vector instructions at run time.
use crate::dtype::{Dtype, Kind};
use crate::error::Error;
use fearless_simd::Level;
use std::fmt;
use std::str::FromStr;

/// A set of vector instructions. Arithmetic gives the same bits at every level; functions such as `exp`, matrix
/// products and normalizations may differ in the last places, since levels differ in width and in fused multiply-adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SimdLevel {
    /// What every processor of the target has: SSE2 on x86-64, NEON on AArch64.
    Baseline,
    /// SSE 4.2, for the functions that round. The rest use SSE2.
    Sse4,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512. Most loops on integers stay with AVX2. Before Ice Lake and Zen 4, only products,
    /// convolutions and a few functions use it, and the rest use AVX2.
    Avx512,
}

const LEVELS: [(SimdLevel, &str); 4] = [
    (SimdLevel::Baseline, "baseline"),
    (SimdLevel::Sse4, "sse4"),
    (SimdLevel::Avx2, "avx2"),
    (SimdLevel::Avx512, "avx512"),
];

impl SimdLevel {
    /// The levels that this processor has, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        LEVELS.into_iter().map(|(level, _)| level).filter(|level| level.token().is_some())
    }

    pub(crate) fn widest() -> Self {
        Self::available().last().unwrap_or(Self::Baseline)
    }

    pub(crate) fn token(self) -> Option<Level> {
        match self {
            Self::Baseline => Some(Level::baseline()),
            #[cfg(target_arch = "x86_64")]
            Self::Sse4 => Level::new().as_sse4_2().map(Level::Sse4_2),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().map(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                let on_older_xeons = || super::registers::Avx512F::detect().and(Self::Avx2.token());
                Level::new().as_avx512().map(Level::Avx512).or_else(on_older_xeons)
            }
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn has_avx512(level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return level.as_avx512().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Evaluates `$body` with `$simd` naming the token of `$level`, and compiled with its instructions. Unlike the macro of
/// `fearless_simd` it makes no copy for SSE 4.2, which would take as long to build and gain next to nothing.
///
/// Every copy costs build time, so `up to` takes a constant [`SimdLevel`], and makes none for the levels above it.
///
/// What `$body` uses is moved into it. A borrowed variable might change with each store through a pointer, for all that
/// the compiler knows, and a loop that reads it would stay scalar.
macro_rules! dispatch {
    ($level:expr, up to $widest:expr, $simd:pat => $body:expr) => {{
        let level: fearless_simd::Level = $level;
        #[cfg(target_arch = "x86_64")]
        let result = {
            use $crate::device::SimdLevel::*;
            if const { ($widest) as u8 >= Avx512 as u8 } && let Some(token @ $simd) = level.as_avx512() {
                fearless_simd::Simd::vectorize(token, #[inline(always)] move || $body)
            } else if const { ($widest) as u8 >= Avx2 as u8 } && let Some(token @ $simd) = level.as_avx2() {
                fearless_simd::Simd::vectorize(token, #[inline(always)] move || $body)
            } else {
                let $simd = level.as_sse2().expect("SSE2 is part of x86-64");
                $crate::device::cpu::simd::level::out_of_line(#[inline(always)] move || $body)
            }
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = {
            use $crate::device::SimdLevel::*;
            // Other targets have one level, so the limit has no effect.
            _ = [Baseline, $widest];
            fearless_simd::dispatch!(level, $simd => $body)
        };
        result
    }};
    ($level:expr, $simd:pat => $body:expr) => {
        $crate::device::cpu::simd::level::dispatch!($level, up to Avx512, $simd => $body)
    };
}
pub(crate) use dispatch;

/// The widest level that is worth a copy of a kernel which compares elements of type `C`.
pub(crate) const fn widest_for<C: Dtype>() -> SimdLevel {
    if matches!(C::KIND, Kind::F32) { SimdLevel::Avx512 } else { SimdLevel::Avx2 }
}

/// [`dispatch`] for a kernel on elements of type `$C`. To spare the build, integers get the baseline alone.
macro_rules! dispatch_floats {
    ($C:ty, $level:expr, $simd:pat => $body:expr) => {
        $crate::device::cpu::simd::level::dispatch!($level, up to match <$C as $crate::dtype::Dtype>::KIND {
            $crate::dtype::Kind::F32 | $crate::dtype::Kind::F64 => Avx512,
            _ => Baseline,
        }, $simd => $body)
    };
}
pub(crate) use dispatch_floats;

/// Runs the baseline copy of a kernel. If it were inlined, LLVM would optimize it again within each of its callers.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub(crate) fn out_of_line<T>(run: impl FnOnce() -> T) -> T {
    run()
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(LEVELS[*self as usize].1)
    }
}

impl FromStr for SimdLevel {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self, Error> {
        let known = LEVELS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        let unknown = || Error::argument("SimdLevel", format!("expected one of {:?}", LEVELS.map(|(_, name)| name)));
        known.map(|&(level, _)| level).ok_or_else(unknown)
    }
}
