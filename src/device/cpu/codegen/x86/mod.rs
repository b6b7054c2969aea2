//! The assembler for AVX2 and AVX-512: a function's entry, loops and exits. [`vectors`] has the instructions between.
mod encode;
mod vectors;

use super::code::{self, Operand, SAVED_MASKS, SAVED_VECTORS};
use super::ir::{Base, Builder, Memory, Op};
use super::{Isa, Target};
use encode::{Encoder, Map, Opcode, Place, Prefix};

/// `rax`, which no value outlives an instruction in.
const SCRATCH: u8 = 0;
/// The arguments, in `rdi`, `rsi`, `rdx`, `rcx` and `r8`.
const OPERANDS: u8 = 7;
const FRAME: u8 = 6;
const POOL: u8 = 2;
const ROWS: u8 = 1;
const ROW_BYTES: u8 = 8;
/// The current column, in bytes.
const COLUMN: u8 = 9;
/// The rows of the first operands. Those of the others are loaded for each use.
const POINTERS: [u8; 8] = [10, 11, 3, 5, 12, 13, 14, 15];
/// How many of those a function may overwrite without saving them.
const VOLATILE_POINTERS: usize = 2;

/// The mask registers: one for comparisons, one for the end of a row, and the rest for constants.
const COMPARED: u8 = 1;
const TAIL: u8 = 2;
const FIRST_CONSTANT_MASK: u8 = 3;

const ADD_TO_PLACE: u8 = 0x01;
const ADD: u8 = 0x03;
const SUB: u8 = 0x2b;
const XOR: u8 = 0x33;
const CMP: u8 = 0x3b;
const MOV: u8 = 0x8b;
const LEA: u8 = 0x8d;
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const CALL: &[u8] = &[0xe8];
const JMP: &[u8] = &[0xe9];
const JZ: &[u8] = &[0x0f, 0x84];
const JNZ: &[u8] = &[0x0f, 0x85];
const JBE: &[u8] = &[0x0f, 0x86];
const VZEROUPPER: &[u8] = &[0xc5, 0xf8, 0x77];
const RET: &[u8] = &[0xc3];

pub(super) struct Assembler {
    target: Target,
    code: Encoder,
    /// How many of [`POINTERS`] are in use.
    pointers: usize,
    /// What the mask registers for constants are known to hold, and the next one to replace.
    constant_masks: [Option<u16>; 5],
    next_mask: usize,
    /// The jumps to the exit that fails, and the calls of the routine that runs a built kernel.
    failures: Vec<usize>,
    calls: Vec<usize>,
}

impl Assembler {
    /// Starts a function of so many operands.
    pub(super) fn new(builder: &Builder, operands: usize) -> Self {
        let (mut code, pointers) = (Encoder::default(), operands.min(POINTERS.len()));
        POINTERS[..pointers].iter().skip(VOLATILE_POINTERS).for_each(|&register| code.stack(PUSH, register));
        (0..pointers).for_each(|operand| code.general(MOV, POINTERS[operand], address_of(operand)));
        let (failures, calls) = Default::default();
        Self { target: builder.target, code, pointers, constant_masks: [None; 5], next_mask: 0, failures, calls }
    }

    /// A position that jumps lead to.
    fn label(&mut self) -> usize {
        self.constant_masks = [None; 5];
        self.code.0.len()
    }

    /// Runs `body` for each row, and takes the `moving` operands to their next row after it.
    pub(super) fn each_row(&mut self, moving: &[usize], body: impl FnOnce(&mut Self)) {
        let start = self.label();
        self.code.general(XOR, COLUMN, Place::Register(COLUMN));
        body(self);
        for &operand in moving {
            let stride = Place::at(OPERANDS, operand * size_of::<Operand>() + std::mem::offset_of!(Operand, row_bytes));
            match POINTERS.get(operand) {
                Some(&pointer) => self.code.general(ADD, pointer, stride),
                None => {
                    self.code.general(MOV, SCRATCH, stride);
                    self.code.general(ADD_TO_PLACE, SCRATCH, address_of(operand));
                }
            }
        }
        // dec
        self.code.general(0xff, 1, Place::Register(ROWS));
        let again = self.code.jump(JNZ);
        self.code.aim(again, start);
    }

    /// Runs `body` for as long as the row has `bytes` more, and moves on by those.
    pub(super) fn each_step(&mut self, bytes: usize, body: impl FnOnce(&mut Self)) {
        let to_test = self.code.jump(JMP);
        let start = self.label();
        body(self);
        self.code.general(LEA, COLUMN, Place::at(COLUMN, bytes));
        let test = self.label();
        self.code.aim(to_test, test);
        self.code.general(LEA, SCRATCH, Place::at(COLUMN, bytes));
        self.code.general(CMP, SCRATCH, Place::Register(ROW_BYTES));
        let again = self.code.jump(JBE);
        self.code.aim(again, start);
    }

    /// Runs `body`, whose accesses to columns are tails, on what is left of the row.
    pub(super) fn tail(&mut self, body: impl FnOnce(&mut Self)) {
        self.code.general(MOV, SCRATCH, Place::Register(COLUMN));
        self.code.general(SUB, SCRATCH, Place::Register(ROW_BYTES));
        let nothing_left = self.code.jump(JZ);
        let mask = Place::Memory { base: POOL, index: Some(SCRATCH), offset: code::MASKS[0].len() as i32 };
        self.code.vector(self.float(0x10), self.scratch(), 0, mask);
        match self.target.isa {
            Isa::Avx512 => self.signs_to_mask(TAIL, self.scratch()),
            _ => self.emit(Op::Store(Memory::in_frame(SAVED_MASKS)), 0, &[self.scratch()], None),
        }
        body(self);
        let end = self.label();
        self.code.aim(nothing_left, end);
    }

    /// The address of `memory`. It may take the scratch register.
    fn place(&mut self, memory: Memory) -> Place {
        let base = match memory.base {
            Base::Frame => FRAME,
            Base::Pool => POOL,
            Base::Row(operand) | Base::Column(operand) => POINTERS.get(operand).copied().unwrap_or_else(|| {
                self.code.general(MOV, SCRATCH, address_of(operand));
                SCRATCH
            }),
        };
        let index = matches!(memory.base, Base::Column(_)).then_some(COLUMN);
        Place::Memory { base, index, offset: memory.offset as i32 }
    }

    fn set_scratch(&mut self, value: u32) {
        self.code.bytes(&[0xb8 | SCRATCH]);
        self.code.bytes(&value.to_le_bytes());
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.exit(1);
        std::mem::take(&mut self.failures).into_iter().for_each(|jump| self.code.aim_here(jump));
        self.exit(0);
        if !self.calls.is_empty() {
            std::mem::take(&mut self.calls).into_iter().for_each(|call| self.code.aim_here(call));
            self.kernel_routine();
        }
        self.code.0
    }

    fn exit(&mut self, status: u32) {
        self.set_scratch(status);
        self.code.bytes(VZEROUPPER);
        POINTERS[..self.pointers].iter().skip(VOLATILE_POINTERS).rev().for_each(|&saved| self.code.stack(POP, saved));
        self.code.bytes(RET);
    }

    /// The routine that runs the callee at the address in the scratch register, and keeps all other registers.
    fn kernel_routine(&mut self) {
        const VOLATILE: [u8; 8] = [OPERANDS, FRAME, POOL, ROWS, ROW_BYTES, COLUMN, POINTERS[0], POINTERS[1]];
        // Two return addresses and the saved registers are on the stack, which must be aligned to two words for a call.
        let padding = [SCRATCH].into_iter().take(self.pointers.saturating_sub(VOLATILE_POINTERS) % 2);
        let saved: Vec<_> = padding.chain(VOLATILE).collect();
        self.move_vector_state(true);
        saved.iter().for_each(|&register| self.code.stack(PUSH, register));
        self.code.general(MOV, 7, Place::Register(FRAME));
        self.code.general(MOV, 6, Place::Register(SCRATCH));
        self.code.bytes(VZEROUPPER);
        // mov rax, call_kernel; call rax
        self.code.bytes(&[0x48, 0xb8]);
        self.code.bytes(&(code::call_kernel as *const () as usize).to_le_bytes());
        self.code.bytes(&[0xff, 0xd0]);
        saved.iter().rev().for_each(|&register| self.code.stack(POP, register));
        self.move_vector_state(false);
        self.code.bytes(RET);
    }

    /// Saves the vector and mask registers in the frame, or restores them.
    fn move_vector_state(&mut self, saves: bool) {
        for register in 0..self.target.isa.registers() {
            let slot = Place::at(FRAME, SAVED_VECTORS + usize::from(register) * self.target.bytes);
            self.code.vector(self.float(0x10 + u8::from(saves)), register, 0, slot);
        }
        for mask in (TAIL..8).filter(|_| self.target.isa == Isa::Avx512) {
            let slot = Place::at(FRAME, SAVED_MASKS + 2 * usize::from(mask));
            self.code.vector(self.mask_move(0x90 + u8::from(saves)), mask, 0, slot);
        }
    }

    /// A form of `kmovw`.
    fn mask_move(&self, byte: u8) -> Opcode {
        Opcode { is_evex: false, w: false, vector_bytes: 16, ..self.opcode(Prefix::None, Map::X0F, byte) }
    }
}

fn address_of(operand: usize) -> Place {
    Place::at(OPERANDS, operand * size_of::<Operand>())
}
