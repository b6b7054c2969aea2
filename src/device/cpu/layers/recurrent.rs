//! The steps of an LSTM or a GRU.
//!
//! The hidden state's weight is packed once for all steps, in blocks of hidden units. Within a step, a task takes one
//! block for some rows: it multiplies, and applies the gates while the sums are in the cache. A thread gets the same
//! blocks in every step, so their weights stay in its cache too.
use crate::device::Array;
use crate::device::cpu::map::copy::copy;
use crate::device::cpu::map::tile::{Extent, LANES, Shared, Tile};
use crate::device::cpu::memory::Scratch;
use crate::device::cpu::product::blocked::PRODUCTS_PER_ELEMENT;
use crate::device::cpu::product::micro::{Micro, ROWS};
use crate::device::cpu::simd::level::dispatch_floats;
use crate::device::cpu::simd::math::{Real, sigmoid, tanh};
use crate::device::cpu::simd::vector::{LINE, Vector, load, splat, store_within, with_real};
use crate::device::cpu::{Kernels, team};
use crate::device::recurrent::{Cell, RecurrentKernels, Unrolled, UnrolledGradients};
use crate::error::Result;
use fearless_simd::{Simd, SimdBase};

/// The rows of a task.
const CHUNK: usize = 2 * ROWS;

/// The sizes and the packed weight of a layer, for the forward or the backward pass.
struct Layer<'a> {
    cpu: &'a Kernels,
    micro: Micro,
    cell: Cell,
    steps: usize,
    rows: usize,
    hidden: usize,
    /// For each block and each gate, a square of the weight: `hidden` terms by [`Micro::width`] units.
    packed: Scratch,
    /// [`Unrolled::padding`], or else empty.
    padding: &'a [bool],
}

/// Some rows, and the units of one block.
#[derive(Clone, Copy)]
struct Task {
    block: usize,
    row: usize,
    unit: usize,
    extent: Extent,
    /// For each gate, the sums of this task, in whole vectors.
    sums: Tile,
}

impl Task {
    /// This task's part of one step of `array`, which is `[steps, rows, ..]` or `[rows, ..]`.
    fn of(&self, array: &Array, step: usize) -> Tile {
        Tile::matrix(array, step).from(self.row, self.unit)
    }
}

impl<'a> Layer<'a> {
    /// `oriented` turns the square of one gate so that its rows are the terms of the product.
    /// # Safety
    /// As for [`RecurrentKernels`].
    unsafe fn new(
        cpu: &'a Kernels,
        cell: Cell,
        weight: &Array,
        unrolled: &'a Unrolled,
        oriented: fn(Tile) -> Tile,
    ) -> Result<Self> {
        let (micro, hidden) = (Micro::new(cpu, weight.kind()), weight.dims()[1]);
        let blocks = hidden.div_ceil(micro.width);
        let packed = Scratch::new(blocks * micro.width * cell.gates() * hidden * micro.kind.size() + LINE)?;
        let (steps, rows) = (unrolled.gates.dims()[0], unrolled.gates.dims()[1]);
        let padding = unrolled.padding.as_ref().map_or(&[][..], |flags| flags.as_slice().expect("it is dense"));
        let layer = Self { cpu, micro, cell, steps, rows, hidden, packed, padding };
        // SAFETY: each task writes the panels of its own blocks.
        let shared = unsafe { Shared::new(&layer) };
        team::split(cpu.threads(), blocks, cell.gates() * hidden * micro.width, &|blocks| {
            for (block, gate) in blocks.flat_map(|block| (0..cell.gates()).map(move |gate| (block, gate))) {
                let (panel, unit) = (shared.get().panel(block, gate), block * micro.width);
                let square = oriented(Tile::matrix(weight, 0).from(gate * hidden, 0));
                let cols = micro.width.min(hidden - unit);
                // SAFETY: the square has these units, and the panel has a whole width for each term.
                unsafe {
                    copy(micro.level, square.from(0, unit), panel, Extent { rows: hidden, cols });
                    panel.from(0, cols).zero(Extent { rows: hidden, cols: micro.width - cols });
                }
            }
        });
        Ok(layer)
    }

    /// The panels of one block follow each other.
    fn panel(&self, block: usize, gate: usize) -> Tile {
        let all = Tile::dense(self.packed.aligned(), self.micro.kind, self.micro.width);
        all.from((block * self.cell.gates() + gate) * self.hidden, 0)
    }

    /// Whether this row of the task is padding at `step`.
    #[inline(always)]
    fn is_padding(&self, task: Task, step: usize, row: usize) -> bool {
        self.padding.get(step * self.rows + task.row + row) == Some(&true)
    }

    /// Whether the task has no row to compute at `step`, and so needs no product.
    fn is_idle(&self, task: Task, step: usize) -> bool {
        (0..task.extent.rows).all(|row| self.is_padding(task, step, row))
    }

    /// Runs the tasks of one step.
    /// # Safety
    /// No task writes what another reads or writes.
    unsafe fn each_task(&self, work: &dyn Fn(Task)) -> Result<()> {
        let Self { rows, hidden, micro: Micro { width, kind, .. }, .. } = *self;
        let (chunks, gates) = (rows.div_ceil(CHUNK), self.cell.gates());
        let cost = CHUNK.min(rows).max(ROWS) * width * gates * (hidden / PRODUCTS_PER_ELEMENT + 4);
        let (tasks, bytes) = (hidden.div_ceil(width) * chunks, CHUNK * gates * width * kind.size());
        // SAFETY: the caller upholds the contract.
        let work = unsafe { Shared::new(work) };
        team::split_with_scratch(self.cpu.threads(), tasks, cost, bytes, &|tasks, scratch| {
            for (block, row) in tasks.map(|task| (task / chunks, task % chunks * CHUNK)) {
                let extent = Extent { rows: CHUNK.min(rows - row), cols: width.min(hidden - block * width) };
                work.get()(Task {
                    block,
                    row,
                    unit: block * width,
                    extent,
                    sums: Tile::dense(scratch, kind, gates * width),
                });
            }
        })
    }

    /// Writes to `out` the task's rows of `left` times the panels from `gate` on, over this many `terms`.
    /// # Safety
    /// `left` has the task's rows and these terms, and so have the panels. `out` is a part of the task's sums.
    unsafe fn multiply(&self, task: Task, left: Tile, gate: usize, terms: usize, out: Tile) {
        let extent = Extent { cols: task.extent.cols.next_multiple_of(self.micro.lanes), ..task.extent };
        let panels = self.micro.unpacked(self.panel(task.block, gate), extent.cols);
        // SAFETY: the caller upholds the contract, and both the panels and the sums have whole vectors.
        unsafe { self.micro.multiply(left.from(task.row, 0), panels, out, None, extent, terms) }
    }
}

/// One vector of units in one row of a task. The last one of a row may be short.
#[derive(Clone, Copy)]
struct Units<S> {
    simd: S,
    row: usize,
    col: usize,
    len: usize,
}

impl<S: Simd> Units<S> {
    /// # Safety
    /// `tile` has type `C`, and these units are readable `offset` columns on.
    #[inline(always)]
    unsafe fn load<C: Real>(self, tile: Tile, offset: usize) -> Vector<S, C> {
        let from = tile.at::<C>(self.row, 0).wrapping_add(self.col + offset);
        // SAFETY: the caller upholds the contract, and no vector has more than `LANES` lanes.
        unsafe {
            if self.len >= Vector::<S, C>::LEN {
                return load(self.simd, from);
            }
            let mut lanes = [C::ZERO; LANES];
            lanes.as_mut_ptr().copy_from_nonoverlapping(from, self.len);
            load(self.simd, lanes.as_ptr())
        }
    }

    /// # Safety
    /// `tile` has type `C`, and these units are ours to write `offset` columns on.
    #[inline(always)]
    unsafe fn store<C: Real>(self, vector: Vector<S, C>, tile: Tile, offset: usize) {
        // SAFETY: the caller upholds the contract.
        unsafe { store_within(vector, tile.at::<C>(self.row, 0).wrapping_add(self.col + offset), self.len) }
    }
}

/// Runs `$body` on each of the [`Units`] of a task. A closure would not be compiled with its caller's instructions.
macro_rules! for_units {
    ($simd:ident, $C:ty, $task:expr, |$units:ident| $body:block) => {
        for row in 0..$task.extent.rows {
            for col in (0..$task.extent.cols).step_by(Vector::<S, $C>::LEN) {
                let $units = Units { simd: $simd, row, col, len: $task.extent.cols - col };
                $body
            }
        }
    };
}

/// One task of one step of the forward pass.
/// # Safety
/// As for [`RecurrentKernels::unroll`], for type `C`. The earlier steps have run.
#[inline(always)]
unsafe fn advance<S: Simd, C: Real>(
    simd: S,
    layer: &Layer,
    task: Task,
    step: usize,
    bias: Option<Tile>,
    saved: &Unrolled,
) {
    let (Layer { hidden, cell, .. }, width) = (layer, layer.micro.width);
    let gates = task.of(&saved.gates, step);
    let [old_h, new_h] = [step, step + 1].map(|step| task.of(&saved.hidden, step));
    let [old_c, new_c] = [step, step + 1].map(|step| task.of(&saved.cells, step));
    let bias = bias.map(|bias| bias.from(0, task.unit));
    // SAFETY: each tile is the task's own part of an array with these sizes. Other tasks only read the old `h`.
    unsafe {
        if !layer.is_idle(task, step) {
            for gate in 0..cell.gates() {
                layer.multiply(task, Tile::matrix(&saved.hidden, step), gate, *hidden, task.sums.from(0, gate * width));
            }
        }
        for_units!(simd, C, task, |units| {
            if layer.is_padding(task, step, units.row) {
                units.store::<C>(units.load::<C>(old_c, 0), new_c, 0);
                units.store::<C>(units.load::<C>(old_h, 0), new_h, 0);
                continue;
            }
            let [mut from_input, mut from_hidden] = [[splat(simd, C::ZERO); 4]; 2];
            for gate in 0..cell.gates() {
                from_input[gate] = units.load::<C>(gates, gate * hidden);
                from_hidden[gate] = units.load::<C>(task.sums, gate * width);
                if let Some(bias) = bias {
                    from_hidden[gate] += units.load::<C>(bias, gate * hidden);
                }
            }
            let (first, second) = (sigmoid(from_input[0] + from_hidden[0]), sigmoid(from_input[1] + from_hidden[1]));
            let (new, h, c);
            if *cell == Cell::Lstm {
                let (input, forget, output) = (first, second, sigmoid(from_input[3] + from_hidden[3]));
                new = tanh(from_input[2] + from_hidden[2]);
                c = forget * units.load::<C>(old_c, 0) + input * new;
                h = output * tanh(c);
                units.store::<C>(output, gates, 3 * hidden);
            } else {
                let (reset, update) = (first, second);
                c = from_hidden[2];
                new = tanh(from_input[2] + reset * c);
                h = new + update * (units.load::<C>(old_h, 0) - new);
            }
            units.store::<C>(first, gates, 0);
            units.store::<C>(second, gates, *hidden);
            units.store::<C>(new, gates, 2 * hidden);
            units.store::<C>(c, new_c, 0);
            units.store::<C>(h, new_h, 0);
        });
    }
}

/// What the backward pass reads and writes.
#[derive(Clone, Copy)]
struct Gradients<'a> {
    saved: &'a Unrolled,
    of_outputs: &'a Array,
    shares: &'a UnrolledGradients,
}

/// One task of the backward pass. It finds the gradient of the `h` that step `next` read, and takes it through the
/// gates of the step before, if there is one.
/// # Safety
/// As for [`RecurrentKernels::unroll_gradients`], for type `C`. The calls with a larger `next` have run.
#[inline(always)]
unsafe fn go_back<S: Simd, C: Real>(simd: S, layer: &Layer, task: Task, next: usize, all: Gradients) {
    let (Layer { hidden, cell, .. }, Gradients { saved, shares, .. }) = (layer, all);
    let (step, one) = (next.saturating_sub(1), splat(simd, C::ONE));
    let [gates, of_output, from_inputs, from_hidden, old_h, old_c] =
        [&saved.gates, all.of_outputs, &shares.from_inputs, &shares.from_hidden, &saved.hidden, &saved.cells]
            .map(|array| task.of(array, step));
    let (new_c, carried) = (task.of(&saved.cells, step + 1), task.of(&shares.carried, 0));
    // An LSTM uses `carried` for the gradient of `c`, so over padded steps that of `h` is kept in `first_h`.
    let (first_h, is_gru) = (task.of(&shares.first_h, 0), *cell == Cell::Gru);
    let carried_h = if is_gru { carried } else { first_h };
    // SAFETY: each tile is the task's own part of an array with these sizes. Step `next` is complete, and only read.
    unsafe {
        if next == layer.steps || layer.is_idle(task, next) {
            task.sums.zero(task.extent);
        } else {
            layer.multiply(task, Tile::matrix(&shares.from_hidden, next), 0, cell.gates() * hidden, task.sums);
        }
        for_units!(simd, C, task, |units| {
            let mut of_h = units.load::<C>(task.sums, 0);
            if is_gru || layer.is_padding(task, next, units.row) {
                of_h += units.load::<C>(carried_h, 0);
            }
            if next == 0 {
                units.store::<C>(of_h, first_h, 0);
                continue;
            }
            of_h += units.load::<C>(of_output, 0);
            if layer.is_padding(task, step, units.row) {
                units.store::<C>(of_h, carried_h, 0);
                for gate in 0..cell.gates() {
                    units.store::<C>(splat(simd, C::ZERO), from_inputs, gate * hidden);
                    units.store::<C>(splat(simd, C::ZERO), from_hidden, gate * hidden);
                }
                continue;
            }
            let (first, second) = (units.load::<C>(gates, 0), units.load::<C>(gates, *hidden));
            let (new, c) = (units.load::<C>(gates, 2 * hidden), units.load::<C>(new_c, 0));
            let (of_first, of_second, of_new);
            if *cell == Cell::Lstm {
                let (input, forget, output, tanh_c) = (first, second, units.load::<C>(gates, 3 * hidden), tanh(c));
                let of_c = units.load::<C>(carried, 0) + of_h * output * (one - tanh_c * tanh_c);
                (of_first, of_second) = (of_c * new, of_c * units.load::<C>(old_c, 0));
                of_new = of_c * input * (one - new * new);
                units.store::<C>(of_h * tanh_c * output * (one - output), from_inputs, 3 * hidden);
                units.store::<C>(of_c * forget, carried, 0);
            } else {
                let (reset, update) = (first, second);
                of_new = of_h * (one - update) * (one - new * new);
                (of_first, of_second) = (of_new * c, of_h * (units.load::<C>(old_h, 0) - new));
                units.store::<C>(of_new * reset, from_hidden, 2 * hidden);
                units.store::<C>(of_h * update, carried, 0);
            }
            let (of_first, of_second) = (of_first * first * (one - first), of_second * second * (one - second));
            units.store::<C>(of_first, from_inputs, 0);
            units.store::<C>(of_second, from_inputs, *hidden);
            units.store::<C>(of_new, from_inputs, 2 * hidden);
            if *cell == Cell::Gru {
                units.store::<C>(of_first, from_hidden, 0);
                units.store::<C>(of_second, from_hidden, *hidden);
            }
        });
    }
}

impl RecurrentKernels for Kernels {
    unsafe fn unroll(&self, cell: Cell, weight: &Array, bias: Option<&Array>, unrolled: &Unrolled) -> Result<()> {
        let bias = bias.map(|bias| Tile { address: bias.address(), kind: bias.kind(), row: 0, col: 1 });
        // SAFETY: the caller upholds the contract. The steps run in order, and a task writes only its own units.
        unsafe {
            let layer = &Layer::new(self, cell, weight, unrolled, Tile::transposed)?;
            (0..layer.steps).try_for_each(|step| {
                layer.each_task(&|task| {
                    with_real!(weight.kind(), C => dispatch_floats!(C, self.level, simd => {
                        advance::<_, C>(simd, layer, task, step, bias, unrolled)
                    }))
                })
            })
        }
    }

    unsafe fn unroll_gradients(
        &self,
        cell: Cell,
        weight: &Array,
        saved: &Unrolled,
        of_outputs: &Array,
        shares: &UnrolledGradients,
    ) -> Result<()> {
        let all = Gradients { saved, of_outputs, shares };
        // SAFETY: the caller upholds the contract. The steps run in reverse, and a task writes only its own units.
        unsafe {
            let layer = &Layer::new(self, cell, weight, saved, |square| square)?;
            (0..=layer.steps).rev().try_for_each(|next| {
                layer.each_task(&|task| {
                    with_real!(weight.kind(), C => dispatch_floats!(C, self.level, simd => {
                        go_back::<_, C>(simd, layer, task, next, all)
                    }))
                })
            })
        }
    }
}
