//! Unrolling a formula's loop: from its instructions for one vector to a block for several neighbouring ones.
use super::ir::{Access, Base, Instruction, Memory, Op, Value};
use super::{Isa, Target};
use crate::device::cpu::simd::vector::LINE;
use foldhash::HashMap;

/// How far ahead a stencil fetches its rows.
const PREFETCH_BYTES: usize = 1024;

/// How many vectors one turn of the main loop takes. Each waits for its own results, so several must be in flight to keep
/// the processor busy. That gains more than the spills cost, even with 16 registers.
pub(super) fn interleaving(once: &[Instruction], isa: Isa) -> usize {
    match once.iter().filter(|instruction| instruction.varies).count() {
        // Memory sets the speed, and it is fetched faster if the arrays take turns often.
        ..=24 => 4,
        25..=40 => 8,
        41..=200 if isa != Isa::Avx2 => 8,
        // A long formula has work enough in flight, and its loop should stay in the cache of decoded instructions.
        _ => 4,
    }
}

pub(super) struct Interleaver<'a> {
    once: &'a [Instruction],
    /// For each operand that is another one shifted, that operand and the lanes between the two.
    shifts: &'a [Option<(usize, u8)>],
    vectors: usize,
    access: Access,
    target: Target,
    block: Vec<Instruction>,
    /// What each instruction of `once` has become, by vector.
    copies: HashMap<(Value, usize), Value>,
    loads: HashMap<Memory, Value>,
}

impl<'a> Interleaver<'a> {
    /// `once` for so many `vectors`, whose instructions take turns. What does not vary is shared.
    pub(super) fn block(
        once: &'a [Instruction],
        shifts: &'a [Option<(usize, u8)>],
        vectors: usize,
        access: Access,
        target: Target,
    ) -> Vec<Instruction> {
        let (block, copies, loads) = Default::default();
        let mut this = Self { once, shifts, vectors, access, target, block, copies, loads };
        if vectors > 1 && target.isa != Isa::Avx512 && shifts.iter().any(Option::is_some) {
            this.prefetch();
        }
        // Loads are copied where they are first used.
        for (value, instruction) in (0..).zip(once).filter(|(_, instruction)| !matches!(instruction.op, Op::Load(_))) {
            for vector in 0..if instruction.varies { vectors } else { 1 } {
                this.copy(value, vector);
            }
        }
        this.block
    }

    /// The processor's own prefetcher does not keep up with the interleaved rows of a stencil, unless each load is a
    /// whole cache line.
    fn prefetch(&mut self) {
        for instruction in self.once {
            let (Op::Load(memory) | Op::Store(memory)) = instruction.op else { continue };
            if matches!(memory.base, Base::Column(operand) if self.shifts[operand].is_none()) {
                for line in (0..self.vectors * self.target.bytes).step_by(LINE) {
                    self.push(Op::Prefetch(Memory::new(memory.base, PREFETCH_BYTES + line, Access::Whole)), &[]);
                }
            }
        }
    }

    fn push(&mut self, op: Op, args: &[Value]) -> Value {
        self.block.push(Instruction { op, args: args.into(), varies: true });
        self.block.len() as Value - 1
    }

    fn copy(&mut self, value: Value, vector: usize) -> Value {
        let Instruction { op, ref args, varies } = self.once[value as usize];
        let vector = if varies { vector } else { 0 };
        if let Some(&copy) = self.copies.get(&(value, vector)) {
            return copy;
        }
        let args: Vec<_> = args.iter().map(|&arg| self.copy(arg, vector)).collect();
        let copy = match op {
            Op::Load(Memory { base: Base::Column(operand), .. }) => self.column(operand, vector),
            Op::Store(Memory { base, .. }) => {
                self.push(Op::Store(Memory::new(base, vector * self.target.bytes, self.access)), &args)
            }
            op => self.push(op, &args),
        };
        self.copies.insert((value, vector), copy);
        copy
    }

    /// A vector of an operand. With AVX-512 every load that is not aligned spans two cache lines, so a shifted operand is
    /// put together from the vectors of the one that it follows.
    fn column(&mut self, operand: usize, vector: usize) -> Value {
        match self.shifts[operand] {
            Some((other, lanes)) if self.slides(lanes) && self.access == Access::Whole => {
                // Past the block, only the lanes that are needed are sure to exist.
                let access = if vector + 1 < self.vectors { Access::Whole } else { Access::First(lanes) };
                let args = [self.load(other, vector + 1, access), self.load(other, vector, Access::Whole)];
                self.push(Op::Slide(lanes), &args)
            }
            _ => self.load(operand, vector, self.access),
        }
    }

    /// With AVX2 a slide takes two shuffles, so it is best to share the work between those and the loads.
    fn slides(&self, lanes: u8) -> bool {
        self.target.isa == Isa::Avx512 || (self.target.isa == Isa::Avx2 && self.target.bytes == 32 && lanes == 1)
    }

    fn load(&mut self, operand: usize, vector: usize, access: Access) -> Value {
        let memory = Memory::new(Base::Column(operand), vector * self.target.bytes, access);
        let value = self.loads.get(&memory).copied().unwrap_or_else(|| self.push(Op::Load(memory), &[]));
        self.loads.insert(memory, value);
        value
    }
}
