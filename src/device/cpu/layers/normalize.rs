//! Layer, RMS, group and batch normalization, and their gradients. Each set of elements that shares a mean and a
//! variance is done while it is in the cache.
use crate::device::Array;
use crate::device::cpu::map::tile::Shared;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::vector::{Vector, load, prefetch, splat, with_real};
use crate::device::cpu::{Kernels, team};
use crate::device::layers::{Normalization, NormalizationGradients, Parameters};
use crate::dtype::cast::Cast;
use crate::error::Result;
use fearless_simd::{Select, Simd, SimdBase};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The statistics of one set. Its mean is kept as the sum `rough + rest`, since a mean rounded to one float would spoil
/// `x - mean` where it is far larger than the standard deviation.
#[derive(Clone, Copy)]
struct Moments<C> {
    rough: C,
    rest: C,
    squares: f64,
    /// `1 / sqrt(variance + eps)`.
    inverse: C,
}

impl<C: Real> Moments<C> {
    #[inline(always)]
    fn normalized(&self, x: C) -> C {
        (x - self.rough - self.rest) * self.inverse
    }
}

/// Where the runs of one set begin.
#[inline(always)]
fn starts(how: Normalization, set: usize) -> impl Iterator<Item = usize> {
    (0..how.runs).map(move |run| (run * how.sets + set) * how.len)
}

/// The sums over a set of `terms(start of the run, place in it)`, each for a vector that lies within the run.
#[inline(always)]
fn sums<S: Simd, C: Real, const N: usize>(
    simd: S,
    how: Normalization,
    set: usize,
    terms: impl Fn(usize, usize) -> [Vector<S, C>; N],
) -> [f64; N] {
    /// So many vectors are summed in `C`, and those sums in `f64`.
    const BLOCK: usize = 64;
    let (lanes, zeros) = (Vector::<S, C>::LEN, [splat(simd, C::ZERO); N]);
    let (whole, mut totals) = (how.len / lanes * lanes, [0.0; N]);
    let is_new = Vector::<S, C>::from_fn(simd, |lane| C::from_f64(lane as f64))
        .simd_ge(splat(simd, C::from_f64((lanes - how.len % lanes) as f64)));
    for start in starts(how, set) {
        for first in (0..whole).step_by(BLOCK * lanes) {
            // Two sums take turns, so that neither waits for its last term.
            let (mut one, mut other, end) = (zeros, zeros, whole.min(first + BLOCK * lanes));
            let mut at = first;
            while at < end {
                let more = terms(start, at);
                for i in 0..N {
                    (one[i], other[i]) = (other[i], one[i] + more[i]);
                }
                at += lanes;
            }
            if end == whole && whole < how.len {
                let overlapping = terms(start, how.len - lanes);
                for i in 0..N {
                    one[i] += is_new.select(overlapping[i], zeros[i]);
                }
            }
            for i in 0..N {
                totals[i] += (one[i] + other[i]).reduce_sum().cast::<f64>();
            }
        }
    }
    totals
}

/// `None` if the squares are so far from 1 that they, or their derivatives, could leave the range.
/// # Safety
/// `x` has the sizes of `how`.
#[inline(always)]
unsafe fn moments<S: Simd, C: Real>(simd: S, how: Normalization, x: *const C, set: usize) -> Option<Moments<C>> {
    let count = (how.runs * how.len) as f64;
    let at = {
        #[inline(always)]
        |start: usize, at: usize| {
            // SAFETY: `sums` asks only for vectors within the set.
            unsafe { load(simd, x.add(start + at)) }
        }
    };
    let (mut rough, mut rest) = (C::ZERO, C::ZERO);
    if how.centered {
        rough = C::from_f64(
            sums::<S, C, 1>(
                simd,
                how,
                set,
                #[inline(always)]
                |start, i| [at(start, i)],
            )[0] / count,
        );
    }
    let [gaps, mut squares] = sums::<S, C, 2>(
        simd,
        how,
        set,
        #[inline(always)]
        |start, i| {
            // This pass reads from the cache, so the next set can load meanwhile.
            prefetch(x.wrapping_add(start + how.len + i));
            let gap = at(start, i) - rough;
            [gap, gap * gap]
        },
    );
    if how.centered {
        let excess = gaps * gaps / count;
        (rest, squares) = (C::from_f64(gaps / count), squares - excess);
        if excess > squares {
            [squares] = sums::<S, C, 1>(
                simd,
                how,
                set,
                #[inline(always)]
                |start, i| {
                    let gap = at(start, i) - rough - rest;
                    [gap * gap]
                },
            );
        }
    }
    let (spread, limit) = (squares / count + how.eps, C::pick(1e12, 1e120));
    (limit.recip()..=limit).contains(&spread).then(|| Moments {
        rough,
        rest,
        squares,
        inverse: C::from_f64(spread.sqrt().recip()),
    })
}

/// # Safety
/// `array` is dense, of type `C`, and has these elements, which no other thread uses.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "an output is written through its address")]
unsafe fn output<C>(array: &Array, start: usize, len: usize) -> &mut [MaybeUninit<C>] {
    // SAFETY: the caller upholds the contract.
    unsafe { slice::from_raw_parts_mut(array.address().cast::<MaybeUninit<C>>().add(start), len) }
}

/// # Safety
/// As for [`LayerKernels::normalize`](crate::device::layers::LayerKernels::normalize).
pub(crate) unsafe fn forward(
    cpu: &Kernels,
    how: Normalization,
    x: &Array,
    parameters: [Option<&Array>; 2],
    all_moments: &Array,
    out: Option<&Array>,
) -> Result<bool> {
    let usable = &AtomicBool::new(true);
    // SAFETY: tasks write the moments of different sets.
    let recorded = unsafe { Shared::new(all_moments.address().cast::<f64>()) };
    team::split(cpu.threads(), how.sets, how.runs * (how.len + 32), &|sets| {
        // SAFETY: the arrays have these sizes and this type, and no other task has these sets.
        with_real!(x.kind(), C => dispatch_floats!(C, cpu.level, simd => unsafe {
            let (x, [weight, bias]) = (x.elements::<C>(), parameters.map(|given| given.map(|array| array.elements::<C>())));
            for set in sets {
                let Some(own) = moments(simd, how, x.as_ptr(), set) else { return usable.store(false, Relaxed) };
                recorded.get().add(set).write(own.rough.cast::<f64>() + own.rest.cast::<f64>());
                recorded.get().add(how.sets + set).write(own.squares);
                let Some(out) = out else { continue };
                for start in starts(how, set) {
                    apply(how, set, own, &x[start..][..how.len], [weight, bias], output(out, start, how.len));
                }
            }
        }))
    });
    Ok(usable.load(Relaxed))
}

#[inline(always)]
fn apply<C: Real>(
    how: Normalization,
    set: usize,
    own: Moments<C>,
    x: &[C],
    parameters: [Option<&[C]>; 2],
    out: &mut [MaybeUninit<C>],
) {
    let pairs = out.iter_mut().zip(x);
    match (how.parameters, parameters) {
        (Parameters::PerElement, [Some(weight), Some(bias)]) => {
            pairs
                .zip(weight)
                .zip(bias)
                .for_each(|(((out, &x), &weight), &bias)| _ = out.write(own.normalized(x) * weight + bias));
        }
        (Parameters::PerElement, [Some(weight), None]) => {
            pairs.zip(weight).for_each(|((out, &x), &weight)| _ = out.write(own.normalized(x) * weight))
        }
        (Parameters::PerElement, [None, Some(bias)]) => {
            pairs.zip(bias).for_each(|((out, &x), &bias)| _ = out.write(own.normalized(x) + bias))
        }
        (_, [weight, bias]) => {
            let (weight, bias) = (weight.map_or(C::ONE, |all| all[set]), bias.map_or(-C::ZERO, |all| all[set]));
            pairs.for_each(|(out, &x)| _ = out.write(own.normalized(x) * weight + bias));
        }
    }
}

/// # Safety
/// As for [`LayerKernels::normalization_gradients`](crate::device::layers::LayerKernels::normalization_gradients).
pub(crate) unsafe fn backward(cpu: &Kernels, how: Normalization, arrays: NormalizationGradients) -> Result<bool> {
    let NormalizationGradients { x, weight, gradient, share, sums: all_sums, .. } = arrays;
    let (usable, per_set) = (&AtomicBool::new(true), how.parameters == Parameters::PerSet);
    let units = if per_set { how.sets } else { all_sums.dims()[0] };
    team::split(cpu.threads(), units, 3 * how.sets / units * how.runs * (how.len + 32), &|mine| {
        // SAFETY: the arrays have these sizes and this type, and no other task has these sets or their sums.
        with_real!(x.kind(), C => dispatch_floats!(C, cpu.level, simd => unsafe {
            let (x, gradient, weight) = (x.elements::<C>(), gradient.elements::<C>(), weight.map(|array| array.elements::<C>()));
            for unit in mine {
                let totals = output::<C>(all_sums, if per_set { 0 } else { 2 * unit * how.len }, if per_set { 0 } else { 2 * how.len });
                totals.fill(MaybeUninit::new(0.0));
                let totals = totals.assume_init_mut();
                for set in team::part(how.sets, units, unit) {
                    let Some(own) = moments(simd, how, x.as_ptr(), set) else { return usable.store(false, Relaxed) };
                    let of_set = set_gradient(simd, how, set, own, [x, gradient], weight, share);
                    if per_set {
                        (0..2).for_each(|i| _ = output::<C>(all_sums, i * how.sets + set, 1)[0].write(of_set[i] as C));
                        continue;
                    }
                    let ((of_weight, of_bias), start) = (totals.split_at_mut(how.len), set * how.len);
                    for (((of_weight, of_bias), &x), &gradient) in of_weight.iter_mut().zip(of_bias).zip(&x[start..]).zip(&gradient[start..]) {
                        (*of_weight, *of_bias) = (*of_weight + gradient * own.normalized(x), *of_bias + gradient);
                    }
                }
            }
        }))
    });
    Ok(usable.load(Relaxed))
}

/// Writes the gradient of one set. Returns those of its weight and bias, if they are per set.
/// # Safety
/// As for [`backward`], and no other thread has this set.
#[inline(always)]
unsafe fn set_gradient<S: Simd, C: Real>(
    simd: S,
    how: Normalization,
    set: usize,
    own: Moments<C>,
    [x, gradient]: [&[C]; 2],
    weight: Option<&[C]>,
    share: &Array,
) -> [f64; 2] {
    let (each, factor) = match (how.parameters, weight) {
        (Parameters::PerSet, Some(weight)) => (None, own.inverse * weight[set]),
        (_, weight) => (weight, own.inverse),
    };
    // SAFETY: `sums` asks only for vectors within the set.
    let totals = sums::<S, C, 2>(
        simd,
        how,
        set,
        #[inline(always)]
        |start, at| unsafe {
            prefetch(gradient.as_ptr().wrapping_add(start + how.len + at));
            prefetch(share.address().cast::<C>().wrapping_add(start + at));
            let mut slope = load(simd, gradient.as_ptr().add(start + at));
            if let Some(weight) = each {
                slope *= load(simd, weight.as_ptr().add(at));
            }
            [slope * ((load(simd, x.as_ptr().add(start + at)) - own.rough - own.rest) * own.inverse), slope]
        },
    );
    let [along, mean] = totals.map(|total| C::from_f64(total / (how.runs * how.len) as f64));
    let mean = if how.centered { mean } else { C::ZERO };
    let of = |x: C, slope: C| (slope - mean - own.normalized(x) * along) * factor;
    for start in starts(how, set) {
        // SAFETY: the caller upholds the contract.
        let all = unsafe { output::<C>(share, start, how.len) }.iter_mut().zip(&x[start..]).zip(&gradient[start..]);
        match each {
            Some(weight) => {
                all.zip(weight).for_each(|(((out, &x), &gradient), &weight)| _ = out.write(of(x, gradient * weight)))
            }
            None => all.for_each(|((out, &x), &gradient)| _ = out.write(of(x, gradient))),
        }
    }
    totals
}
