//! `assert_close!` and `check_close` on dense tensors.
use shapewise::prelude::*;
use shapewise::testing::{CloseCheck, Difference, NotClose, ValueDifference, assert_close, check_close};

fn values(outcome: Result<(), NotClose>) -> ValueDifference {
    match outcome.unwrap_err().difference() {
        Difference::Values(values) => values.clone(),
        other => panic!("{other}"),
    }
}

#[test]
fn default_tolerances_follow_the_element_type() {
    fn limits<E: Dtype>() -> (f64, f64) {
        let [one, zero] = [1, 0].map(|x| Cpu::default().tensor([x]).to_dtype::<E>());
        let found = values(check_close(&one, &zero));
        (found.rtol, found.atol)
    }
    assert_eq!(limits::<f16>(), (1e-3, 1e-5));
    assert_eq!(limits::<bf16>(), (1.6e-2, 1e-5));
    assert_eq!(limits::<f32>(), (1.3e-6, 1e-5));
    assert_eq!(limits::<f64>(), (1e-7, 1e-7));
    assert_eq!([limits::<bool>(), limits::<u8>(), limits::<i32>(), limits::<i64>()], [(0.0, 0.0); 4]);
}

#[test]
fn one_pair_passes_or_fails() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let cases = [
        // (case, actual, expected, rtol, atol, equal_nan, passes)
        ("at the limit", 5.5, 4.0, 0.25, 0.5, false, true),
        ("past the limit", 5.6, 4.0, 0.25, 0.5, false, false),
        ("rtol scales the expected side", 1.0, 2.0, 0.6, 0.0, false, true),
        ("and not the actual one", 2.0, 1.0, 0.6, 0.0, false, false),
        ("zeros of both signs", -0.0, 0.0, 0.0, 0.0, false, true),
        ("equal infinities", inf, inf, 0.0, 0.0, false, true),
        ("opposite infinities", -inf, inf, 1.0, inf, false, false),
        ("finite against infinite", 1.0, inf, 1.0, 1.0, false, false),
        ("infinite rtol at zero", 1.0, 0.0, inf, 1.0, false, true),
        ("NaN", nan, nan, 1.0, 1.0, false, false),
        ("NaN when allowed", nan, nan, 0.0, 0.0, true, true),
        ("NaN against a number", nan, 1.0, 1.0, 1.0, true, false),
    ];
    let dev = Cpu::default();
    for (case, actual, expected, rtol, atol, equal_nan, passes) in cases {
        let check = CloseCheck::default().rtol(rtol).atol(atol).equal_nan(equal_nan);
        assert_eq!(check.run(&dev.tensor(actual), &dev.tensor(expected)).is_ok(), passes, "{case}");
    }
}

#[test]
fn a_failure_counts_and_locates_the_differences() {
    let dev = Cpu::default();
    let actual = dev.tensor([[1.0, 1.5], [104.0, 1e9 + 8.0]]).t();
    let failure = check_close(&actual, &dev.tensor([[1.0, 100.0], [1.0, 1e9]])).unwrap_err();
    assert_eq!(
        failure.to_string(),
        "the values differ in 2 of 4 elements (50.0%)\n\
         largest absolute difference: 4.0 at [0, 1], 104.0 against the expected 100.0; atol is 1e-7\n\
         largest relative difference: 0.5 at [1, 0], 1.5 against the expected 1.0; rtol is 1e-7"
    );
    let with_nan = values(check_close(&dev.tensor([9.0, -f32::NAN, 99.0]), &dev.tensor([1.0; 3])));
    assert_eq!((with_nan.differing, with_nan.absolute.index, with_nan.relative.index), (3, vec![1], vec![1]));
}

#[test]
fn large_integers_are_compared_exactly() {
    let dev = Cpu::default();
    assert_eq!(values(check_close(&dev.tensor(i64::MAX), &dev.tensor(i64::MAX - 1))).absolute.size, 1.0);
    assert_eq!(values(check_close(&dev.tensor(i64::MAX), &dev.tensor(i64::MIN))).absolute.size, 2f64.powi(64));
}

#[test]
fn shapes_never_broadcast_and_tolerances_must_make_sense() {
    let dev = Cpu::default();
    let (x, y) = (dev.tensor([1.0]), dev.tensor([1.0, 1.0]));
    assert_eq!(check_close(&x, &y).unwrap_err().to_string(), "the shapes differ: [1] against the expected [2]");
    let failure = CloseCheck::default().atol(-1.0).run(&x, &x).unwrap_err();
    assert_eq!(failure.to_string(), "assert_close: atol is -1; it must be 0 or more");
}

#[test]
fn the_macro_borrows_its_operands_and_panics_with_the_chosen_message() {
    let x = Cpu::default().tensor([1.0f32, 2.0]);
    assert_close!(&x, x.traced().to_dyn());
    assert_close!(x, &x + 0.25, rtol = 0.0, atol = 0.25,);
    let message = |run: &(dyn Fn() + std::panic::RefUnwindSafe)| {
        *std::panic::catch_unwind(run).unwrap_err().downcast::<String>().unwrap()
    };
    assert!(message(&|| assert_close!(x, -&x)).starts_with("the values differ in 2 of 2 elements"));
    assert_eq!(message(&|| assert_close!(x, -&x, message = format!("step {}", 3))), "step 3");
    let wrapped = message(&|| assert_close!(x, -&x, message_with = |why| format!("step 3: {why}")));
    assert!(wrapped.starts_with("step 3: the values differ"));
}
