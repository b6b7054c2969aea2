//! The fast path of a map, for operands that are all contiguous or scalar. It skips the planning of `tiled`, which on a
//! small tensor would be most of the cost. A "run" here is a contiguous operand.
use super::copy::{STREAM_FROM_BYTES, copy, finish_streaming, stream};
use super::kernels::{self, Table};
use super::reduce::{Sum, reduce_slice};
use super::tile::{Block, Extent, LANES, Shared, Tile, fill_block};
use crate::device::cpu::codegen::formula::{Formula, Inputs};
use crate::device::cpu::simd::arith::with_compute;
use crate::device::cpu::{Kernels, team};
use crate::device::primitives::Map;
use crate::device::{Array, ReduceOp, Source};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};
use crate::kernel::{Instruction, Prim};
use std::mem::MaybeUninit;
use std::ops::Range;

const MAX_REGISTERS: usize = 32;
/// The temporaries of a formula share this much of the first-level cache.
const TEMPORARY_BYTES: usize = 16 << 10;
/// Short enough that the processor keeps fetching one instruction's operands while it runs the others.
const CHUNK_BYTES: usize = 4 << 10;

type Addresses = [MaybeUninit<*mut u8>; MAX_REGISTERS];

#[repr(align(64))]
struct Temporaries(#[expect(dead_code, reason = "it is reached by address")] [u8; TEMPORARY_BYTES]);

struct Job<'a> {
    table: &'a Table,
    map: &'a Map<'a>,
    kind: Kind,
    /// The address of each register whose bit is set in `runs` (a contiguous array) or in `uniform` (a block that
    /// repeats one number). The other registers are temporaries.
    registers: &'a Addresses,
    runs: u32,
    uniform: u32,
    streams: bool,
}

/// Runs the map if its operands are flat, and returns whether they were.
/// # Safety
/// As for [`Primitives::map`](crate::device::primitives::Primitives::map).
#[inline(always)]
pub(crate) unsafe fn run(cpu: &Kernels, map: &Map) -> bool {
    // SAFETY: the caller upholds the contract.
    unsafe { run_one_instruction(cpu, map).is_some() || run_any(cpu, map) }
}

/// Runs a single instruction on arrays too small for threads. This is the commonest map, and it needs no setup.
/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn run_one_instruction(cpu: &Kernels, map: &Map) -> Option<()> {
    let ([instruction], [out], len) = (&map.program.instructions[..], map.outputs, map.len) else { return None };
    let kind = out.kind();
    let run = |array: &Array| (array.kind() == kind && array.len() == len && array.is_dense()).then(|| array.address());
    if kind != map.compute || team::task_count(len.saturating_mul(kernels::cost(instruction.prim))) > 1 {
        return None;
    }
    let mut args = [std::ptr::null(); 3];
    for (address, &register) in args.iter_mut().zip(&instruction.args) {
        let Some(Source::Array(array)) = map.inputs.get(register) else { return None };
        *address = run(array)?.cast_const();
    }
    let (kernel, out) = (cpu.table.get(kind, instruction.prim)?, run(out)?);
    // SAFETY: all are runs of `len` elements, and the one instruction makes the one output, which is an input or apart.
    unsafe { kernels::apply(kernel, args, out, len, 0, kind.size()) };
    Some(())
}

/// # Safety
/// As for [`run`].
#[inline(never)]
unsafe fn run_any(cpu: &Kernels, map: &Map) -> bool {
    let (program, len, kind) = (map.program, map.len, map.outputs[0].kind());
    let first_temporary = program.first_temporary();
    // A half type has kernels for single instructions on arrays, which need no wider type between them.
    let half = kind != map.compute;
    let has_kernel =
        || matches!(program.instructions[..], [instruction] if cpu.table.get(kind, instruction.prim).is_some());
    if first_temporary + program.temporaries > MAX_REGISTERS
        || (half && !(kind.is_float() && kind.compute() == map.compute && has_kernel()))
    {
        return false;
    }
    let is_run = |array: &Array| array.kind() == kind && array.len() == len && array.is_dense();
    let mut registers: Addresses = [MaybeUninit::uninit(); MAX_REGISTERS];
    let mut blocks = MaybeUninit::<[Block; MAX_REGISTERS]>::uninit();
    let (mut runs, mut uniform) = (0u32, 0u32);
    for (register, address) in registers.iter_mut().enumerate().take(first_temporary) {
        let number = match map.inputs.get(register) {
            Some(Source::Array(array)) if is_run(array) => {
                address.write(array.address());
                runs |= 1 << register;
                continue;
            }
            Some(_) if !program.reads_input(register) => continue,
            _ if half => return false,
            // SAFETY: no operand is empty.
            Some(Source::Array(array)) if let Some(number) = unsafe { only_number(array) } => number,
            Some(Source::Array(_)) => return false,
            Some(&Source::Number(number)) => number,
            None => Number::Float(program.constants[register - program.inputs]),
        };
        // SAFETY: there is a block per register.
        unsafe { fill_block(*address.write(blocks.as_mut_ptr().cast::<Block>().add(register).cast()), number, kind) };
        uniform |= 1 << register;
    }
    if let ([], &[register]) = (&program.instructions[..], &program.outputs[..]) {
        // SAFETY: with no instructions the output is an input or a constant, whose register is set and has `len`
        // elements.
        let address = unsafe { registers[register].assume_init() };
        let values = Tile { address, kind, row: 0, col: (runs >> register & 1) as isize };
        // SAFETY: as above.
        return unsafe { copy_or_sum(cpu, map, values) };
    }
    for (out, &register) in map.outputs.iter().zip(&program.outputs) {
        if !is_run(out) || register < first_temporary || runs >> register & 1 == 1 {
            return false;
        }
        registers[register].write(out.address());
        runs |= 1 << register;
    }
    let job = Job { table: cpu.table, map, kind, registers: &registers, runs, uniform, streams: false };
    // SAFETY: every register in `runs` has `len` elements.
    unsafe {
        if len.saturating_mul(8 * program.temporaries) <= TEMPORARY_BYTES / 2
            || (program.instructions.len() == 1 && len < team::GRAIN / 4)
        {
            job.run_at_once(len);
        } else {
            job.share(cpu);
        }
    }
    true
}

/// The number at every position of `array`, if its layout shows that there is just one.
/// # Safety
/// `array` is on the host, initialized and not empty.
unsafe fn only_number(array: &Array) -> Option<Number> {
    let uniform = array.len() == 1 || array.layout().strides.iter().all(|&stride| stride == 0);
    // SAFETY: the array is not empty.
    uniform.then(|| with_kind!(array.kind(), E => unsafe { array.address().cast::<E>().read() }.to_number()))
}

/// Runs a program of no instructions, which is a copy or a sum, if it has few elements. Returns whether it did.
/// # Safety
/// As for [`run`], and `values` is `map.len` readable elements of the output's type.
unsafe fn copy_or_sum(cpu: &Kernels, map: &Map, values: Tile) -> bool {
    let (out, len) = (&map.outputs[0], map.len);
    let to = Tile::dense(out.address(), out.kind(), len);
    // SAFETY: `values` has `len` elements, and `out` has as many or one.
    unsafe {
        match out.len() {
            _ if len >= team::GRAIN || !out.is_dense() || to.address == values.address => return false,
            own if own == len => copy(cpu.level, values, to, Extent::row(len)),
            1 if map.reduce_op == ReduceOp::Sum && values.col == 1 && len <= 4 * LANES => {
                with_compute!(out.kind(), C => {
                    to.at::<C>(0, 0).write(reduce_slice::<C, Sum>(std::slice::from_raw_parts(values.at(0, 0), len)));
                })
            }
            _ => return false,
        }
    }
    true
}

impl Job<'_> {
    /// Runs each instruction on `len` elements, from the address that `at` gives for each register.
    /// # Safety
    /// For each register that the program uses, `at` gives an address that is as [`kernels::apply`] needs it for `len`
    /// elements.
    #[inline(always)]
    unsafe fn run_instructions(&self, len: usize, at: impl Fn(usize) -> *mut u8) {
        for &Instruction { prim, args: [a, b, c], result } in &self.map.program.instructions {
            let kernel = self.table.kernel(self.kind, prim);
            let uniform = (self.uniform >> a & 1) | (self.uniform >> b & 1) << 1 | (self.uniform >> c & 1) << 2;
            // SAFETY: the caller vouches for the addresses. No instruction reads an input that is overwritten.
            unsafe { kernels::apply(kernel, [at(a), at(b), at(c)], at(result), len, uniform, self.kind.size()) };
        }
    }

    /// Runs the map in one piece, for arrays so small that every temporary fits on the stack at full length.
    /// # Safety
    /// Each register in `runs` has `len` elements, each in `uniform` has a block, and the outputs are ours to write.
    /// `len` words of 8 bytes for each temporary fit in [`Temporaries`].
    #[inline(always)]
    unsafe fn run_at_once(&self, len: usize) {
        let mut temporaries = MaybeUninit::<Temporaries>::uninit();
        let (temporaries, first) = (temporaries.as_mut_ptr().cast::<u8>(), self.map.program.first_temporary());
        // SAFETY: a register in either mask is set, and any other that an instruction uses is a temporary.
        unsafe {
            self.run_instructions(len, |register| match (self.runs | self.uniform) >> register & 1 {
                1 => self.registers[register].assume_init(),
                _ => temporaries.add((register - first) * len * 8),
            })
        }
    }

    /// Runs the whole map, on all threads.
    /// # Safety
    /// Each register in `runs` has `map.len` elements, each in `uniform` has a block, and the outputs are ours to
    /// write.
    #[inline(never)]
    unsafe fn share(mut self, cpu: &Kernels) {
        let Map { program, len, outputs, .. } = *self.map;
        let is_output =
            |input: &Source| matches!(input, Source::Array(array) if array.address() == outputs[0].address());
        self.streams = len.saturating_mul(self.kind.size() * outputs.len()) >= STREAM_FROM_BYTES
            && !self.map.inputs.iter().any(is_output);
        // Tasks start on cache lines, whatever the element's size.
        const UNIT: usize = 4 * LANES;
        let cost = program.instructions.iter().map(|instruction| kernels::cost(instruction.prim)).sum::<usize>();
        let inputs = Inputs::contiguous(u64::from(self.runs) & program.reads);
        // A single instruction gains only if it is a long chain of steps, which generated code interleaves.
        let is_long_chain = |each: &Instruction| {
            matches!(
                each.prim,
                Prim::Erf | Prim::Gelu | Prim::NormalCdf | Prim::Ln | Prim::Sin | Prim::Cos | Prim::Tanh
            )
        };
        let gains =
            program.instructions.len() > 1 || (len >= 1 << 14 && program.instructions.iter().any(is_long_chain));
        let formula = gains.then(|| Formula::find(cpu, program, self.kind, inputs, len)).flatten();
        // Generated code takes far less time for each simple instruction.
        let cost = if formula.is_some() { cost - program.instructions.len() * 3 / 4 } else { cost };
        // SAFETY: tasks write disjoint ranges of the outputs.
        let job = unsafe { Shared::new(&self) };
        // SAFETY: the range lies within `len`.
        team::split(cpu.threads(), len.div_ceil(UNIT), cost * UNIT, &|units| unsafe {
            job.get().run_range(units.start * UNIT..len.min(units.end * UNIT), formula.as_deref())
        });
    }

    /// # Safety
    /// As for [`share`](Self::share). `range` lies within `map.len`, and no other thread has any of it.
    unsafe fn run_range(&self, range: Range<usize>, formula: Option<&Formula>) {
        let (program, size) = (self.map.program, self.kind.size());
        let mut temporaries = MaybeUninit::<Temporaries>::uninit();
        let (temporaries, first) = (temporaries.as_mut_ptr().cast::<u8>(), program.first_temporary());
        let chunk_bytes = CHUNK_BYTES.min(TEMPORARY_BYTES / program.temporaries / (8 * LANES) * (8 * LANES));
        let needs_no_temporaries = program.instructions.len() == 1 || formula.is_some();
        let chunk = if needs_no_temporaries && !self.streams { range.len() } else { chunk_bytes / size };
        // An output that is streamed goes to its temporary first.
        let runs = if self.streams { self.runs & ((1 << first) - 1) } else { self.runs };
        let mut starts = *self.registers;
        for register in (first..first + program.temporaries).filter(|register| runs >> register & 1 == 0) {
            starts[register].write(temporaries.wrapping_add((register - first) * chunk_bytes));
        }
        for start in range.clone().step_by(chunk) {
            let len = chunk.min(range.end - start);
            // SAFETY: every register that an instruction uses is set. The chunk lies within each run, and what the
            // kernels take of it fits a temporary.
            unsafe {
                let at = |register: usize| {
                    starts[register].assume_init().add(start * size * (runs >> register & 1) as usize)
                };
                let tile = |register| Tile::dense(at(register), self.kind, 0);
                match formula {
                    Some(formula) => formula.run(Extent::row(len), tile),
                    None => self.run_instructions(len, at),
                }
                if self.streams {
                    program.outputs.iter().for_each(|&register| {
                        stream(at(register), self.registers[register].assume_init().add(start * size), len * size)
                    });
                }
            }
        }
        if self.streams {
            finish_streaming();
        }
    }
}
