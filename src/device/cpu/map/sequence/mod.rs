//! Running a [`Sequence`](crate::device::Sequence). Its values lie in one arena, at places that were fixed when it was
//! prepared, and so were their kernels. A run checks no sizes between the steps, and allocates only its results.
mod build;
mod solve;

use super::kernels::Kernel;
use super::reduce::{Max, Min, Sum, reduce_slice};
use super::tile::LANES;
use crate::device::cpu::simd::arith::Arith;
use crate::device::cpu::simd::level::dispatch;
use crate::device::cpu::simd::vector::with_real;
use crate::device::{Array, Backend, ReduceOp, Repeat, SequenceKernel};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use fearless_simd::Level;
use smallvec::SmallVec;
use std::ops::Div;
use std::slice;
use std::sync::{Mutex, PoisonError};

/// `f32` or `f64`.
trait Element: Arith + Div<Output = Self> {}
impl<C: Arith + Div<Output = C>> Element for C {}

/// The rows and the columns of a product that are computed at once.
const ROWS: usize = 3;
const WIDTH: usize = 8;

/// Places are counted in elements from the start of the arena. Each value is followed by [`LANES`] spare elements or
/// more, so a step may read and write whole vectors past its end.
enum Step {
    /// `to[i] = arena[from[i]]`.
    Gather {
        to: usize,
        from: Box<[u32]>,
    },
    Elementwise {
        kernel: Kernel,
        args: [usize; 3],
        to: usize,
        blocks: usize,
        uniform: u32,
    },
    /// Each of `rows` consecutive runs of `len` to one element.
    Reduce {
        reduce_op: ReduceOp,
        from: usize,
        len: usize,
        rows: usize,
        to: usize,
    },
    Product(Product),
    /// Replaces the dense right sides at `to` with the solutions, and the dense `a` with anything.
    Solve {
        a: usize,
        to: usize,
        size: usize,
        cols: usize,
    },
}

/// `to = a b + bias`, where the rows of `b` and `to` are contiguous.
struct Product {
    a: usize,
    a_strides: [isize; 2],
    b: usize,
    b_stride: isize,
    bias: Option<usize>,
    to: usize,
    rows: usize,
    terms: usize,
    cols: usize,
}

pub(crate) struct Interpreted {
    backend: Backend,
    level: Level,
    /// `f32` or `f64`, for every value.
    kind: Kind,
    /// Where each input is copied to, and its sizes.
    inputs: Vec<(usize, Dims)>,
    steps: Vec<Step>,
    /// Each is dense.
    outputs: Vec<Layout>,
    repeat: Option<Repeat>,
    /// Where the element is that ends the loop.
    until: Option<usize>,
    /// An arena that holds the constants, which no step overwrites.
    blank: Box<[u64]>,
    /// Arenas that are not in use: one for each thread that has ever run it at the same time.
    spare: Mutex<Vec<Box<[u64]>>>,
}

impl SequenceKernel for Interpreted {
    fn run(&self, op: &'static str, inputs: &[&Array], take: &mut dyn FnMut(Array)) -> Result<()> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = spare().pop();
        let mut arena = kept.unwrap_or_else(|| self.blank.clone());
        let ran = with_real!(self.kind, C => self.run_in::<C>(op, bytemuck::cast_slice_mut(&mut arena), inputs, take));
        spare().push(arena);
        ran
    }
}

impl Interpreted {
    fn run_in<C: Element>(
        &self,
        op: &'static str,
        arena: &mut [C],
        inputs: &[&Array],
        take: &mut dyn FnMut(Array),
    ) -> Result<()> {
        let once = Repeat { steps: 1, reverse: false, states: 0, sliced: 0, until: None };
        let Repeat { steps, reverse, states, sliced, .. } = self.repeat.unwrap_or(once);
        let sliced = states..states + sliced;
        for (i, (input, (start, dims))) in inputs.iter().zip(&self.inputs).enumerate() {
            if sliced.contains(&i) {
                assert!(*input.require_values(op)?.dims() == dims.inserted(0, steps));
            } else {
                assert!(input.require_values(op)?.dims() == dims);
                copy_in(input.buffer(), input.layout(), &mut arena[*start..]);
            }
        }
        let allocate = |(i, output): (usize, &Layout)| {
            let is_stacked = self.repeat.is_some() && i >= states;
            let dims = if is_stacked { output.dims.inserted(0, steps) } else { output.dims };
            Array::uninit(op, &self.backend, &dims, self.kind)
        };
        let results = self.outputs.iter().enumerate().map(allocate).collect::<Result<SmallVec<[_; 4]>>>()?;
        let copy_out = |arena: &[C], i: usize, position: usize| {
            let elements = &arena[self.outputs[i].offset..][..self.outputs[i].dims.elements()];
            // SAFETY: the result is new, dense, on the host and of type `C`, and has this position.
            unsafe {
                let to = results[i].address().cast::<C>().add(position * elements.len());
                to.copy_from_nonoverlapping(elements.as_ptr(), elements.len());
            }
        };
        for position in (0..steps).map(|step| if reverse { steps - 1 - step } else { step }) {
            for (input, (start, _)) in inputs[sliced.clone()].iter().zip(&self.inputs[sliced.clone()]) {
                copy_in(input.buffer(), &input.layout().sliced(0, position, 1, 1), &mut arena[*start..]);
            }
            let start = arena.as_mut_ptr();
            let all_ran = dispatch!(self.level, _simd => 'steps: {
                for step in &self.steps {
                    // SAFETY: the builder has placed everything that the steps touch within an arena like this one.
                    if !unsafe { step.run(start) } {
                        break 'steps false;
                    }
                }
                true
            });
            if !all_ran {
                return Err(Error::NeedsValues { op });
            }
            (states..results.len()).for_each(|i| copy_out(arena, i, position));
            if self.until.is_some_and(|at| arena[at] != C::ZERO) {
                break;
            }
            for (next, (start, _)) in self.outputs.iter().zip(&self.inputs[..states]) {
                arena.copy_within(next.offset..next.offset + next.dims.elements(), *start);
            }
        }
        (0..states).for_each(|i| copy_out(arena, i, 0));
        results.into_iter().for_each(take);
        Ok(())
    }
}

/// Copies a view of `buffer` to the start of `to`, in row-major order.
#[inline]
fn copy_in<C: Element>(buffer: &[C], layout: &Layout, to: &mut [C]) {
    let to = &mut to[..layout.dims.elements()];
    if layout.is_dense() {
        return to.copy_from_slice(&buffer[layout.offset..][..to.len()]);
    }
    let mut to = to.iter_mut();
    each_offset(layout, &mut |at| *to.next().expect("it has a place for each") = buffer[at]);
}

/// Calls `visit` with the place of each element, in row-major order.
fn each_offset(layout: &Layout, visit: &mut impl FnMut(usize)) {
    fn walk(dims: &[usize], strides: &[isize], start: usize, visit: &mut impl FnMut(usize)) {
        let Some((&len, inner)) = dims.split_first() else { return visit(start) };
        for at in (0..len).map(|i| start.wrapping_add_signed(i as isize * strides[0])) {
            if inner.is_empty() { visit(at) } else { walk(inner, &strides[1..], at, visit) }
        }
    }
    walk(&layout.dims, &layout.strides, layout.offset, visit);
}

impl Step {
    /// Returns whether it has a result.
    /// # Safety
    /// `arena` is initialized, ours alone, and as long as the builder of this step made it, with elements of its type.
    #[inline(always)]
    unsafe fn run<C: Element>(&self, arena: *mut C) -> bool {
        // SAFETY: each place lies within the arena with its spare elements. A step writes only to a value of its own,
        // apart from all that it reads, or for a kernel to exactly an argument.
        unsafe {
            match *self {
                Self::Gather { to, ref from } => {
                    from.iter().enumerate().for_each(|(i, &from)| *arena.add(to + i) = *arena.add(from as usize));
                }
                Self::Elementwise { kernel, args, to, blocks, uniform } => {
                    let [a, b, c] = args.map(|arg| arena.add(arg).cast_const().cast());
                    kernel(a, b, c, arena.add(to).cast(), blocks, uniform);
                }
                Self::Reduce { reduce_op, from, len, rows, to } => {
                    let values = slice::from_raw_parts(arena.add(from), rows * len);
                    reduce_rows(reduce_op, values, slice::from_raw_parts_mut(arena.add(to), rows));
                }
                Self::Product(ref product) => product.run(arena),
                Self::Solve { a, to, size, cols } => {
                    let [a, b] =
                        [(a, size), (to, cols)].map(|(at, cols)| slice::from_raw_parts_mut(arena.add(at), size * cols));
                    return solve::in_place(a, b, size, cols);
                }
            }
        }
        true
    }
}

/// Its rows are too short for a copy per SIMD level to pay.
#[inline(never)]
fn reduce_rows<C: Element>(reduce_op: ReduceOp, values: &[C], results: &mut [C]) {
    let len = values.len() / results.len();
    for (row, result) in results.iter_mut().enumerate() {
        let run = &values[row * len..][..len];
        *result = match reduce_op {
            ReduceOp::Sum => reduce_slice::<C, Sum>(run),
            ReduceOp::Max => reduce_slice::<C, Max>(run),
            ReduceOp::Min => reduce_slice::<C, Min>(run),
        };
    }
}

impl Product {
    /// # Safety
    /// As for [`Step::run`].
    #[inline(always)]
    unsafe fn run<C: Element>(&self, arena: *mut C) {
        let grouped = self.rows / ROWS * ROWS;
        // SAFETY: the caller upholds the contract, and the rows exist.
        unsafe {
            for row in (0..grouped).step_by(ROWS) {
                self.run_rows::<C, ROWS>(arena, row);
            }
            for row in grouped..self.rows {
                self.run_rows::<C, 1>(arena, row);
            }
        }
    }

    /// The last columns go first, so that what passes the end of a row is overwritten by the next row, or falls on the
    /// spare elements.
    /// # Safety
    /// As for [`Step::run`], and there are `R` rows from `first`.
    #[inline(always)]
    unsafe fn run_rows<C: Element, const R: usize>(&self, arena: *mut C, first: usize) {
        const { assert!(WIDTH <= LANES) };
        let add = |sums: [C; WIDTH], more: [C; WIDTH]| std::array::from_fn(|lane| sums[lane].add(more[lane]));
        // SAFETY: the caller upholds the contract.
        unsafe {
            let vector = |at: *mut C| at.cast::<[C; WIDTH]>().read();
            for col in (0..self.cols.div_ceil(WIDTH)).rev().map(|block| block * WIDTH) {
                let mut sums = [[C::ZERO; WIDTH]; R];
                for term in 0..self.terms as isize {
                    let b = vector(arena.add(self.b + col).offset(term * self.b_stride));
                    for (row, sums) in (first as isize..).zip(&mut sums) {
                        let factor = *arena.add(self.a).offset(row * self.a_strides[0] + term * self.a_strides[1]);
                        *sums = add(*sums, b.map(|b| factor.mul(b)));
                    }
                }
                for (row, sums) in (first..).zip(sums) {
                    let sums = self.bias.map_or(sums, |bias| add(sums, vector(arena.add(bias + col))));
                    arena.add(self.to + row * self.cols + col).cast::<[C; WIDTH]>().write(sums);
                }
            }
        }
    }
}
