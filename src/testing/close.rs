//! Comparing results within a tolerance.
use super::not_close::{Difference, Gap, NotClose, ValueDifference};
use crate::autodiff::Because;
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Kind};
use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::shape::Shape;
use crate::tape::Tape;
use crate::tensor::{Tensor, example};

const OP: &str = "assert_close";

/// Panics unless `actual` is close to `expected`, and says how they differ. Either may be owned or borrowed, and
/// neither is moved. Each `name = value` after them is a method of [`CloseCheck`].
#[doc = example!(
    "use shapewise::testing::assert_close;"
    ""
    "let x = dev.tensor([0.5f32, 2.0]);"
    "assert_close!(x.ln().exp(), x);"
    "assert_close!(&x + 0.01, x, rtol = 0.0, atol = 0.1, message = \"the drift is too large\");"
    "assert_close!((-&x).sqrt(), (-&x).ln(), equal_nan = true, message_with = |why| format!(\"step 3: {why}\"));"
)]
#[doc(hidden)]
#[macro_export]
macro_rules! __assert_close {
    ($actual:expr, $expected:expr $(, $setting:ident = $value:expr)* $(,)?) => {{
        use $crate::testing::Compared as _;
        $crate::testing::CloseCheck::default()$(.$setting($value))*.assert($actual.compared(), $expected.compared());
    }};
}

/// [`assert_close!`](super::assert_close) with the failure as a value. [`CloseCheck`] takes other settings.
#[doc = example!(
    "use shapewise::testing::{Difference, check_close};"
    ""
    "let failure = check_close(&dev.tensor([1.0, 2.5]), &dev.tensor([1.0, 2.0])).unwrap_err();"
    "let Difference::Values(values) = failure.difference() else { panic!() };"
    "assert_eq!((values.differing, values.absolute.size, &values.absolute.index[..]), (1, 0.5, &[1][..]));"
)]
pub fn check_close<A: Close<B>, B>(actual: &A, expected: &B) -> Result<(), NotClose> {
    CloseCheck::default().run(actual, expected)
}

/// What can be compared with `Expected`: its own kind of container, of one element type, on any device and tape.
#[diagnostic::on_unimplemented(
    message = "cannot compare `{Self}` with `{Expected}`",
    label = "both need the same element type, and the same kind of container"
)]
pub trait Close<Expected>: Sealed {
    #[doc(hidden)]
    fn compare(&self, expected: &Expected, tolerance: Tolerance) -> Result<(), NotClose>;
}

/// Lets the macro reach its operands through any number of references.
#[doc(hidden)]
pub trait Compared {
    fn compared(&self) -> &Self {
        self
    }
}

impl<X: Close<X>> Compared for X {}

impl<S: Shape, R: Shape, E: Dtype, D: Device, C: Device, T: Tape, U: Tape> Close<Tensor<R, E, C, U>>
    for Tensor<S, E, D, T>
{
    fn compare(&self, expected: &Tensor<R, E, C, U>, tolerance: Tolerance) -> Result<(), NotClose> {
        tolerance.arrays(self.value.array(Because::ReadOut), expected.value.array(Because::ReadOut))
    }
}

/// The settings of a comparison. An element passes if it equals the expected one, or if both are finite and
/// `|actual - expected| <= atol + rtol * |expected|`. The defaults are PyTorch's:
///
/// | Elements | `rtol` | `atol` |
/// |---|---|---|
/// | `f16` | 1e-3 | 1e-5 |
/// | `bf16` | 1.6e-2 | 1e-5 |
/// | `f32` | 1.3e-6 | 1e-5 |
/// | `f64` | 1e-7 | 1e-7 |
/// | integers, `bool` | 0 | 0 |
#[doc = example!(
    "let check = shapewise::testing::CloseCheck::default().rtol(0.1).message(\"too far\");"
    "assert!(check.run(&dev.tensor(1.05), &dev.tensor(1.0)).is_ok());"
    "assert_eq!(check.run(&dev.tensor(1.5), &dev.tensor(1.0)).unwrap_err().to_string(), \"too far\");"
)]
#[derive(Default)]
#[must_use]
pub struct CloseCheck<'a> {
    tolerance: Tolerance,
    message: Option<Box<dyn Fn(&NotClose) -> String + 'a>>,
}

impl<'a> CloseCheck<'a> {
    /// The difference allowed in proportion to the expected element.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.tolerance.rtol = Some(rtol);
        self
    }

    /// The difference allowed on top of that.
    pub fn atol(mut self, atol: f64) -> Self {
        self.tolerance.atol = Some(atol);
        self
    }

    /// Whether NaN matches NaN. By default it matches nothing.
    pub fn equal_nan(mut self, equal_nan: bool) -> Self {
        self.tolerance.equal_nan = equal_nan;
        self
    }

    /// Replaces the message of a failure.
    pub fn message(self, message: impl std::fmt::Display + 'a) -> Self {
        self.message_with(move |_| message.to_string())
    }

    /// Replaces the message of a failure with one made from it. The failure prints as the usual message.
    pub fn message_with(self, message: impl Fn(&NotClose) -> String + 'a) -> Self {
        Self { message: Some(Box::new(message)), ..self }
    }

    /// Compares, and returns the failure as a value.
    pub fn run<A: Close<B>, B>(&self, actual: &A, expected: &B) -> Result<(), NotClose> {
        self.tolerance.validate()?;
        actual.compare(expected, self.tolerance).map_err(|failure| match &self.message {
            Some(message) => {
                let message = message(&failure);
                failure.with_message(message)
            }
            None => failure,
        })
    }

    /// Compares, and panics with the failure.
    #[track_caller]
    pub fn assert<A: Close<B>, B>(&self, actual: &A, expected: &B) {
        if let Err(failure) = self.run(actual, expected) {
            panic!("{failure}");
        }
    }
}

/// How far elements may differ. What is not set follows the element type.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    rtol: Option<f64>,
    atol: Option<f64>,
    equal_nan: bool,
}

impl Tolerance {
    fn validate(self) -> Result<()> {
        for (name, limit) in [("rtol", self.rtol), ("atol", self.atol)] {
            if let Some(limit) = limit.filter(|limit| limit.is_nan() || *limit < 0.0) {
                return Err(Error::argument(OP, format!("{name} is {limit}; it must be 0 or more")));
            }
        }
        Ok(())
    }

    /// Compares the sizes and then the elements of two arrays of one element type.
    pub(crate) fn arrays(self, actual: &Array, expected: &Array) -> Result<(), NotClose> {
        if actual.dims() != expected.dims() {
            return Err(Difference::Shape { actual: actual.dims().to_vec(), expected: expected.dims().to_vec() }.into());
        }
        match self.elements(actual, expected, &|position| actual.dims().unravel(position))? {
            Some(values) => Err(Difference::Values(values).into()),
            None => Ok(()),
        }
    }

    /// How two arrays of equal sizes differ, if they do. `index` names the element at a row-major position.
    pub(crate) fn elements(
        self,
        actual: &Array,
        expected: &Array,
        index: &dyn Fn(usize) -> Vec<usize>,
    ) -> Result<Option<ValueDifference>> {
        let (rtol, atol) = match actual.kind() {
            Kind::F16 => (1e-3, 1e-5),
            Kind::BF16 => (1.6e-2, 1e-5),
            Kind::F32 => (1.3e-6, 1e-5),
            Kind::F64 => (1e-7, 1e-7),
            _ => (0.0, 0.0),
        };
        let (rtol, atol) = (self.rtol.unwrap_or(rtol), self.atol.unwrap_or(atol));
        let mut differing = 0;
        let mut largest: [Option<(usize, f64, [f64; 2])>; 2] = [None; 2];
        // `gap` is absent for a pair that is equal.
        let mut judge = |position, pair @ [a, b]: [f64; 2], gap: Option<f64>| {
            let allowed = atol + if b == 0.0 { 0.0 } else { rtol * b.abs() };
            let Some(gap) = gap.filter(|&gap| !(a.is_finite() && b.is_finite() && gap <= allowed)) else { return };
            differing += 1;
            for (largest, size) in largest.iter_mut().zip([gap, if b.is_infinite() { gap } else { gap / b.abs() }]) {
                // Without its sign, NaN is ordered above infinity.
                if largest.is_none_or(|(_, so_far, _)| size.abs().total_cmp(&so_far).is_gt()) {
                    *largest = Some((position, size.abs(), pair));
                }
            }
        };
        if actual.kind().is_float() {
            for (i, (a, b)) in actual.to_vec::<f64>(OP)?.into_iter().zip(expected.to_vec::<f64>(OP)?).enumerate() {
                let equal = a == b || (self.equal_nan && a.is_nan() && b.is_nan());
                judge(i, [a, b], (!equal).then(|| (a - b).abs()));
            }
        } else {
            // Neighbours above 2^53 are one `f64`, so the gap is taken first.
            for (i, (a, b)) in actual.to_vec::<i64>(OP)?.into_iter().zip(expected.to_vec::<i64>(OP)?).enumerate() {
                judge(i, [a as f64, b as f64], (a != b).then(|| a.abs_diff(b) as f64));
            }
        }
        let gap = |(position, size, [actual, expected]): (usize, f64, [f64; 2])| Gap {
            size,
            index: index(position),
            actual,
            expected,
        };
        let [Some(absolute), Some(relative)] = largest.map(|largest| largest.map(gap)) else { return Ok(None) };
        Ok(Some(ValueDifference { differing, total: actual.len(), absolute, relative, rtol, atol }))
    }
}
