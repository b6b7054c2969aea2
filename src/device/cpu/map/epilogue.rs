//! A matmul's epilogue: applies a formula, such as an activation, to each block of the result while it is in the cache.
//! It runs the kernels that a map would, and so gives the same bits.
use super::copy::copy;
use super::kernels::{self, Call, Table};
use super::tile::{Block, Extent, LANES, Tile};
use crate::device::Source;
use crate::device::cpu::Kernels;
use crate::device::layers::Epilogue;
use crate::dtype::{Kind, Number};
use fearless_simd::Level;
use std::mem::MaybeUninit;

const MAX_REGISTERS: usize = 24;
/// The bytes of one piece of one register. Those that a formula uses should stay in the first-level cache.
const PIECE_BYTES: usize = 4 << 10;

#[repr(align(64))]
struct Buffers(#[expect(dead_code, reason = "it is reached by address")] [u8; MAX_REGISTERS * PIECE_BYTES]);

pub(crate) struct Finisher<'a> {
    level: Level,
    table: &'a Table,
    epilogue: Epilogue<'a>,
    /// For each input and constant that is a number, a block of it.
    numbers: [Block; MAX_REGISTERS],
}

impl<'a> Finisher<'a> {
    /// `None` if the formula is too large.
    pub(crate) fn new(cpu: &'a Kernels, epilogue: Epilogue<'a>, kind: Kind) -> Option<Self> {
        let program = epilogue.program;
        if program.first_temporary() + program.temporaries > MAX_REGISTERS
            || program.outputs[0] < program.first_temporary()
        {
            return None;
        }
        let mut numbers = [Block::default(); MAX_REGISTERS];
        let constants = program.constants.iter().map(|&constant| Source::Number(Number::Float(constant)));
        for (block, source) in numbers.iter_mut().zip(epilogue.inputs.iter().copied().chain(constants)) {
            if let Source::Number(number) = source {
                *block = Block::splat(number, kind);
            }
        }
        Some(Self { level: cpu.level, table: cpu.table, epilogue, numbers })
    }

    /// Replaces `sums`, which is the part at `[row, col]` of the result's matrix `batch`, with the formula's values.
    /// # Safety
    /// The part exists, is written, and is this thread's alone. Its rows or its columns are contiguous. The inputs are
    /// as [`Epilogue`] says.
    pub(crate) unsafe fn finish(&self, batch: usize, [row, col]: [usize; 2], sums: Tile, extent: Extent) {
        let along_memory = |tile: Tile| if sums.col == 1 { tile } else { tile.transposed() };
        let extent = if sums.col == 1 { extent } else { extent.transposed() };
        let mut operands =
            self.numbers.each_ref().map(|block| Tile::uniform(block.0.as_ptr().cast_mut().cast(), sums.kind));
        for (operand, source) in operands.iter_mut().zip(self.epilogue.inputs) {
            if let Source::Array(array) = source {
                *operand = along_memory(Tile::matrix(array, batch).from(row, col));
            }
        }
        operands[self.epilogue.sums] = along_memory(sums);

        let elements = PIECE_BYTES / sums.kind.size();
        let cols = extent.cols.div_ceil(extent.cols.div_ceil(elements)).next_multiple_of(LANES);
        let rows = elements / cols;
        for row in (0..extent.rows).step_by(rows) {
            for col in (0..extent.cols).step_by(cols) {
                let piece = Extent { rows: rows.min(extent.rows - row), cols: cols.min(extent.cols - col) };
                // SAFETY: the piece lies within the part, and fits a scratch buffer even with its rows made whole
                // blocks.
                unsafe { self.finish_piece(&operands, [row, col], piece) };
            }
        }
    }

    /// # Safety
    /// The operands have the `piece` at `[row, col]`, and the sums have contiguous rows. A scratch buffer holds it in
    /// whole blocks.
    unsafe fn finish_piece(&self, operands: &[Tile; MAX_REGISTERS], [row, col]: [usize; 2], piece: Extent) {
        let Epilogue { program, inputs, sums } = self.epilogue;
        let (mut buffers, kind, mut registers) = (MaybeUninit::<Buffers>::uninit(), operands[sums].kind, *operands);
        let buffers = buffers.as_mut_ptr().cast::<u8>();
        let buffer = |register: usize, cols| Tile::dense(buffers.wrapping_add(register * PIECE_BYTES), kind, cols);
        let width = piece.cols.next_multiple_of(LANES);
        for register in
            (0..inputs.len()).filter(|&register| register == sums || matches!(inputs[register], Source::Array(_)))
        {
            let given = operands[register].from(row, col);
            // A kernel reads a row whole, or else one block of a number that stands for it.
            let (staged, cols) = match given.col {
                1 => {
                    registers[register] = given;
                    continue;
                }
                0 => (Tile { col: 0, ..buffer(register, LANES) }, LANES),
                _ => (buffer(register, width), piece.cols),
            };
            // SAFETY: it reaches no element outside the piece, and fits the scratch.
            unsafe { copy(self.level, given, Tile { col: 1, ..staged }, Extent { cols, ..piece }) };
            registers[register] = staged;
        }
        (program.first_temporary()..)
            .take(program.temporaries)
            .for_each(|register| registers[register] = buffer(register, width));
        registers[program.outputs[0]] = registers[sums];

        let mut instructions = &program.instructions[..];
        while let Some(Call { kernel, args, result }) = self.table.next_call(kind, &mut instructions) {
            // SAFETY: each register is a piece of an operand, a scratch buffer, or blocks of numbers. Only the last
            // instruction writes the sums.
            unsafe {
                kernels::apply_to_rows(kernel, args.map(|register| &registers[register]), &registers[result], piece)
            };
        }
    }
}
