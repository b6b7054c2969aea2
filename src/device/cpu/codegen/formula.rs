//! A formula as one loop over the rows and columns of a tile. Its temporaries stay in registers.
use super::allocate::emit_block;
use super::code::{Code, Operand};
use super::interleave::{Interleaver, interleaving};
use super::ir::{Access, Base, Builder, Memory, Op, Value, Vector};
use super::{Assembler, Isa, MAX_INSTRUCTIONS, Target, cache, math};
use crate::device::cpu::Kernels;
use crate::device::cpu::map::tile::{Extent, Tile};
use crate::dtype::Kind;
use crate::kernel::{Instruction, Prim, Program};
use smallvec::SmallVec;
use std::num::NonZeroU8;
use std::sync::Arc;

/// With more, the addresses alone would cost as much as interpreting.
const MAX_OPERANDS: usize = 512;

/// How the inputs of a formula lie in a tile. Each mask has a bit for each input, and an input in neither is one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::device::cpu) struct Inputs {
    /// Those with contiguous rows.
    pub(in crate::device::cpu) contiguous: u64,
    /// Those with one number for each row.
    pub(in crate::device::cpu) by_row: u64,
    /// For each of the first inputs that is another one shifted along its rows, as in a stencil.
    pub(in crate::device::cpu) shifts: [Option<Shift>; 32],
}

/// In every tile, an input starts `by` elements after the input `of`, and has the same strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::device::cpu) struct Shift {
    pub(in crate::device::cpu) of: u8,
    pub(in crate::device::cpu) by: NonZeroU8,
}

impl Shift {
    /// It is less than the lanes of a vector of AVX-512.
    pub(in crate::device::cpu) const MAX: u8 = 7;
}

impl Inputs {
    pub(in crate::device::cpu) fn contiguous(contiguous: u64) -> Self {
        Self { contiguous, ..Self::default() }
    }

    /// Notes an input that is read from a tile with these strides. Any column stride but 0 must be staged to 1.
    pub(in crate::device::cpu) fn note(&mut self, input: usize, (row, col): (isize, isize)) {
        self.contiguous |= u64::from(col != 0) << input;
        self.by_row |= u64::from(col == 0 && row != 0) << input;
    }
}

/// All that a formula's code depends on, besides its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    isa: Isa,
    kind: Kind,
    inputs: Inputs,
}

pub(crate) struct Formula {
    code: Code,
    kind: Kind,
    /// The program's register for each operand.
    registers: Vec<usize>,
}

impl Formula {
    /// The code for `program`, to be run on `len` elements. `None` if it is to be interpreted.
    pub(in crate::device::cpu) fn find(
        cpu: &Kernels,
        program: &Program,
        kind: Kind,
        inputs: Inputs,
        len: usize,
    ) -> Option<Arc<Self>> {
        let signature = Signature { isa: Isa::for_elements(cpu, kind)?, kind, inputs };
        cache::find(program, signature, len, || Self::generate(cpu, program, signature))
    }

    #[cold]
    fn generate(cpu: &Kernels, program: &Program, Signature { isa, kind, inputs }: Signature) -> Option<Self> {
        let first_temporary = program.first_temporary();
        let is_in = |mask: u64, register: usize| register < program.inputs && mask >> register & 1 == 1;
        let has_columns = |register: usize| register >= first_temporary || is_in(inputs.contiguous, register);
        // The first operands get address registers, so those that are used for each vector go first.
        let mut registers: Vec<_> =
            program.outputs.iter().copied().filter(|&register| register >= first_temporary).collect();
        registers.extend(
            (0..first_temporary).filter(|&register| register >= program.inputs || program.reads_input(register)),
        );
        registers.sort_by_key(|&register| (!has_columns(register), !is_in(inputs.by_row, register), register));
        registers.dedup();

        let target = Target { isa, kind, bytes: isa.widest_bytes() };
        let builder = Builder::new(target, cpu.table);
        let memory = |operand: usize| match has_columns(registers[operand]) {
            true => Memory::new(Base::Column(operand), 0, Access::Whole),
            false => Memory::new(Base::Row(operand), 0, Access::Splat),
        };
        let mut values = vec![builder.constant(0.0); first_temporary + program.temporaries];
        for (operand, &register) in registers.iter().enumerate().filter(|&(_, &register)| register < first_temporary) {
            values[register] = builder.load(memory(operand), has_columns(register));
        }
        for instruction in &program.instructions {
            let mut args: [Vector; 3] = instruction.args.map(|arg| values[arg]);
            args[1] = constant_exponent(program, instruction).map_or(args[1], |exponent| builder.constant(exponent));
            // A built kernel is faster on a whole tile than it would be if it were called for each vector.
            values[instruction.result] = math::inline(instruction.prim, args, target.lanes())?;
        }
        // The stores come last, since an output may overwrite an input.
        for (operand, &register) in registers.iter().enumerate().filter(|&(_, &register)| register >= first_temporary) {
            let is_input = matches!(values[register].op(), Op::Load(_));
            builder.store(
                memory(operand),
                if is_input { values[register].unary(Op::Copy) } else { values[register] },
                true,
            );
        }

        let once = builder.instructions.borrow();
        let vectors = interleaving(&once);
        if registers.len() > MAX_OPERANDS || once.len() * (vectors + 2) > MAX_INSTRUCTIONS {
            return None;
        }
        // The same shifts, between operands.
        let shift = |&register: &usize| {
            let Shift { of, by } = (*inputs.shifts.get(register)?)?;
            Some((registers.iter().position(|&other| other == usize::from(of))?, by.get()))
        };
        let shifts: Vec<_> = registers.iter().map(shift).collect();
        let emit = |assembler: &mut Assembler, vectors: usize, access: Access| {
            let block = Interleaver::block(&once, &shifts, vectors, access, target);
            emit_block(&builder, &block, &Vec::from_iter(0..block.len() as Value), assembler);
        };
        let moves = |&operand: &usize| has_columns(registers[operand]) || is_in(inputs.by_row, registers[operand]);
        let mut assembler = Assembler::new(&builder, registers.len());
        assembler.each_row(&Vec::from_iter((0..registers.len()).filter(moves)), |assembler| {
            assembler.each_step(vectors * target.bytes, |assembler| emit(assembler, vectors, Access::Whole));
            assembler.each_step(target.bytes, |assembler| emit(assembler, 1, Access::Whole));
            assembler.tail(|assembler| emit(assembler, 1, Access::Tail));
        });
        Some(Self { code: Code::new(&builder, &assembler.finish())?, kind, registers })
    }

    /// Computes those of the program's outputs that an instruction makes.
    /// # Safety
    /// `extent` is not empty. `tile` gives the tile of each constant, each input that is read, and each such output. All
    /// have this type. The inputs lie as the [`Inputs`] said. An output has contiguous rows, is ours to write, and is
    /// exactly an input or apart from it.
    #[inline]
    pub(in crate::device::cpu) unsafe fn run(&self, extent: Extent, tile: impl Fn(usize) -> Tile) {
        let (size, mut operands) = (self.kind.size(), SmallVec::<[Operand; 32]>::new());
        let mut is_one_run = true;
        for &register in &self.registers {
            let Tile { address, row, col, .. } = tile(register);
            is_one_run &= row == col * extent.cols as isize;
            operands.push(Operand { address, row_bytes: row * size as isize });
        }
        let extent = if is_one_run { Extent::row(extent.len()) } else { extent };
        // SAFETY: the caller upholds the contract. A formula has no requirement that could fail.
        unsafe { self.code.run(&mut operands, extent.rows, extent.cols * size) };
    }
}

/// The exponent of a power, if it is a constant. It is part of the code, and other constants are operands.
pub(super) fn constant_exponent(program: &Program, instruction: &Instruction) -> Option<f64> {
    let constant = instruction.args[1].checked_sub(program.inputs).filter(|_| instruction.prim == Prim::Pow);
    program.constants.get(constant?).copied()
}
