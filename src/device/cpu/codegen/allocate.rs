//! Register allocation for one straight-line block, in a single scan.
//!
//! When the registers run out, the value whose next use is furthest away is evicted. Constants and other loads are never
//! spilled, since they can be loaded again. No value stays in a register from one block to the next.
use super::Assembler;
use super::ir::{Binary, Builder, Instruction, Memory, Op, Value};
use smallvec::SmallVec;

pub(super) type Register = u8;

const NEVER: u32 = u32::MAX;
/// A value in memory that is used again within so many instructions gets a register, and is not a memory operand.
const SOON: u32 = 16;

/// Encodes the instructions that `order` lists, without the dead ones. Loads need not be listed.
pub(super) fn emit_block(builder: &Builder, instructions: &[Instruction], order: &[Value], assembler: &mut Assembler) {
    // Going backwards finds, for each argument of each live instruction, the position of its use after that one.
    let (mut next_use, mut live) = (vec![NEVER; instructions.len()], Vec::new());
    for (position, &value) in order.iter().enumerate().rev() {
        let Instruction { op, args, .. } = &instructions[value as usize];
        if !matches!(op, Op::Load(_)) && (op.is_effect() || next_use[value as usize] != NEVER) {
            let later: SmallVec<[u32; 4]> = args.iter().map(|&arg| next_use[arg as usize]).collect();
            args.iter().for_each(|&arg| next_use[arg as usize] = position as u32);
            live.push((position as u32, value, later));
        }
    }
    let home = |instruction: &Instruction| if let Op::Load(memory) = instruction.op { Some(memory) } else { None };
    let mut allocator = Allocator {
        builder,
        instructions,
        assembler,
        next_use,
        homes: instructions.iter().map(home).collect(),
        registers: vec![None; instructions.len()],
        holders: vec![None; builder.target.isa.registers().into()],
        free_slots: Vec::new(),
    };
    live.iter().rev().for_each(|(position, value, later)| allocator.emit(*position, *value, later));
}

struct Allocator<'a> {
    builder: &'a Builder<'a>,
    instructions: &'a [Instruction],
    assembler: &'a mut Assembler,
    /// These three are by value. A home is where the value lies in memory.
    next_use: Vec<u32>,
    homes: Vec<Option<Memory>>,
    registers: Vec<Option<Register>>,
    /// The value in each register.
    holders: Vec<Option<Value>>,
    free_slots: Vec<Memory>,
}

impl Allocator<'_> {
    /// `later` has the next use of each argument.
    fn emit(&mut self, position: u32, value: Value, later: &[u32]) {
        let Instruction { op, ref args, .. } = self.instructions[value as usize];
        let mut operands = args.clone();
        let in_memory = |index: usize| {
            let arg = args[index] as usize;
            let stays = self.registers[arg].is_none() && later[index] > position + SOON && args[0] != args[1];
            self.homes[arg].filter(|&home| stays && self.assembler.takes_from_memory(op, home))
        };
        let commutes = matches!(op, Op::Binary(Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor));
        let mut memory = if args.len() == 2 { in_memory(1) } else { None };
        if memory.is_none() && commutes {
            memory = in_memory(0).inspect(|_| operands.swap(0, 1));
        }
        operands.truncate(args.len() - usize::from(memory.is_some()));

        let registers: SmallVec<[_; 4]> = operands.iter().map(|&operand| self.fetch(operand, &operands)).collect();
        for (&arg, &later) in args.iter().zip(later) {
            self.next_use[arg as usize] = later;
            if let Some(register) = self.registers[arg as usize].take_if(|_| later == NEVER) {
                self.holders[usize::from(register)] = None;
            }
        }
        let mut result = 0;
        if !op.is_effect() {
            // Some instructions overwrite their first argument, and so need no copy if the result takes its register.
            let vacated = registers.iter().copied().find(|&register| self.holders[usize::from(register)].is_none());
            result = vacated.unwrap_or_else(|| self.free_register(&[]));
            self.assign(value, result);
        }
        self.assembler.emit(op, result, &registers, memory);
        // Slots are freed only now, or a spill for the result could overwrite the argument that stayed in memory.
        for arg in args.iter().map(|&arg| arg as usize) {
            if self.next_use[arg] == NEVER && !matches!(self.instructions[arg].op, Op::Load(_)) {
                self.free_slots.extend(self.homes[arg].take());
            }
        }
    }

    /// The register of `value`, which is loaded if need be, without evicting any of `kept`.
    fn fetch(&mut self, value: Value, kept: &[Value]) -> Register {
        self.registers[value as usize].unwrap_or_else(|| {
            let (register, home) = (self.free_register(kept), self.homes[value as usize]);
            self.assembler.emit(Op::Load(home.expect("a value is defined before its use")), register, &[], None);
            self.assign(value, register);
            register
        })
    }

    fn assign(&mut self, value: Value, register: Register) {
        (self.registers[value as usize], self.holders[usize::from(register)]) = (Some(register), Some(value));
    }

    fn free_register(&mut self, kept: &[Value]) -> Register {
        if let Some(free) = self.holders.iter().position(Option::is_none) {
            return free as Register;
        }
        // A value that is in memory already costs no store, so it counts as further away.
        let distance = |&value: &Value| self.next_use[value as usize] + SOON * u32::from(self.has_home(value));
        let candidates = self.holders.iter().flatten().copied().filter(|value| !kept.contains(value));
        let evicted = candidates.max_by_key(distance).expect("there are more registers than arguments");
        let register = self.registers[evicted as usize].take().expect("it is held");
        if !self.has_home(evicted) {
            let slot = self.free_slots.pop().unwrap_or_else(|| self.builder.new_slot());
            self.assembler.emit(Op::Store(slot), 0, &[register], None);
            self.homes[evicted as usize] = Some(slot);
        }
        self.holders[usize::from(register)] = None;
        register
    }

    fn has_home(&self, value: Value) -> bool {
        self.homes[value as usize].is_some()
    }
}
