//! Ranges whose step is rounded.
use super::*;

#[test]
fn a_rounded_step_does_not_reach_the_stop() {
    let dev = device();
    for parts in 1..200u16 {
        let (single, double) = (1.0 / f32::from(parts), 1.0 / f64::from(parts));
        let lengths = [
            dev.arange(0.0, 1.0, single).len(),
            dev.arange(0.0, -1.0, -single).len(),
            dev.arange(0.0, f32::from(parts) / 100.0, 0.01).len(),
            dev.arange(0.0, 1.0, double).len(),
            dev.arange(1.0, 1.0 + f64::from(parts) / 10.0, 0.1).len(),
        ];
        assert_eq!(lengths, [usize::from(parts); 5]);
    }
    assert_eq!(dev.arange(f16::ZERO, f16::ONE, f16::from_f32(0.1)).len(), 10);
    assert_eq!(dev.arange(0.0f32, 1.0001, 0.1).len(), 11);
}

#[test]
fn a_type_too_coarse_for_the_step_keeps_the_length_and_stays_short() {
    let coarse = device().arange(bf16::ZERO, bf16::from_f32(1000.0), bf16::ONE);
    assert_eq!((coarse.len(), coarse.max().item().to_f32()), (1000, 996.0));
    assert_eq!(device().arange(bf16::ZERO, bf16::from_f32(129.0), bf16::from_f32(4.0)).len(), 33);
}

#[test]
fn a_range_may_span_more_or_less_than_its_type_holds() {
    let (dev, half) = (device(), 2f64.powi(1023));
    assert_eq!(dev.arange(-1.5 * half, 1.75 * half, half).to_vec(), [-1.5, -0.5, 0.5, 1.5].map(|x| x * half));
    assert_eq!(dev.arange(0.0, 1e-300, 1e300).to_vec(), [0.0]);
}
