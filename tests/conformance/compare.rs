//! Holding a result to what a case expects.
use crate::any::{Any, each};
use crate::device::{self, Dev};
use crate::parse;
use serde_json::Value as Json;
use shapewise::io::AnyTensor;
use shapewise::prelude::*;

pub enum Failure {
    /// The library gave an error, which the case may expect.
    Refused(Error),
    Wrong(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub type Outcome = Result<(), Failure>;

pub fn kind_of(error: &Error) -> &'static str {
    match error.cause() {
        Error::ShapeMismatch { .. } | Error::IncompatibleShapes { .. } | Error::InvalidShape { .. } => "shape",
        Error::AxisOutOfRange { .. } | Error::InvalidAxes { .. } | Error::InvalidPattern { .. } => "axis",
        Error::IndexOutOfRange { .. } | Error::EntryOutOfRange { .. } | Error::InvalidRange { .. } => "index",
        Error::LabelMismatch { .. } | Error::InvalidLabels { .. } => "metadata",
        Error::Format { .. } => "format",
        Error::UnsupportedDtype { .. } => "dtype",
        Error::Singular { .. } => "singular",
        _ => "other",
    }
}

pub fn equal<X: PartialEq + std::fmt::Debug>(what: &str, got: X, want: X) -> Outcome {
    if got == want { Ok(()) } else { Err(Failure::Wrong(format!("{what} is {got:?}, not {want:?}"))) }
}

pub fn erased(x: &Any) -> AnyTensor<Dev> {
    each!(any x, x => x.into())
}

/// `want` is a tensor of the case, whose own tolerances win over those of `case`.
pub fn tensor(what: &str, got: &AnyTensor<Dev>, want: &Json, case: &Json) -> Outcome {
    let signed_zero = case["signed_zero"] == true && std::ptr::eq(want, &case["expected"]);
    let [rtol, atol] = ["rtol", "atol"].map(|name| parse::float(want.get(name).unwrap_or(&case[name])));
    let want = erased(&parse::tensor(&device::any(), want));
    equal(&format!("the type of {what}"), (got.kind(), got.dims()), (want.kind(), want.dims()))?;
    if !got.kind().is_float() {
        return equal(what, got.converted::<DynShape, i64>()?.to_vec(), want.converted::<DynShape, i64>()?.to_vec());
    }
    let (got, want) = (got.converted::<DynShape, f64>()?.to_vec(), want.converted::<DynShape, f64>()?.to_vec());
    let matches = |got: f64, want: f64| match () {
        _ if want.is_nan() => got.is_nan(),
        _ if want.is_infinite() => got == want,
        _ if signed_zero && got == 0.0 && want == 0.0 => got.to_bits() == want.to_bits(),
        _ => (got - want).abs() <= atol + rtol * want.abs(),
    };
    match (0..got.len()).find(|&i| !matches(got[i], want[i])) {
        Some(i) => Err(Failure::Wrong(format!(
            "{what}[{i}] is {:e}, not {:e} (rtol {rtol:e}, atol {atol:e})",
            got[i], want[i]
        ))),
        None => Ok(()),
    }
}

pub fn result_and_gradients(dev: &Dev, case: &Json, result: &Any, stored: &[Option<Any>]) -> Outcome {
    let Some(expected) = case.get("expected") else { return Ok(()) };
    tensor("the result", &erased(result), expected, case)?;
    gradients(dev, case, &[(result, &case["seed"])], stored)
}

pub fn results_and_gradients(dev: &Dev, case: &Json, results: &[Any], stored: &[Option<Any>]) -> Outcome {
    let Some(expected) = case.get("expected") else { return Ok(()) };
    equal("the number of results", results.len(), parse::list(&expected["results"]).len())?;
    for (i, result) in results.iter().enumerate() {
        tensor(&format!("result {i}"), &erased(result), &expected["results"][i], case)?;
    }
    let seeded = results.iter().zip(case["seeds"].as_array().into_iter().flatten()).filter(|(_, seed)| !seed.is_null());
    gradients(dev, case, &seeded.collect::<Vec<_>>(), stored)
}

fn gradients(dev: &Dev, case: &Json, seeded: &[(&Any, &Json)], stored: &[Option<Any>]) -> Outcome {
    let judge = |(i, got)| tensor(&format!("gradient {i}"), &got, &case["expected"]["grads"][i], case);
    gradients_of(dev, case, seeded, stored)?.into_iter().try_for_each(judge)
}

/// Each gradient that the case expects, with its number. `seeded` has each result that is differentiated, with its
/// cotangent.
pub fn gradients_of(
    dev: &Dev,
    case: &Json,
    seeded: &[(&Any, &Json)],
    stored: &[Option<Any>],
) -> shapewise::Result<Vec<(usize, AnyTensor<Dev>)>> {
    let Some(wanted) = case["expected"]["grads"].as_array() else { return Ok(Vec::new()) };
    let seeds: Vec<_> = seeded.iter().map(|(_, seed)| parse::tensor(dev, seed)).collect();
    let gradients = each!(float seeded[0].0, y => match seeded {
        [_] => y.try_backward_with(&seeds[0].like(y).detach()),
        _ => {
            let terms = seeded.iter().zip(&seeds).map(|((result, _), seed)| (result.like(y) * seed.like(y).detach()).sum());
            terms.sum::<Tensor<_, _, _, _>>().try_backward()
        }
    })?;
    let gradient = |i: usize| Ok((i, each!(float stored[i].as_ref().unwrap(), x => (&gradients.try_get(x)?).into())));
    (0..wanted.len()).filter(|&i| !wanted[i].is_null()).map(gradient).collect()
}
