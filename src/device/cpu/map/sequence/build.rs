//! Placing the values of a [`Sequence`] in an arena, and choosing its kernels.
use super::{Interpreted, Product, Step, each_offset};
use crate::device::cpu::Kernels;
use crate::device::cpu::map::kernels::{Call, Table};
use crate::device::cpu::map::tile::LANES;
use crate::device::cpu::simd::vector::with_real;
use crate::device::{Backend, ReduceOp, Sequence, SmallOp, SmallView, Term};
use crate::dtype::Number;
use crate::dtype::cast::Cast;
use crate::kernel::Program;
use crate::shape::dims::{Dims, sort_axes};
use crate::shape::layout::Layout;

impl Interpreted {
    pub(in crate::device::cpu) fn new(cpu: &Kernels, backend: &Backend, sequence: &Sequence) -> Self {
        let empty = Self {
            backend: backend.clone(),
            level: cpu.level,
            kind: sequence.kind,
            inputs: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            repeat: sequence.repeat,
            until: None,
            blank: Box::default(),
            spare: Default::default(),
        };
        let mut builder =
            Builder { sequence: empty, table: cpu.table, starts: Vec::new(), end: 0, numbers: Vec::new() };
        for (dims, op) in &sequence.values {
            let value = builder.value(dims, op);
            builder.starts.push(value.offset);
        }
        // The next state is a copy, since it may be a view of the state that it replaces.
        let states = sequence.repeat.map_or(0, |repeat| repeat.states);
        for (i, view) in sequence.outputs.iter().enumerate() {
            let view = builder.find(view);
            let output =
                if i < states { builder.gather(&view.dims, builder.offsets(&view)) } else { builder.dense(&view) };
            builder.sequence.outputs.push(output);
        }
        builder.sequence.until = sequence.repeat.and_then(|repeat| Some(builder.find(&repeat.until?).offset));
        builder.finish()
    }
}

/// Here a value is a layout in the arena. Each method takes any views of earlier values, and gives a dense value.
struct Builder {
    sequence: Interpreted,
    table: &'static Table,
    /// Where each of the sequence's values starts.
    starts: Vec<usize>,
    /// Where the last value ends, without its spare elements.
    end: usize,
    /// Each fills a block from its place.
    numbers: Vec<(usize, Number)>,
}

impl Builder {
    fn find(&self, view: &SmallView) -> Layout {
        Layout { offset: self.starts[view.value] + view.layout.offset, ..view.layout }
    }

    fn value(&mut self, dims: &Dims, op: &SmallOp) -> Layout {
        match op {
            SmallOp::Input => {
                let value = self.place(dims);
                self.sequence.inputs.push((value.offset, *dims));
                value
            }
            SmallOp::Formula { expr, inputs, over, reduce_op } => {
                let all = self.formula(&expr.program, inputs, over);
                if over == dims { all } else { self.reduce(&all, dims, *reduce_op) }
            }
            SmallOp::Product { a, b, bias } => {
                self.product(&self.find(a), &self.find(b), bias.map(|bias| self.find(&bias)).as_ref())
            }
            SmallOp::Solve { a, b } => self.solve(&self.find(a), b.map(|b| self.find(&b)).as_ref()),
            SmallOp::Assemble(parts) => self.assemble(parts, dims),
        }
    }

    fn len(&self) -> usize {
        self.end.next_multiple_of(LANES) + LANES
    }

    fn place(&mut self, dims: &Dims) -> Layout {
        assert!(!dims.contains(&0));
        let offset = self.len();
        self.end = offset + dims.elements();
        Layout { offset, ..Layout::dense(dims) }
    }

    /// Everything that a step reads passes here.
    fn checked<'a>(&self, value: &'a Layout) -> &'a Layout {
        assert!(!value.dims.contains(&0) && value.fits(self.end), "a view must lie within the arena");
        value
    }

    fn block_of(&mut self, number: Number) -> usize {
        let place = self.place(&Dims::filled(1, LANES)).offset;
        self.numbers.push((place, number));
        place
    }

    fn gather(&mut self, dims: &Dims, from: Vec<u32>) -> Layout {
        let value = self.place(dims);
        assert_eq!(from.len(), dims.elements());
        self.sequence.steps.push(Step::Gather { to: value.offset, from: from.into() });
        value
    }

    fn offsets(&self, value: &Layout) -> Vec<u32> {
        let mut offsets = Vec::with_capacity(value.dims.elements());
        each_offset(self.checked(value), &mut |at| offsets.push(u32::try_from(at).expect("an arena is small")));
        offsets
    }

    fn dense(&mut self, value: &Layout) -> Layout {
        if self.checked(value).is_dense() { *value } else { self.gather(&value.dims, self.offsets(value)) }
    }

    /// The program's one output at every position of `over`, to which its inputs broadcast.
    fn formula(&mut self, program: &Program, inputs: &[Term], over: &Dims) -> Layout {
        assert!(inputs.len() == program.inputs && program.missing.is_none());
        let block = Dims::filled(1, LANES);
        let constants = program.constants.iter().map(|&x| Term::Number(Number::Float(x)));
        // For each register, its place and whether that is one block of one number.
        let mut registers = Vec::new();
        for (register, term) in inputs.iter().copied().chain(constants).enumerate() {
            registers.push(match term {
                _ if register < program.inputs && !program.reads_input(register) => (0, true),
                Term::Number(number) => (self.block_of(number), true),
                Term::View(view) => {
                    let value = self.find(&view);
                    assert!(value.stretches_to(over));
                    let all = value.broadcast(over);
                    let is_one_number = !all.is_dense() && all.strides.iter().all(|&stride| stride == 0);
                    let one = Layout { offset: value.offset, ..Layout::dense(&Dims::default()) }.broadcast(&block);
                    (self.dense(if is_one_number { &one } else { &all }).offset, is_one_number)
                }
            });
        }
        registers.extend((0..program.temporaries).map(|_| (self.place(over).offset, false)));
        let mut instructions = &program.instructions[..];
        while let Some(Call { kernel, args, result }) = self.table.next_call(self.sequence.kind, &mut instructions) {
            let uniform = (0..3).map(|arg| u32::from(registers[args[arg]].1) << arg).sum();
            let (args, to, blocks) =
                (args.map(|arg| registers[arg].0), registers[result].0, over.elements().div_ceil(LANES));
            self.sequence.steps.push(Step::Elementwise { kernel, args, to, blocks, uniform });
        }
        match registers[program.outputs[0]] {
            (offset, false) => Layout { offset, ..Layout::dense(over) },
            (offset, true) => self.dense(&Layout { offset, ..Layout::dense(&Dims::default()) }.broadcast(over)),
        }
    }

    /// Reduces to `dims`, which broadcast to the sizes of `value`.
    fn reduce(&mut self, value: &Layout, dims: &Dims, reduce_op: ReduceOp) -> Layout {
        let (rank, result) = (value.dims.len(), Layout::dense(dims));
        assert!(result.stretches_to(&value.dims));
        let mut order: Dims = (0..rank).collect();
        sort_axes(&mut order, |&axis| result.stride_within(rank, axis) == 0);
        let (from, to, rows) = (self.dense(&value.permuted(&order)).offset, self.place(dims), dims.elements());
        self.sequence.steps.push(Step::Reduce {
            reduce_op,
            from,
            len: value.dims.elements() / rows,
            rows,
            to: to.offset,
        });
        to
    }

    /// The product of two matrices, plus a vector.
    fn product(&mut self, a: &Layout, b: &Layout, bias: Option<&Layout>) -> Layout {
        let (&[rows, terms], &[b_rows, cols]) = (&a.dims[..], &b.dims[..]) else { panic!("both are matrices") };
        assert!(terms == b_rows && bias.is_none_or(|bias| bias.dims[..] == [cols]));
        let b = if self.checked(b).strides[1] == 1 || cols == 1 { *b } else { self.dense(b) };
        let (a, bias) = (*self.checked(a), bias.map(|bias| self.dense(bias).offset));
        let to = self.place(&a.dims.with(1, cols));
        self.sequence.steps.push(Step::Product(Product {
            a: a.offset,
            a_strides: [a.strides[0], a.strides[1]],
            b: b.offset,
            b_stride: b.strides[0],
            bias,
            to: to.offset,
            rows,
            terms,
            cols,
        }));
        to
    }

    /// The `x` with `a x = b`, where `b` is a vector or a matrix, or else the identity.
    fn solve(&mut self, a: &Layout, b: Option<&Layout>) -> Layout {
        let size = a.dims[0];
        assert!(a.dims[..] == [size, size] && b.is_none_or(|b| b.dims[0] == size));
        // The step works in place, so both are copies.
        let to = match b {
            Some(b) => self.gather(&b.dims, self.offsets(b)),
            None => {
                let [zero, one] = [0, 1].map(|number| self.block_of(Number::Int(number)) as u32);
                self.gather(&a.dims, (0..size * size).map(|at| if at % (size + 1) == 0 { one } else { zero }).collect())
            }
        };
        let a = self.gather(&a.dims, self.offsets(a)).offset;
        self.sequence.steps.push(Step::Solve { a, to: to.offset, size, cols: to.dims.elements() / size });
        to
    }

    fn assemble(&mut self, parts: &[(Term, Layout)], dims: &Dims) -> Layout {
        let mut from = vec![0; dims.elements()];
        for (term, place) in parts {
            let source = match term {
                Term::View(view) => self.find(view),
                Term::Number(number) => Layout { offset: self.block_of(*number), ..Layout::dense(&Dims::default()) },
            };
            let mut sources = self.offsets(&source.broadcast(&place.dims)).into_iter();
            each_offset(place, &mut |at| from[at] = sources.next().expect("both have the same sizes"));
        }
        self.gather(dims, from)
    }

    fn finish(self) -> Interpreted {
        let mut blank = vec![0u64; (self.len() * self.sequence.kind.size()).div_ceil(8)];
        with_real!(self.sequence.kind, C => for &(place, number) in &self.numbers {
            bytemuck::cast_slice_mut::<_, C>(&mut blank)[place..][..LANES].fill(C::from_number(number));
        });
        Interpreted { blank: blank.into(), ..self.sequence }
    }
}
