//! The assembler for NEON. Each constant is an instruction whose registers are all 0, in its form for `f32`.
use super::Target;
use super::allocate::Register;
use super::code::{self, CALL_BLOCKS, Operand, SAVED_VECTORS};
use super::ir::{Access, Base, Binary, Builder, Compare, Memory, Op, Rounding};

/// The arguments.
const OPERANDS: u8 = 0;
const FRAME: u8 = 1;
const POOL: u8 = 2;
const ROWS: u8 = 3;
const ROW_BYTES: u8 = 4;
/// The current column, in bytes.
const COLUMN: u8 = 5;
/// The rows of the first operands are in `x6` to `x15`. Those of the others are loaded for each use.
const FIRST_POINTER: u8 = 6;
const POINTERS: usize = 10;
/// The last [`Base`] that had to be computed.
const BASE: u8 = 16;
const SCRATCH: u8 = 17;
const LINK: u8 = 30;
const STACK: u8 = 31;
const SCRATCH_VECTOR: Register = 31;

const ADD: u32 = 0x8b00_0000;
const ADD_NUMBER: u32 = 0x9100_0000;
const SUBS_NUMBER: u32 = 0xf100_0000;
const CMP: u32 = 0xeb00_001f;
const MOVZ: u32 = 0xd280_0000;
const MOVK: u32 = 0xf280_0000;
const LDR: u32 = 0xf940_0000;
const STR: u32 = 0xf900_0000;
/// `stp` and `ldp` that push and pop, for general registers and then for the low halves of vectors.
const PUSH_PAIR: [u32; 2] = [0xa9bf_0000, 0x6dbf_0000];
const POP_PAIR: [u32; 2] = [0xa8c1_0000, 0x6cc1_0000];
const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const B_NE: u32 = 0x5400_0001;
const B_LS: u32 = 0x5400_0009;
const CBZ: u32 = 0x3400_0000;
const CBNZ: u32 = 0x3500_0000;
const BLR: u32 = 0xd63f_0000;
const RET: u32 = 0xd65f_03c0;

const FCMEQ: u32 = 0x4e20_e400;
const FCMGE: u32 = 0x6e20_e400;
const FCMGT: u32 = 0x6ea0_e400;
const CMLT_ZERO: u32 = 0x4ea0_a800;
const FMLA: u32 = 0x4e20_cc00;
const ORR: u32 = 0x4ea0_1c00;
const BSL: u32 = 0x6e60_1c00;
const BIT: u32 = 0x6ea0_1c00;
const BIF: u32 = 0x6ee0_1c00;
const TBL: u32 = 0x4e00_0000;
/// `mov v.b[0], v.b[0]`, without the field that gives the element's size.
const INS: u32 = 0x6e00_0400;
const UMINV: u32 = 0x6eb1_a800;
const FMOV_TO_GENERAL: u32 = 0x1e26_0000;
const LD1R: u32 = 0x4d40_c800;
/// `st1 {v.s}[2]`.
const STORE_THIRD_LANE: u32 = 0x4d00_8000;
/// It turns a store into a load, and arithmetic on `f32` into that on `f64`.
const BIT_22: u32 = 1 << 22;

pub(super) struct Assembler {
    target: Target,
    code: Vec<u32>,
    /// What the register [`BASE`] is known to hold.
    base: Option<Base>,
    /// The jumps to the exit that fails, and the calls of the routine that runs a built kernel.
    failures: Vec<usize>,
    calls: Vec<usize>,
}

impl Assembler {
    /// Starts a function of so many operands.
    pub(super) fn new(builder: &Builder, operands: usize) -> Self {
        let (code, failures, calls) = Default::default();
        let mut new = Self { target: builder.target, code, base: None, failures, calls };
        new.pair(PUSH_PAIR[0], LINK - 1);
        // A caller may count on the low halves of v8 to v15.
        (8..16).step_by(2).for_each(|first| new.pair(PUSH_PAIR[1], first));
        (0..operands.min(POINTERS)).for_each(|operand| new.field(LDR, FIRST_POINTER + operand as u8, operand, 0));
        new
    }

    fn put(&mut self, opcode: u32, result: u8, first: u8, second: u8) {
        self.code.push(opcode | u32::from(second) << 16 | u32::from(first) << 5 | u32::from(result));
    }

    /// [`put`](Self::put), for the element type.
    fn typed(&mut self, opcode: u32, result: u8, first: u8, second: u8) {
        self.put(opcode | if self.target.is_double() { BIT_22 } else { 0 }, result, first, second);
    }

    /// Pushes or pops `first` and the register after it.
    fn pair(&mut self, opcode: u32, first: u8) {
        self.put(opcode | u32::from(first + 1) << 10, first, STACK, 0);
    }

    /// Loads or stores the field at `offset` of an [`Operand`].
    fn field(&mut self, opcode: u32, register: u8, operand: usize, offset: usize) {
        let words = (operand * size_of::<Operand>() + offset) / 8;
        assert!(words < 1 << 12, "the lowerings limit the operands");
        self.put(opcode | (words as u32) << 10, register, OPERANDS, 0);
    }

    /// The register that holds `from + offset`.
    fn plus(&mut self, mut from: u8, offset: usize) -> u8 {
        assert!(offset < 1 << 24, "the lowerings limit the instructions, and so the frame");
        for (part, shift) in [(offset >> 12, BIT_22), (offset & 0xfff, 0)].into_iter().filter(|&(part, _)| part != 0) {
            self.put(ADD_NUMBER | shift | (part as u32) << 10, SCRATCH, from, 0);
            from = SCRATCH;
        }
        from
    }

    /// A position that jumps lead to.
    fn label(&mut self) -> usize {
        self.base = None;
        self.code.len()
    }

    /// A jump or a call, which [`aim`](Self::aim) completes.
    fn jump(&mut self, opcode: u32) -> usize {
        self.code.push(opcode);
        self.code.len() - 1
    }

    fn aim(&mut self, jump: usize, target: usize) {
        let distance = target.wrapping_sub(jump) as u32;
        assert!(target.abs_diff(jump) < 1 << 18 || matches!(self.code[jump], B | BL));
        self.code[jump] |=
            if matches!(self.code[jump], B | BL) { distance & 0x3ff_ffff } else { (distance & 0x7_ffff) << 5 };
    }

    fn aim_here(&mut self, jump: usize) {
        let here = self.label();
        self.aim(jump, here);
    }

    /// Runs `body` for each row, and takes the `moving` operands to their next row after it.
    pub(super) fn each_row(&mut self, moving: &[usize], body: impl FnOnce(&mut Self)) {
        let start = self.label();
        self.put(MOVZ, COLUMN, 0, 0);
        body(self);
        for &operand in moving {
            let row = self.base(Base::Row(operand));
            self.field(LDR, SCRATCH, operand, std::mem::offset_of!(Operand, row_bytes));
            self.put(ADD, row, row, SCRATCH);
            if operand >= POINTERS {
                self.field(STR, row, operand, 0);
            }
        }
        self.put(SUBS_NUMBER | 1 << 10, ROWS, ROWS, 0);
        let again = self.jump(B_NE);
        self.aim(again, start);
        self.label();
    }

    /// Runs `body` for as long as the row has `bytes` more, and moves on by those.
    pub(super) fn each_step(&mut self, bytes: usize, body: impl FnOnce(&mut Self)) {
        let to_test = self.jump(B);
        let start = self.label();
        body(self);
        self.put(ADD_NUMBER | (bytes as u32) << 10, COLUMN, COLUMN, 0);
        self.aim_here(to_test);
        let end = self.plus(COLUMN, bytes);
        self.put(CMP, 0, end, ROW_BYTES);
        let again = self.jump(B_LS);
        self.aim(again, start);
    }

    /// Runs `body`, whose accesses to columns are tails, on what is left of the row. NEON has no masked loads, so a tail
    /// is one element at a time.
    pub(super) fn tail(&mut self, body: impl FnOnce(&mut Self)) {
        self.each_step(self.target.kind.size(), body);
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.exit(1);
        std::mem::take(&mut self.failures).into_iter().for_each(|jump| self.aim_here(jump));
        self.exit(0);
        if !self.calls.is_empty() {
            std::mem::take(&mut self.calls).into_iter().for_each(|call| self.aim_here(call));
            self.kernel_routine();
        }
        self.code.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn exit(&mut self, status: u32) {
        self.put(MOVZ | status << 5, 0, 0, 0);
        (8..16).step_by(2).rev().for_each(|first| self.pair(POP_PAIR[1], first));
        self.pair(POP_PAIR[0], LINK - 1);
        self.code.push(RET);
    }

    /// The routine that runs the callee at the address in the scratch register, and keeps `x0` to `x15` and the vectors.
    fn kernel_routine(&mut self) {
        let (pairs, slot) =
            ((0..BASE).step_by(2).chain([LINK - 1]), |register| SAVED_VECTORS + 16 * usize::from(register));
        (0..SCRATCH_VECTOR).for_each(|register| self.transfer(register, Memory::in_frame(slot(register)), false));
        pairs.clone().for_each(|first| self.pair(PUSH_PAIR[0], first));
        self.put(ADD_NUMBER, 0, FRAME, 0);
        self.put(ADD_NUMBER, 1, SCRATCH, 0);
        let address = code::call_kernel as *const () as usize as u64;
        for part in 0..4 {
            let bits = (address >> (16 * part)) as u32 & 0xffff;
            self.put(if part == 0 { MOVZ } else { MOVK } | part << 21 | bits << 5, SCRATCH, 0, 0);
        }
        self.put(BLR, 0, SCRATCH, 0);
        pairs.rev().for_each(|first| self.pair(POP_PAIR[0], first));
        (0..SCRATCH_VECTOR).for_each(|register| self.transfer(register, Memory::in_frame(slot(register)), true));
        self.code.push(RET);
    }

    /// Arithmetic takes only registers here.
    pub(super) fn takes_from_memory(&self, _: Op, _: Memory) -> bool {
        false
    }

    /// `result` may be any of `args`.
    pub(super) fn emit(&mut self, op: Op, result: Register, args: &[Register], _: Option<Memory>) {
        let bits = 8 * self.target.kind.size() as u32;
        match op {
            Op::Load(memory) => self.transfer(result, memory, true),
            Op::Store(memory) => self.transfer(args[0], memory, false),
            Op::Copy => self.copy(result, args[0]),
            Op::Binary(binary) => self.binary(binary, result, args[0], args[1]),
            Op::Sqrt => self.typed(0x6ea1_f800, result, args[0], 0),
            Op::Round(Rounding::Nearest) => self.typed(0x4e21_8800, result, args[0], 0),
            Op::Round(Rounding::Down) => self.typed(0x4e21_9800, result, args[0], 0),
            Op::Round(Rounding::Up) => self.typed(0x4ea1_8800, result, args[0], 0),
            Op::MulAdd => self.updating(result, args, |this, sum| this.typed(FMLA, sum, args[1], args[2])),
            Op::ShiftLeft(by) => self.put(0x4f00_5400 | (bits + u32::from(by)) << 16, result, args[0], 0),
            Op::ShiftRight(by) => self.put(0x6f00_0400 | (2 * bits - u32::from(by)) << 16, result, args[0], 0),
            Op::Select(compare) => self.select(compare, result, [args[0], args[1], args[2], args[3]]),
            Op::Permute => self.put(TBL, result, args[0], args[1]),
            Op::Blend(lanes) => self.updating(result, args, |this, blend| {
                for lane in (0..this.target.lanes() as u32).filter(|lane| lanes >> lane & 1 == 1) {
                    let (size, start) = (bits / 8, lane * bits / 8);
                    this.put(INS | (start << 1 | size) << 16 | start << 11, blend, args[1], 0);
                }
            }),
            Op::Slide(_) | Op::Lookup => unreachable!("only x86-64 has it"),
            // It is only a hint, and has not been measured here.
            Op::Prefetch(_) => {}
            Op::Require { lanes } => {
                self.test_within(args[0], args[1], lanes);
                let failure = self.jump(CBZ | u32::from(SCRATCH));
                self.failures.push(failure);
            }
            Op::StopUnless => {
                self.test_within(args[0], args[1], 1);
                let goes_on = self.jump(CBNZ | u32::from(SCRATCH));
                self.put(MOVZ | 1 << 5, ROWS, 0, 0);
                self.aim_here(goes_on);
            }
            Op::Call { callee } => self.call(callee, result, [args[0], args[1]]),
            Op::CallUnless { callee, lanes } => {
                self.test_within(args[2], args[3], lanes);
                let is_fine = self.jump(CBNZ | u32::from(SCRATCH));
                self.call(callee, result, [args[1]; 2]);
                let done = self.jump(B);
                self.aim_here(is_fine);
                self.copy(result, args[0]);
                self.aim_here(done);
            }
        }
    }

    fn copy(&mut self, to: Register, from: Register) {
        if to != from {
            self.put(ORR, to, from, from);
        }
    }

    /// For instructions that overwrite their first argument. `update` gets a register that holds it, and may be changed.
    fn updating(&mut self, result: Register, args: &[Register], update: impl FnOnce(&mut Self, Register)) {
        let updated = if result != args[0] && args.contains(&result) { SCRATCH_VECTOR } else { result };
        self.copy(updated, args[0]);
        update(self, updated);
        self.copy(result, updated);
    }

    fn binary(&mut self, binary: Binary, result: Register, a: Register, b: Register) {
        match binary {
            Binary::Add => self.typed(0x4e20_d400, result, a, b),
            Binary::Sub => self.typed(0x4ea0_d400, result, a, b),
            Binary::Mul => self.typed(0x6e20_dc00, result, a, b),
            Binary::Div => self.typed(0x6e20_fc00, result, a, b),
            // `fmin` and `fmax` treat NaN and the zeros in another way.
            Binary::Min => self.select(Compare::Less, result, [a, b, a, b]),
            Binary::Max => self.select(Compare::Less, result, [b, a, a, b]),
            Binary::And => self.put(0x4e20_1c00, result, a, b),
            Binary::Or => self.put(ORR, result, a, b),
            Binary::Xor => self.put(0x6e20_1c00, result, a, b),
            Binary::AddBits => self.typed(0x4ea0_8400, result, a, b),
            Binary::SubBits => self.typed(0x6ea0_8400, result, a, b),
            Binary::Scale => unreachable!("only x86-64 has it"),
        }
    }

    fn select(&mut self, compare: Compare, result: Register, [a, b, yes, no]: [Register; 4]) {
        let mask = if [yes, no].contains(&result) { SCRATCH_VECTOR } else { result };
        match compare {
            Compare::Equal => self.typed(FCMEQ, mask, a, b),
            Compare::Less => self.typed(FCMGT, mask, b, a),
            Compare::LessEqual => self.typed(FCMGE, mask, b, a),
            Compare::SignBit => self.typed(CMLT_ZERO, mask, a, 0),
        }
        match result {
            _ if result == no => self.put(BIT, result, yes, mask),
            _ if result == yes => self.put(BIF, result, no, mask),
            _ => self.put(BSL, result, yes, no),
        }
    }

    /// Sets the scratch register to 0 unless `a <= b` in each of the first `lanes`.
    fn test_within(&mut self, a: Register, b: Register, lanes: u8) {
        self.typed(FCMGE, SCRATCH_VECTOR, b, a);
        let size = self.target.kind.size() as u32;
        // The other lanes take the outcome of the first.
        for lane in u32::from(lanes)..self.target.lanes() as u32 {
            self.put(INS | ((lane * size) << 1 | size) << 16, SCRATCH_VECTOR, SCRATCH_VECTOR, 0);
        }
        self.put(UMINV, SCRATCH_VECTOR, SCRATCH_VECTOR, 0);
        self.put(FMOV_TO_GENERAL, SCRATCH, SCRATCH_VECTOR, 0);
    }

    fn call(&mut self, callee: u32, result: Register, args: [Register; 2]) {
        let blocks = CALL_BLOCKS.map(Memory::in_frame);
        args.into_iter().zip(blocks).for_each(|(arg, block)| self.transfer(arg, block, false));
        // The pool starts with the masks, so the offset is not 0, and the sum is in the scratch register.
        self.plus(POOL, callee as usize);
        let call = self.jump(BL);
        self.calls.push(call);
        self.label();
        self.transfer(result, blocks[0], true);
    }

    /// The register that holds `base`.
    fn base(&mut self, base: Base) -> u8 {
        let operand = match base {
            Base::Frame => return FRAME,
            Base::Pool => return POOL,
            Base::Row(operand) if operand < POINTERS => return FIRST_POINTER + operand as u8,
            Base::Row(operand) | Base::Column(operand) => operand,
        };
        if self.base.replace(base) != Some(base) {
            let row = if operand < POINTERS { FIRST_POINTER + operand as u8 } else { BASE };
            if row == BASE {
                self.field(LDR, BASE, operand, 0);
            }
            if matches!(base, Base::Column(_)) {
                self.put(ADD, BASE, row, COLUMN);
            }
        }
        BASE
    }

    /// A load, or a store.
    fn transfer(&mut self, register: Register, memory: Memory, loads: bool) {
        let (base, offset, size) = (self.base(memory.base), memory.offset as usize, self.target.kind.size());
        let direction = if loads { BIT_22 } else { 0 };
        let bytes = match memory.access {
            Access::Splat | Access::Tail if loads => {
                let address = self.plus(base, offset);
                return self.put(LD1R | u32::from(size == 8) << 10, register, address, 0);
            }
            Access::Splat | Access::Tail => size,
            Access::First(lanes) => usize::from(lanes) * size,
            Access::Whole => 16,
        };
        // `str` of an s, a d or a q register, whose offset counts in those.
        let (opcode, moved) = match bytes {
            4 => (0xbd00_0000, 4),
            8 | 12 => (0xfd00_0000, 8),
            _ => (0x3d80_0000, 16),
        };
        let fits = offset.is_multiple_of(moved) && offset / moved < 1 << 12;
        let (address, steps) = if fits { (base, offset / moved) } else { (self.plus(base, offset), 0) };
        self.put(opcode | direction | (steps as u32) << 10, register, address, 0);
        if bytes == 12 {
            let address = self.plus(base, offset + 8);
            self.put(STORE_THIRD_LANE | direction, register, address, 0);
        }
    }
}
