//! One `einsum`: its operands are checked against their terms, simplified alone, and contracted two at a time.
use super::contract::Contraction;
use super::diagonal::diagonal;
use super::invalid_pattern;
use super::labels::{Factor, LabelSet, Labels, Sizes};
use super::order::Network;
use super::pattern::{Equation, Label, MAX_LABELS, Term, counted};
use crate::dtype::{Dtype, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::{Elementwise, Value};
use crate::shape::Shape;
use crate::shape::dims::{self, AxisSet, Dims};
use crate::tensor::Tensor;

const OP: &str = "einsum";

/// A parsed pattern of `einsum`.
pub struct Einsum(Equation);

impl Einsum {
    /// An error quotes the pattern, and points into it.
    pub fn parse(pattern: &str) -> Result<Self> {
        Equation::parse(pattern).map(Self).map_err(|fault| invalid_pattern(OP, pattern, &fault))
    }

    /// The caller's signature vouches for the device and the tape.
    pub fn run<R: Shape, E: Dtype, D, T>(&self, operands: &[&Value]) -> Result<Tensor<R, E, D, T>> {
        self.evaluate(operands, E::KIND)?.having_sizes(OP, R::SIZES).map(Tensor::new)
    }

    fn evaluate(&self, operands: &[&Value], kind: Kind) -> Result<Value> {
        let leading = self.ellipsis_rank(operands)?;
        let terms: Vec<Labels> = self.0.operands.iter().map(|term| labels_of(term, leading)).collect();
        let (sizes, wanted) = (self.sizes(operands, &terms)?, labels_of(&self.0.result, leading));
        let result_dims = dims::checked(OP, &sizes.of(&wanted))?;
        dims::count(OP, &result_dims)?;
        if kind == Kind::Bool && !self.0.only_moves_elements() {
            let reason = "`bool` tensors have no sums or products; convert with `to_dtype`";
            return Err(Error::argument(OP, reason));
        }
        if operands.iter().any(|operand| operand.array.is_empty()) {
            return sum_of_nothing(operands, kind)?.broadcast_to(OP, &result_dims);
        }
        let factors = operands.iter().zip(&terms).map(|(operand, labels)| diagonal(operand, labels, &sizes));
        contracted(factors.collect::<Result<_>>()?, &wanted, &sizes, kind)?.arranged(&wanted, &result_dims, &sizes)
    }

    /// The number of axes that `...` stands for, once each operand's rank is known to fit its term.
    fn ellipsis_rank(&self, operands: &[&Value]) -> Result<usize> {
        let Equation { names, operands: terms, .. } = &self.0;
        if terms.len() != operands.len() {
            let rule = format!("the pattern takes {}, not {}", counted(terms.len(), "operand"), operands.len());
            return Err(Error::invalid_shape(OP, operands.first().map_or(&[], |first| first.dims()), rule));
        }
        let mut first_leading: Option<(&Value, &[usize])> = None;
        for ((term, &operand), number) in terms.iter().zip(operands).zip(1..) {
            let spare = operand.rank().checked_sub(term.labels.len()).filter(|&spare| term.ellipsis || spare == 0);
            let Some(spare) = spare else {
                return Err(Error::invalid_shape(OP, operand.dims(), term.requirement(number, names)));
            };
            if term.ellipsis {
                let leading = &operand.dims()[..spare];
                let (first, expected) = *first_leading.get_or_insert((operand, leading));
                if leading != expected {
                    let rule = format!("`...` stands for {expected:?} in one, and for {leading:?} in the other");
                    return Err(Error::incompatible(OP, first.dims(), operand.dims(), rule));
                }
            }
        }
        Ok(first_leading.map_or(0, |(_, leading)| leading.len()))
    }

    fn sizes(&self, operands: &[&Value], terms: &[Labels]) -> Result<Sizes> {
        let (mut sizes, mut known) = (Sizes::new(OP), LabelSet::default());
        for (position, (operand, labels)) in operands.iter().zip(terms).enumerate() {
            for (&label, &size) in labels.iter().zip(operand.dims().iter()) {
                if known.contains(label) && sizes[label] != size {
                    let first = terms.iter().position(|term| term.contains(&label)).expect("this term has it");
                    let (name, earlier) = (&self.0.names[usize::from(label)].text, sizes[label]);
                    if first == position {
                        let rule = format!("the axes of the diagonal `{name}` have sizes {earlier} and {size}");
                        return Err(Error::invalid_shape(OP, operand.dims(), rule));
                    }
                    let (one, other) = (first + 1, position + 1);
                    let rule = format!("`{name}` has size {earlier} in operand {one}, and {size} in operand {other}");
                    return Err(Error::incompatible(OP, operands[first].dims(), operand.dims(), rule));
                }
                sizes[label] = size;
                known = known | LabelSet::of(&[label]);
            }
        }
        Ok(sizes)
    }
}

/// A label for every axis. Those of an ellipsis are numbered past all that a pattern can have.
fn labels_of(term: &Term, ellipsis_rank: usize) -> Labels {
    let leading = (MAX_LABELS as Label..).take(if term.ellipsis { ellipsis_rank } else { 0 });
    leading.chain(term.labels.iter().copied()).collect()
}

/// A zero that depends on every operand, so that each has a gradient of zeros. Where a label is empty every element
/// of the result is this, even if another operand holds a NaN.
fn sum_of_nothing(operands: &[&Value], kind: Kind) -> Result<Value> {
    let zero_from = |operand: &Value| {
        let with_an_axis = if operand.rank() == 0 { operand.reshape(OP, &[1])? } else { operand.clone() };
        with_an_axis.narrowed(OP, 0, 0, 0).sum_to(OP, &Dims::default(), kind)
    };
    operands[1..].iter().try_fold(zero_from(operands[0])?, |total, operand| {
        Elementwise::new(OP, expr!(|a, b| a + b), kind).of([&total, &zero_from(operand)?])
    })
}

/// The product of `factors`, summed over all labels but the `wanted` ones. Half types round once, at the end.
fn contracted(mut factors: Vec<Factor>, wanted: &[Label], sizes: &Sizes, kind: Kind) -> Result<Factor> {
    let result = LabelSet::of(wanted);
    if let [only] = &factors[..] {
        return summed(only, only.set() - result, sizes, kind);
    }
    let mut sets: Vec<LabelSet> = factors.iter().map(Factor::set).collect();
    let needed_beyond = |sets: &[LabelSet], excluded: &[usize]| {
        (0..sets.len()).filter(|i| !excluded.contains(i)).fold(result, |needed, i| needed | sets[i])
    };
    for (i, factor) in factors.iter_mut().enumerate() {
        let private = sets[i] - needed_beyond(&sets, &[i]);
        if !private.is_empty() {
            *factor = summed(factor, private, sizes, kind.compute())?;
            sets[i] = factor.set();
        }
    }

    let order = Network { operands: &sets, result, sizes }.order();
    // Each factor is taken out once it is used, which frees an intermediate as early as can be.
    let mut factors: Vec<Option<Factor>> = factors.into_iter().map(Some).collect();
    for (step, &(i, j)) in (1..).zip(&order) {
        let [a, b] = [i, j].map(|position| factors[position].take().expect("an order uses each factor once"));
        let kind = if step == order.len() { kind } else { kind.compute() };
        let product = Contraction { sizes, kept: needed_beyond(&sets, &[i, j]), wanted, kind }.of(&a, &b)?;
        (sets[i], sets[j]) = (product.set(), LabelSet::default());
        factors[i] = Some(product);
    }
    Ok(factors.swap_remove(0).expect("the last product takes the first place"))
}

/// An operand, which has an axis per label, summed over `labels`.
fn summed(operand: &Factor, labels: LabelSet, sizes: &Sizes, kind: Kind) -> Result<Factor> {
    let axes: AxisSet = labels.iter().map(|label| operand.axis_of(label)).collect();
    let total = operand.value.sum_to(OP, &operand.value.dims().reduced(axes), kind)?;
    Factor::new(total, (operand.set() - labels).among(&operand.labels), sizes)
}
