//! Placing the values of a [`Sequence`], and choosing its kernels.
use super::{Product, Sequence, Step, each_offset};
use crate::device::cpu::Cpu;
use crate::device::cpu::map::kernels::{Call, Table};
use crate::device::cpu::map::tile::LANES;
use crate::device::cpu::simd::vector::with_real;
use crate::device::{Backend, Device, ReduceOp};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number};
use crate::kernel::Program;
use crate::shape::dims::{Dims, sort_axes};
use crate::shape::layout::Layout;

/// An input of a formula.
#[derive(Clone, Copy)]
pub(crate) enum Term {
    Value(Layout),
    Number(Number),
}

/// A value is a layout in the arena. Each method takes any views of the values that earlier ones gave, none of them
/// empty, and gives a dense value.
pub(crate) struct SequenceBuilder {
    sequence: Sequence,
    table: &'static Table,
    /// Where the last value ends, without its spare elements.
    end: usize,
    /// Each fills a block from its place.
    numbers: Vec<(usize, Number)>,
}

impl SequenceBuilder {
    /// `None` unless `backend` is a CPU, and `kind` is `f32` or `f64`.
    pub(crate) fn new(backend: &Backend, kind: Kind) -> Option<Self> {
        let cpu = (backend.is_host() && matches!(kind, Kind::F32 | Kind::F64)).then(|| Cpu::of(backend).kernels())?;
        let sequence = Sequence {
            backend: backend.clone(),
            level: cpu.level,
            kind,
            inputs: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            blank: Box::default(),
            spare: Default::default(),
        };
        Some(Self { sequence, table: cpu.table, end: 0, numbers: Vec::new() })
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

    /// The next array that [`Sequence::run`] is given.
    pub(crate) fn input(&mut self, dims: &Dims) -> Layout {
        let value = self.place(dims);
        self.sequence.inputs.push((value.offset, *dims));
        value
    }

    /// The next array that [`Sequence::run`] gives.
    pub(crate) fn output(&mut self, value: &Layout) {
        let value = self.dense(value);
        self.sequence.outputs.push(value);
    }

    /// The program's one output at every position of `over`, to which its inputs broadcast.
    pub(crate) fn formula(&mut self, program: &Program, inputs: &[Term], over: &Dims) -> Layout {
        assert!(inputs.len() == program.inputs && program.missing.is_none());
        let (block, constants) =
            (Dims::filled(1, LANES), program.constants.iter().map(|&x| Term::Number(Number::Float(x))));
        // For each slot, its place and whether that is one block of one number.
        let mut slots = Vec::new();
        for (slot, term) in inputs.iter().copied().chain(constants).enumerate() {
            slots.push(match term {
                _ if slot < program.inputs && !program.reads_input(slot) => (0, true),
                Term::Number(number) => (self.block_of(number), true),
                Term::Value(value) => {
                    assert!(value.stretches_to(over));
                    let all = value.broadcast(over);
                    let is_one_number = !all.is_dense() && all.strides.iter().all(|&stride| stride == 0);
                    let one = Layout { offset: value.offset, ..Layout::dense(&Dims::default()) }.broadcast(&block);
                    (self.dense(if is_one_number { &one } else { &all }).offset, is_one_number)
                }
            });
        }
        slots.extend((0..program.registers).map(|_| (self.place(over).offset, false)));
        let mut instructions = &program.instructions[..];
        while let Some(Call { kernel, args, result }) = self.table.next_call(self.sequence.kind, &mut instructions) {
            let uniform = (0..3).map(|arg| u32::from(slots[args[arg]].1) << arg).sum();
            let (args, to, blocks) = (args.map(|arg| slots[arg].0), slots[result].0, over.elements().div_ceil(LANES));
            self.sequence.steps.push(Step::Elementwise { kernel, args, to, blocks, uniform });
        }
        match slots[program.outputs[0]] {
            (offset, false) => Layout { offset, ..Layout::dense(over) },
            (offset, true) => self.dense(&Layout { offset, ..Layout::dense(&Dims::default()) }.broadcast(over)),
        }
    }

    /// Reduces to `dims`, which broadcast to the sizes of `value`.
    pub(crate) fn reduce(&mut self, value: &Layout, dims: &Dims, reduce_op: ReduceOp) -> Layout {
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
    pub(crate) fn product(&mut self, a: &Layout, b: &Layout, bias: Option<&Layout>) -> Layout {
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
    pub(crate) fn solve(&mut self, a: &Layout, b: Option<&Layout>) -> Layout {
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

    /// `parts` end to end along `axis`, making up `dims`.
    pub(crate) fn concat(&mut self, parts: &[Layout], axis: usize, dims: &Dims) -> Layout {
        let (parts, outer): (Vec<_>, usize) =
            (parts.iter().map(|part| self.offsets(part)).collect(), dims[..axis].iter().product());
        let from = (0..outer)
            .flat_map(|at| parts.iter().flat_map(move |part| &part[at * part.len() / outer..][..part.len() / outer]));
        self.gather(dims, from.copied().collect())
    }

    pub(crate) fn finish(self) -> Sequence {
        let mut blank = vec![0u64; (self.len() * self.sequence.kind.size()).div_ceil(8)];
        with_real!(self.sequence.kind, C => for &(place, number) in &self.numbers {
            bytemuck::cast_slice_mut::<_, C>(&mut blank)[place..][..LANES].fill(C::from_number(number));
        });
        Sequence { blank: blank.into(), ..self.sequence }
    }
}
