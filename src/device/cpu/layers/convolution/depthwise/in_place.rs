//! Reading planes of `f32` where they lie, as if they were padded.
//!
//! A load at the edge of a row takes pixels of the next one too, and a mask turns those into the padding's zeros.
use crate::device::cpu::map::tile::{LANES, Tile};
use crate::device::cpu::simd::registers::{Register, Registers};

/// On the left, and on the right.
pub(super) const MAX_PADDING: usize = 8;
/// How far beyond either end of a row a load may reach.
const MARGIN: usize = MAX_PADDING + 2 * LANES;

/// One plane. Each pointer is readable for [`MARGIN`] elements beyond both ends.
#[derive(Clone, Copy)]
pub(super) struct Padded {
    pixels: *const f32,
    /// A row of the padding.
    zeros: *const f32,
    /// A row with every bit set, and zeros beyond it.
    mask: *const f32,
    sizes: [usize; 2],
}

impl Padded {
    /// Row `y`, or the padding if there is none.
    #[inline(always)]
    pub(super) fn row(&self, y: usize) -> *const f32 {
        if y < self.sizes[0] { self.pixels.wrapping_add(y * self.sizes[1]) } else { self.zeros }
    }

    /// What to [`and`](Register::bit_and) with the pixels that [`load`] gives for `x`.
    /// # Safety
    /// As for [`load`].
    #[inline(always)]
    pub(super) unsafe fn mask<S: Registers, const STRIDE: usize>(&self, simd: S, x: isize) -> S::Of<f32> {
        // SAFETY: the mask is a row with its margins.
        unsafe { load::<S, STRIDE>(simd, self.mask, x) }
    }
}

/// Every pixel from `x` on, or with a `STRIDE` of 2 every other one.
/// # Safety
/// `row` is one of a [`Padded`], and `x` is at most [`MAX_PADDING`] outside it.
#[inline(always)]
pub(super) unsafe fn load<S: Registers, const STRIDE: usize>(simd: S, row: *const f32, x: isize) -> S::Of<f32> {
    // SAFETY: two vectors from there end within the margin.
    unsafe {
        let first = simd.load(row.offset(x));
        if STRIDE == 1 { first } else { first.even_lanes(simd.load(row.offset(x).add(S::Of::<f32>::LEN))) }
    }
}

/// What one thread needs to read planes of one size: the two rows of a [`Padded`], and space for a copy of a plane.
pub(super) struct Reader {
    copy: Padded,
}

impl Reader {
    pub(super) fn bytes([height, width]: [usize; 2]) -> usize {
        ((2 + height) * width + 4 * MARGIN) * size_of::<f32>()
    }

    /// # Safety
    /// `scratch` has [so many bytes](Self::bytes), which are this reader's alone.
    pub(super) unsafe fn new(scratch: *mut u8, sizes @ [height, width]: [usize; 2]) -> Self {
        // SAFETY: the scratch has space for all three, with a margin before, between and after them.
        unsafe {
            let [zeros, mask, pixels] = [0, 1, 2].map(|i| scratch.cast::<f32>().add(MARGIN + i * (width + MARGIN)));
            scratch.cast::<f32>().write_bytes(0, 2 * width + 3 * MARGIN);
            mask.write_bytes(u8::MAX, width);
            pixels.add(height * width).write_bytes(0, MARGIN);
            Self { copy: Padded { pixels, zeros, mask, sizes } }
        }
    }

    /// The margins of a plane are its neighbours. One at an end of the array is copied, and lasts until the next call.
    /// # Safety
    /// `all` has a dense row for each of `planes` of these sizes, and `plane` is one of them.
    pub(super) unsafe fn read(&self, all: Tile, plane: usize, planes: usize) -> Padded {
        let (pixels, len) = (all.at::<f32>(plane, 0), self.copy.sizes[0] * self.copy.sizes[1]);
        if plane.min(planes - 1 - plane) * len >= MARGIN {
            return Padded { pixels, ..self.copy };
        }
        // SAFETY: the scratch has space for a plane.
        unsafe { self.copy.pixels.cast_mut().copy_from_nonoverlapping(pixels, len) };
        self.copy
    }

    /// A plane with `pixels` at every other place of every other row, and zeros between. It lasts until the next call.
    /// # Safety
    /// `pixels` is a dense plane of half these sizes, rounded up. `is_first` is set unless the last call was of this
    /// method.
    pub(super) unsafe fn spread(&self, pixels: *const f32, is_first: bool) -> Padded {
        let (copy, [height, width]) = (self.copy.pixels.cast_mut(), self.copy.sizes);
        // SAFETY: the caller upholds the contract, and the scratch has space for a plane.
        unsafe {
            if is_first {
                copy.write_bytes(0, height * width);
            }
            for y in 0..height.div_ceil(2) {
                let (from, to) = (pixels.add(y * width.div_ceil(2)), copy.add(2 * y * width));
                // A pair at a time, which makes vectors.
                (0..width / 2).for_each(|x| to.cast::<[f32; 2]>().add(x).write([*from.add(x), 0.0]));
                if width % 2 == 1 {
                    to.add(width - 1).write(*from.add(width / 2));
                }
            }
        }
        self.copy
    }
}
