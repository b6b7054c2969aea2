//! Complex tensors against `num-complex`, their files, and the inverses of the transforms.
use crate::{assert_near, message, normal};
use shapewise::complex::{Complex, ComplexTensor, StftOptions};
use shapewise::prelude::*;
use std::fs;

#[test]
fn arithmetic_is_that_of_complex_numbers() {
    let (dev, a, b) = (Cpu::default(), Complex::new(1.5f64, -2.0), Complex::new(-0.5, 3.0));
    let [z, w] = [a, b].map(|number| ComplexTensor::from_slice(&dev, &[number], ()));
    let real = dev.tensor(4.0);
    macro_rules! forms {
        ($($op:tt)*) => {[$(
            (concat!("z ", stringify!($op), " w"), &z $op &w, a $op b),
            (concat!("z ", stringify!($op), " real tensor"), &z $op &real, a $op 4.0),
            (concat!("z ", stringify!($op), " f64"), &z $op 4.0, a $op 4.0),
            (concat!("z ", stringify!($op), " number"), &z $op b, a $op b),
            (concat!("f64 ", stringify!($op), " z"), 4.0 $op &z, 4.0 $op a),
            (concat!("number ", stringify!($op), " z"), b $op &z, b $op a),
        )*]};
    }
    let others = [("neg", -&z, -a), ("conj", z.conj(), a.conj()), ("exp", z.exp(), a.exp()), ("sum", z.sum(), a)];
    for (case, got, want) in forms!(+ - * /).into_iter().chain(others) {
        assert!((got.item() - want).norm() < 1e-14, "{case}: {got:?} is not {want}");
    }
    let row = ComplexTensor::from_slice(&dev, &[a, b], (2,));
    assert_eq!((&z + dev.tensor([1.0, 2.0])).to_vec(), [a + 1.0, a + 2.0]);
    assert_eq!(row.sum().item(), a + b);
    assert!(message(ComplexTensor::try_from_slice(&dev, &[a], (2,))).starts_with("from_slice"));
}

#[test]
fn arithmetic_keeps_its_limits_and_overflows_only_with_its_result() {
    const INF: f32 = f32::INFINITY;
    type Op = fn(&ComplexTensor<()>, &ComplexTensor<()>) -> ComplexTensor<()>;
    let (mul, div, exp): (Op, Op, Op) = (|z, w| z * w, |z, w| z / w, |z, _| z.exp());
    let tiny = f32::from_bits(1);
    let cases = [
        ("over an infinity", div, [1.0, 0.0], [INF, 0.0], [0.0, 0.0]),
        ("over two infinities", div, [3e38, -3e38], [-INF, INF], [0.0, 0.0]),
        ("an infinity over a real", div, [INF, 0.0], [2.0, 0.0], [INF, 0.0]),
        ("an infinity over i", div, [INF, 6.0], [0.0, 2.0], [3.0, -INF]),
        ("over zero", div, [1.0, -2.0], [0.0, 0.0], [INF, -INF]),
        ("a large dividend", div, [2e38, 2e38], [4.0, 4.0], [5e37, 0.0]),
        ("both large", div, [3e38, 3e38], [3e38, -3e38], [0.0, 1.0]),
        ("both subnormal", div, [tiny, 3.0 * tiny], [2.0 * tiny, tiny], [1.0, 1.0]),
        ("an infinity times a real", mul, [INF, 0.0], [2.0, 0.0], [INF, 0.0]),
        ("an infinity times i", mul, [INF, 1.0], [0.0, 1.0], [-1.0, INF]),
        ("a product that cancels", mul, [2e19, 0.8e19], [2e19, 0.8e19], [3.36e38, 3.2e38]),
        ("one part overflows", mul, [2e19, 2e19], [2e19, 2e19], [0.0, INF]),
        ("exp of an infinity", exp, [INF, 0.0], [0.0; 2], [INF, 0.0]),
        ("exp that overflows", exp, [500.0, 0.0], [0.0; 2], [INF, 0.0]),
        ("exp of minus infinity", exp, [-INF, INF], [0.0; 2], [0.0, 0.0]),
        ("exp with a tiny angle", exp, [180.0, tiny], [0.0; 2], [INF, (180f64.exp() * f64::from(tiny)) as f32]),
    ];
    let number = |[re, im]: [f32; 2]| ComplexTensor::from_slice(&Cpu::default(), &[Complex::new(re, im)], ());
    for (case, op, z, w, want) in cases {
        let got = op(&number(z), &number(w)).item();
        let is_near = |(got, want): (f32, f32)| got == want || (got / want - 1.0).abs() < 2e-6;
        assert!([got.re, got.im].into_iter().zip(want).all(is_near), "{case}: {got} is not {want:?}");
    }
    assert_eq!((1.0 / number([INF, 0.0])).item(), Complex::ZERO);
    for undefined in [number([INF, 0.0]) * number([0.0; 2]), number([INF, 0.0]) / number([INF, 0.0])] {
        assert!(undefined.item().is_nan());
    }
    let z = number([2e38, 2e38]).traced();
    assert_eq!((&z / Complex::new(4.0, 4.0)).re().backward().get(z.re()).item(), 0.125);
}

/// `np.save` wrote the files, from `(np.arange(6) + 1j * (np.arange(6) * -0.5 - 1)).reshape(2, 3)`.
#[test]
fn npy_files_are_those_of_numpy() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let (own, numpy) = (folder.path().join("z.npy"), |name: &str| format!("tests/numerics/data/{name}.npy"));
    let want: Vec<_> = (0..6).map(|i| Complex::new(f64::from(i), f64::from(i) * -0.5 - 1.0)).collect();
    for name in ["complex128", "big_endian_fortran"] {
        let z = ComplexTensor::<Rank2<2, 3>, f64>::load_npy(&dev, numpy(name)).unwrap();
        assert_eq!(z.to_vec(), want, "{name}");
        z.save_npy(&own).unwrap();
        assert_eq!(fs::read(&own).unwrap(), fs::read(numpy("complex128")).unwrap(), "{name}");
    }
    let narrow = ComplexTensor::<DynShape>::load_npy(&dev, numpy("complex64")).unwrap();
    assert_eq!(narrow.map_parts(|part| part.to_dtype::<f64>()).to_vec(), want);
    narrow.save_npy(&own).unwrap();
    let bytes = fs::read(numpy("complex64")).unwrap();
    assert_eq!(fs::read(&own).unwrap(), bytes);

    assert!(message(ComplexTensor::<DynShape, f64>::load_npy(&dev, &own)).contains("f32, not f64"));
    assert!(message(ComplexTensor::<Rank1<6>>::load_npy(&dev, &own)).contains("[2, 3]"));
    assert!(message(Tensor::<DynShape>::load_npy(&dev, &own)).contains("ComplexTensor::load_npy"));
    assert!(message(narrow.map_parts(|part| part.to_dtype::<f16>()).save_npy(&own)).contains("no complex f16"));
    narrow.re().save_npy(&own).unwrap();
    assert!(message(ComplexTensor::<DynShape>::load_npy(&dev, &own)).contains("not complex"));
    fs::write(&own, &bytes[..bytes.len() - 4]).unwrap();
    assert!(matches!(ComplexTensor::<DynShape>::load_npy(&dev, &own).unwrap_err().cause(), Error::Format { .. }));
}

#[test]
fn the_length_of_a_real_transform_is_in_its_type() {
    let dev = Cpu::seeded(1);
    let (odd, long) = (dev.normal::<Rank2<7, 2>, f64>(), dev.normal::<Rank1<4096>, f64>());
    let few: ComplexTensor<Rank2<4, 2>, f64> = odd.rfft(At::<0>);
    let many: ComplexTensor<Rank1<2049>, f64> = long.rfft(At::<0>);
    assert_near(&few.irfft(At::<0>, Const::<7>), &odd, "odd");
    assert_near(&many.irfft(At::<0>, Const::<4096>), &long, "long");
    assert!(message(few.try_irfft(At::<0>, 8)).contains("a real signal of 8 has 5 bins"));
}

#[test]
fn transforms_stay_right_past_the_number_of_kept_plans() {
    let dev = Cpu::seeded(2);
    for len in (1..=70).chain([1]) {
        let x = normal(&dev, &[len]);
        assert_near(&x.rfft_along(0, None).irfft_along(0, Some(len)), &x, &format!("length {len}"));
    }
}

#[test]
fn istft_undoes_stft() {
    let dev = Cpu::seeded(3);
    let hann =
        |len: usize| dev.tensor_from_fn((len,), |[i]| (i as f64 * std::f64::consts::PI / len as f64).sin().powi(2));
    let signal = normal(&dev, &[2, 41]);
    let cases = [
        ("even", hann(8), StftOptions::new(2)),
        ("odd", hann(9), StftOptions::new(4)),
        ("not centered", hann(5) + 0.5, StftOptions::new(3).center(false)),
    ];
    for (case, window, options) in cases {
        assert_near(&signal.stft(&window, options).istft(&window, options, 41), &signal, case);
    }
    // The window starts with 0, so no frame holds the first sample.
    let (from_the_start, mut kept) = (StftOptions::new(3).center(false), signal.to_vec());
    (kept[0], kept[41]) = (0.0, 0.0);
    for scale in [1.0, 1e-200, 1e200] {
        let window = hann(8) * scale;
        let back = signal.stft(&window, from_the_start).istft(&window, from_the_start, 41);
        assert_near(&back, &dev.tensor_from_vec(kept.clone(), (2, 41)), "a window that starts with 0");
    }
    let (long, options) = (normal(&dev, &[4096]), StftOptions::new(1024).center(false));
    let back = long.stft(&hann(4096), options).istft(&hann(4096), options, 4096) - &long;
    assert!(back.to_vec()[1..].iter().all(|error| error.abs() < 1e-8), "the faint ends of a long window");
    let gapped = StftOptions::new(8);
    assert!(message(signal.stft(&hann(8), gapped).try_istft(&hann(8), gapped, 41)).contains("0 at sample 4"));
    assert!(message(signal.try_stft(&hann(8), StftOptions::new(0))).contains("the hop is 0"));
    assert!(message(signal.try_stft(&hann(0), gapped)).contains("must fill a window"));
}
