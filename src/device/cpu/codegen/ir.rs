//! Vector instructions in SSA form, and the builder that lowerings write them with.
use super::code::{self, Line};
use super::{Isa, Target};
use crate::device::cpu::map::kernels::Table;
use crate::kernel::Prim;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};

/// The index of the instruction that defines a value.
pub(super) type Value = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    /// The working memory of one call.
    Frame,
    /// The function's constants.
    Pool,
    /// The start of an operand's current row.
    Row(usize),
    /// The current column of that row.
    Column(usize),
}

/// Which lanes a load or a store touches. A load may leave anything in the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Access {
    Whole,
    /// One element, loaded into every lane.
    Splat,
    /// So many lanes, which are fewer than all.
    First(u8),
    /// What is left of the row, which is less than a vector.
    Tail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Memory {
    pub(super) base: Base,
    /// In bytes.
    pub(super) offset: u32,
    pub(super) access: Access,
}

impl Memory {
    pub(super) fn new(base: Base, offset: usize, access: Access) -> Self {
        Self { base, offset: u32::try_from(offset).expect("offsets are small"), access }
    }

    pub(super) fn in_frame(offset: usize) -> Self {
        Self::new(Base::Frame, offset, Access::Whole)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// `if a < b { a } else { b }`.
    Min,
    /// `if a > b { a } else { b }`.
    Max,
    And,
    Or,
    Xor,
    /// On the bits, as integers as wide as an element.
    AddBits,
    SubBits,
    /// `a * 2^b`. Only AVX-512 has it.
    Scale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Compare {
    Equal,
    Less,
    LessEqual,
    /// The sign bit of the first argument is set. The second is ignored.
    SignBit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rounding {
    Nearest,
    Down,
    Up,
}

/// The comments list the arguments. A `callee` is the offset in the pool of a [`code::Callee`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// It is run where its value is needed, perhaps more than once.
    Load(Memory),
    Store(Memory),
    /// Asks for a cache line, which need not exist.
    Prefetch(Memory),
    Copy,
    Binary(Binary),
    Sqrt,
    Round(Rounding),
    /// `[c, a, b]`: `a * b + c`, rounded once.
    MulAdd,
    ShiftLeft(u8),
    ShiftRight(u8),
    /// `[a, b, yes, no]`: `yes` in the lanes where the comparison of `a` with `b` holds.
    Select(Compare),
    /// `[x, picks]`, where `picks` comes from [`Vector::permute`].
    Permute,
    /// `[a, b]`: `b` in the lanes whose bit is set.
    Blend(u16),
    /// `[next, x]`: the lanes of `x` from this one on, and then the first of `next`. AVX2 has it for up to 16 bytes.
    Slide(u8),
    /// `[index, low, high]`: the lane of two vectors that the low bits of `index` name. Only AVX-512 has it.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Lookup,
    /// `[a, b]`: the function fails unless `a <= b` in each of the first `lanes`.
    Require {
        lanes: u8,
    },
    /// `[a, b]`: no row follows this one, unless `a <= b` in the first lane.
    StopUnless,
    /// `[a, b]`: what a built kernel gives for them.
    Call {
        callee: u32,
    },
    /// `[y, x, a, b]`: `y` if `a <= b` in each of the first `lanes`, or else what a built kernel gives for `x`.
    CallUnless {
        callee: u32,
        lanes: u8,
    },
}

impl Op {
    /// Such an instruction has no value, and is never dead.
    pub(super) fn is_effect(self) -> bool {
        matches!(self, Self::Store(_) | Self::Prefetch(_) | Self::Require { .. } | Self::StopUnless)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub(super) op: Op,
    pub(super) args: SmallVec<[Value; 4]>,
    /// Whether it can differ from one turn of the function's innermost loop to the next.
    pub(super) varies: bool,
}

/// Equal instructions are one instruction.
pub(super) struct Builder<'t> {
    pub(super) target: Target,
    table: &'t Table,
    pub(super) instructions: RefCell<Vec<Instruction>>,
    known: RefCell<HashMap<Instruction, Value>>,
    pool: RefCell<Vec<u8>>,
    pooled: RefCell<HashMap<SmallVec<[u8; 64]>, usize>>,
    frame_bytes: Cell<usize>,
}

/// A value, with the operators that build further ones.
#[derive(Clone, Copy)]
pub(super) struct Vector<'b> {
    pub(super) builder: &'b Builder<'b>,
    pub(super) value: Value,
}

impl<'t> Builder<'t> {
    pub(super) fn new(target: Target, table: &'t Table) -> Self {
        Self {
            target,
            table,
            instructions: RefCell::default(),
            known: RefCell::default(),
            pool: RefCell::new(code::MASKS.concat()),
            pooled: RefCell::default(),
            frame_bytes: Cell::new(code::RESERVED_BYTES),
        }
    }

    pub(super) fn push(&self, instruction: Instruction) -> Vector<'_> {
        let (mut instructions, mut known) = (self.instructions.borrow_mut(), self.known.borrow_mut());
        let value = *known.entry(instruction).or_insert_with_key(|instruction| {
            instructions.push(instruction.clone());
            instructions.len() as Value - 1
        });
        Vector { builder: self, value }
    }

    pub(super) fn apply(&self, op: Op, args: &[Vector]) -> Vector<'_> {
        let varies = args.iter().any(|arg| arg.varies());
        self.push(Instruction { op, args: args.iter().map(|arg| arg.value).collect(), varies })
    }

    pub(super) fn load(&self, memory: Memory, varies: bool) -> Vector<'_> {
        self.push(Instruction { op: Op::Load(memory), args: SmallVec::new(), varies })
    }

    /// Returns the instruction. It `varies` if the value or the address does.
    pub(super) fn store(&self, memory: Memory, x: Vector, varies: bool) -> Value {
        self.push(Instruction { op: Op::Store(memory), args: SmallVec::from_slice(&[x.value]), varies }).value
    }

    pub(super) fn len(&self) -> usize {
        self.instructions.borrow().len()
    }

    /// Room for one more vector in the frame.
    pub(super) fn new_slot(&self) -> Memory {
        Memory::in_frame(self.frame_bytes.replace(self.frame_bytes.get() + self.target.bytes))
    }

    pub(super) fn frame_bytes(&self) -> usize {
        self.frame_bytes.get()
    }

    /// The offset of `bytes` in the pool, which is aligned for them.
    pub(super) fn pooled(&self, bytes: &[u8]) -> usize {
        *self.pooled.borrow_mut().entry(bytes.into()).or_insert_with(|| {
            let mut pool = self.pool.borrow_mut();
            let offset = pool.len().next_multiple_of(bytes.len().next_power_of_two());
            pool.resize(offset, 0);
            pool.extend(bytes);
            offset
        })
    }

    pub(super) fn pool(&self) -> Box<[Line]> {
        self.pool.borrow().chunks(size_of::<Line>()).map(Line::padded).collect()
    }

    pub(super) fn constant_bytes(&self, bytes: &[u8]) -> Vector<'_> {
        self.load(Memory::new(Base::Pool, self.pooled(bytes), Access::Whole), false)
    }

    /// `bits` in every lane.
    pub(super) fn constant_bits(&self, bits: u64) -> Vector<'_> {
        let element = &bits.to_le_bytes()[..self.target.kind.size()];
        // Only AVX-512 can broadcast an operand within an arithmetic instruction.
        match self.target.isa {
            Isa::Avx512 => self.load(Memory::new(Base::Pool, self.pooled(element), Access::Splat), false),
            _ => self.constant_bytes(&element.repeat(self.target.lanes())),
        }
    }

    pub(super) fn bits_of(&self, number: f64) -> u64 {
        if self.target.is_double() { number.to_bits() } else { (number as f32).to_bits().into() }
    }

    pub(super) fn constant(&self, number: f64) -> Vector<'_> {
        self.constant_bits(self.bits_of(number))
    }

    /// The built kernel of `prim`. `uniform` is as for any kernel.
    pub(super) fn callee(&self, prim: Prim, uniform: u32) -> u32 {
        let kernel = self.table.kernel(self.target.kind, prim);
        let words = [kernel as usize, uniform as usize, self.target.bytes];
        self.pooled(bytemuck::cast_slice(&words)) as u32
    }
}

impl<'b> Vector<'b> {
    pub(super) fn op(self) -> Op {
        self.builder.instructions.borrow()[self.value as usize].op
    }

    pub(super) fn arg(self, index: usize) -> Self {
        Self { value: self.builder.instructions.borrow()[self.value as usize].args[index], ..self }
    }

    pub(super) fn varies(self) -> bool {
        self.builder.instructions.borrow()[self.value as usize].varies
    }

    /// `number` in every lane.
    pub(super) fn of(self, number: f64) -> Self {
        self.builder.constant(number)
    }

    pub(super) fn unary(self, op: Op) -> Self {
        self.builder.apply(op, &[self])
    }

    pub(super) fn binary(self, binary: Binary, other: Self) -> Self {
        self.builder.apply(Op::Binary(binary), &[self, other])
    }

    pub(super) fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.builder.apply(Op::MulAdd, &[addend, self, factor])
    }

    pub(super) fn abs(self) -> Self {
        self & self.builder.constant_bits(self.builder.bits_of(-0.0) - 1)
    }

    pub(super) fn copysign(self, sign: Self) -> Self {
        self.abs() | (sign & self.of(-0.0))
    }

    pub(super) fn compare(self, compare: Compare, other: Self) -> Condition<'b> {
        Condition { compare, args: [self, other] }
    }

    pub(super) fn equal(self, other: Self) -> Condition<'b> {
        self.compare(Compare::Equal, other)
    }

    pub(super) fn less(self, other: Self) -> Condition<'b> {
        self.compare(Compare::Less, other)
    }

    pub(super) fn less_equal(self, other: Self) -> Condition<'b> {
        self.compare(Compare::LessEqual, other)
    }

    /// Lane `i` of the result is lane `pick(i)`.
    pub(super) fn permute(self, pick: impl Fn(usize) -> usize) -> Self {
        let Target { isa, kind, bytes } = self.builder.target;
        // NEON permutes bytes, and x86 words of 32 bits.
        let unit = if isa == Isa::Neon { 1 } else { 4 };
        let (mut picks, per_lane) = ([0; 64], kind.size() / unit);
        for at in 0..bytes / unit {
            picks[at * unit] = (pick(at / per_lane) * per_lane + at % per_lane) as u8;
        }
        self.builder.apply(Op::Permute, &[self, self.builder.constant_bytes(&picks[..bytes])])
    }
}

/// A comparison that has yet to choose between two values.
#[derive(Clone, Copy)]
pub(super) struct Condition<'b> {
    compare: Compare,
    args: [Vector<'b>; 2],
}

impl<'b> Condition<'b> {
    pub(super) fn select(self, yes: Vector<'b>, no: Vector<'b>) -> Vector<'b> {
        let [a, b] = self.args;
        match self.compare {
            Compare::Less if [yes.value, no.value] == [a.value, b.value] => a.binary(Binary::Min, b),
            Compare::Less if [yes.value, no.value] == [b.value, a.value] => b.binary(Binary::Max, a),
            compare => a.builder.apply(Op::Select(compare), &[a, b, yes, no]),
        }
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $binary:ident),*) => {$(
        impl std::ops::$Trait for Vector<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$binary, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl std::ops::Neg for Vector<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self ^ self.of(-0.0)
    }
}
