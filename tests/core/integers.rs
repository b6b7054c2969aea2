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

#[test]
fn they_sort_divide_and_mask_at_their_own_width() {
    let dev = Cpu::default();
    assert_eq!(dev.tensor([u32::MAX, 7]).sort(At::<0>, shapewise::ops::Order::Ascending).array(), [7, u32::MAX]);
    assert_eq!(
        (dev.tensor([i8::MIN, -7]).floor_div(-1).array(), (dev.tensor([-7i16]) % 3).array()),
        ([i8::MIN, 7], [2])
    );
    assert_eq!((!dev.tensor([1u16]) & dev.tensor([-1i8])).array(), [65_534i32]);
}

#[test]
fn they_come_back_from_every_file_format() {
    use shapewise::io::NamedTensors;
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    macro_rules! check {
        ($($E:ty)*) => {$(
            let (x, mut named) = (dev.tensor([<$E>::MIN, 1, <$E>::MAX]), NamedTensors::new());
            named.insert("x", &x);
            x.save_npy(path("x.npy")).unwrap();
            named.save_npz(path("x.npz")).unwrap();
            named.save_safetensors(path("x.safetensors")).unwrap();
            assert_eq!(Tensor::<Rank1<3>, $E>::load_npy(&dev, path("x.npy")).unwrap(), x);
            for loaded in [NamedTensors::load_npz(&dev, path("x.npz")), NamedTensors::load_safetensors(&dev, path("x.safetensors"))] {
                assert_eq!(loaded.unwrap().get::<Rank1<3>, $E>("x").unwrap(), x);
            }
        )*};
    }
    check!(i8 i16 u16 u32);
}
