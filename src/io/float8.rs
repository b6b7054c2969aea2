//! The 8-bit float types of published checkpoints. `bf16` holds every value of each.
use half::bf16;

/// An 8-bit float type, named by the bits of its exponent and of its mantissa.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Float8 {
    /// It has no infinities, and NaN only where all seven bits are set.
    E4M3,
    /// The upper half of an `f16`.
    E5M2,
    /// The `Fnuz` types have no infinities, and their only NaN takes the place of -0.
    E4M3Fnuz,
    E5M2Fnuz,
    /// A power of two with no sign, which scales a block of narrower values.
    E8M0,
}

impl Float8 {
    fn value(self, byte: u8) -> f64 {
        let (sign, magnitude) = (if byte < 0x80 { 1.0 } else { -1.0 }, i32::from(byte & 0x7f));
        let (mantissa_bits, bias) = match self {
            Self::E4M3 if magnitude == 0x7f => return f64::NAN,
            Self::E4M3Fnuz | Self::E5M2Fnuz if byte == 0x80 => return f64::NAN,
            Self::E8M0 if byte == 0xff => return f64::NAN,
            Self::E8M0 => return 2f64.powi(i32::from(byte) - 127),
            Self::E5M2 => return half::f16::from_bits(u16::from(byte) << 8).into(),
            Self::E4M3 => (3, 7),
            Self::E4M3Fnuz => (3, 8),
            Self::E5M2Fnuz => (2, 16),
        };
        let (exponent, mantissa) = (magnitude >> mantissa_bits, magnitude % (1 << mantissa_bits));
        // A subnormal number has no leading 1, and the exponent of the least normal one.
        let significand = mantissa + (i32::from(exponent > 0) << mantissa_bits);
        sign * f64::from(significand) * 2f64.powi(exponent.max(1) - bias - mantissa_bits)
    }

    /// Fills `buffer` with `bf16` elements, from the 8-bit ones in its second half.
    pub(super) fn widen_in_place(self, buffer: &mut [u8]) {
        let table: [_; 256] = std::array::from_fn(|byte| bf16::from_f64(self.value(byte as u8)).to_ne_bytes());
        let len = buffer.len() / 2;
        for i in 0..len {
            [buffer[2 * i], buffer[2 * i + 1]] = table[usize::from(buffer[len + i])];
        }
    }
}
