//! The few vector operations that products and convolutions are made of, at the widest registers there are.
//!
//! `fearless_simd` offers 512 bits only from Ice Lake on. Multiply-adds need no more than AVX-512F, and run twice as
//! fast with it on the Xeons before that. All is `inline(always)`, to be compiled with its caller's instructions.
use super::arith::Arith;
use super::math::Real;
use super::vector::{self, Vector};
use crate::device::cpu::map::tile::LANES;
use fearless_simd::{Simd, SimdBase, SimdFloat};
use half::{bf16, f16};
use std::mem::transmute_copy;

/// Proof that the processor has a kind of vector register.
pub(crate) trait Registers: Copy {
    const BYTES: usize;
    type Of<C: Real>: Register<C>;

    fn splat<C: Real>(self, value: C) -> Self::Of<C>;

    /// # Safety
    /// A whole vector is readable at `from`.
    unsafe fn load<C: Real>(self, from: *const C) -> Self::Of<C>;
}

pub(crate) trait Register<C: Real>: Copy {
    const LEN: usize = size_of::<Self>() / size_of::<C>();

    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sum(self) -> C;
    fn bit_and(self, other: Self) -> Self;
    /// The even lanes of `self`, followed by those of `next`.
    fn even_lanes(self, next: Self) -> Self;

    /// # Safety
    /// A whole vector is writable at `to`.
    unsafe fn store(self, to: *mut C);
}

/// Evaluates `$body` with `$registers` naming the [`Registers`] of a
/// [`Micro`](crate::device::cpu::product::micro::Micro). What it uses is moved into it, as by
/// [`dispatch`](super::level::dispatch).
macro_rules! with_registers {
    ($micro:expr, $registers:ident => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        let result = match ($micro.avx512, $micro.level.as_avx2(), $micro.level.as_sse2()) {
            (Some($registers), ..) => $registers.vectorize(#[inline(always)] move || $body),
            (_, Some($registers), _) => fearless_simd::Simd::vectorize($registers, #[inline(always)] move || $body),
            (.., Some($registers)) => $crate::device::cpu::simd::level::out_of_line(#[inline(always)] move || $body),
            _ => unreachable!("SSE2 is part of x86-64"),
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = fearless_simd::dispatch!($micro.level, $registers => $body);
        result
    }};
}
pub(crate) use with_registers;

/// A vector of `fearless_simd`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Portable<S: Simd, C: Real>(pub(crate) Vector<S, C>);

impl<S: Simd> Registers for S {
    const BYTES: usize = S::u8s::LEN;
    type Of<C: Real> = Portable<S, C>;

    #[inline(always)]
    fn splat<C: Real>(self, value: C) -> Portable<S, C> {
        Portable(vector::splat(self, value))
    }

    #[inline(always)]
    unsafe fn load<C: Real>(self, from: *const C) -> Portable<S, C> {
        // SAFETY: the caller upholds the contract.
        Portable(unsafe { vector::load(self, from) })
    }
}

impl<S: Simd, C: Real> Register<C> for Portable<S, C> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0))
    }

    #[inline(always)]
    fn sum(self) -> C {
        self.0.reduce_sum()
    }

    #[inline(always)]
    fn even_lanes(self, next: Self) -> Self {
        Self(self.0.unzip_low(next.0))
    }

    #[inline(always)]
    fn bit_and(self, other: Self) -> Self {
        const { assert!(size_of::<Self>() == size_of::<S::u8s>()) };
        // SAFETY: both are vectors of one width and level, for which any bits are valid.
        unsafe { transmute_copy(&(transmute_copy::<Self, S::u8s>(&self) & transmute_copy::<Self, S::u8s>(&other))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut C) {
        // SAFETY: the caller upholds the contract.
        unsafe { vector::store::<S, C>(self.0, to) }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512F;

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use super::{Real, Register, Registers};
    use std::arch::x86_64::*;

    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Avx512F(());

    impl Avx512F {
        pub(crate) fn detect() -> Option<Self> {
            is_x86_feature_detected!("avx512f").then_some(Self(()))
        }

        #[inline(always)]
        pub(crate) fn vectorize<T>(self, run: impl FnOnce() -> T) -> T {
            #[target_feature(enable = "avx512f")]
            fn with_avx512f<T>(run: impl FnOnce() -> T) -> T {
                run()
            }
            // SAFETY: `self` proves the feature.
            unsafe { with_avx512f(run) }
        }
    }

    /// The bits of 16 `f32` or of 8 `f64`. Only an [`Avx512F`] makes one, so it proves the feature too.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub(crate) struct Zmm<C>(__m512, std::marker::PhantomData<C>);

    /// Applies the intrinsic for `f32` or the one for `f64`.
    macro_rules! either {
        ($single:ident, $double:ident: $($x:ident),*) => {
            // SAFETY: an operand proves the feature.
            Self(unsafe {
                if size_of::<C>() == 4 { $single($($x.0),*) } else { _mm512_castpd_ps($double($(_mm512_castps_pd($x.0)),*)) }
            }, std::marker::PhantomData)
        };
    }

    impl Registers for Avx512F {
        const BYTES: usize = 64;
        type Of<C: Real> = Zmm<C>;

        #[inline(always)]
        fn splat<C: Real>(self, value: C) -> Zmm<C> {
            // SAFETY: `self` proves the feature.
            let bits = unsafe {
                if size_of::<C>() == 4 {
                    _mm512_set1_ps(value.cast())
                } else {
                    _mm512_castpd_ps(_mm512_set1_pd(value.cast()))
                }
            };
            Zmm(bits, std::marker::PhantomData)
        }

        #[inline(always)]
        unsafe fn load<C: Real>(self, from: *const C) -> Zmm<C> {
            // SAFETY: the caller upholds the contract.
            unsafe { from.cast::<Zmm<C>>().read_unaligned() }
        }
    }

    impl<C: Real> Register<C> for Zmm<C> {
        #[inline(always)]
        fn add(self, other: Self) -> Self {
            either!(_mm512_add_ps, _mm512_add_pd: self, other)
        }

        #[inline(always)]
        fn mul(self, other: Self) -> Self {
            either!(_mm512_mul_ps, _mm512_mul_pd: self, other)
        }

        #[inline(always)]
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            either!(_mm512_fmadd_ps, _mm512_fmadd_pd: self, factor, addend)
        }

        #[inline(always)]
        fn sum(self) -> C {
            // SAFETY: `self` proves the feature.
            C::from_f64(unsafe {
                if size_of::<C>() == 4 {
                    _mm512_reduce_add_ps(self.0).into()
                } else {
                    _mm512_reduce_add_pd(_mm512_castps_pd(self.0))
                }
            })
        }

        #[inline(always)]
        fn even_lanes(self, next: Self) -> Self {
            // SAFETY: `self` proves the feature.
            let bits = unsafe {
                let picks = match size_of::<C>() {
                    4 => _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30),
                    _ => _mm512_setr_epi32(0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29),
                };
                _mm512_permutex2var_ps(self.0, picks, next.0)
            };
            Self(bits, std::marker::PhantomData)
        }

        #[inline(always)]
        fn bit_and(self, other: Self) -> Self {
            // SAFETY: `self` proves the feature.
            let bits = unsafe {
                _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0)))
            };
            Self(bits, std::marker::PhantomData)
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut C) {
            // SAFETY: the caller upholds the contract.
            unsafe { to.cast::<Self>().write_unaligned(self) }
        }
    }
}

/// How a weight is stored. It is widened in registers, so that only its own bytes cross the memory.
pub(crate) trait Stored: Copy {
    type Wide: Real;
    fn widen(self) -> Self::Wide;

    /// # Safety
    /// As many elements as the vector has are readable at `from`.
    #[inline(always)]
    unsafe fn load<R: Registers>(registers: R, from: *const Self) -> R::Of<Self::Wide> {
        // SAFETY: the caller upholds the contract.
        unsafe { widen_each(registers, from) }
    }
}

/// # Safety
/// As for [`Stored::load`].
#[inline(always)]
unsafe fn widen_each<R: Registers, W: Stored>(registers: R, from: *const W) -> R::Of<W::Wide> {
    let mut lanes = [W::Wide::ZERO; LANES];
    // SAFETY: the caller upholds the contract, and no vector has more lanes than the array.
    unsafe {
        (0..R::Of::<W::Wide>::LEN).for_each(|lane| lanes[lane] = from.add(lane).read().widen());
        registers.load(lanes.as_ptr())
    }
}

macro_rules! as_they_are {
    ($($C:ty)*) => {$(
        impl Stored for $C {
            type Wide = Self;
            #[inline(always)]
            fn widen(self) -> Self {
                self
            }
            #[inline(always)]
            unsafe fn load<R: Registers>(registers: R, from: *const Self) -> R::Of<Self> {
                // SAFETY: the caller upholds the contract.
                unsafe { registers.load(from) }
            }
        }
    )*};
}
as_they_are!(f32 f64);

/// Each row is a type, how one element widens, and how a vector does with AVX2 and with AVX-512.
macro_rules! narrow {
    ($($Stored:ty: |$x:ident| $one:expr, |$from:ident| $avx2:expr, $avx512:expr;)*) => {$(
        impl Stored for $Stored {
            type Wide = f32;
            #[inline(always)]
            fn widen(self) -> f32 {
                let $x = self;
                $one
            }

            #[cfg(target_arch = "x86_64")]
            #[inline(always)]
            unsafe fn load<R: Registers>(registers: R, $from: *const Self) -> R::Of<f32> {
                use std::arch::x86_64::*;
                // SAFETY: a vector this wide proves its level, and AVX2 comes with F16C. Each arm reads its lanes.
                unsafe {
                    match R::BYTES {
                        32 => registers.load(std::ptr::from_ref(&$avx2).cast::<f32>()),
                        64 => registers.load(std::ptr::from_ref(&$avx512).cast::<f32>()),
                        _ => widen_each(registers, $from),
                    }
                }
            }
        }
    )*};
}
narrow! {
    bf16: |x| f32::from_bits(u32::from(x.to_bits()) << 16), |from|
        _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))),
        _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())));
    f16: |x| x.to_f32(), |from|
        _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
        _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
    i8: |x| x.into(), |from|
        _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))),
        _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())));
}
