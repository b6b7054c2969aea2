//! A [`Sequence`] as one function. Every op is unrolled, and a loop is one loop of machine code with its state in the frame.
mod elements;
mod ops;
mod schedule;

use super::allocate::emit_block;
use super::code::{Code, Operand};
use super::ir::{Access, Base, Builder, Instruction, Memory, Op, Value};
use super::{Assembler, Isa, MAX_INSTRUCTIONS, Target};
use crate::device::cpu::Kernels;
use crate::device::{Array, Backend, Repeat, Sequence, SequenceKernel, SmallOp};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::Prim;
use crate::shape::dims::Dims;
use elements::{Element, Lowering, Rows};
use smallvec::SmallVec;

/// The most arrays that a generated sequence reads and writes.
const MAX_OPERANDS: usize = 1024;
const ONCE: Repeat = Repeat { steps: 1, reverse: false, states: 0, sliced: 0, until: None };

pub(in crate::device::cpu) struct Generated {
    code: Code,
    backend: Backend,
    kind: Kind,
    repeat: Repeat,
    /// The operands are the inputs, and then the outputs.
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// An array that the sequence reads or writes.
struct Port {
    dims: Dims,
    /// Whether its first axis has a position for each step.
    has_steps: bool,
}

impl Generated {
    /// `None` if the sequence is to be interpreted.
    pub(in crate::device::cpu) fn new(cpu: &Kernels, backend: &Backend, sequence: &Sequence) -> Option<Self> {
        let (kind, repeat) = (sequence.kind, sequence.repeat.unwrap_or(ONCE));
        let isa = Isa::for_elements(cpu, kind)?;
        let port = |dims: &Dims, has_steps| Port {
            dims: if has_steps { dims.inserted(0, repeat.steps) } else { *dims },
            has_steps,
        };
        let inputs = sequence.values.iter().filter(|(_, op)| matches!(op, SmallOp::Input)).enumerate();
        let sliced = repeat.states..repeat.states + repeat.sliced;
        let inputs: Vec<_> = inputs.map(|(i, (dims, _))| port(dims, sliced.contains(&i))).collect();
        let outputs = sequence.outputs.iter().enumerate();
        let outputs: Vec<_> =
            outputs.map(|(i, view)| port(&view.layout.dims, sequence.repeat.is_some() && i >= repeat.states)).collect();
        let operands = inputs.len() + outputs.len();
        if operands > MAX_OPERANDS {
            return None;
        }

        let builder = Builder::new(Target { isa, kind, bytes: vector_bytes(sequence, isa) }, cpu.table);
        let blocks = lower(&builder, sequence, &inputs, &outputs)?;
        let moving: Vec<_> = inputs.iter().chain(&outputs).map(|port| port.has_steps).collect();
        let moving: Vec<_> = (0..operands).filter(|&operand| moving[operand]).collect();
        let mut assembler = Assembler::new(&builder, operands);
        emit_block(&builder, &blocks.instructions, &blocks.before, &mut assembler);
        if sequence.repeat.is_some() {
            assembler.each_row(&moving, |assembler| emit_block(&builder, &blocks.in_loop, &blocks.body, assembler));
            emit_block(&builder, &blocks.in_loop, &blocks.after, &mut assembler);
        }
        Some(Self {
            code: Code::new(&builder, &assembler.finish())?,
            backend: backend.clone(),
            kind,
            repeat,
            inputs,
            outputs,
        })
    }

    fn operand(&self, array: &Array, port: &Port) -> Operand {
        let Repeat { steps, reverse, .. } = self.repeat;
        let row_bytes = if port.has_steps { array.layout().strides[0] * self.kind.size() as isize } else { 0 };
        match reverse {
            true => Operand {
                address: array.address().wrapping_offset(row_bytes * (steps as isize - 1)),
                row_bytes: -row_bytes,
            },
            false => Operand { address: array.address(), row_bytes },
        }
    }
}

impl SequenceKernel for Generated {
    fn run(&self, op: &'static str, inputs: &[&Array], take: &mut dyn FnMut(Array)) -> Result<()> {
        assert_eq!(inputs.len(), self.inputs.len());
        let (mut operands, mut copies) = (SmallVec::<[Operand; 32]>::new(), Vec::new());
        for (&input, port) in inputs.iter().zip(&self.inputs) {
            assert!(
                *input.require_values(op)?.dims() == port.dims
                    && input.kind() == self.kind
                    && input.backend().is_host()
            );
            let is_usable = input.is_dense() || port.has_steps && input.layout().sliced(0, 0, 1, 1).is_dense();
            let dense = if is_usable { input } else { copies.push_mut(input.dense_as(op, self.kind)?) };
            operands.push(self.operand(dense, port));
        }
        let mut results = SmallVec::<[Array; 4]>::new();
        for port in &self.outputs {
            let result = Array::uninit(op, &self.backend, &port.dims, self.kind)?;
            operands.push(self.operand(&result, port));
            results.push(result);
        }
        // SAFETY: each operand is dense within a step, and has the type and the sizes that the code was generated for. The
        // results are new, and the code writes all of them unless it fails.
        if !unsafe { self.code.run(&mut operands, self.repeat.steps, 0) } {
            return Err(Error::NeedsValues { op });
        }
        results.into_iter().for_each(take);
        Ok(())
    }
}

/// The narrowest vectors that hold the rows of every op, since wider ones divide and shuffle more slowly.
fn vector_bytes(sequence: &Sequence, isa: Isa) -> usize {
    let elements = |(dims, op): &(Dims, SmallOp)| match op {
        SmallOp::Formula { expr, .. }
            if expr.program.instructions.iter().any(|each| matches!(each.prim, Prim::Gelu | Prim::NormalCdf)) =>
        {
            // Their tables are looked up in the widest vectors.
            64
        }
        SmallOp::Formula { over, .. } => Rows::wanted_lanes(over),
        _ => Rows::wanted_lanes(dims),
    };
    let widest = sequence.values.iter().map(elements).max().unwrap_or(1);
    (widest * sequence.kind.size()).next_power_of_two().clamp(16, isa.widest_bytes())
}

/// One vector of a loop's state.
struct Slot {
    memory: Memory,
    /// Which of the state's elements it holds.
    elements: std::ops::Range<usize>,
}

/// `None` if the function would be too large.
fn lower(builder: &Builder, sequence: &Sequence, inputs: &[Port], outputs: &[Port]) -> Option<schedule::Blocks> {
    let Repeat { states, until, .. } = sequence.repeat.unwrap_or(ONCE);
    let (mut lowering, lanes) = (Lowering::new(builder), builder.target.lanes());
    // For each state, its slots and its elements as they are read from those.
    let mut carried = Vec::<(Vec<Slot>, Vec<Element>)>::new();
    let (mut next_input, mut wide) = (0, Vec::new());
    for (dims, op) in &sequence.values {
        let start = builder.len();
        let elements = match op {
            SmallOp::Input => {
                let given = lowering.input(next_input, dims.elements(), inputs[next_input].has_steps);
                next_input += 1;
                if next_input > states { given } else { carried.push_mut(carry(&mut lowering, dims, &given)).1.clone() }
            }
            SmallOp::Formula { expr, inputs, over, reduce_op } => {
                let all = lowering.formula(&expr.program, inputs, over)?;
                if over == dims { all } else { lowering.reduce(&all, over, dims, *reduce_op) }
            }
            SmallOp::Product { a, b, bias } => lowering.product(a, b, bias.as_ref())?,
            SmallOp::Solve { a, b } => lowering.solve(a, b.as_ref())?,
            SmallOp::Assemble(parts) => lowering.assemble(parts, dims),
        };
        if elements.len() > 8 * lanes {
            wide.push(start..builder.len());
        }
        lowering.values.push(elements);
        lowering.has_room(0)?;
    }
    if let Some(until) = until {
        let flag = lowering.vector(&lowering.view(&until));
        builder.apply(Op::StopUnless, &[flag.abs(), flag.of(0.0)]);
    }

    let write = |lowering: &mut Lowering, output: usize, dims: &Dims, elements: &[Element], varies: bool| {
        let store = |run: std::ops::Range<usize>| {
            let access = if run.len() == lanes { Access::Whole } else { Access::First(run.len() as u8) };
            let memory = Memory::new(Base::Row(inputs.len() + output), run.start * sequence.kind.size(), access);
            builder.store(memory, lowering.vector(&elements[run]), varies)
        };
        Rows::of(dims, lanes).vectors().map(store).collect::<Vec<Value>>()
    };
    for (output, (view, port)) in sequence.outputs.iter().zip(outputs).enumerate().skip(states) {
        let elements = lowering.view(view);
        write(&mut lowering, output, &view.layout.dims, &elements, port.has_steps);
    }
    let mut next_state = Vec::new();
    for (view, (slots, _)) in sequence.outputs.iter().zip(&carried) {
        let elements = lowering.view(view);
        for slot in slots {
            let mut next = lowering.vector(&elements[slot.elements.clone()]);
            // A load is run where it is used, and by then its slot might hold the next state.
            if matches!(next.op(), Op::Load(_)) {
                next =
                    builder.push(Instruction { op: Op::Copy, args: SmallVec::from_slice(&[next.value]), varies: true });
            }
            next_state.push((slot.memory, next.value));
        }
    }
    // Each slot is stored as it is, so that nothing is computed after the loop.
    let mut last_state = Vec::new();
    for (output, (_, elements)) in carried.iter().enumerate() {
        last_state.extend(write(&mut lowering, output, &inputs[output].dims, elements, true));
    }
    (builder.len() <= MAX_INSTRUCTIONS).then(|| schedule::split(builder, &wide, &next_state, last_state))
}

/// Gives a state its slots, and fills them with the `first` elements.
fn carry(lowering: &mut Lowering, dims: &Dims, first: &[Element]) -> (Vec<Slot>, Vec<Element>) {
    let (builder, mut slots, mut elements) = (lowering.builder, Vec::new(), Vec::new());
    for run in Rows::of(dims, builder.target.lanes()).vectors() {
        let memory = builder.new_slot();
        builder.store(memory, lowering.vector(&first[run.clone()]), false);
        elements.extend(Element::lanes_of(builder.load(memory, true), run.len()));
        slots.push(Slot { memory, elements: run });
    }
    (slots, elements)
}
