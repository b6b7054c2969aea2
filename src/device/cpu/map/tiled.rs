//! Runs a program on operands of any layout. It goes tile by tile with its temporaries in the first-level cache,
//! so memory is crossed once.
use super::convert::transfer;
use super::copy::{STREAM_FROM_BYTES, finish_streaming, stream};
use super::kernels::{self, Table};
use super::plan::{self, Operand, Plan};
use super::reduce::{self, Totals};
use super::tile::{Block, Extent, LANES, Shared, Tile};
use crate::device::Source;
use crate::device::cpu::codegen::formula::{Formula, Inputs, Shift};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::{Kernels, team};
use crate::device::primitives::Map;
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Instruction, Program};
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::layout::Strides;
use fearless_simd::Level;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::num::NonZeroU8;

/// What the threads of one map share.
struct Job<'a> {
    level: Level,
    table: &'a Table,
    program: &'a Program,
    /// The program's generated code. Without it, each instruction runs its built kernel over the tile.
    formula: Option<&'a Formula>,
    /// Whether that code gets the rows of a tile packed end to end.
    packs_rows: bool,
    compute: Kind,
    /// The arrays that the program reads, and the register of each.
    inputs: &'a [Operand],
    input_registers: &'a [usize],
    /// For a reduced output, this points to its running totals.
    outputs: &'a [Operand],
    totals: &'a [Option<Totals>],
    /// The tile of each register that holds a number. The others are set per tile.
    registers: &'a [Tile],
    /// The bytes that any one tile needs.
    buffer_bytes: usize,
    streams: bool,
}

/// # Safety
/// As for [`Primitives::map`](crate::device::primitives::Primitives::map).
#[inline(never)]
pub(crate) unsafe fn run(cpu: &Kernels, map: &Map) -> Result<()> {
    // SAFETY: the caller upholds the contract. A run that fails has written nothing.
    unsafe { run_with(cpu, map, None).or_else(|error| run_on_the_stack(cpu, map, error)) }
}

/// The bytes of each scratch buffer when allocation has failed and they are on the stack.
const SMALL_BUFFER: usize = 8 * NARROW;

/// Runs a map whose outputs exist but whose scratch could not be allocated, so that an optimizer's step never stops
/// halfway.
/// # Safety
/// As for [`run`].
#[cold]
#[inline(never)]
unsafe fn run_on_the_stack(cpu: &Kernels, map: &Map, error: Error) -> Result<()> {
    const BUFFERS: usize = 64;
    let needed = map.inputs.len() + map.program.temporaries + Worker::SPARE_BUFFERS;
    // Other tiles would change the order of a reduction.
    if needed > BUFFERS || map.outputs.iter().any(|out| out.len() < map.len) {
        return Err(error);
    }
    let mut buffers = MaybeUninit::<[Block; BUFFERS * SMALL_BUFFER / size_of::<Block>()]>::uninit();
    // SAFETY: the caller upholds the contract, and these are enough buffers.
    unsafe { run_with(cpu, map, Some(buffers.as_mut_ptr().cast())) }
}

/// # Safety
/// As for [`run`]. `stack_buffers`, if given, is [`SMALL_BUFFER`] bytes for each scratch buffer of one worker.
#[inline(always)]
unsafe fn run_with(cpu: &Kernels, map: &Map, stack_buffers: Option<*mut u8>) -> Result<()> {
    let Map { program, compute, dims, .. } = *map;
    let len = map.len;
    let (mut operands, mut input_registers) = (SmallVec::<[Operand; 6]>::new(), SmallVec::<[usize; 6]>::new());
    let mut numbers = SmallVec::<[(usize, Block); 2]>::new();
    let constants = program.constants.iter().map(|&value| Source::Number(Number::Float(value)));
    for (register, source) in map.inputs.iter().copied().chain(constants).enumerate() {
        match source {
            _ if register < program.inputs && !program.reads_input(register) => {}
            Source::Number(number) => numbers.push((register, Block::splat(number, compute))),
            Source::Array(array) => {
                operands.push(Operand::new(array, dims));
                input_registers.push(register);
            }
        }
    }
    let mut registers = SmallVec::<[Tile; 12]>::new();
    registers.resize(program.first_temporary() + program.temporaries, Tile::uniform(std::ptr::null_mut(), compute));
    numbers.iter_mut().for_each(|(register, block)| registers[*register].address = block.address());

    let first_output = operands.len();
    operands.extend(map.outputs.iter().map(|out| Operand::new(out, dims)));
    // Follow a full output's order, to write memory in order; with only reduced ones, the fullest input's.
    let spread = |strides: &Strides| strides.iter().filter(|&&stride| stride != 0).count();
    let lead = (0..operands.len()).max_by_key(|&i| spread(&operands[i].strides)).expect("there is an output");
    let sizes = plan::merge_axes(dims, &mut operands, lead);
    let (inputs, outputs) = operands.split_at_mut(first_output);

    let is_reduced = |axis: &usize| sizes[*axis] > 1 && outputs.iter().any(|out| out.strides[*axis] == 0);
    let reduced: AxisSet = (0..sizes.len()).filter(is_reduced).collect();
    let largest_reduced = map.outputs.iter().map(|out| out.len()).filter(|&own| own < len).max();
    let in_place = inputs.iter().any(|input| input.address == outputs[0].address);
    let streams =
        largest_reduced.is_none() && !in_place && len.saturating_mul(outputs[0].kind.size()) >= STREAM_FROM_BYTES;
    let cost = program.instructions.iter().map(|instruction| kernels::cost(instruction.prim)).sum::<usize>().max(1);
    // Packing costs a copy, and saves the idle lanes at the end of each row. In place, it also saves each row's load from
    // waiting for the masked store of the row before.
    let packs_rows = sizes[sizes.len() - 1] < if cost > 16 || in_place { NARROW } else { LANES / 2 };
    // The built kernel of a single instruction is as fast as generated code. Generating would also need memory.
    let may_generate = program.instructions.len() > 1 && stack_buffers.is_none();
    let layout = may_generate.then(|| input_layout(inputs, &input_registers, compute, packs_rows));
    let formula = layout.and_then(|layout| Formula::find(cpu, program, compute, layout, len));
    let (tile, threads) = match stack_buffers {
        Some(_) => (Extent::row(sizes[sizes.len() - 1].min(NARROW)), 1),
        None => (tile_extent(map, &sizes, inputs, outputs, reduced, streams, formula.is_some()), cpu.threads()),
    };
    let work = len.saturating_mul(cost);
    // Partial results are merged by one thread, so they must stay a small share of the work.
    let plan = Plan::new(sizes, tile, reduced, work, largest_reduced.map_or(1, |own| len / own / 64));

    let mut totals = SmallVec::<[Option<Totals>; 2]>::new();
    for (array, out) in map.outputs.iter().zip(outputs.iter_mut()) {
        // SAFETY: a reduced output is dense and ours to write.
        let new = || unsafe { Totals::new(array, compute, map.reduce_op, plan.parts, len / array.len()) };
        totals.push((array.len() < len).then(new).transpose()?);
        if let Some(Some(totals)) = totals.last() {
            (out.address, out.kind) = (totals.address(), compute);
        }
    }

    let widest = inputs.iter().chain(outputs.iter()).map(|x| x.kind.size()).fold(compute.size(), usize::max);
    let buffer_bytes = (tile.len().max(LANES) * widest).next_multiple_of(64);
    let job = Job {
        level: cpu.level,
        table: cpu.table,
        program,
        formula: formula.as_deref(),
        packs_rows,
        compute,
        inputs,
        input_registers: &input_registers,
        outputs,
        totals: &totals,
        registers: &registers,
        buffer_bytes,
        streams,
    };
    let per_thread = buffer_bytes * (inputs.len() + program.temporaries + Worker::SPARE_BUFFERS);
    let scratch = stack_buffers.is_none().then(|| Scratch::new(per_thread * threads.min(plan.tasks()))).transpose()?;
    let all_buffers = scratch.as_ref().map(Scratch::address).or(stack_buffers).expect("one of the two is there");
    // SAFETY: tasks write disjoint tiles of the outputs, or totals that no other task has, and each thread has its own
    // part of the scratch.
    let shared = unsafe { Shared::new((&job, all_buffers)) };
    team::share(threads, plan.tasks(), &|tasks| {
        let (job, scratch) = *shared.get();
        let mut worker = Worker::new(job, scratch.wrapping_add(per_thread * tasks.seat()));
        for task in tasks {
            let part = plan.part_of(task);
            // SAFETY: the plan's tiles lie within every operand, and fit a scratch buffer.
            plan.each_tile(task, |position, extent| unsafe { worker.run_tile(position, extent, part) });
        }
        if streams {
            finish_streaming();
        }
    });
    // SAFETY: `share` returns when every task has finished.
    totals.iter().flatten().for_each(|totals| unsafe { totals.finish(cpu.level) });
    Ok(())
}

/// How generated code will find `inputs`, once [`Worker::run_tile`] has staged those that it cannot read in place.
fn input_layout(inputs: &[Operand], registers: &[usize], compute: Kind, packs_rows: bool) -> Inputs {
    let mut layout = Inputs::default();
    for (input, &register) in inputs.iter().zip(registers) {
        let (row, col) = input.tile_strides();
        layout.note(register, (row, if packs_rows && col == 0 { row } else { col }));
        let is_read_in_place = !packs_rows && input.kind == compute && col == 1;
        let shift = |(other, &of): (&Operand, &usize)| {
            let bytes = u8::try_from(input.address.addr().wrapping_sub(other.address.addr())).ok()?;
            let by = NonZeroU8::new(bytes / compute.size() as u8).filter(|by| by.get() <= Shift::MAX)?;
            (other.kind == compute && other.strides == input.strides).then_some(Shift { of: of as u8, by })
        };
        if let Some(own) = layout.shifts.get_mut(register).filter(|_| is_read_in_place) {
            *own = inputs.iter().zip(registers).filter_map(shift).max_by_key(|shift| shift.by);
        }
    }
    layout
}

fn tile_extent(
    map: &Map,
    sizes: &Dims,
    inputs: &[Operand],
    outputs: &[Operand],
    reduced: AxisSet,
    streams: bool,
    is_generated: bool,
) -> Extent {
    let (rows, cols) = (sizes[sizes.len() - 2], sizes[sizes.len() - 1]);
    let transposed = |x: &Operand| matches!(x.tile_strides(), (1, col) if col.abs() > 1);
    let in_memory = |x: &Operand| x.kind == map.compute && matches!(x.tile_strides().1, 0 | 1);
    let stages_nothing = !streams && cols >= NARROW && inputs.iter().chain(outputs).all(in_memory);
    // The tiles of a reduction decide how it rounds, so they are the same with generated code and without.
    // In elements: large if nothing is staged, else small enough that all scratch buffers stay in the nearest caches.
    let (budget, mut widest) = match () {
        _ if rows >= 8 && inputs.iter().any(transposed) => (8192, 128.max(8192 / rows)),
        _ if stages_nothing && map.program.instructions.len() <= 1 => (team::GRAIN, team::GRAIN),
        _ if stages_nothing && is_generated && reduced == AxisSet::default() => (8192, 8192),
        _ => (1024, 1024),
    };
    let mut tallest = usize::MAX;
    if reduced.contains(sizes.len() - 1) {
        widest = widest.min(reduce::MAX_TILE.cols);
    }
    if reduced.contains(sizes.len() - 2) {
        widest = widest.min((budget / rows.min(8)).max(512));
        // Each long row is a stream of its own, and the processor fetches ahead in only a few.
        tallest = (8192 / cols.min(widest)).clamp(8, reduce::MAX_TILE.rows);
    }
    // Equal tiles, so that a row a little too long does not leave a sliver.
    let cols = if cols <= widest + LANES { cols } else { cols.div_ceil(cols.div_ceil(widest)).next_multiple_of(LANES) };
    Extent { rows: (budget / cols).clamp(1, rows.min(tallest)), cols }
}

/// Rows shorter than this are packed end to end. Otherwise most of the work would be each row's padded last block.
const NARROW: usize = 4 * LANES;

/// One thread's view of a job.
struct Worker<'a> {
    job: &'a Job<'a>,
    scratch: *mut u8,
    registers: SmallVec<[Tile; 12]>,
    /// What each input's scratch buffer holds, so that a broadcast operand is not staged again for every tile.
    staged: SmallVec<[(*mut u8, Extent); 6]>,
}

impl<'a> Worker<'a> {
    /// Two for conversions and one for reducing. Each input's scratch buffer and each temporary's follow.
    const SPARE_BUFFERS: usize = 3;

    fn new(job: &'a Job<'a>, scratch: *mut u8) -> Self {
        let staged = SmallVec::from_elem((std::ptr::null_mut(), Extent::row(0)), job.inputs.len());
        Self { job, scratch, registers: SmallVec::from_slice(job.registers), staged }
    }

    /// # Safety
    /// As for [`run`]. The tile is one of the plan's, in this `part`, and no other thread has it. The worker's scratch
    /// is its own, with a scratch buffer for each input, each temporary and each spare.
    unsafe fn run_tile(&mut self, position: &Dims, extent: Extent, part: usize) {
        let Job { level, program, compute, inputs, outputs, .. } = *self.job;
        let (job, scratch, registers) = (self.job, self.scratch, &mut self.registers[..]);
        let buffer = |index: usize| scratch.wrapping_add(index * job.buffer_bytes);
        let staging = [buffer(0), buffer(1)];
        let is_generated = job.formula.is_some();
        let is_narrow = !program.instructions.is_empty() && extent.rows > 1 && extent.cols < NARROW;
        let packed = if is_generated { job.packs_rows } else { is_narrow };
        let usable = |tile: &Tile| tile.kind == compute && if packed { tile.is_dense(extent) } else { tile.col == 1 };

        for (i, input) in inputs.iter().enumerate() {
            let tile = input.tile(position);
            // A side along which the operand does not change is staged once, and repeated by a stride of 0. Generated code
            // broadcasts one element, and a built kernel reads a block of them.
            let may_repeat = if is_generated { !packed } else { extent.rows == 1 || (!packed && extent.cols >= LANES) };
            let same_cols = tile.col == 0 && (tile.row == 0 || may_repeat);
            if usable(&tile) || (is_generated && same_cols && tile.kind == compute) {
                registers[job.input_registers[i]] = tile;
                continue;
            }
            let repeated = if is_generated { 1 } else { LANES };
            let same_rows = (tile.row == 0 || extent.rows == 1) && (same_cols || !packed);
            let needed = Extent {
                rows: if same_rows { 1 } else { extent.rows },
                cols: if same_cols { repeated } else { extent.cols },
            };
            let to = Tile::dense(buffer(Self::SPARE_BUFFERS + i), compute, needed.cols);
            if self.staged[i] != (tile.address, needed) {
                self.staged[i] = (tile.address, needed);
                // SAFETY: `needed` reaches no element outside the tile, and fits a scratch buffer.
                unsafe { transfer(level, tile, to, needed, staging) };
            }
            registers[job.input_registers[i]] =
                Tile { row: if same_rows { 0 } else { to.row }, col: isize::from(!same_cols), ..to };
        }

        let first_temporary = program.first_temporary();
        for (i, register) in registers[first_temporary..].iter_mut().enumerate() {
            *register = Tile::dense(buffer(Self::SPARE_BUFFERS + inputs.len() + i), compute, extent.cols);
        }
        for ((output, &register), totals) in outputs.iter().zip(&program.outputs).zip(job.totals) {
            let tile = output.tile(position);
            if register >= first_temporary && totals.is_none() && !job.streams && usable(&tile) {
                registers[register] = tile;
            }
        }

        let run = if packed { Extent::row(extent.len()) } else { extent };
        // SAFETY: each register is a usable tile of an operand, a scratch buffer, or blocks of one number. No
        // instruction reads an input that is overwritten.
        unsafe {
            match job.formula {
                Some(formula) => formula.run(run, |register| registers[register]),
                None => {
                    for &Instruction { prim, args, result } in &program.instructions {
                        let (kernel, args) = (job.table.kernel(compute, prim), args.map(|arg| &registers[arg]));
                        kernels::apply_to_rows(kernel, args, &registers[result], run);
                    }
                }
            }
        }

        for ((output, &register), totals) in outputs.iter().zip(&program.outputs).zip(job.totals) {
            let (mut values, tile) = (registers[register], output.tile(position));
            // SAFETY: `values` and `tile` span the extent, which fits a scratch buffer, and this task alone has `tile`.
            unsafe {
                if let Some(totals) = totals {
                    if values.col != 1 {
                        let spread = Tile::dense(buffer(0), compute, extent.cols);
                        transfer(level, values, spread, extent, staging);
                        values = spread;
                    }
                    totals.absorb(level, values, extent, tile, part, buffer(2));
                } else if job.streams && tile.kind == compute && values.is_dense(extent) && tile.is_dense(extent) {
                    stream(values.address, tile.address, extent.len() * compute.size());
                } else if values.address != tile.address {
                    transfer(level, values, tile, extent, staging);
                }
            }
        }
    }
}
