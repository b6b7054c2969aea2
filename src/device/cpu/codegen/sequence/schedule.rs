//! Ordering a sequence's instructions, and moving those that are the same in every step to before its loop.
use crate::device::cpu::codegen::ir::{Base, Builder, Instruction, Memory, Op, Value};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::ops::Range;

/// A sequence that is no loop has only the block `before`.
pub(super) struct Blocks {
    pub(super) instructions: Vec<Instruction>,
    pub(super) before: Vec<Value>,
    /// The same instructions, where each that ran before the loop is a load of its result.
    pub(super) in_loop: Vec<Instruction>,
    pub(super) body: Vec<Value>,
    pub(super) after: Vec<Value>,
}

/// `wide` has the instructions of the ops on many vectors. `next_state` has each slot of the state with its next value,
/// which is no load, and `after` the stores that follow the loop.
pub(super) fn split(
    builder: &Builder,
    wide: &[Range<usize>],
    next_state: &[(Memory, Value)],
    after: Vec<Value>,
) -> Blocks {
    let mut instructions = builder.instructions.take();
    let store =
        |memory, value, varies| Instruction { op: Op::Store(memory), args: SmallVec::from_slice(&[value]), varies };
    let mut positions = positions(&instructions, wide, next_state);

    // A slot is overwritten as soon as its next value is there and its old one has been read, to free the register.
    let slot_of =
        |memory: Memory| (memory.base == Base::Frame).then_some(memory.offset as usize / builder.target.bytes);
    let mut last_reads = HashMap::default();
    for (Instruction { args, .. }, &position) in instructions.iter().zip(&positions) {
        for &arg in args {
            let Op::Load(memory) = instructions[arg as usize].op else { continue };
            let last = last_reads.entry(slot_of(memory)).or_insert(position);
            *last = position.max(*last);
        }
    }
    for &(memory, value) in next_state {
        positions.push(positions[value as usize].max(last_reads.get(&slot_of(memory)).copied().unwrap_or(0)));
        instructions.push(store(memory, value, true));
    }

    let mut in_loop = instructions.clone();
    for user in 0..in_loop.len() {
        for arg in in_loop[user].args.clone().into_iter().filter(|_| instructions[user].varies).collect::<Vec<_>>() {
            let hoisted = &mut in_loop[arg as usize];
            if !hoisted.varies && !matches!(hoisted.op, Op::Load(_)) {
                let slot = builder.new_slot();
                *hoisted = Instruction { op: Op::Load(slot), args: SmallVec::new(), varies: false };
                positions.push(positions[arg as usize]);
                instructions.push(store(slot, arg, false));
            }
        }
    }

    let mut order: Vec<_> = (0..instructions.len() as Value).collect();
    order.sort_by_key(|&value| positions[value as usize]);
    order.retain(|value| after.binary_search(value).is_err());
    let (body, before) = order.into_iter().partition(|&value| instructions[value as usize].varies);
    Blocks { instructions, before, in_loop, body, after }
}

/// The position that each instruction runs at. Those at one position keep their order.
///
/// A store follows its value at once. An op on many vectors would fill the registers, so each of its results that is used
/// once is computed where it is used.
fn positions(instructions: &[Instruction], wide: &[Range<usize>], next_state: &[(Memory, Value)]) -> Vec<usize> {
    let mut users = vec![SmallVec::<[usize; 2]>::new(); instructions.len()];
    for (user, Instruction { args, .. }) in instructions.iter().enumerate() {
        args.iter().for_each(|&arg| users[arg as usize].push(user));
    }
    next_state.iter().for_each(|&(_, value)| users[value as usize].push(value as usize));
    let mut positions: Vec<_> = (0..instructions.len()).collect();
    for value in wide.iter().flat_map(Range::clone).rev() {
        if let [user] = users[value][..]
            && !instructions[user].op.is_effect()
        {
            positions[value] = positions[user];
        }
    }
    for (value, Instruction { op, args, .. }) in instructions.iter().enumerate() {
        if let Op::Store(_) = op {
            positions[value] = positions[args[0] as usize];
        }
    }
    positions
}
