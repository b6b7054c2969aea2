//! Matrix products: choosing a kernel for the sizes and layouts.
//!
//! Weights are never kept in a second, packed form. Where packing them would show in the time, they are the factor that
//! the kernels read in place, and the result is computed transposed.
pub(super) mod blocked;
pub(super) mod micro;
mod plain;
pub(super) mod skinny;

use super::map::convert::fetch;
use super::map::epilogue::Finisher;
use super::map::reduce::{Sum, reduce_columns};
use super::map::tile::{Extent, Shared, Tile};
use super::memory::Scratch;
use super::simd::vector::with_real;
use super::{Kernels, team};
use crate::device::layers::{Affine, Epilogue};
use crate::device::{Array, QUANTIZED_GROUP};
use crate::error::Result;
use blocked::{Factors, Sizes};
use micro::Micro;
use skinny::{FEW, Skinny};
use std::ops::Range;

/// A longer inner axis is halved, and the halves added, so that the error does not grow with its length.
const MAX_TERMS: usize = 8192;

/// The matrices of an array, or their transposes.
#[derive(Clone, Copy)]
struct Batch<'a> {
    array: &'a Array,
    transposed: bool,
}

impl<'a> Batch<'a> {
    fn of(array: &'a Array) -> Self {
        Self { array, transposed: false }
    }

    fn t(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    #[inline]
    fn at(self, batch: usize) -> Tile {
        let matrix = Tile::matrix(self.array, batch);
        if self.transposed { matrix.transposed() } else { matrix }
    }
}

/// `out = a b + bias`, for each batch.
#[derive(Clone, Copy)]
struct Matrices<'a> {
    micro: Micro,
    sizes: Sizes,
    a: Batch<'a>,
    b: Batch<'a>,
    out: Batch<'a>,
    bias: Option<Tile>,
    /// The scales of 8-bit weights, with a row for each output feature.
    scales: Option<Tile>,
    epilogue: Option<&'a Finisher<'a>>,
}

/// # Safety
/// As for [`LayerKernels::affine`](crate::device::layers::LayerKernels::affine), or of `matmul` for integers.
pub(super) unsafe fn run(cpu: &Kernels, product: Affine) -> Result<()> {
    let (job, kind, scales) = (Matrices::new(cpu, product), product.out.kind(), product.scales);
    let (terms, is_tiny) = (job.sizes.terms, job.is_tiny());
    // SAFETY: the caller upholds the contract, and each arm has checked what more its kernel needs.
    unsafe {
        match () {
            _ if !kind.is_float() => plain::integers(cpu, &job),
            _ if is_tiny => plain::tiny(cpu, &job),
            _ if terms > MAX_TERMS => in_halves(cpu, product, terms)?,
            _ if job.is_skinny() => job.run_skinny(cpu)?,
            _ if scales.is_none() && job.transposed().is_skinny() => job.transposed().run_skinny(cpu)?,
            _ => job.run_blocked(cpu)?,
        }
    }
    Ok(())
}

/// Runs a product with an epilogue. It returns `false` for a small one, whose result stays in the cache anyway.
/// # Safety
/// As for [`LayerKernels::affine_then`](crate::device::layers::LayerKernels::affine_then).
pub(super) unsafe fn run_then(cpu: &Kernels, product: Affine, epilogue: Epilogue) -> Result<bool> {
    let job = Matrices::new(cpu, product);
    let is_large = !job.is_tiny() && job.sizes.terms <= MAX_TERMS && !job.is_skinny() && !job.transposed().is_skinny();
    let Some(finisher) = Finisher::new(cpu, epilogue, job.micro.kind).filter(|_| is_large) else { return Ok(false) };
    // SAFETY: the caller upholds the contract.
    unsafe { Matrices { epilogue: Some(&finisher), ..job }.run_blocked(cpu) }.map(|()| true)
}

/// # Safety
/// As for [`run`], for floats with more than [`MAX_TERMS`] `terms`.
unsafe fn in_halves(cpu: &Kernels, product: Affine, terms: usize) -> Result<()> {
    let Affine { a, b, scales, bias, out } = product;
    let (rank, half) = (out.dims().len(), (terms / 2).next_multiple_of(QUANTIZED_GROUP));
    let second = out.uninit_like("matmul", out.backend())?;
    for (terms, bias, out) in [(0..half, bias, out), (half..terms, None, &second)] {
        let part = |x: &Array, axis, terms: Range<usize>| x.view(x.layout().sliced(axis, terms.start, terms.len(), 1));
        let groups = terms.start / QUANTIZED_GROUP..terms.end.div_ceil(QUANTIZED_GROUP);
        let (a, b) = (part(a, rank - 1, terms.clone()), part(b, rank - 2, terms));
        let scales = scales.map(|scales| part(scales, 1, groups));
        // SAFETY: the parts have the same terms, of which there are some, and `second` is a new array like `out`.
        unsafe { run(cpu, Affine { a: &a, b: &b, scales: scales.as_ref(), bias, out })? };
    }
    team::split(cpu.threads(), out.len(), 1, &|range| {
        with_real!(out.kind(), C => {
            let (sum, more) = (out.address().cast::<C>(), second.address().cast::<C>());
            // SAFETY: both arrays are dense and written, and no other task has this range.
            range.for_each(|i| unsafe { *sum.add(i) += *more.add(i) });
        })
    });
    Ok(())
}

impl<'a> Matrices<'a> {
    #[inline(always)]
    fn new(cpu: &Kernels, Affine { a, b, scales, bias, out }: Affine<'a>) -> Self {
        let (rank, kind) = (out.dims().len(), out.kind());
        let (extent, terms) = (Extent { rows: out.dims()[rank - 2], cols: out.dims()[rank - 1] }, a.dims()[rank - 1]);
        Self {
            micro: Micro::new(cpu, kind),
            sizes: Sizes { batches: out.len() / extent.len(), out: extent, terms },
            a: Batch::of(a),
            b: Batch::of(b),
            out: Batch::of(out),
            bias: bias.map(|bias| Tile { address: bias.address(), kind, row: 0, col: 1 }),
            scales: scales.map(|scales| Tile::matrix(scales, 0)),
            epilogue: None,
        }
    }

    fn is_tiny(&self) -> bool {
        let (Sizes { out, terms, .. }, kind) = (self.sizes, self.micro.kind);
        out.rows.max(out.cols).max(terms) <= plain::TINY && self.a.array.kind() == kind && self.b.array.kind() == kind
    }

    /// # Safety
    /// As for [`run`], for floats.
    unsafe fn run_blocked(&self, cpu: &Kernels) -> Result<()> {
        let job =
            if self.scales.is_some() || self.transposed().cost() < self.cost() { self.transposed() } else { *self };
        // SAFETY: the caller upholds the contract.
        unsafe { blocked::run(job.micro, cpu.threads(), job.sizes, &job) }
    }

    /// The same product as `out^T = b^T a^T + bias^T`.
    fn transposed(&self) -> Self {
        Self {
            sizes: Sizes { out: self.sizes.out.transposed(), ..self.sizes },
            a: self.b.t(),
            b: self.a.t(),
            out: self.out.t(),
            bias: self.bias.map(Tile::transposed),
            ..*self
        }
    }

    /// `a`, `b` and `out` for each of `batches`.
    #[inline(always)]
    fn each(&self, batches: Range<usize>) -> impl Iterator<Item = [Tile; 3]> {
        let all = [self.a, self.b, self.out];
        let rank = self.out.array.dims().len();
        // Along the last batch axis, the next matrix is one stride on.
        let run = rank.checked_sub(3).map_or(1, |axis| self.out.array.dims()[axis]);
        let steps = all.map(|x| x.array.layout().strides[rank.saturating_sub(3)] * x.array.kind().size() as isize);
        let (mut tiles, mut left) = (all.map(|x| x.at(0)), 0);
        batches.map(
            #[inline(always)]
            move |batch| {
                if left == 0 {
                    (tiles, left) = (all.map(|x| x.at(batch)), run - batch % run);
                }
                let these = tiles;
                (0..3).for_each(|i| tiles[i].address = tiles[i].address.wrapping_offset(steps[i]));
                left -= 1;
                these
            },
        )
    }

    /// A guess at the time of [`blocked::run`], in vector multiply-adds.
    fn cost(&self) -> f64 {
        let (Extent { rows, cols }, terms, Micro { lanes, kind, .. }) =
            (self.sizes.out, self.sizes.terms as f64, self.micro);
        let (a, b, out) = (self.a.at(0), self.b.at(0), self.out.at(0));
        let staging = if a.col == 1 && a.kind == kind { 0.0 } else { 0.3 * (rows * cols.div_ceil(256)) as f64 };
        let packing = cols as f64 * if b.col == 1 { 0.4 } else { 1.0 };
        let turning = if out.col == 1 { 0.0 } else { (rows * cols) as f64 };
        // A tile of one vector has too few sums in flight.
        let vectors = (cols.div_ceil(lanes) as f64).max(1.3);
        (rows as f64 * vectors + staging + packing) * terms + turning
    }

    fn is_skinny(&self) -> bool {
        let (Sizes { out, terms, .. }, b, lanes) = (self.sizes, self.b.at(0), self.micro.lanes);
        if b.row == 1 && terms >= 32 {
            out.rows <= FEW || (out.rows <= lanes / 2 && terms >= 256)
        } else {
            b.col == 1 && out.rows <= FEW && out.cols >= lanes && self.scales.is_none() && self.out.at(0).col == 1
        }
    }

    /// # Safety
    /// As for [`run`], for a product that [is skinny](Self::is_skinny).
    unsafe fn run_skinny(&self, cpu: &Kernels) -> Result<()> {
        let (Sizes { batches, out: extent, terms }, kind) = (self.sizes, self.micro.kind);
        let (copied, mut few) = (std::cell::OnceCell::new(), self.a);
        if few.array.kind() != kind || few.at(0).col != 1 {
            let array = if few.transposed { few.array.t() } else { few.array.clone() };
            let array = array.copied_as("matmul", kind)?;
            few = Batch::of(copied.get_or_init(|| array));
        }
        let (micro, scales) = (self.micro, self.scales.map(Tile::transposed));
        let skinny = |batch| Skinny {
            few: few.at(batch),
            many: self.b.at(batch),
            scales,
            bias: self.bias,
            out: self.out.at(batch),
            extent,
            terms,
        };
        let by_columns = self.b.at(0).row == 1 && terms >= 32;
        let tasks = team::task_count((batches * extent.cols).saturating_mul(terms * (1 + extent.rows / FEW)) / 2);
        if !by_columns && batches == 1 && tasks > 1 && extent.cols <= MAX_WIDTH && terms >= 2 * MIN_TERMS {
            // SAFETY: the caller upholds the contract.
            return unsafe { sum_of_rows(cpu, skinny(0), tasks) };
        }
        // Few tasks make long streams. Pieces are whole vectors, so that a column's sum is the same in any of them.
        let pieces = tasks.min(4 * cpu.threads()).div_ceil(batches);
        let width = extent.cols.div_ceil(pieces).next_multiple_of(if by_columns { 12 } else { 64 });
        let pieces = extent.cols.div_ceil(width);
        // SAFETY: tasks write different columns or batches.
        let shared = unsafe { Shared::new(&skinny) };
        team::split(cpu.threads(), batches * pieces, width.min(extent.cols) * terms / 2, &|units| {
            for unit in units {
                let col = unit % pieces * width;
                let part =
                    shared.get()(unit / pieces).part([0, col], Extent { cols: width.min(extent.cols - col), ..extent });
                // SAFETY: the part lies within the whole, whose layout chose the kernel.
                unsafe { if by_columns { part.by_columns(&micro) } else { part.by_rows(&micro) } }
            }
        });
        Ok(())
    }
}

/// The fewest rows in a partial sum, so that adding those up stays a small share of the work.
const MIN_TERMS: usize = 64;
/// Past this, a strip of columns is long enough to stream well.
const MAX_WIDTH: usize = 1 << 14;

/// Splits a vector-matrix product along its inner axis (split-K), and adds the partial sums in order. Splitting by
/// columns would read memory in short, scattered pieces.
/// # Safety
/// As for [`Skinny::by_rows`], with a dense `out` and at least [`MIN_TERMS`] terms.
unsafe fn sum_of_rows(cpu: &Kernels, whole: Skinny, tasks: usize) -> Result<()> {
    let (Skinny { extent, terms, .. }, kind) = (whole, whole.out.kind);
    let (micro, parts) = (Micro::new(cpu, kind), tasks.min(terms / MIN_TERMS).min(32));
    let scratch = Scratch::new(parts * extent.len() * kind.size())?;
    let partials = Tile::dense(scratch.address(), kind, extent.len());
    // SAFETY: each task writes its own row of the partial sums.
    let shared = unsafe { Shared::new((whole, partials)) };
    team::share(cpu.threads(), parts, &|tasks| {
        for part in tasks {
            let ((whole, partials), terms) = (*shared.get(), team::part(terms, parts, part));
            let (few, many) = (whole.few.from(0, terms.start), whole.many.from(terms.start, 0));
            let out = Tile::dense(partials.from(part, 0).address, kind, extent.cols);
            let bias = whole.bias.filter(|_| part == 0);
            // SAFETY: these terms lie within both factors, and the scratch has this row.
            unsafe { Skinny { few, many, out, bias, terms: terms.len(), ..whole }.by_rows(&micro) };
        }
    });
    // SAFETY: every row of the scratch is written, and `out` is one such row.
    with_real!(kind, C => unsafe { reduce_columns::<C, Sum>(partials, Extent { rows: parts, cols: extent.len() }, whole.out.address.cast()) });
    Ok(())
}

impl Factors for Matrices<'_> {
    fn terms(&self, _: usize) -> usize {
        self.sizes.terms
    }

    unsafe fn left(&self, batch: usize, rows: Range<usize>, terms: Range<usize>, scratch: *mut u8) -> Tile {
        let Micro { level, kind, .. } = self.micro;
        let part = self.a.at(batch).from(rows.start, terms.start);
        let extent = Extent { rows: rows.len(), cols: terms.len() };
        if part.kind == kind && (part.col == 1 || part.col.unsigned_abs() * kind.size() <= 256) {
            return part;
        }
        // A transposed factor stays so. It is only brought together, since its rows may all fall in one set of the
        // cache.
        let (dense, is_transposed) = (Tile::dense(scratch, kind, extent.cols), part.row == 1 && part.col != 1);
        let staged = if is_transposed { Tile::dense(scratch, kind, extent.rows).transposed() } else { dense };
        // SAFETY: the part exists, and the scratch has space for it.
        unsafe {
            match self.scales {
                Some(scales) => skinny::dequantize(level, part, scales.from(rows.start, 0), terms.start, dense, extent),
                None if staged.col == 1 => fetch(level, part, staged, extent),
                None => fetch(level, part.transposed(), staged.transposed(), extent.transposed()),
            }
        }
        staged
    }

    unsafe fn pack(&self, batch: usize, terms: Range<usize>, cols: Range<usize>, panel: Tile) {
        let extent = Extent { rows: terms.len(), cols: cols.len() };
        // SAFETY: the caller upholds the contract.
        unsafe { fetch(self.micro.level, self.b.at(batch).from(terms.start, cols.start), panel, extent) }
    }

    fn out(&self, batch: usize) -> Tile {
        self.out.at(batch)
    }

    fn bias(&self, _: usize) -> Option<Tile> {
        self.bias
    }

    unsafe fn finish(&self, batch: usize, [row, col]: [usize; 2], extent: Extent) {
        let Some(epilogue) = self.epilogue else { return };
        let (at, extent) = if self.out.transposed { ([col, row], extent.transposed()) } else { ([row, col], extent) };
        // SAFETY: the caller upholds the contract, and the output is dense.
        unsafe { epilogue.finish(batch, at, Tile::matrix(self.out.array, batch).from(at[0], at[1]), extent) }
    }
}
