//! Choosing the AVX2 or AVX-512 instructions for each [`Op`].
use super::encode::{Map, Opcode, Place, Prefix};
use super::{Assembler, CALL, COMPARED, FIRST_CONSTANT_MASK, FRAME, JMP, JNZ, JZ, LEA, POOL, ROWS, SCRATCH, TAIL};
use crate::device::cpu::codegen::Isa;
use crate::device::cpu::codegen::allocate::Register;
use crate::device::cpu::codegen::code::{CALL_BLOCKS, MASKS, SAVED_MASKS};
use crate::device::cpu::codegen::ir::{Access, Binary, Compare, Memory, Op};

/// The predicates of `vcmpps`.
const EQUAL: u8 = 0x00;
const LESS: u8 = 0x11;
const LESS_EQUAL: u8 = 0x12;
const GREATER_OR_NAN: u8 = 0x16;

impl Assembler {
    /// Whether the second argument of `op` may stay in `memory`.
    pub(in crate::device::cpu::codegen) fn takes_from_memory(&self, op: Op, memory: Memory) -> bool {
        matches!(op, Op::Binary(_) | Op::Blend(_))
            && (memory.access == Access::Whole || memory.access == Access::Splat && self.is_evex())
    }

    /// `result` may be any of `args`. `memory` stands for a second argument that [stayed there](Self::takes_from_memory).
    pub(in crate::device::cpu::codegen) fn emit(
        &mut self,
        op: Op,
        result: Register,
        args: &[Register],
        memory: Option<Memory>,
    ) {
        let (is_double, arg) = (self.target.is_double(), |index: usize| Place::Register(args[index]));
        match op {
            Op::Load(memory) => self.transfer(result, memory, false),
            Op::Store(memory) => self.transfer(args[0], memory, true),
            Op::Copy => self.copy(result, args[0]),
            Op::Binary(binary) => self.with_two_args(self.binary(binary), result, args, memory),
            Op::Sqrt => self.code.vector(self.float(0x51), result, 0, arg(0)),
            Op::Round(rounding) => {
                // vroundps, which raises no exception with bit 3.
                self.code.vector(self.opcode(Prefix::X66, Map::X0F3A, 0x08 + u8::from(is_double)), result, 0, arg(0));
                self.code.bytes(&[8 | rounding as u8]);
            }
            Op::MulAdd => {
                let [vfmadd213, vfmadd231] =
                    [0xa8, 0xb8].map(|byte| Opcode { w: is_double, ..self.opcode(Prefix::X66, Map::X0F38, byte) });
                match args.iter().position(|&arg| arg == result) {
                    Some(factor @ (1 | 2)) => self.code.vector(vfmadd213, result, args[3 - factor], arg(0)),
                    _ => {
                        self.copy(result, args[0]);
                        self.code.vector(vfmadd231, result, args[1], arg(2));
                    }
                }
            }
            Op::ShiftLeft(bits) | Op::ShiftRight(bits) => {
                let direction = if matches!(op, Op::ShiftLeft(_)) { 6 } else { 2 };
                let shift = self.opcode(Prefix::X66, Map::X0F, 0x72 + u8::from(is_double));
                self.code.vector(shift, direction, result, arg(0));
                self.code.bytes(&[bits]);
            }
            Op::Select(compare) => self.select(compare, result, args),
            Op::Permute => {
                let [vpermilps, vpermps] =
                    [0x0c, 0x16].map(|byte| Opcode { w: false, ..self.opcode(Prefix::X66, Map::X0F38, byte) });
                match self.target.bytes {
                    16 => self.code.vector(vpermilps, result, args[0], arg(1)),
                    _ => self.code.vector(vpermps, result, args[1], arg(0)),
                }
            }
            Op::Blend(lanes) if self.is_evex() => {
                let mask = self.constant_mask(lanes);
                self.with_two_args(self.vblendm(mask), result, args, memory);
            }
            Op::Blend(lanes) => {
                let vblend = self.opcode(Prefix::X66, Map::X0F3A, 0x0c + u8::from(is_double));
                self.with_two_args(vblend, result, args, memory);
                self.code.bytes(&[lanes as u8]);
            }
            Op::Slide(lanes) if !self.is_evex() => {
                // vperm2f128 and vpalignr
                let middle = self.scratch();
                self.code.vector(self.opcode(Prefix::X66, Map::X0F3A, 0x06), middle, args[1], arg(0));
                self.code.bytes(&[0x21]);
                self.code.vector(self.opcode(Prefix::X66, Map::X0F3A, 0x0f), result, middle, arg(1));
                self.code.bytes(&[lanes * self.target.kind.size() as u8]);
            }
            Op::Slide(lanes) => {
                // valignd
                self.code.vector(self.opcode(Prefix::X66, Map::X0F3A, 0x03), result, args[0], arg(1));
                self.code.bytes(&[lanes]);
            }
            Op::Prefetch(memory) => {
                let place = self.place(memory);
                self.code.prefetch(place);
            }
            Op::Lookup => {
                // vpermi2ps overwrites its index.
                let index = if args[1..].contains(&result) { self.scratch() } else { result };
                self.copy(index, args[0]);
                self.code.vector(self.opcode(Prefix::X66, Map::X0F38, 0x77), index, args[1], arg(2));
                self.copy(result, index);
            }
            Op::Require { lanes } => {
                self.test_exceeds(args[0], args[1], lanes);
                self.failures.push(self.code.jump(JNZ));
            }
            Op::StopUnless => {
                self.test_exceeds(args[0], args[1], 1);
                let goes_on = self.code.jump(JZ);
                // mov ecx, 1
                self.code.bytes(&[0xb8 | ROWS, 1, 0, 0, 0]);
                self.code.aim_here(goes_on);
            }
            Op::Call { callee } => self.call(callee, result, [args[0], args[1]]),
            Op::CallUnless { callee, lanes } => {
                self.test_exceeds(args[2], args[3], lanes);
                let is_fine = self.code.jump(JZ);
                self.call(callee, result, [args[1]; 2]);
                let done = self.code.jump(JMP);
                self.code.aim_here(is_fine);
                self.copy(result, args[0]);
                self.code.aim_here(done);
            }
        }
    }

    fn is_evex(&self) -> bool {
        self.target.isa == Isa::Avx512
    }

    pub(super) fn scratch(&self) -> Register {
        self.target.isa.registers()
    }

    /// An instruction on whole vectors. EVEX tells the width of their elements by its bit W.
    pub(super) fn opcode(&self, prefix: Prefix, map: Map, byte: u8) -> Opcode {
        Opcode {
            prefix,
            map,
            byte,
            w: self.is_evex() && self.target.is_double(),
            is_evex: self.is_evex(),
            vector_bytes: self.target.bytes,
            memory_bytes: self.target.bytes,
            broadcasts: false,
            mask: 0,
            zeroes: false,
        }
    }

    /// One of those that SSE had, in its `ps` or its `pd` form.
    pub(super) fn float(&self, byte: u8) -> Opcode {
        self.opcode(if self.target.is_double() { Prefix::X66 } else { Prefix::None }, Map::X0F, byte)
    }

    fn vblendm(&self, mask: u8) -> Opcode {
        Opcode { mask, ..self.opcode(Prefix::X66, Map::X0F38, 0x65) }
    }

    fn binary(&self, binary: Binary) -> Opcode {
        let on_bits =
            |words, quads| self.opcode(Prefix::X66, Map::X0F, if self.target.is_double() { quads } else { words });
        match binary {
            Binary::And => self.float(0x54),
            Binary::Or => self.float(0x56),
            Binary::Xor => self.float(0x57),
            Binary::Add => self.float(0x58),
            Binary::Mul => self.float(0x59),
            Binary::Sub => self.float(0x5c),
            Binary::Min => self.float(0x5d),
            Binary::Div => self.float(0x5e),
            Binary::Max => self.float(0x5f),
            Binary::AddBits => on_bits(0xfe, 0xd4),
            Binary::SubBits => on_bits(0xfa, 0xfb),
            Binary::Scale => self.opcode(Prefix::X66, Map::X0F38, 0x2c),
        }
    }

    fn with_two_args(&mut self, mut opcode: Opcode, result: Register, args: &[Register], memory: Option<Memory>) {
        if memory.is_some_and(|memory| memory.access == Access::Splat) {
            (opcode.broadcasts, opcode.memory_bytes) = (true, self.target.kind.size());
        }
        let second = memory.map_or_else(|| Place::Register(args[1]), |memory| self.place(memory));
        self.code.vector(opcode, result, args[0], second);
    }

    fn copy(&mut self, to: Register, from: Register) {
        if to != from {
            self.code.vector(self.float(0x28), to, 0, Place::Register(from));
        }
    }

    /// A load, or a store.
    fn transfer(&mut self, register: Register, memory: Memory, stores: bool) {
        let (size, vmovups) = (self.target.kind.size(), self.float(0x10 + u8::from(stores)));
        let narrow = |prefix, bytes: usize| {
            let w = self.is_evex() && bytes == 8;
            Opcode { prefix, w, vector_bytes: bytes.max(16), memory_bytes: bytes, ..vmovups }
        };
        let (opcode, second) = match memory.access {
            Access::Whole => (vmovups, 0),
            // vmovddup, since vbroadcastsd has no form this narrow.
            Access::Splat if size == 8 && self.target.bytes == 16 => {
                (Opcode { byte: 0x12, ..narrow(Prefix::XF2, 8) }, 0)
            }
            Access::Splat => {
                let vbroadcast = self.opcode(Prefix::X66, Map::X0F38, 0x18 + u8::from(size == 8));
                (Opcode { memory_bytes: size, ..vbroadcast }, 0)
            }
            // A narrower move is cheaper than a masked one.
            Access::First(lanes) if lanes.is_power_of_two() => match usize::from(lanes) * size {
                4 => (narrow(Prefix::XF3, 4), 0),
                8 => (narrow(Prefix::XF2, 8), 0),
                bytes => (narrow(Prefix::None, bytes), 0),
            },
            access if self.is_evex() => {
                let mask = if let Access::First(lanes) = access { self.constant_mask((1 << lanes) - 1) } else { TAIL };
                (Opcode { mask, zeroes: !stores, ..vmovups }, 0)
            }
            access => {
                let mask = match access {
                    Access::First(lanes) => Place::at(POOL, MASKS[0].len() - usize::from(lanes) * size),
                    _ => Place::at(FRAME, SAVED_MASKS),
                };
                self.code.vector(self.float(0x10), self.scratch(), 0, mask);
                // vmaskmovps
                (self.opcode(Prefix::X66, Map::X0F38, if stores { 0x2e } else { 0x2c }), self.scratch())
            }
        };
        let place = self.place(memory);
        self.code.vector(opcode, register, second, place);
    }

    /// A mask register that holds `lanes`.
    fn constant_mask(&mut self, lanes: u16) -> u8 {
        let index = self.constant_masks.iter().position(|&held| held == Some(lanes)).unwrap_or_else(|| {
            let index = self.next_mask;
            (self.constant_masks[index], self.next_mask) = (Some(lanes), (index + 1) % self.constant_masks.len());
            self.set_scratch(lanes.into());
            self.code.vector(self.mask_move(0x92), FIRST_CONSTANT_MASK + index as u8, 0, Place::Register(SCRATCH));
            index
        });
        FIRST_CONSTANT_MASK + index as u8
    }

    /// `vpmovd2m` or `vpmovq2m`.
    pub(super) fn signs_to_mask(&mut self, mask: u8, from: Register) {
        self.code.vector(self.opcode(Prefix::XF3, Map::X0F38, 0x39), mask, 0, Place::Register(from));
    }

    /// Returns the register of the outcome: a mask register, or with AVX2 a vector.
    fn compare(&mut self, predicate: u8, a: Register, b: Register) -> u8 {
        let outcome = if self.is_evex() { COMPARED } else { self.scratch() };
        self.code.vector(self.float(0xc2), outcome, a, Place::Register(b));
        self.code.bytes(&[predicate]);
        outcome
    }

    fn select(&mut self, compare: Compare, result: Register, args: &[Register]) {
        let &[a, b, yes, no] = args else { unreachable!("a selection has four arguments") };
        let mask = match compare {
            Compare::Equal => self.compare(EQUAL, a, b),
            Compare::Less => self.compare(LESS, a, b),
            Compare::LessEqual => self.compare(LESS_EQUAL, a, b),
            Compare::SignBit if self.is_evex() => {
                self.signs_to_mask(COMPARED, a);
                COMPARED
            }
            Compare::SignBit => a,
        };
        if self.is_evex() {
            return self.code.vector(self.vblendm(mask), result, no, Place::Register(yes));
        }
        let vblendv = self.opcode(Prefix::X66, Map::X0F3A, 0x4a + u8::from(self.target.is_double()));
        self.code.vector(vblendv, result, no, Place::Register(yes));
        self.code.bytes(&[mask << 4]);
    }

    /// Sets the zero flag if `a <= b` in each of the first `lanes`.
    fn test_exceeds(&mut self, a: Register, b: Register, lanes: u8) {
        let outcome = self.compare(GREATER_OR_NAN, a, b);
        // kmovw, or vmovmskps.
        let to_bits = if self.is_evex() { self.mask_move(0x93) } else { self.float(0x50) };
        self.code.vector(to_bits, SCRATCH, 0, Place::Register(outcome));
        // test eax
        self.code.bytes(&[0xa9]);
        self.code.bytes(&((1u32 << lanes) - 1).to_le_bytes());
    }

    fn call(&mut self, callee: u32, result: Register, args: [Register; 2]) {
        let blocks = CALL_BLOCKS.map(Memory::in_frame);
        args.into_iter().zip(blocks).for_each(|(arg, block)| self.transfer(arg, block, true));
        self.code.general(LEA, SCRATCH, Place::at(POOL, callee as usize));
        self.calls.push(self.code.jump(CALL));
        self.transfer(result, blocks[0], false);
    }
}
