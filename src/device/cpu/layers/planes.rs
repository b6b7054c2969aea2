//! Stages (copies) one channel of an image so that each tap, or position within the window, reads contiguous memory for
//! a row of outputs.
//!
//! The padding is filled in, and with a stride the columns are sorted by their remainder. Convolution and pooling then
//! need no gathers and no tests for the edge.
use crate::device::cpu::map::tile::LANES;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::registers::{Register, Registers};
use crate::shape::sliding::Sliding;
use std::slice;

/// A window sliding over planes. Each pair is `[height, width]`. What lies outside the input is padding.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) kernel_size: [usize; 2],
    pub(super) stride: [usize; 2],
    pub(super) dilation: [usize; 2],
    /// Where in the input the first tap of the first window lies.
    pub(super) origin: [isize; 2],
    pub(super) input: [usize; 2],
    pub(super) output: [usize; 2],
}

impl Geometry {
    pub(super) fn new(sliding: Sliding, images: &[usize], outputs: &[usize]) -> Self {
        let Sliding { kernel_size, stride, padding, dilation } = sliding;
        let origin = padding.map(|padding| padding.cast_signed().wrapping_neg());
        Self { kernel_size, stride, dilation, origin, input: [images[2], images[3]], output: [outputs[2], outputs[3]] }
    }

    pub(super) fn taps(&self) -> usize {
        self.kernel_size[0].saturating_mul(self.kernel_size[1])
    }

    pub(super) fn input_len(&self) -> usize {
        self.input[0] * self.input[1]
    }

    pub(super) fn output_len(&self) -> usize {
        self.output[0] * self.output[1]
    }

    fn span(&self, side: usize) -> usize {
        (self.kernel_size[side] - 1) * self.dilation[side] + 1
    }
}

/// The layout of a staged plane. All sizes are in elements.
pub(super) struct Staging {
    pub(super) geometry: Geometry,
    /// In the order of their places.
    pieces: Vec<Piece>,
    /// From a row of outputs to the next.
    pub(super) row_step: usize,
    pub(super) len: usize,
    /// Where each tap of the first window lies.
    pub(super) taps: Vec<usize>,
}

/// The columns of one row of the input that share a remainder.
struct Piece {
    from: usize,
    to: usize,
    len: usize,
}

impl Staging {
    /// How far past the last plane a vector may read. That much must be initialized.
    pub(super) const SLACK: usize = LANES;

    pub(super) fn new(geometry: Geometry) -> Self {
        let Geometry { kernel_size, stride, dilation, origin, input: [height, width], output } = geometry;
        // Rows and columns that a stride steps over are left out, so these steps are at most the window's span.
        let steps = [0, 1].map(|side| stride[side].min(geometry.span(side)));
        // The columns with one remainder.
        let run = output[1] + (geometry.span(1) - 1) / stride[1];
        let (row, rows) = (steps[1].saturating_mul(run), ((output[0] - 1) * steps[0]).saturating_add(geometry.span(0)));
        let tap = |tap: usize| {
            let (down, across) = (tap / kernel_size[1] * dilation[0], tap % kernel_size[1] * dilation[1]);
            down.wrapping_mul(row).wrapping_add(across % stride[1] * run + across / stride[1])
        };
        let taps = (0..geometry.taps()).map(tap).collect();
        let mut pieces = Vec::<Piece>::new();
        for y in 0..height {
            let Some(down) = (y as isize).checked_sub(origin[0]).and_then(|down| usize::try_from(down).ok()) else {
                continue;
            };
            let staged_row = down / stride[0] * steps[0] + down % stride[0];
            if down % stride[0] >= steps[0] || staged_row >= rows {
                continue;
            }
            let first = pieces.len();
            for x in origin[1].max(0) as usize..width.min((origin[1].max(0) as usize).saturating_add(stride[1])) {
                let across = x.wrapping_sub(origin[1].cast_unsigned());
                let (remainder, start) = (across % stride[1], across / stride[1]);
                if remainder < steps[1] && start < run {
                    let to = staged_row.wrapping_mul(row).wrapping_add(remainder.wrapping_mul(run)).wrapping_add(start);
                    let len = (width - x).div_ceil(stride[1]).min(run - start);
                    pieces.push(Piece { from: y * width + x, to, len });
                }
            }
            // With padding, the first pixel's remainder need not be 0.
            let wraps_at = pieces[first..].iter().take_while(|piece| piece.to >= pieces[first].to).count();
            pieces[first..].rotate_left(wraps_at);
        }
        Self { geometry, pieces, row_step: steps[0].saturating_mul(row), len: rows.saturating_mul(row), taps }
    }

    /// The bytes of so many planes of `C`, with the slack.
    pub(super) fn bytes<C>(&self, planes: usize) -> usize {
        self.len.saturating_mul(planes).saturating_add(Self::SLACK).saturating_mul(size_of::<C>())
    }

    /// Fills `staged` with the padding. Staging leaves that in place, so one call serves many planes in turn.
    /// # Safety
    /// `staged` has space for [`len`](Self::len) elements and `slack` more.
    #[inline(always)]
    pub(super) unsafe fn pad<C: Real>(&self, staged: *mut C, slack: usize, padding: C) {
        // SAFETY: the caller upholds the contract.
        (0..self.len + slack).for_each(|at| unsafe { staged.add(at).write(padding) });
    }

    /// # Safety
    /// `plane` is a dense input, and `staged` is [padded](Self::pad), and apart from it.
    #[inline(always)]
    pub(super) unsafe fn stage<C: Real>(&self, plane: *const C, staged: *mut C) {
        // SAFETY: the caller upholds the contract.
        self.pieces.iter().for_each(|piece| unsafe { self.stage_piece(piece, plane, staged) });
    }

    /// [`stage`](Self::stage) by whole vectors, which short rows need. Past the end of a piece it stores zeros, which
    /// are padding or are overwritten by the next piece.
    /// # Safety
    /// As for [`stage`](Self::stage), and the padding is zero.
    #[inline(always)]
    pub(super) unsafe fn stage_among_zeros<S: Registers, C: Real>(&self, simd: S, plane: *const C, staged: *mut C) {
        /// A vector that ends in the second half is a mask of its first lanes.
        static MASKS: [[u64; 8]; 2] = [[u64::MAX; 8], [0; 8]];
        let (step, lanes, end_of_ones) =
            (self.geometry.stride[1], S::Of::<C>::LEN, MASKS.as_ptr().wrapping_add(1).cast::<C>());
        for piece in &self.pieces {
            let whole = piece.len.next_multiple_of(lanes);
            // SAFETY: the caller upholds the contract, and vectors are used only where they end within both planes.
            unsafe {
                if step > 2 || piece.from + whole * step > self.geometry.input_len() || piece.to + whole > self.len {
                    self.stage_piece(piece, plane, staged);
                    continue;
                }
                for at in (0..whole).step_by(lanes) {
                    let from = plane.add(piece.from + at * step);
                    let first = simd.load(from);
                    let pixels = if step == 1 { first } else { first.even_lanes(simd.load(from.add(lanes))) };
                    let mask = simd.load(end_of_ones.sub(lanes.min(piece.len - at)));
                    pixels.bit_and(mask).store(staged.add(piece.to + at));
                }
            }
        }
    }

    /// # Safety
    /// As for [`stage`](Self::stage), and `piece` is one of this layout.
    #[inline(always)]
    unsafe fn stage_piece<C: Real>(&self, piece: &Piece, plane: *const C, staged: *mut C) {
        let step = self.geometry.stride[1];
        // SAFETY: the caller upholds the contract.
        let (plane, staged) = unsafe {
            (slice::from_raw_parts(plane, self.geometry.input_len()), slice::from_raw_parts_mut(staged, self.len))
        };
        let (from, to) = (&plane[piece.from..][..(piece.len - 1) * step + 1], &mut staged[piece.to..][..piece.len]);
        match step {
            1 => to.copy_from_slice(from),
            2 => {
                to.iter_mut().zip(from.as_chunks::<2>().0).for_each(|(to, pair)| *to = pair[0]);
                to[piece.len - 1] = from[from.len() - 1];
            }
            _ => to.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, &value)| *to = value),
        }
    }
}
