//! What the host knows of the integers on a GPU, so that it can check indices without waiting to read them.
//!
//! It sees what it uploads, and follows that through formulas. The kernels do not rely on it to stay within a table.
use crate::device::primitives::Map;
use crate::device::{Array, ReduceOp, Source};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};
use crate::kernel::{Instruction, Prim};
use smallvec::SmallVec;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// No element is below `least` or above `most`. They are wide enough to hold a product of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds {
    least: i128,
    most: i128,
    /// No element but `least` is below this, and none but `most` above that. An extreme is often a sentinel, such as
    /// the class -100 for padding, which a formula then replaces.
    second_least: i128,
    second_most: i128,
}

impl Bounds {
    pub(crate) const EMPTY: Self = Self { most: i64::MIN as i128, ..Self::only(i64::MAX as i128) };

    const fn new(least: i128, most: i128) -> Self {
        Self { least, most, second_least: least, second_most: most }
    }

    const fn only(x: i128) -> Self {
        Self { least: x, most: x, second_least: i128::MAX, second_most: i128::MIN }
    }

    /// The bounds of the positions along an axis of `len`.
    pub(crate) fn below(len: usize) -> Self {
        Self::new(0, len as i128 - 1)
    }

    /// The bounds of any value of `kind`, as an integer.
    pub(crate) fn of_kind(kind: Kind) -> Self {
        let bits = 8 * kind.size() as u32;
        match kind {
            Kind::Bool => Self::new(0, 1),
            Kind::U8 | Kind::U16 | Kind::U32 => Self::new(0, (1 << bits) - 1),
            Kind::I8 | Kind::I16 | Kind::I32 => Self::new(-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
            _ => Self::new(i64::MIN.into(), i64::MAX.into()),
        }
    }

    /// The bounds of some integer elements.
    pub(crate) fn of_bytes(kind: Kind, bytes: &[u8]) -> Self {
        with_kind!(kind, E => {
            let all = bytemuck::checked::cast_slice::<u8, E>(bytes).iter().map(|&x| x.cast::<i64>());
            let (least, most) = all.clone().fold((i64::MAX, i64::MIN), |(least, most), x| (least.min(x), most.max(x)));
            let second_least = all.clone().map(|x| if x == least { i64::MAX } else { x }).fold(i64::MAX, i64::min);
            let second_most = all.map(|x| if x == most { i64::MIN } else { x }).fold(i64::MIN, i64::max);
            Self { second_least: second_least.into(), second_most: second_most.into(), ..Self::new(least.into(), most.into()) }
        })
    }

    fn of_number(number: Number) -> Self {
        Self::only(<i64 as Cast>::from_number(number).into())
    }

    pub(crate) fn or(self, other: Self) -> Self {
        let (least, most) = (self.least.min(other.least), self.most.max(other.most));
        let [a, b] = [self, other].map(|x| (x.without(least).least, x.without(most).most));
        Self { least, most, second_least: a.0.min(b.0), second_most: a.1.max(b.1) }
    }

    /// The bounds of the elements other than `value`.
    fn without(self, value: i128) -> Self {
        let least = if value == self.least { self.second_least } else { self.least };
        Self::new(least, if value == self.most { self.second_most } else { self.most })
    }

    /// The bounds after a conversion to `kind`, which may wrap.
    fn as_kind(self, kind: Kind) -> Self {
        let all = Self::of_kind(kind);
        if all.least <= self.least && self.most <= all.most { self } else { all }
    }

    pub(crate) fn range(self) -> RangeInclusive<i64> {
        self.least as i64..=self.most as i64
    }

    fn of_result(prim: Prim, [a, b, c]: [Self; 3]) -> Self {
        let at_corners = |f: fn(i128, i128) -> i128| {
            let all = [f(a.least, b.least), f(a.least, b.most), f(a.most, b.least), f(a.most, b.most)];
            all.into_iter().map(Self::only).reduce(Self::or).expect("there are four")
        };
        match prim {
            Prim::Add => at_corners(|a, b| a + b),
            Prim::Sub => at_corners(|a, b| a - b),
            Prim::Mul => at_corners(|a, b| a * b),
            Prim::Maximum => at_corners(i128::max),
            Prim::Minimum => at_corners(i128::min),
            Prim::FloorDiv if b.least > 0 => at_corners(i128::div_euclid),
            Prim::Rem if b.least > 0 => Self::new(0, b.most - 1),
            Prim::Neg => Self::new(-a.most, -a.least),
            Prim::Abs => Self::new(a.least.max(-a.most).max(0), a.most.max(-a.least)),
            Prim::Equal | Prim::NotEqual | Prim::Less | Prim::LessEqual => Self::new(0, 1),
            Prim::Choose => b.or(c),
            _ => Self::of_kind(Kind::I64),
        }
    }
}

impl From<RangeInclusive<i64>> for Bounds {
    fn from(range: RangeInclusive<i64>) -> Self {
        Self::new((*range.start()).into(), (*range.end()).into())
    }
}

/// The bounds of each buffer that has any beyond those of its type, by its address.
#[derive(Default)]
pub(crate) struct Known(Mutex<HashMap<usize, Bounds, foldhash::fast::RandomState>>);

/// Whether anything can be known of its elements that their type does not say.
fn is_tracked(kind: Kind) -> bool {
    !kind.is_float() && kind != Kind::Bool
}

/// Whether to find the bounds of an upload. So many bytes are pixels, and scanning them would cost more than the copy.
pub(crate) fn is_worth_scanning(x: &Array) -> bool {
    is_tracked(x.kind()) && (x.kind().size() > 1 || x.len() <= 1 << 20)
}

impl Known {
    fn lock(&self) -> MutexGuard<'_, HashMap<usize, Bounds, foldhash::fast::RandomState>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn of(&self, x: &Array) -> Bounds {
        let known = is_tracked(x.kind()).then(|| self.lock().get(&x.owner().address().addr()).copied());
        known.flatten().unwrap_or(Bounds::of_kind(x.kind()))
    }

    /// Notes that the elements of `x`, which have distinct addresses, now lie within `bounds`.
    pub(crate) fn set(&self, x: &Array, bounds: Bounds) {
        if is_tracked(x.kind()) && !x.is_empty() {
            let of_buffer = if x.len() == x.owner().len() { bounds } else { bounds.or(self.of(x)) };
            self.lock().insert(x.owner().address().addr(), of_buffer.as_kind(x.kind()));
        }
    }

    /// For a buffer that is released, or changed in a way that is not followed.
    pub(crate) fn forget(&self, address: *mut u8) {
        self.lock().remove(&address.addr());
    }

    /// Notes the bounds of the outputs of a map.
    pub(crate) fn follow(&self, map: &Map) {
        if !map.outputs.iter().any(|out| is_tracked(out.kind())) {
            return;
        }
        let (program, unknown) = (map.program, Bounds::of_kind(Kind::I64));
        let inputs = map.inputs.iter().map(|input| match *input {
            Source::Array(x) => self.of(x),
            Source::Number(number) => Bounds::of_number(number),
        });
        let constants = program.constants.iter().map(|&constant| Bounds::of_number(Number::Float(constant)));
        let mut registers: SmallVec<[Bounds; 16]> = inputs.chain(constants).map(|x| x.as_kind(map.compute)).collect();
        registers.resize(program.first_temporary() + program.temporaries, unknown);
        let mut last: Option<&Instruction> = None;
        for instruction in &program.instructions {
            let mut args = instruction.args.map(|register| registers[register]);
            // In `x.equal(mark).choose(other, x)` the mark is gone.
            if let Some(&Instruction { prim: Prim::Equal, args: [x, mark, _], result, .. }) = last.replace(instruction)
                && instruction.prim == Prim::Choose
                && [instruction.args[0], instruction.args[2]] == [result, x]
                && ![x, mark].contains(&result)
                && registers[mark].least == registers[mark].most
            {
                args[2] = args[2].without(registers[mark].least);
            }
            registers[instruction.result] = Bounds::of_result(instruction.prim, args).as_kind(map.compute);
        }
        for (out, &register) in map.outputs.iter().zip(&program.outputs) {
            let is_summed = out.len() < map.len && map.reduce_op == ReduceOp::Sum;
            self.set(out, if is_summed || map.compute.is_float() { unknown } else { registers[register] });
        }
    }
}
