//! Complex arithmetic and Fourier transforms. A complex operand is two inputs, and a complex result is two results.
use crate::any::{Any, Held, Input, Taped, each, map};
use crate::dense::ops;
use crate::device::Dev;
use crate::parse::{axis, size};
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::complex::{ComplexTensor, StftOptions};
use shapewise::prelude::*;

type Pair<E> = ComplexTensor<DynShape, E, Dev, Traced>;

fn pair<E: Float + Held<Tape = Traced>>(re: &Taped<E>, im: &Input) -> Result<Pair<E>> {
    Pair::try_new(re, im.tensor().of::<E>())
}

fn length(attrs: &Json) -> Option<usize> {
    (!attrs["n"].is_null()).then(|| size(&attrs["n"]))
}

fn complex<E: Float + Held<Tape = Traced>>(op: &str, x: &Taped<E>, inputs: &[Input], attrs: &Json) -> Result<Pair<E>> {
    let (z, rhs) = (|| pair(x, &inputs[1]), || pair(inputs[2].tensor().of::<E>(), &inputs[3]));
    match op {
        "complex_mul" => z()?.try_mul(rhs()?),
        "complex_div" => z()?.try_div(rhs()?),
        "complex_matmul" => z()?.try_matmul(rhs()?),
        "complex_exp" => z()?.try_exp(),
        "fft" => z()?.try_fft_along(axis(&attrs["axis"]), length(attrs)),
        "ifft" => z()?.try_ifft_along(axis(&attrs["axis"]), length(attrs)),
        "fft2" => z()?.try_fft2(),
        "rfft" => x.try_rfft_along(axis(&attrs["axis"]), length(attrs)),
        _ => {
            // The API takes the length of a frame from the window.
            let window = inputs[1].tensor().of::<E>().try_broadcast_to(DynShape::new(&[size(&attrs["n_fft"])]))?;
            x.try_stft(&window, StftOptions::new(size(&attrs["hop"])).center(attrs["center"] == true))
        }
    }
}

/// The ops with a complex result.
pub fn several(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Vec<Any>>> {
    let all = ["complex_mul", "complex_div", "complex_matmul", "complex_exp", "fft", "ifft", "fft2", "rfft", "stft"];
    all.contains(&op).then(|| {
        each!([F32 F64] inputs[0].tensor(), x => {
            complex(op, x, inputs, attrs).map(|z| vec![z.re().clone().into(), z.im().clone().into()])
        })
    })
}

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    ops!(op, [F32 F64] inputs[0], re, {
        "complex_abs" => pair(re, &inputs[1]).and_then(|z| z.try_abs()),
        "complex_angle" => pair(re, &inputs[1]).and_then(|z| z.try_angle()),
        "irfft" => pair(re, &inputs[1]).and_then(|z| z.try_irfft_along(axis(&attrs["axis"]), length(attrs))),
    })
}
