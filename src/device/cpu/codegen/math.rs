//! The primitives of a formula as vector instructions.
//!
//! Each function follows the one of the same name in [`simd::math`](crate::device::cpu::simd::math) step by step, with
//! the same tables, and the test `every_function_has_the_bits_of_its_kernel` holds the two together. Where that one
//! branches, this one takes the general path, or calls the built kernel for the rare lanes.
use super::Isa;
use super::ir::{Binary, Compare, Op, Rounding, Vector};
use crate::device::cpu::simd::math::Tables;
use crate::kernel::Prim;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, LOG10_E, PI, SQRT_2};

/// `prim` of `args`, in the first `lanes` at least. `None` if only its built kernel computes it.
pub(super) fn inline<'b>(prim: Prim, [x, y, z]: [Vector<'b>; 3], lanes: usize) -> Option<Vector<'b>> {
    let (zero, one) = (x.of(0.0), x.of(1.0));
    Some(match prim {
        Prim::Neg => -x,
        Prim::Abs => x.abs(),
        Prim::Sqrt => x.unary(Op::Sqrt),
        Prim::Floor => x.unary(Op::Round(Rounding::Down)),
        Prim::Ceil => x.unary(Op::Round(Rounding::Up)),
        Prim::Round => x.unary(Op::Round(Rounding::Nearest)),
        Prim::Exp => exp(x),
        Prim::Exp2 => exp2(x),
        Prim::Expm1 => expm1(x),
        Prim::Ln | Prim::Log2 | Prim::Log10 => log(x, prim),
        Prim::Ln1p => ln_1p(x),
        Prim::Sin | Prim::Cos => shifted_sine(x, prim, lanes),
        Prim::Tanh => tanh(x),
        Prim::Sigmoid => sigmoid(x),
        Prim::Erf => erf(x),
        Prim::Erfc => erfc(x),
        #[cfg(target_arch = "x86_64")]
        Prim::NormalCdf | Prim::Gelu if x.builder.target.isa == Isa::Avx512 && !x.builder.target.is_double() => {
            return normal_by_pieces(x, prim, lanes);
        }
        Prim::NormalCdf => normal_cdf(x),
        Prim::Gelu => x.binary(Binary::Max, x.of(-40.0)) * normal_cdf(x),
        Prim::Add => x + y,
        Prim::Sub => x - y,
        Prim::Mul => x * y,
        Prim::Div => x / y,
        Prim::Atan2 => atan2(x, y),
        Prim::Hypot => hypot(x, y),
        Prim::Maximum => x.equal(x).select(x.binary(Binary::Max, y), x),
        Prim::Minimum => x.equal(x).select(x.binary(Binary::Min, y), x),
        Prim::Equal => x.equal(y).select(one, zero),
        Prim::NotEqual => x.equal(y).select(zero, one),
        Prim::Less => x.less(y).select(one, zero),
        Prim::LessEqual => x.less_equal(y).select(one, zero),
        Prim::Choose => match x.op() {
            Op::Select(compare) if [x.arg(2).value, x.arg(3).value] == [one.value, zero.value] => {
                x.arg(0).compare(compare, x.arg(1)).select(y, z)
            }
            _ => x.equal(zero).select(z, y),
        },
        Prim::Pow if y.value == one.value => x,
        Prim::Pow if y.value == x.of(2.0).value => x * x,
        Prim::Pow if y.value == x.of(3.0).value => x * x * x,
        Prim::Pow | Prim::Rem | Prim::FloorDiv | Prim::BitAnd | Prim::BitOr | Prim::BitXor => return None,
    })
}

/// The coefficients of a table of [`Tables`], for the type of `$x`.
macro_rules! table {
    ($x:expr, $name:ident) => {
        &$x.table(f32::$name, f64::$name)
    };
}

impl Vector<'_> {
    fn table(self, for_f32: &[f32], for_f64: &[f64]) -> Vec<f64> {
        if self.builder.target.is_double() { for_f64.to_vec() } else { for_f32.iter().map(|&x| x.into()).collect() }
    }

    fn pick(self, for_f32: f64, for_f64: f64) -> f64 {
        if self.builder.target.is_double() { for_f64 } else { for_f32 }
    }

    fn fraction_bits(self) -> u8 {
        self.pick(23.0, 52.0) as u8
    }

    fn bias(self) -> f64 {
        self.pick(127.0, 1023.0)
    }

    fn rounder(self) -> f64 {
        (3u64 << (self.fraction_bits() - 1)) as f64
    }

    fn polynomial(self, coefficients: &[f64]) -> Self {
        coefficients[1..].iter().fold(self.of(coefficients[0]), |sum, &next| sum.mul_add(self, self.of(next)))
    }

    fn polynomial_by_pairs(self, coefficients: &[f64]) -> Self {
        let (head, pairs) = coefficients.split_at(2 - coefficients.len() % 2);
        pairs.chunks_exact(2).fold(self.polynomial(head), |sum, pair| sum.mul_add(self * self, self.polynomial(pair)))
    }

    fn minus_multiple(self, n: Self, parts: &[f64]) -> Self {
        parts.iter().fold(self, |rest, &part| n.mul_add(self.of(-part), rest))
    }

    fn power_of_two(self) -> Self {
        if self.builder.target.isa == Isa::Avx512 {
            return self.of(1.0).binary(Binary::Scale, self);
        }
        (self + self.of(self.rounder() + self.bias())).unary(Op::ShiftLeft(self.fraction_bits()))
    }

    /// `self * 2^n` by two factors, since `2^n` may be out of range. The low bits of `biased` hold `n` plus twice the bias.
    fn scaled(self, biased: Self) -> Self {
        let (half, to_exponent) = (biased.unary(Op::ShiftRight(1)), Op::ShiftLeft(self.fraction_bits()));
        self * half.unary(to_exponent) * biased.binary(Binary::SubBits, half).unary(to_exponent)
    }

    /// These two keep NaN.
    fn at_least(self, low: f64) -> Self {
        self.of(low).binary(Binary::Max, self)
    }

    fn at_most(self, high: f64) -> Self {
        self.of(high).binary(Binary::Min, self)
    }

    /// `self` if `a <= b` in the first `lanes`, and otherwise the built kernel's result for `x`.
    fn or_built_kernel(self, [a, b]: [Self; 2], lanes: usize, prim: Prim, x: Self) -> Self {
        let callee = self.builder.callee(prim, 0);
        self.builder.apply(Op::CallUnless { callee, lanes: lanes as u8 }, &[self, x, a, b])
    }
}

fn split(x: Vector) -> (Vector, Vector) {
    let n = x.mul_add(x.of(LOG2_E), x.of(x.rounder())) - x.of(x.rounder());
    (n, small_expm1(x.minus_multiple(n, table!(x, LN_2_PARTS))))
}

fn small_expm1(r: Vector) -> Vector {
    (r * r).mul_add(r.polynomial(table!(r, EXP)), r)
}

fn exp(x: Vector) -> Vector {
    let (vanishes, highest) = (x.less(x.of(x.pick(-104.0, -746.0))), x.pick(89.0, 710.0));
    if x.builder.target.isa == Isa::Avx512 {
        let (n, m) = split(vanishes.select(x.of(0.0), x).at_most(highest));
        return vanishes.select(x.of(0.0), (m + x.of(1.0)).binary(Binary::Scale, n));
    }
    // A lane that vanishes gets the exponent whose two factors have no bit set, so that no product underflows.
    let x = vanishes.select(x.of(-2.0 * x.bias() * LN_2), x.at_most(highest));
    let rounder = x.of(x.rounder() + 2.0 * x.bias());
    let biased = x.mul_add(x.of(LOG2_E), rounder);
    (small_expm1(x.minus_multiple(biased - rounder, table!(x, LN_2_PARTS))) + x.of(1.0)).scaled(biased)
}

fn exp2(x: Vector) -> Vector {
    let x = x.at_least(x.pick(-160.0, -1100.0)).at_most(x.pick(129.0, 1025.0));
    let rounder = x.of(x.rounder() + 2.0 * x.bias());
    (small_expm1((x - ((x + rounder) - rounder)) * x.of(LN_2)) + x.of(1.0)).scaled(x + rounder)
}

fn expm1(x: Vector) -> Vector {
    let (n, m) = split(x.at_least(-40.0).at_most(x.pick(89.0, 710.0)));
    let half = (n - x.of(1.0)).power_of_two();
    x.abs().less(x.of(1e-18)).select(x, m.mul_add(half, half - x.of(0.5)) * x.of(2.0))
}

fn tanh(x: Vector) -> Vector {
    let (n, m) = split((x.abs() + x.abs()).at_most(40.0));
    let scale = n.power_of_two();
    let grown = m.mul_add(scale, scale - x.of(1.0));
    // The quotient is not negative, so its sign needs no clearing.
    (grown / (grown + x.of(2.0))) | (x & x.of(-0.0))
}

fn sigmoid(x: Vector) -> Vector {
    let small = exp(x | x.of(-0.0));
    x.less(x.of(0.0)).select(small, x.of(1.0)) / (small + x.of(1.0))
}

fn erf(x: Vector) -> Vector {
    let (size, one) = (x.abs().at_most(x.pick(4.0, 6.0)), x.of(1.0));
    let near = size.mul_add((size * size).polynomial(table!(x, ERF_NEAR)), size);
    let (n, m) = split((size - one).polynomial(table!(x, ERF_FAR)));
    one.less_equal(size).select(one - (m + one) * n.power_of_two(), near).copysign(x)
}

fn normal_cdf(x: Vector) -> Vector {
    let size = x.at_least(x.pick(-14.5, -38.7)).at_most(9.0).abs();
    let tail = normal_tail(size, size, 0.5, 1.0);
    x.less(x.of(0.0)).select(tail, x.of(1.0) - tail)
}

fn erfc(x: Vector) -> Vector {
    let size = x.at_least(-6.5).at_most(x.pick(10.25, 27.36)).abs();
    let tail = normal_tail(size * x.of(SQRT_2), size, 1.0, 2.0);
    x.less(x.of(0.0)).select(x.of(2.0) - tail, tail)
}

fn normal_tail<'b>(size: Vector<'b>, x: Vector<'b>, factor: f64, times: f64) -> Vector<'b> {
    let (scaled, rounder) = (x * x.of(-factor), x.of(x.rounder() + x.bias() + 64.0));
    let biased = (scaled * x).mul_add(x.of(LOG2_E), rounder);
    let (n, parts) = (biased - rounder, table!(x, LN_2_PARTS));
    let reduced = if x.builder.target.isa != Isa::Neon {
        scaled.mul_add(x, n * x.of(-parts[0])).minus_multiple(n, &parts[1..])
    } else {
        let to_128ths = x.of(x.rounder() / 128.0);
        let head = (x + to_128ths) - to_128ths;
        (head * head * x.of(-factor)).minus_multiple(n, parts) + (head - x) * (head + x) * x.of(factor)
    };
    let (m, power) = (small_expm1(reduced), biased.unary(Op::ShiftLeft(x.fraction_bits())));
    let inverse = x.of(1.0) / (size + x.of(4.0));
    let ratio = size.mul_add(inverse + inverse, x.of(-1.0)).polynomial_by_pairs(table!(x, NORMAL_TAIL)) * inverse;
    ratio.mul_add(m, ratio) * power * x.of(times / (1u128 << 64) as f64)
}

/// It follows `normal` in [`simd::avx512`](crate::device::cpu::simd::avx512), whose lookups need the widest vectors.
#[cfg(target_arch = "x86_64")]
fn normal_by_pieces(x: Vector, prim: Prim, lanes: usize) -> Option<Vector> {
    use crate::device::cpu::simd::avx512::LAST;
    use crate::device::cpu::simd::math::NORMAL_PIECES;
    if x.builder.target.bytes < 64 {
        return None;
    }
    let (rounder, last) = (x.of(f64::from(3 << 20)), f64::from(LAST));
    let size = x.abs().binary(Binary::Min, x.of(last));
    let piece = size + rounder;
    let distance = size - (piece - rounder);
    let coefficients = NORMAL_PIECES.iter().map(|row| {
        let [low, high] = [&row[..16], &row[16..]].map(|half| x.builder.constant_bytes(bytemuck::cast_slice(half)));
        x.builder.apply(Op::Lookup, &[piece, low, high])
    });
    let tail = coefficients.reduce(|tail, coefficient| tail.mul_add(distance, coefficient))?;
    let below = x.of(0.0).less(x).select(x.of(1.0) - tail, tail);
    Some(if prim == Prim::Gelu { x * below } else { below }.or_built_kernel([x.of(-last), x], lanes, prim, x))
}

/// `prim` names the base.
fn log(x: Vector, prim: Prim) -> Vector {
    let (zero, builder) = (x.of(0.0), x.builder);
    let is_normal = x.of(x.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)).less_equal(x);
    let (shift, normal) = (is_normal.select(zero, x.of(60.0)), is_normal.select(x, x * x.of((1u64 << 60) as f64)));

    let (one, bits) = (x.of(1.0), x.fraction_bits());
    let to_boundary = builder.constant_bits(builder.bits_of(1.0) - builder.bits_of(FRAC_1_SQRT_2));
    let biased = normal.binary(Binary::AddBits, to_boundary).unary(Op::ShiftRight(bits));
    let f = normal.binary(Binary::AddBits, one).binary(Binary::SubBits, biased.unary(Op::ShiftLeft(bits))) - one;
    let n = (biased | x.of(x.rounder())) - x.of(x.rounder() + x.bias()) - shift;
    let s = f / (f + x.of(2.0));
    let z = s * s;
    let correction = s * z.mul_add(z.polynomial(table!(x, LN)), -f);
    let parts = table!(x, LN_2_PARTS);
    let y = match prim {
        Prim::Log2 => (f + correction).mul_add(x.of(LOG2_E), n),
        Prim::Log10 => {
            n * x.of(0.301025390625) + (f + correction).mul_add(x.of(LOG10_E), n * x.of(4.605038981195214e-6))
        }
        _ => n * x.of(parts[0]) + (f + (n * x.of(parts[1]) + correction)),
    };

    let y = x.less(x.of(f64::INFINITY)).select(y, x);
    x.less_equal(zero).select(x.equal(zero).select(x.of(f64::NEG_INFINITY), x.of(f64::NAN)), y)
}

fn ln_1p(x: Vector) -> Vector {
    let (one, sum) = (x.of(1.0), x + x.of(1.0));
    let correction = (x - (sum - one)) / sum;
    sum.equal(one).select(x, log(sum, Prim::Ln) + correction.equal(correction).select(correction, x.of(0.0)))
}

/// The sine or the cosine. The two of one argument share all but their last steps.
fn shifted_sine(x: Vector, prim: Prim, lanes: usize) -> Vector {
    let rounded = x.mul_add(x.of(FRAC_2_PI), x.of(x.rounder()));
    let r = x.minus_multiple(rounded - x.of(x.rounder()), table!(x, HALF_PI_PARTS));
    let z = r * r;
    let sine = (r * z).mul_add(z.polynomial(table!(x, SIN)), r);
    let cosine = z.mul_add(z.polynomial(table!(x, COS)), x.of(1.0));

    let quadrant = if prim == Prim::Cos { rounded + x.of(1.0) } else { rounded };
    let top = x.pick(31.0, 63.0) as u8;
    let swaps = quadrant.unary(Op::ShiftLeft(top));
    let sign = quadrant.unary(Op::ShiftLeft(top - 1)) & x.of(-0.0);
    let y = swaps.compare(Compare::SignBit, swaps).select(cosine, sine) ^ sign;
    let y = if prim == Prim::Sin { x.equal(x.of(0.0)).select(x, y) } else { y };
    y.or_built_kernel([x.abs(), x.of(x.pick(12e3, 16e5))], lanes, prim, x)
}

fn atan2<'b>(y: Vector<'b>, x: Vector<'b>) -> Vector<'b> {
    let (zero, one, is_steep) = (x.of(0.0), x.of(1.0), x.abs().less(y.abs()));
    let (short, long) = (is_steep.select(x, y).abs(), is_steep.select(y, x).abs());
    let slope = short.equal(long).select(long.equal(zero).select(zero, one), short / long);
    let is_far = x.of(SQRT_2 - 1.0).less(slope);
    let t = is_far.select((slope - one) / (slope + one), slope);
    let angle = (t * t * t).mul_add((t * t).polynomial(table!(x, ATAN)), t) + is_far.select(x.of(FRAC_PI_4), zero);
    let angle = is_steep.select(x.of(FRAC_PI_2) - angle, angle);
    x.compare(Compare::SignBit, x).select(x.of(PI) - angle, angle).copysign(y)
}

fn hypot<'b>(x: Vector<'b>, y: Vector<'b>) -> Vector<'b> {
    let (x, y, infinity) = (x.abs(), y.abs(), x.of(f64::INFINITY));
    let (longer, limit, shift) = (x.binary(Binary::Max, y), x.of(x.pick(40.0, 400.0)), x.pick(90.0, 700.0));
    let if_small = longer.less((-limit).power_of_two()).select(x.of(shift), x.of(0.0));
    let shift = limit.power_of_two().less(longer).select(x.of(-shift), if_small);
    let (a, b) = (x * shift.power_of_two(), y * shift.power_of_two());
    let length = a.mul_add(a, b * b).unary(Op::Sqrt) * (-shift).power_of_two();
    x.equal(infinity).select(infinity, y.equal(infinity).select(infinity, length))
}
