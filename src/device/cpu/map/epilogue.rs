//! Applying a formula to a part of a product's result, while the thread that summed it has it in the cache. It runs the
//! kernels that a map would, and so gives the same bits.
use super::copy::copy;
use super::kernels::{self, Call, Table};
use super::tile::{Block, Extent, LANES, Tile};
use crate::device::Source;
use crate::device::cpu::Kernels;
use crate::device::layers::Epilogue;
use crate::dtype::{Kind, Number};
use fearless_simd::Level;
use std::mem::MaybeUninit;

const MAX_SLOTS: usize = 24;
/// The bytes of one piece of one slot. Those that a formula uses should stay in the first-level cache.
const ROOM: usize = 4 << 10;

#[repr(align(64))]
struct Rooms(#[expect(dead_code, reason = "it is reached by address")] [u8; MAX_SLOTS * ROOM]);

pub(crate) struct Finisher<'a> {
    level: Level,
    table: &'a Table,
    epilogue: Epilogue<'a>,
    /// For each input and constant that is a number, a block of it.
    numbers: [Block; MAX_SLOTS],
}

impl<'a> Finisher<'a> {
    /// `None` if the formula is too large.
    pub(crate) fn new(cpu: &'a Kernels, epilogue: Epilogue<'a>, kind: Kind) -> Option<Self> {
        let program = epilogue.program;
        if program.first_register() + program.registers > MAX_SLOTS || program.outputs[0] < program.first_register() {
            return None;
        }
        let mut numbers = [Block::default(); MAX_SLOTS];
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

        let elements = ROOM / sums.kind.size();
        let cols = extent.cols.div_ceil(extent.cols.div_ceil(elements)).next_multiple_of(LANES);
        let rows = elements / cols;
        for row in (0..extent.rows).step_by(rows) {
            for col in (0..extent.cols).step_by(cols) {
                let piece = Extent { rows: rows.min(extent.rows - row), cols: cols.min(extent.cols - col) };
                // SAFETY: the piece lies within the part, and fits a room even with its rows made whole blocks.
                unsafe { self.finish_piece(&operands, [row, col], piece) };
            }
        }
    }

    /// # Safety
    /// The operands have the `piece` at `[row, col]`, and the sums have contiguous rows. A room holds it in whole blocks.
    unsafe fn finish_piece(&self, operands: &[Tile; MAX_SLOTS], [row, col]: [usize; 2], piece: Extent) {
        let Epilogue { program, inputs, sums } = self.epilogue;
        let (mut rooms, kind, mut slots) = (MaybeUninit::<Rooms>::uninit(), operands[sums].kind, *operands);
        let rooms = rooms.as_mut_ptr().cast::<u8>();
        let room = |slot: usize, cols| Tile::dense(rooms.wrapping_add(slot * ROOM), kind, cols);
        let width = piece.cols.next_multiple_of(LANES);
        for slot in (0..inputs.len()).filter(|&slot| slot == sums || matches!(inputs[slot], Source::Array(_))) {
            let given = operands[slot].from(row, col);
            // A kernel reads a row whole, or else one block of a number that stands for it.
            let (staged, cols) = match given.col {
                1 => {
                    slots[slot] = given;
                    continue;
                }
                0 => (Tile { col: 0, ..room(slot, LANES) }, LANES),
                _ => (room(slot, width), piece.cols),
            };
            // SAFETY: it reaches no element outside the piece, and fits the room.
            unsafe { copy(self.level, given, Tile { col: 1, ..staged }, Extent { cols, ..piece }) };
            slots[slot] = staged;
        }
        (program.first_register()..).take(program.registers).for_each(|slot| slots[slot] = room(slot, width));
        slots[program.outputs[0]] = slots[sums];

        let mut instructions = &program.instructions[..];
        while let Some(Call { kernel, args, result }) = self.table.next_call(kind, &mut instructions) {
            // SAFETY: each slot is a piece of an operand, a room, or blocks of numbers. Only the last instruction writes
            // the sums.
            unsafe { kernels::apply_to_rows(kernel, args.map(|slot| &slots[slot]), &slots[result], piece) };
        }
    }
}
