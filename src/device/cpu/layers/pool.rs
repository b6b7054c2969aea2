//! The maximum of each window, and its gradient, a plane at a time.
use super::planes::{Geometry, Staging};
use crate::device::Array;
use crate::device::cpu::map::tile::LANES;
use crate::device::cpu::simd::arith::Arith;
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::vector::{Vector, load, splat, store_within, with_real};
use crate::device::cpu::{Kernels, team};
use crate::error::Result;
use crate::shape::sliding::Sliding;
use fearless_simd::{Select, Simd, SimdBase};
use std::hint::select_unpredictable;
use std::ops::Range;
use std::slice;

/// # Safety
/// As for [`ImagePrimitives::max_pool`](crate::device::primitives::ImagePrimitives::max_pool), for floats.
pub(super) unsafe fn max_pool(
    cpu: &Kernels,
    x: &Array,
    sliding: Sliding,
    maxima: &Array,
    places: &Array,
) -> Result<()> {
    let geometry = Geometry::new(sliding, x.dims(), maxima.dims());
    let (planes, len) = (x.len() / geometry.input_len(), geometry.output_len());
    // By far the commonest pooling, whose windows are too small to pay for staging.
    let halves = (sliding.kernel_size, sliding.stride[1], sliding.padding) == ([2, 2], 2, [0, 0]);
    // The indices of the maxima are tracked as floats. With few windows in a row, most lanes would be empty.
    let in_vectors = !halves && geometry.output[1] >= 4 && geometry.input_len().max(geometry.taps()) < 1 << 22;
    let staging = &in_vectors.then(|| Staging::new(geometry));
    let cost = len.saturating_mul(geometry.taps().min(geometry.input_len()) * if in_vectors { 1 } else { 4 } + 4);
    with_real!(x.kind(), C => {
        let bytes = staging.as_ref().map_or(0, |staging| staging.bytes::<C>(1));
        team::split_with_scratch(cpu.threads(), planes, cost, bytes, &|planes, scratch| {
            // SAFETY: all three are dense, this task alone has these planes, and the scratch was made for the staging.
            dispatch_floats!(C, cpu.level, simd => unsafe {
                let images = x.elements::<C>();
                if let Some(staging) = staging {
                    staging.pad(scratch.cast(), Staging::SLACK, C::LOWEST);
                }
                for plane in planes.clone() {
                    let out = Out { maxima: maxima.address().cast::<C>().add(plane * len), places: places.address().cast::<i64>().add(plane * len) };
                    let image = &images[plane * geometry.input_len()..];
                    match staging {
                        Some(staging) => by_vectors(simd, staging, image, scratch.cast(), &out),
                        None => by_windows(&geometry, image, &out, halves.then_some((planes.end - plane) * len)),
                    }
                }
            })
        })
    })
}

/// Returns `false` if the windows overlap so much that uncompensated sums would lose accuracy.
/// # Safety
/// As for [`ImagePrimitives::max_pool_gradient`](crate::device::primitives::ImagePrimitives::max_pool_gradient).
pub(super) unsafe fn max_pool_gradient(
    cpu: &Kernels,
    gradient: &Array,
    sliding: Sliding,
    places: &Array,
    images: &Array,
) -> Result<bool> {
    const MAX_TERMS: usize = 32;
    let [down, across] = [0, 1].map(|side| sliding.kernel_size[side].div_ceil(sliding.stride[side]));
    if down.saturating_mul(across) > MAX_TERMS {
        return Ok(false);
    }
    let geometry = Geometry::new(sliding, images.dims(), gradient.dims());
    let (pixels, windows) = (geometry.input_len(), geometry.output_len());
    team::split(cpu.threads(), gradient.len() / windows, 4 * windows + pixels / 2, &|planes| {
        with_real!(gradient.kind(), C => for plane in planes {
            // SAFETY: all three are dense, and this task alone has this plane, which is zeroed before it is borrowed.
            let (terms, places, sums) = unsafe {
                let sums = images.address().cast::<C>().add(plane * pixels);
                sums.write_bytes(0, pixels);
                (
                    slice::from_raw_parts(gradient.address().cast::<C>().add(plane * windows), windows),
                    slice::from_raw_parts(places.address().cast::<i64>().add(plane * windows), windows),
                    slice::from_raw_parts_mut(sums, pixels),
                )
            };
            places.iter().zip(terms).for_each(|(&place, &term)| sums[place as usize] += term);
        })
    });
    Ok(true)
}

/// The results of a plane.
struct Out<C> {
    maxima: *mut C,
    places: *mut i64,
}

/// The rows or columns of the input under window `at`.
#[inline(always)]
fn covered(geometry: &Geometry, side: usize, at: usize) -> Range<usize> {
    let (start, padding) = (at * geometry.stride[side], geometry.origin[side].unsigned_abs());
    start.saturating_sub(padding)..geometry.input[side].min(start + geometry.kernel_size[side] - padding)
}

/// # Safety
/// `image` starts with a plane, and `out` is ours to write. For squares of four, so are `halves` results from it on.
#[inline(always)]
unsafe fn by_windows<C: Arith>(geometry: &Geometry, image: &[C], out: &Out<C>, halves: Option<usize>) {
    let ([rows, cols], w) = (geometry.output, geometry.input[1]);
    for row in 0..rows {
        let (down, first) = (covered(geometry, 0, row), row * cols);
        // SAFETY: the caller upholds the contract.
        let write = |col: usize, found: &[C], at: &[i64]| unsafe {
            out.maxima.add(first + col).copy_from_nonoverlapping(found.as_ptr(), found.len());
            out.places.add(first + col).copy_from_nonoverlapping(at.as_ptr(), at.len());
        };
        let mut col = 0;
        // A block may run on into the task's later rows, which are then written again.
        while col < cols
            && halves.is_some_and(|capacity| first + col + LANES <= capacity)
            && let Some((found, at)) = halve_block(image, down.start * w + 2 * col, w)
        {
            write(col, &found, &at);
            col += LANES;
        }
        for col in col..cols {
            let across = covered(geometry, 1, col);
            let window = down.clone().flat_map(|row| across.clone().map(move |col| row * w + col));
            let (max, place) =
                window.map(|place| (image[place], place)).reduce(later_if_larger).expect("it is not all padding");
            write(col, &[max], &[place as i64]);
        }
    }
}

/// # Safety
/// `image` starts with a plane, `staged` is padded with its slack, and `out` is ours to write.
#[inline(always)]
unsafe fn by_vectors<S: Simd, C: Real>(simd: S, staging: &Staging, image: &[C], staged: *mut C, out: &Out<C>) {
    let (geometry, lanes) = (&staging.geometry, Vector::<S, C>::LEN);
    let ([rows, cols], w, number) = (geometry.output, geometry.input[1], |x: usize| C::from_f64(x as f64));
    let lane = Vector::<S, C>::from_fn(simd, number);
    // SAFETY: each vector starts within a row. What it stores past the row's end, a later one overwrites.
    unsafe {
        staging.stage(image.as_ptr(), staged);
        for row in 0..rows {
            let (down, top) = (covered(geometry, 0, row), geometry.origin[0] + (row * geometry.stride[0]) as isize);
            let taps = &staging.taps[(down.start as isize - top) as usize * geometry.kernel_size[1]..];
            for col in (0..cols).step_by(lanes) {
                let left =
                    (lane + number(col)) * number(geometry.stride[1]) - number(geometry.origin[1].unsigned_abs());
                // The padding is never larger, so a window of only `-inf` keeps its first pixel.
                let mut max = splat(simd, C::LOWEST);
                let mut place = left.max(splat(simd, C::ZERO)) + number(down.start * w);
                for (y, taps) in down.clone().zip(taps.chunks(geometry.kernel_size[1])) {
                    let mut here = left + number(y * w);
                    for tap in taps {
                        let value = load(simd, staged.add(tap + row * staging.row_step + col));
                        let keeps = max.simd_ge(value) | max.simd_ne(max);
                        (max, place, here) = (keeps.select(max, value), keeps.select(place, here), here + C::ONE);
                    }
                }
                let (at, capacity) = (row * cols + col, (rows - row) * cols - col);
                store_within(max, out.maxima.add(at), capacity);
                // Adding 2^23 or 2^52 leaves a whole number in the low bits.
                let bits = place + C::from_f64((1u64 << C::FRACTION_BITS) as f64);
                let whole = |lane: usize| match bytemuck::bytes_of(&bits[lane]) {
                    bytes @ [_, _, _, _] => i64::from(bytemuck::pod_read_unaligned::<u32>(bytes) & 0x7f_ffff),
                    bytes => bytemuck::pod_read_unaligned::<i64>(bytes) & 0x7f_ffff,
                };
                if capacity >= lanes {
                    (0..lanes).for_each(|lane| out.places.add(at + lane).write(whole(lane)));
                } else {
                    (0..capacity).for_each(|lane| out.places.add(at + lane).write(whole(lane)));
                }
            }
        }
    }
}

/// The maxima of [`LANES`] squares of four from `start` on, and their places; unless they pass the end of `image`.
#[inline(always)]
fn halve_block<C: Arith>(image: &[C], start: usize, w: usize) -> Option<([C; LANES], [i64; LANES])> {
    let lower: [C; 2 * LANES] = *image.get(start + w..)?.first_chunk()?;
    let upper: [C; 2 * LANES] = *image[start..].first_chunk()?;
    let (mut maxima, mut places) = ([C::ZERO; LANES], [0; LANES]);
    for lane in 0..LANES {
        let pair = |row: &[C; 2 * LANES], at| later_if_larger((row[2 * lane], at), (row[2 * lane + 1], at + 1));
        let (max, offset) = later_if_larger(pair(&upper, 0), pair(&lower, w));
        (maxima[lane], places[lane]) = (max, (start + 2 * lane + offset) as i64);
    }
    Some((maxima, places))
}

#[inline(always)]
fn later_if_larger<C: Arith>(earlier: (C, usize), later: (C, usize)) -> (C, usize) {
    let keep = (earlier.0 >= later.0) | earlier.0.is_nan();
    (later.0.maximum(earlier.0), select_unpredictable(keep, earlier.1, later.1))
}
