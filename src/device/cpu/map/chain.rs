//! A formula of plain arithmetic, run on a few vectors at a time that stay in SIMD registers. A kernel for
//! each instruction stores and loads every result, and fetches from one array at a time. Each step still rounds, so the
//! bits are the same.
use super::tile::{Extent, Tile};
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::math::Real;
use crate::device::cpu::simd::vector::{LINE, Vector, load, splat, store, with_real};
use crate::dtype::Kind;
use crate::kernel::{Instruction, Prim, Program};
use fearless_simd::{Level, Simd, SimdBase, SimdFloat};
use smallvec::SmallVec;

/// The most vectors in a block. They are enough to hide the jump to each step, and half of AVX2's registers.
const VECTORS: usize = 8;
/// The bytes of the largest block.
pub(super) const BLOCK_BYTES: usize = VECTORS * LINE;
/// With up to so many steps memory sets the speed, and it is fetched faster if the arrays take turns every four lines.
const FEW_STEPS: usize = 6;
/// The kernels do two instructions in one loop as it is.
const FEWEST_INSTRUCTIONS: usize = 3;
const MAX_TEMPORARIES: usize = 16;

/// What a step does to the running value `x`, with its operand `y`.
#[derive(Clone, Copy)]
enum Action {
    Load,
    Store,
    Add,
    Sub,
    Mul,
    Div,
    /// `y - x`.
    SubFrom,
    /// `y / x`.
    DivInto,
    Square,
    Sqrt,
    Neg,
}

/// Each step's action, and the register of its operand.
pub(super) struct Chain<'a> {
    level: Level,
    kind: Kind,
    program: &'a Program,
    steps: SmallVec<[(Action, usize); 32]>,
}

/// A step, with its operand found in memory.
struct Placed {
    action: Action,
    is_uniform: bool,
    /// All ones if the operand moves on with each block, and 0 for a number or a temporary.
    moves: usize,
    address: *mut u8,
    row_bytes: isize,
}

#[repr(align(64))]
struct Temporaries(#[expect(dead_code, reason = "it is reached by address")] [u8; MAX_TEMPORARIES * BLOCK_BYTES]);

impl<'a> Chain<'a> {
    /// `None` unless the program is plain arithmetic on floats, and long enough to gain.
    pub(super) fn new(level: Level, program: &'a Program, kind: Kind) -> Option<Self> {
        let suits = program.instructions.len() >= FEWEST_INSTRUCTIONS && program.temporaries <= MAX_TEMPORARIES;
        if !suits || !matches!(kind, Kind::F32 | Kind::F64) {
            return None;
        }
        let (mut steps, mut held) = (SmallVec::new(), None);
        for &Instruction { prim, args: [left, right, _], result, passes_on } in &program.instructions {
            let (forward, reversed) = match prim {
                Prim::Mul if left == right => (Action::Square, None),
                Prim::Add => (Action::Add, Some(Action::Add)),
                Prim::Sub => (Action::Sub, Some(Action::SubFrom)),
                Prim::Mul => (Action::Mul, Some(Action::Mul)),
                Prim::Div => (Action::Div, Some(Action::DivInto)),
                Prim::Sqrt => (Action::Sqrt, None),
                Prim::Neg => (Action::Neg, None),
                _ => return None,
            };
            match reversed {
                // As in `x + x`, where the operand must be in memory too.
                Some(_) if held == Some(left) && left == right => {
                    steps.extend([(Action::Store, left), (forward, left)])
                }
                _ if held == Some(left) => steps.push((forward, right)),
                Some(reversed) if held == Some(right) => steps.push((reversed, left)),
                _ => steps.extend([(Action::Load, left), (forward, right)]),
            }
            steps.extend((!passes_on).then_some((Action::Store, result)));
            held = Some(result);
        }
        Some(Self { level, kind, program, steps })
    }

    /// Computes the outputs over `extent`, and returns how many columns it did. Less than a block is left
    /// of a row that is shorter than one, or in which an output overwrites an input.
    /// # Safety
    /// `register` gives the tile of each output and of each input and constant that is read. It has this type, and
    /// contiguous rows, or else a column stride of 0 and is no output. An output is ours to write, and is exactly an
    /// input or apart from it.
    pub(super) unsafe fn run(&self, extent: Extent, register: impl Fn(usize) -> Tile) -> usize {
        if extent.cols * self.kind.size() < BLOCK_BYTES {
            return 0;
        }
        let first_temporary = self.program.first_temporary();
        let mut temporaries = std::mem::MaybeUninit::<Temporaries>::uninit();
        let temporaries = temporaries.as_mut_ptr().cast::<u8>();
        // This runs for each task, so it is a plain loop: `collect` would pass every step through memory.
        let mut steps = SmallVec::<[_; 32]>::new();
        for &(action, at) in &self.steps {
            if at >= first_temporary && !self.program.outputs.contains(&at) {
                let address = temporaries.wrapping_add((at - first_temporary) * BLOCK_BYTES);
                steps.push(Placed { action, is_uniform: false, moves: 0, address, row_bytes: 0 });
                continue;
            }
            let Tile { address, row, col, .. } = register(at);
            let (moves, row_bytes) = (if col == 0 { 0 } else { usize::MAX }, row * self.kind.size() as isize);
            steps.push(Placed { action, is_uniform: col == 0, moves, address, row_bytes });
        }
        let is_read_from = |address| {
            self.steps.iter().zip(&steps).any(|(&(_, at), step)| at < first_temporary && step.address == address)
        };
        let in_place = self
            .program
            .outputs
            .iter()
            .any(|&output| output >= first_temporary && is_read_from(register(output).address));
        // SAFETY: the caller upholds the contract, and each temporary has a block.
        unsafe { run_placed(self.level, self.kind, &mut steps, extent, in_place) }
    }
}

/// # Safety
/// As for [`Chain::run`], for the operands of these steps, with rows of a block or more.
unsafe fn run_placed(level: Level, kind: Kind, steps: &mut [Placed], extent: Extent, in_place: bool) -> usize {
    // SAFETY: the caller upholds the contract.
    with_real!(kind, C => dispatch!(level, simd => unsafe { run_at_level::<_, C>(simd, steps, extent, in_place) }))
}

/// # Safety
/// As for [`run_placed`].
#[inline(always)]
unsafe fn run_at_level<S: Simd, C: Real>(simd: S, steps: &mut [Placed], extent: Extent, in_place: bool) -> usize {
    // SAFETY: the caller upholds the contract.
    unsafe {
        if const { size_of::<Vector<S, C>>() == LINE } && steps.len() <= FEW_STEPS {
            run_rows::<S, C, 4>(simd, steps, extent, in_place)
        } else {
            run_rows::<S, C, VECTORS>(simd, steps, extent, in_place)
        }
    }
}

/// # Safety
/// As for [`run_placed`].
#[inline(always)]
unsafe fn run_rows<S: Simd, C: Real, const V: usize>(
    simd: S,
    steps: &mut [Placed],
    extent: Extent,
    in_place: bool,
) -> usize {
    let block = V * Vector::<S, C>::LEN;
    // Otherwise the last block overlaps the one before it.
    let cols = if in_place { extent.cols / block * block } else { extent.cols };
    for _ in 0..extent.rows {
        for col in (0..cols).step_by(block) {
            // SAFETY: the block ends within the row.
            unsafe { run_block::<S, C, V>(simd, steps, col.min(cols - block)) };
        }
        steps.iter_mut().for_each(|step| step.address = step.address.wrapping_offset(step.row_bytes));
    }
    cols
}

/// # Safety
/// Each operand that moves has a block at `col`, each temporary has one, and each number is readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "these loops are unrolled into temporaries")]
unsafe fn run_block<S: Simd, C: Real, const V: usize>(simd: S, steps: &[Placed], col: usize) {
    let (mut values, lanes) = ([splat::<S, C>(simd, C::ZERO); V], Vector::<S, C>::LEN);
    for step in steps {
        let at = step.address.cast::<C>().wrapping_add(col & step.moves);
        macro_rules! each {
            (|$x:ident| $formula:expr) => {
                for v in 0..V {
                    let $x = values[v];
                    values[v] = $formula;
                }
            };
            (|$x:pat_param, $y:ident| $formula:expr) => {
                if step.is_uniform {
                    let $y = splat::<S, C>(simd, *at);
                    for v in 0..V {
                        let $x = values[v];
                        values[v] = $formula;
                    }
                } else {
                    for v in 0..V {
                        let ($x, $y) = (values[v], load::<S, C>(simd, at.add(v * lanes)));
                        values[v] = $formula;
                    }
                }
            };
        }
        // SAFETY: the caller upholds the contract.
        unsafe {
            match step.action {
                Action::Add => each!(|x, y| x + y),
                Action::Mul => each!(|x, y| x * y),
                Action::Load => each!(|_, y| y),
                Action::Store => {
                    for v in 0..V {
                        store::<S, C>(values[v], at.add(v * lanes));
                    }
                }
                Action::Sub => each!(|x, y| x - y),
                Action::SubFrom => each!(|x, y| y - x),
                Action::Square => each!(|x| x * x),
                Action::Div => each!(|x, y| x / y),
                Action::DivInto => each!(|x, y| y / x),
                Action::Sqrt => each!(|x| x.sqrt()),
                Action::Neg => each!(|x| -x),
            }
        }
    }
}
