//! The part of a program that one kernel runs, and its source.
use crate::device::primitives::Map;
use crate::device::{Array, Source};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number, with_kind};
use crate::kernel::Prim;
use crate::shape::dims::MAX_RANK;
use smallvec::{SmallVec, smallvec};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Term {
    Array(usize),
    Number(usize),
    Instruction(usize),
}

/// The types and structure of a formula. Sizes, numbers and names are left out, so none of them reaches the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Formula {
    pub(super) compute: Kind,
    arrays: SmallVec<[Kind; 8]>,
    numbers: usize,
    instructions: SmallVec<[(Prim, [Term; 3]); 4]>,
    outputs: SmallVec<[(Term, Kind); 2]>,
}

/// A formula with its arguments.
pub(super) struct Bound<'a> {
    pub(super) formula: Formula,
    pub(super) arrays: SmallVec<[&'a Array; 8]>,
    /// Each in the compute type, in the first bytes of its word.
    pub(super) numbers: SmallVec<[u64; 8]>,
}

impl<'a> Bound<'a> {
    /// What the `wanted` outputs of `map` need. Terms are numbered by first use, so like formulas share a kernel.
    pub(super) fn new(map: &Map<'a>, wanted: &[usize]) -> Self {
        let Map { program, compute, .. } = *map;
        let registers = program.first_temporary() + program.temporaries;
        let mut live: SmallVec<[bool; 32]> = smallvec![false; registers];
        wanted.iter().for_each(|&output| live[program.outputs[output]] = true);
        let mut needed = SmallVec::<[_; 16]>::new();
        for instruction in program.instructions.iter().rev() {
            if std::mem::take(&mut live[instruction.result]) {
                instruction.args.iter().for_each(|&arg| live[arg] = true);
                needed.push(instruction);
            }
        }

        let formula =
            Formula { compute, arrays: smallvec![], numbers: 0, instructions: smallvec![], outputs: smallvec![] };
        let mut bound = Self { formula, arrays: smallvec![], numbers: smallvec![] };
        let mut terms: SmallVec<[Option<Term>; 16]> = smallvec![None; registers];
        for instruction in needed.iter().rev() {
            let args =
                instruction.args.map(|register| *terms[register].get_or_insert_with(|| bound.bind(map, register)));
            terms[instruction.result] = Some(Term::Instruction(bound.formula.instructions.len()));
            bound.formula.instructions.push((instruction.prim, args));
        }
        for &output in wanted {
            let register = program.outputs[output];
            let term = *terms[register].get_or_insert_with(|| bound.bind(map, register));
            bound.formula.outputs.push((term, map.outputs[output].kind()));
        }
        bound
    }

    fn bind(&mut self, map: &Map<'a>, register: usize) -> Term {
        let constant = || Source::Number(Number::Float(map.program.constants[register - map.inputs.len()]));
        match map.inputs.get(register).copied().unwrap_or_else(constant) {
            Source::Array(array) => {
                self.arrays.push(array);
                self.formula.arrays.push(array.kind());
                Term::Array(self.arrays.len() - 1)
            }
            Source::Number(number) => {
                let mut word = [0; 8];
                with_kind!(map.compute, C => {
                    word[..size_of::<C>()].copy_from_slice(bytemuck::bytes_of(&C::from_number(number)));
                });
                self.numbers.push(u64::from_ne_bytes(word));
                self.formula.numbers += 1;
                Term::Number(self.numbers.len() - 1)
            }
        }
    }
}

impl Formula {
    /// An array of the compute type, as it is.
    pub(super) fn identity(compute: Kind, out: Kind) -> Self {
        let outputs = smallvec![(Term::Array(0), out)];
        Self { compute, arrays: smallvec![compute], numbers: 0, instructions: smallvec![], outputs }
    }

    pub(super) fn first_output(&self) -> Kind {
        self.outputs[0].1
    }

    /// The elements that a thread takes at once: 128 bits of the widest array. A `reduced` output is written singly.
    pub(super) fn lanes(&self, reduced: bool) -> usize {
        let written = self.outputs.iter().filter(|_| !reduced).map(|(_, kind)| kind);
        16 / self.arrays.iter().chain(written).map(|kind| kind.size()).max().unwrap_or(self.compute.size())
    }

    /// The constants that `operands.cu` needs.
    pub(super) fn counts(&self) -> String {
        let (arrays, numbers, outputs) = (self.arrays.len(), self.numbers, self.outputs.len());
        format!("constexpr int ARRAYS = {arrays}, NUMBERS = {numbers}, OUTPUTS = {outputs}, MAX_RANK = {MAX_RANK};\n")
    }

    /// The function `evaluate`.
    pub(super) fn evaluation(&self) -> String {
        let mut lines =
            vec!["INLINE void evaluate(const Operands& all, const Offset* at, int live, Pack<C>* results) {".into()];
        let arrays = self.arrays.iter().enumerate();
        lines.extend(arrays.map(|(k, kind)| format!("    const auto x{k} = read<{kind:?}>(all, {k}, at, live);")));
        lines.push("    EACH_LANE(j) {".into());
        for (i, (prim, args)) in self.instructions.iter().enumerate() {
            let args: Vec<_> = args[..arity(*prim)].iter().map(Term::to_string).collect();
            lines.push(format!("        const C v{i} = {prim:?}({});", args.join(", ")));
        }
        let outputs = self.outputs.iter().enumerate();
        lines.extend(outputs.map(|(i, (term, _))| format!("        results[{i}].lane[j] = {term};")));
        lines.join("\n") + "\n    }\n}\n"
    }

    /// The function `write_all`.
    pub(super) fn writing(&self) -> String {
        let write = |(i, (_, kind))| format!("    write<{kind:?}>(all, ARRAYS + {i}, at, live, results[{i}]);\n");
        let body: String = self.outputs.iter().copied().enumerate().map(write).collect();
        format!(
            "INLINE void write_all(const Operands& all, const Offset* at, int live, Pack<C>* results) {{\n{body}}}\n"
        )
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Array(k) => write!(f, "cast<C>(x{k}.lane[j])"),
            Self::Number(k) => write!(f, "all.number[{k}].value"),
            Self::Instruction(i) => write!(f, "v{i}"),
        }
    }
}

fn arity(prim: Prim) -> usize {
    use Prim::*;
    match prim {
        Neg | Abs | Sqrt | Floor | Ceil | Round | Exp | Expm1 | Ln | Ln1p | Sin | Cos | Tanh | Sigmoid | Erf
        | NormalCdf | Gelu | Exp2 | Log2 | Log10 | Erfc => 1,
        Add | Sub | Mul | Div | Pow | Rem | FloorDiv | Atan2 | Hypot | BitAnd | BitOr | BitXor | Maximum | Minimum
        | Equal | NotEqual | Less | LessEqual => 2,
        Choose => 3,
    }
}
