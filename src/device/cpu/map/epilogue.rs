//! A matmul's epilogue: applies a formula, such as an activation, to each block of the result while it is in the cache.
//! It runs only generated code. Without that, the caller applies the formula as a map of its own.
use super::copy::copy;
use super::tile::{Block, Extent, LANES, Tile};
use crate::device::Source;
use crate::device::cpu::Kernels;
use crate::device::cpu::codegen::formula::{Formula, Inputs};
use crate::device::layers::Epilogue;
use crate::dtype::{Kind, Number};
use fearless_simd::Level;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// The most arrays that a formula may read beside the sums.
const MAX_ARRAYS: usize = 16;
/// An array whose rows run across those of the sums is copied in pieces of so many bytes.
const PIECE_BYTES: usize = 4 << 10;

#[repr(align(64))]
struct Buffers(#[expect(dead_code, reason = "it is reached by address")] [u8; MAX_ARRAYS * PIECE_BYTES]);

pub(crate) struct Finisher<'a> {
    level: Level,
    epilogue: Epilogue<'a>,
    /// For sums whose rows are contiguous, and for those whose columns are.
    formulas: [Arc<Formula>; 2],
    /// By register, for each input and constant that is a number.
    numbers: SmallVec<[Block; 8]>,
}

impl<'a> Finisher<'a> {
    /// `None` if there is no generated code for the formula.
    pub(crate) fn new(cpu: &'a Kernels, epilogue: Epilogue<'a>, kind: Kind) -> Option<Self> {
        let Epilogue { program, inputs, sums } = epilogue;
        let arrays = inputs.iter().enumerate().filter_map(|(register, input)| match input {
            Source::Array(array) => Some((register, Tile::matrix(array, 0))),
            Source::Number(_) => None,
        });
        if arrays.clone().count() > MAX_ARRAYS || program.outputs[0] < program.first_temporary() {
            return None;
        }
        let formula = |is_transposed: bool| {
            let mut layout = Inputs::contiguous(1 << sums);
            for (register, Tile { row, col, .. }) in arrays.clone() {
                layout.note(register, if is_transposed { (col, row) } else { (row, col) });
            }
            Formula::find(cpu, program, kind, layout, usize::MAX)
        };
        let constants = program.constants.iter().map(|&constant| Source::Number(Number::Float(constant)));
        let block =
            |source| if let Source::Number(number) = source { Block::splat(number, kind) } else { Block::default() };
        let numbers = inputs.iter().copied().chain(constants).map(block).collect();
        Some(Self { level: cpu.level, epilogue, formulas: [formula(false)?, formula(true)?], numbers })
    }

    /// Replaces `sums`, which is the part at `[row, col]` of the result's matrix `batch`, with the formula's values.
    /// # Safety
    /// The part exists, is written, and is this thread's alone. Its rows or its columns are contiguous. The inputs are
    /// as [`Epilogue`] says.
    pub(crate) unsafe fn finish(&self, batch: usize, [row, col]: [usize; 2], sums: Tile, extent: Extent) {
        // A single column is best taken as one long row.
        let (is_transposed, kind) = (sums.col != 1 || (extent.cols == 1 && sums.row == 1), sums.kind);
        let along_memory = |tile: Tile| if is_transposed { tile.transposed() } else { tile };
        let (sums, extent) = (along_memory(sums), if is_transposed { extent.transposed() } else { extent });
        let tile = |register: usize| match self.epilogue.inputs.get(register) {
            _ if register == self.epilogue.sums || register >= self.numbers.len() => sums,
            Some(Source::Array(array)) => along_memory(Tile::matrix(array, batch).from(row, col)),
            _ => Tile::uniform(self.numbers[register].0.as_ptr().cast_mut().cast(), kind),
        };
        let formula = &self.formulas[usize::from(is_transposed)];
        let strided: SmallVec<[_; 4]> =
            (0..self.epilogue.inputs.len()).filter(|&i| !matches!(tile(i).col, 0 | 1)).collect();
        if strided.is_empty() {
            // SAFETY: the caller upholds the contract, and the tiles have the strides that `new` saw.
            return unsafe { formula.run(extent, tile) };
        }

        let (mut buffers, elements) = (MaybeUninit::<Buffers>::uninit(), PIECE_BYTES / kind.size());
        let cols = extent.cols.div_ceil(extent.cols.div_ceil(elements)).next_multiple_of(LANES);
        let (rows, buffers) = (elements / cols, buffers.as_mut_ptr().cast::<u8>());
        for row in (0..extent.rows).step_by(rows) {
            for col in (0..extent.cols).step_by(cols) {
                let piece = Extent { rows: rows.min(extent.rows - row), cols: cols.min(extent.cols - col) };
                let buffer = |index: usize| Tile::dense(buffers.wrapping_add(index * PIECE_BYTES), kind, cols);
                let staged = |register: usize| strided.iter().position(|&other| other == register).map(buffer);
                // SAFETY: the piece lies within the part, and fits a buffer. After the copies, all rows are contiguous.
                unsafe {
                    for (index, &register) in strided.iter().enumerate() {
                        copy(self.level, tile(register).from(row, col), buffer(index), piece);
                    }
                    formula.run(piece, |register| staged(register).unwrap_or_else(|| tile(register).from(row, col)));
                }
            }
        }
    }
}
