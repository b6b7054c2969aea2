//! Discrete Fourier transforms along the last axis, of `f32` or `f64`. Each is linear, and its gradient is another.
use super::Parts;
use crate::autodiff::{Backward, Batch, Because, Call, Form, Op, Spec, Value, apply_in};
use crate::device::{Array, fill_in_parallel};
use crate::dtype::{Dtype, Kind, Number, are_finite};
use crate::error::Result;
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};
use std::collections::{HashMap, HashSet};
use std::f64::consts::PI;
use std::sync::{Arc, Mutex, PoisonError};

/// The planners keep every plan, so they start afresh after this many lengths.
const MAX_LENGTHS: usize = 64;

struct Planners<T: FftNum> {
    complex: FftPlanner<T>,
    real: RealFftPlanner<T>,
    twiddles: HashMap<usize, Arc<[Vec<T>; 2]>>,
    lengths: HashSet<usize>,
}

trait Real: Dtype + FftNum + bytemuck::Pod + num_traits::Float {
    fn planners() -> &'static Mutex<Option<Planners<Self>>>;

    fn plan<Plan>(len: usize, make: impl FnOnce(&mut Planners<Self>) -> Plan) -> Plan {
        let mut kept = Self::planners().lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|all| all.lengths.len() >= MAX_LENGTHS && !all.lengths.contains(&len));
        let all = kept.get_or_insert_with(|| Planners {
            complex: FftPlanner::new(),
            real: RealFftPlanner::new(),
            twiddles: HashMap::new(),
            lengths: HashSet::new(),
        });
        all.lengths.insert(len);
        make(all)
    }

    fn of(number: f64) -> Self {
        num_traits::FromPrimitive::from_f64(number).expect("floats convert")
    }
}

macro_rules! real {
    ($($type:ty),*) => {$(
        impl Real for $type {
            fn planners() -> &'static Mutex<Option<Planners<Self>>> {
                static PLANNERS: Mutex<Option<Planners<$type>>> = Mutex::new(None);
                &PLANNERS
            }
        }
    )*};
}
real!(f32, f64);

/// A power of two above the growth of the sums within a transform.
const HEADROOM: f64 = (1u64 << 32) as f64;

/// Applies `transform` to each row of the operands, across threads. The rows of one task share a `Scratch`.
fn by_rows<T: Real, Scratch, const I: usize, const N: usize>(
    call: &Call,
    results: &[Spec; N],
    new_scratch: impl Fn() -> Scratch + Sync,
    transform: impl Fn([&[T]; I], [&mut [T]; N], &mut Scratch) + Sync,
) -> Result<[Array; N]> {
    let (op, first) = (call.name, call.operand(0));
    let inputs =
        call.operands().map(|x| x.array(Because::OpHasRule).dense_as(op, T::KIND)).collect::<Result<Vec<_>>>()?;
    let zeros = results.iter().map(|spec| Array::full(op, first.backend(), &spec.dims, T::KIND, Number::Int(0)));
    let Ok(mut outputs) = <[Array; N]>::try_from(zeros.collect::<Result<Vec<_>>>()?) else {
        unreachable!("there are N")
    };
    let (len, all): (_, [&[T]; I]) =
        (first.dims()[first.rank() - 1], std::array::from_fn(|i| inputs[i].as_slice().expect("it is dense")));
    let slices = outputs.each_mut().map(|out| out.as_mut_slice::<T>(op).expect("it is dense, and not shared"));
    fill_in_parallel(first.backend(), first.len() / len, 8 * len, slices, &|rows| {
        let mut scratch = new_scratch();
        rows.for_each(|(row, mut own)| {
            let signal = all.map(|x| &x[row * len..][..len]);
            transform(signal, own.each_mut().map(|y| &mut **y), &mut scratch);
            // A sum on the way can overflow where no result does, so such a row is done again at a smaller scale.
            if !own.iter().all(|y| are_finite(y)) && signal.into_iter().all(are_finite) {
                let shrunk = signal.map(|x| x.iter().map(|&x| x / T::of(HEADROOM)).collect::<Vec<_>>());
                transform(shrunk.each_ref().map(Vec::as_slice), own.each_mut().map(|y| &mut **y), &mut scratch);
                own.into_iter().flatten().for_each(|y| *y = *y * T::of(HEADROOM));
            }
        });
    });
    Ok(outputs)
}

fn zeros<T: Real>(len: usize) -> Vec<Complex<T>> {
    vec![Complex::new(T::of(0.0), T::of(0.0)); len]
}

fn join<T: Real>([re, im]: [&[T]; 2], factor: T, to: &mut [Complex<T>]) {
    to.iter_mut().zip(re.iter().zip(im)).for_each(|(z, (&re, &im))| *z = Complex::new(re * factor, im * factor));
}

fn split<T: Real>(from: &[Complex<T>], factor: T, [re, im]: [&mut [T]; 2]) {
    from.iter().zip(re.iter_mut().zip(im)).for_each(|(z, (re, im))| (*re, *im) = (z.re * factor, z.im * factor));
}

/// From complex to complex, times `scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fft {
    pub(super) direction: FftDirection,
    pub(super) scale: f64,
}

impl Fft {
    pub(super) fn of(self, op: &'static str, [re, im]: &Parts) -> Result<Parts> {
        Call::new(op, &mut [re.into(), im.into()]).run(self)
    }

    fn rows<T: Real>(&self, call: &Call, results: &[Spec; 2]) -> Result<[Array; 2]> {
        let len = results[0].dims[results[0].dims.len() - 1];
        let plan = T::plan(len, |planners| planners.complex.plan_fft(len, self.direction));
        let new_scratch = || (zeros(len), zeros(plan.get_inplace_scratch_len()));
        by_rows::<T, _, 2, 2>(call, results, new_scratch, |x, y, (row, scratch)| {
            join(x, T::of(self.scale), row);
            plan.process_with_scratch(row, scratch);
            split(row, T::of(1.0), y);
        })
    }
}

impl Op<2> for Fft {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "fft"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        Ok([call.operand(0).spec(); 2])
    }

    fn kernel(&self, call: &mut Call, results: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        if results[0].kind == Kind::F32 { self.rows::<f32>(call, results) } else { self.rows::<f64>(call, results) }
            .map(Some)
    }

    fn vjp(&self, pass: &mut Backward, gradients: Parts) -> Result<()> {
        give_both(pass, Self { direction: self.direction.opposite_direction(), ..*self }.of(pass.name, &gradients)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        batch.run_leading(*self)
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

fn give_both(pass: &mut Backward, [re, im]: Parts) -> Result<()> {
    pass.give(0, re)?;
    pass.give(1, im)
}

/// The weights of the `len / 2 + 1` bins of a real signal of `len`. An inner bin stands for its mirror image too, and
/// the first bin, and for an even length the last, only for themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bins {
    pub(super) len: usize,
    pub(super) ends: f64,
    pub(super) inner: f64,
}

impl Bins {
    /// The forward transform, with each bin times its weight.
    pub(super) fn analyse(self, op: &'static str, signal: &Value) -> Result<Parts> {
        Call::new(op, &mut [signal.into()]).run(Analysis(self))
    }

    /// The adjoint of that: the real part of the sum of the bins' waves, each times its weight.
    pub(super) fn synthesize(self, op: &'static str, [re, im]: &Parts) -> Result<Value> {
        apply_in(op, Synthesis(self), [re, im])
    }

    fn end_bins(self) -> impl Iterator<Item = usize> {
        std::iter::once(0).chain(self.len.is_multiple_of(2).then_some(self.len / 2))
    }
}

#[derive(Debug, PartialEq)]
struct Analysis(Bins);

impl Analysis {
    fn rows<T: Real>(&self, call: &Call, results: &[Spec; 2]) -> Result<[Array; 2]> {
        let Self(bins @ Bins { len, ends, inner }) = *self;
        if len.is_multiple_of(2) {
            return self.even_rows::<T>(call, results);
        }
        let plan = T::plan(len, |planners| planners.real.plan_fft_forward(len));
        let new_scratch = || (plan.make_input_vec(), plan.make_output_vec(), plan.make_scratch_vec());
        by_rows::<T, _, 1, 2>(call, results, new_scratch, |[signal], [re, im], (copy, spectrum, scratch)| {
            copy.copy_from_slice(signal);
            plan.process_with_scratch(copy, spectrum, scratch).expect("the plan made these buffers");
            split(spectrum, T::of(inner), [re, im]);
            bins.end_bins().for_each(|bin| (re[bin], im[bin]) = (spectrum[bin].re * T::of(ends), T::of(0.0)));
        })
    }

    /// Takes each two samples as one complex number, and then separates the spectra of the even and the odd ones.
    /// realfft does so too, but on a copy, and one bin at a time.
    fn even_rows<T: Real>(&self, call: &Call, results: &[Spec; 2]) -> Result<[Array; 2]> {
        let Self(Bins { len, ends, inner }) = *self;
        let (half, ends, weight) = (len / 2, T::of(ends), T::of(inner / 2.0));
        let (plan, twiddles) = T::plan(len, |planners| {
            let table =
                |wave: fn(f64) -> f64| (1..half).map(|bin| T::of(wave(PI * bin as f64 / half as f64))).collect();
            let twiddles = planners.twiddles.entry(len).or_insert_with(|| Arc::new([table(f64::cos), table(f64::sin)]));
            (planners.complex.plan_fft_forward(half), twiddles.clone())
        });
        let new_scratch =
            || (zeros::<T>(half), zeros(plan.get_immutable_scratch_len()), [(); 2].map(|()| vec![T::of(0.0); half]));
        by_rows::<T, _, 1, 2>(call, results, new_scratch, |[signal], [re, im], (packed, scratch, [real, imaginary])| {
            plan.process_immutable_with_scratch(bytemuck::cast_slice(signal), packed, scratch);
            (re[0], re[half]) = ((packed[0].re + packed[0].im) * ends, (packed[0].re - packed[0].im) * ends);
            split(packed, weight, [real, imaginary]);
            let [cos, sin] = twiddles.each_ref().map(|table| &table[..]);
            part_spectra(&real[1..], &imaginary[1..], [cos, sin], &mut re[1..half], &mut im[1..half]);
        })
    }
}

/// The inner bins of a real signal's spectrum, from those of its samples in pairs, which are already halved.
#[inline(never)]
fn part_spectra<T: Real>(real: &[T], imaginary: &[T], [cos, sin]: [&[T]; 2], re: &mut [T], im: &mut [T]) {
    // With one length the loop has no bounds checks, and is vectorized.
    let len = re.len();
    let (real, imaginary, cos, sin, im) = (&real[..len], &imaginary[..len], &cos[..len], &sin[..len], &mut im[..len]);
    for (bin, mirror) in (0..len).map(|bin| (bin, len - 1 - bin)) {
        let even = Complex::new(real[bin] + real[mirror], imaginary[bin] - imaginary[mirror]);
        let odd = Complex::new(imaginary[bin] + imaginary[mirror], real[mirror] - real[bin]);
        re[bin] = even.re + (cos[bin] * odd.re + sin[bin] * odd.im);
        im[bin] = even.im + (cos[bin] * odd.im - sin[bin] * odd.re);
    }
}

impl Op<2> for Analysis {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "rfft"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        let x = call.operand(0);
        Ok([x.spec().with_dims(x.dims().with(x.rank() - 1, self.0.len / 2 + 1)); 2])
    }

    fn kernel(&self, call: &mut Call, results: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        if results[0].kind == Kind::F32 { self.rows::<f32>(call, results) } else { self.rows::<f64>(call, results) }
            .map(Some)
    }

    fn vjp(&self, pass: &mut Backward, gradients: Parts) -> Result<()> {
        pass.give(0, self.0.synthesize(pass.name, &gradients)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self(self.0))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

#[derive(Debug, PartialEq)]
struct Synthesis(Bins);

impl Synthesis {
    fn rows<T: Real>(&self, call: &Call, results: &[Spec; 1]) -> Result<[Array; 1]> {
        let Self(bins @ Bins { len, ends, inner }) = *self;
        let plan = T::plan(len, |planners| planners.real.plan_fft_inverse(len));
        let new_scratch = || (plan.make_input_vec(), plan.make_scratch_vec());
        by_rows::<T, _, 2, 1>(call, results, new_scratch, |[re, im], [signal], (spectrum, scratch)| {
            // The plan adds the mirror images itself.
            join([re, im], T::of(inner / 2.0), spectrum);
            bins.end_bins().for_each(|bin| spectrum[bin] = Complex::new(re[bin] * T::of(ends), T::of(0.0)));
            plan.process_with_scratch(spectrum, signal, scratch)
                .expect("the plan made these buffers, whose ends are real");
        })
    }
}

impl Op for Synthesis {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        "irfft"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let re = call.operand(0);
        Ok([re.spec().with_dims(re.dims().with(re.rank() - 1, self.0.len))])
    }

    fn kernel(&self, call: &mut Call, results: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        if results[0].kind == Kind::F32 { self.rows::<f32>(call, results) } else { self.rows::<f64>(call, results) }
            .map(Some)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        give_both(pass, self.0.analyse(pass.name, &gradient)?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self(self.0))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}
