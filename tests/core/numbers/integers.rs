//! An integer result is right, or an error. Expected values are Python's.
use super::{NAN, device};
use crate::Dev;

use shapewise::prelude::*;
use shapewise::transform::try_vmap;
use std::cmp::Ordering::{self, Equal, Greater, Less};

type Ints<E> = Tensor<Rank1<3>, E, Dev>;

#[track_caller]
fn assert_says<X: std::fmt::Debug>(case: &str, result: Result<X, Error>, part: &str) {
    let message = result.expect_err(case).to_string();
    assert!(message.contains(part), "{case}: {message:?} lacks {part:?}");
}

#[test]
fn a_divisor_of_zero_is_an_error_in_every_form() {
    let dev = device();
    macro_rules! check {
        ($($E:ty)*) => {$(
            let (x, divisors): (Ints<$E>, Ints<$E>) = (dev.tensor([7, 8, 9]), dev.tensor([2, 0, 4]));
            assert_says("by a scalar", x.try_floor_div(0), "floor_div: the divisor is 0");
            assert_says("remainder by a scalar", x.try_rem(0), "rem: the divisor is 0");
            assert_says("by a tensor", x.try_floor_div(&divisors), "the divisor is 0 at [1]");
            assert_says("remainder by a tensor", x.try_rem(&divisors), "the divisor is 0 at [1]");
        )*};
    }
    check!(u8 u16 u32 i8 i16 i32 i64);

    let (x, divisors): (Ints<i32>, Ints<i32>) = (dev.tensor([7, 8, 9]), dev.tensor([2, 0, 4]));
    assert_says("of a scalar", 7i64.try_rem(&divisors), "the divisor is 0");
    let mut target = x.clone();
    assert_says("in place", target.try_rem_assign(&divisors), "the divisor is 0");
    assert_says("into", x.try_rem_into(&divisors, &mut target), "the divisor is 0");
    assert_eq!(target, x);
    assert_says("vmap", try_vmap((&x, &divisors), |(x, divisor)| x % divisor), "the divisor is 0");

    let compiled = compile(|(x, divisors): (Ints<i32>, Ints<i32>)| x.floor_div(divisors - 1) + 1);
    assert_eq!(compiled.call((&x, &divisors)).array(), [8, -7, 4]);
    assert_says("a plan that has run", compiled.try_call((&x, &(divisors + 1))), "the divisor is 0 at [1]");
    assert_eq!(dev.tensor([7.0]).floor_div(0).array(), [f64::INFINITY]);
}

#[test]
fn a_power_that_is_a_fraction_is_an_error() {
    let dev = device();
    let (bases, exponents): (Ints<i32>, Ints<i32>) = (dev.tensor([1, -1, 2]), dev.tensor([-2, -3, 3]));
    assert_eq!(bases.pow(&exponents).array(), [1, -1, 8]);
    assert_says("a scalar exponent", bases.try_pow(-1), "the exponent is negative at [2]");
    assert_says("a scalar base", try_pow(2i64, &exponents), "the exponent is negative at [0]");
    assert_says("a base of 0", dev.tensor(0i32).try_pow(&exponents), "the exponent is negative");
}

#[test]
fn a_remainder_sees_every_digit() {
    let dev = device();
    assert_eq!((dev.tensor([1_700_000_001i32]) % 2.0).array(), [1.0]);
    assert_eq!((dev.tensor([1_700_000_007i64]) % dev.tensor([60.0f32])).array(), [27.0]);
    assert_eq!((1000i64 % dev.tensor([7u8])).array(), [6]);
    let odd = fuse(&dev.tensor([1_700_000_001i32]), |x| x.greater(1_700_000_000.5).choose(x % 2, 9));
    assert_eq!(odd.array(), [1.0]);
}

/// The six comparisons must all agree with `order`, which is `None` beside NaN.
macro_rules! assert_order {
    ($lhs:expr, $rhs:expr, $order:expr) => {{
        let (lhs, order): (_, Option<Ordering>) = ($lhs, $order);
        let got = [
            lhs.less($rhs),
            lhs.less_equal($rhs),
            lhs.equal($rhs),
            lhs.not_equal($rhs),
            lhs.greater_equal($rhs),
            lhs.greater($rhs),
        ];
        let [below, same, above] = [Less, Equal, Greater].map(|each| order == Some(each));
        assert_eq!(
            got.map(|mask| mask.item()),
            [below, below || same, same, !same, above || same, above],
            "{lhs} with {}",
            $rhs
        );
    }};
}

#[test]
fn an_integer_and_a_float_compare_exactly() {
    let (dev, two_to_53) = (device(), 2f64.powi(53));
    let cases = [
        (1_700_000_001, 1_700_000_000.5, Some(Greater)),
        (1_700_000_000, 1_700_000_000.5, Some(Less)),
        (-1_700_000_001, -1_700_000_000.5, Some(Less)),
        (16_777_217, 16_777_216.0, Some(Greater)),
        (16_777_217, 16_777_217.0, Some(Equal)),
        (0, 1e-60, Some(Less)),
        (0, -0.0, Some(Equal)),
        (i64::from(i32::MAX), 2_147_483_648.0, Some(Less)),
        ((1 << 53) + 1, two_to_53, Some(Greater)),
        (-(1 << 53) - 1, -two_to_53, Some(Less)),
        (i64::MAX, 2f64.powi(63), Some(Less)),
        (i64::MIN, -2f64.powi(63), Some(Equal)),
        (i64::MIN, f64::NEG_INFINITY, Some(Greater)),
        (0, NAN, None),
    ];
    for (integer, float, order) in cases {
        assert_order!(dev.tensor(integer), float, order);
        assert_order!(dev.tensor(integer), &dev.tensor(float), order);
        assert_order!(dev.tensor(float), integer, order.map(Ordering::reverse));
        assert_order!(dev.tensor(float), &dev.tensor(integer), order.map(Ordering::reverse));
        if let Ok(narrow) = i32::try_from(integer) {
            assert_order!(dev.tensor(narrow), float, order);
        }
    }
    assert_order!(dev.tensor(16_777_217i32), &dev.tensor(16_777_216f32), Some(Greater));
    assert_order!(dev.tensor(2049i16), &dev.tensor(f16::from_f32(2048.0)), Some(Greater));
    assert_order!(dev.tensor(bf16::from_f32(256.0)), 257, Some(Less));
    assert_order!(dev.tensor(f16::INFINITY), 100_000, Some(Greater));
    assert_order!(dev.tensor(255u8), 255.5, Some(Less));
    assert_order!(dev.tensor(0.1f32), 0.1, Some(Equal));
}
