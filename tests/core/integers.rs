//! The integer types that compute in a wider one: `i8`, `i16`, `u16` and `u32`.
use shapewise::prelude::*;

#[test]
fn they_wrap_at_their_own_width_and_sum_in_i64() {
    let dev = Cpu::default();
    macro_rules! check {
        ($($E:ty)*) => {$(
            let ends = dev.tensor([<$E>::MIN, <$E>::MAX, <$E>::MAX]);
            assert_eq!((&ends + 1).array(), ends.array().map(|x| x.wrapping_add(1)));
            assert_eq!((&ends * &ends).array(), ends.array().map(|x| x.wrapping_mul(x)));
            assert_eq!(ends.sum().item(), i64::from(<$E>::MIN) + 2 * i64::from(<$E>::MAX));
            assert_eq!((ends.max().item(), ends.argmax_axis::<0>().item()), (<$E>::MAX, 1));
            assert_eq!(ends.dot(&ends).item(), ends.array().iter().fold(0, |sum: $E, x| sum.wrapping_add(x.wrapping_mul(*x))));
            assert_eq!(dev.tensor([-1e20, 7.9, 1e20]).to_dtype::<$E>().array(), [<$E>::MIN, 7, <$E>::MAX]);
        )*};
    }
    check!(i8 i16 u16 u32);
}

#[test]
fn a_mixed_result_is_the_narrowest_that_holds_both() {
    let dev = Cpu::default();
    assert_eq!((dev.tensor(i8::MIN) + dev.tensor(u8::MAX)).item(), 127i16);
    assert_eq!((dev.tensor(-1i8) * dev.tensor(u16::MAX)).item(), -65_535i32);
    assert_eq!((dev.tensor(-1i32) * dev.tensor(u32::MAX)).item(), -4_294_967_295i64);
    assert_eq!((dev.tensor(1u8) + dev.tensor(300u16)).item(), 301u16);
    assert!(dev.tensor(-1i32).less(dev.tensor(u32::MAX)).item());
}
