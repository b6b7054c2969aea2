//! One `einsum`: its operands are checked against their terms, simplified alone, and contracted two at a time.
use super::contract::Contraction;
use super::diagonal::diagonal;
use super::labels::{Factor, LabelSet, Labels, Sizes};
use super::operands::Input;
use super::order::Network;
use super::pattern::{Equation, Label, MAX_LABELS, Term, counted, invalid_pattern};
use crate::autodiff::{Elementwise, Value};
use crate::dtype::{Dtype, Kind};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{Shape, check_names};
use crate::tensor::Tensor;
use smallvec::SmallVec;

const OP: &str = "einsum";

/// A parsed pattern of `einsum`.
pub struct Einsum(Equation);

impl Einsum {
    /// An error quotes the pattern, and points into it.
    pub fn parse(pattern: &str) -> Result<Self> {
        Equation::parse(pattern).map(Self).map_err(|fault| invalid_pattern(OP, pattern, &fault))
    }

    /// Runs the pattern. The caller must give the right device and tape types, which are not checked.
    pub fn run<R: Shape, E: Dtype, D, T>(&self, inputs: &[Input]) -> Result<Tensor<R, E, D, T>> {
        let value = self.evaluate(inputs, E::KIND)?.having_sizes(OP, R::SIZES)?;
        Ok(match inputs {
            // NumPy gives a view here, and users write to a diagonal through it.
            [only] if self.0.only_moves_elements() => only.origin.viewed(value),
            _ => Tensor::new(value),
        })
    }

    fn evaluate(&self, inputs: &[Input], kind: Kind) -> Result<Value> {
        let operands: &SmallVec<[&Value; 4]> = &inputs.iter().map(|input| input.value).collect();
        let ellipsis = self.ellipsis(operands)?;
        self.check_names(inputs)?;
        let stretch = |(term, operand): (&Term, &&Value)| without_stretched(term, operand, &ellipsis);
        let (values, terms): (Vec<Value>, Vec<Labels>) =
            self.0.operands.iter().zip(operands).map(stretch).collect::<Result<_>>()?;
        let sizes = self.sizes(operands, &values, &terms)?;
        let wanted = labels_of(&self.0.result, 0..ellipsis.len());
        let result_dims = dims::checked(OP, &sizes.of(&wanted))?;
        dims::count(OP, &result_dims)?;
        if kind == Kind::Bool && !self.0.only_moves_elements() {
            let reason = "`bool` tensors have no sums or products; convert with `to_dtype`";
            return Err(Error::argument(OP, reason));
        }
        if operands.iter().any(|operand| operand.is_empty()) {
            return sum_of_nothing(operands, kind)?.broadcast_to(OP, &result_dims);
        }
        let factors = values.iter().zip(&terms).map(|(operand, labels)| diagonal(operand, labels, &sizes));
        contracted(factors.collect::<Result<_>>()?, &wanted, &sizes, kind)?.arranged(&wanted, &result_dims, &sizes)
    }

    /// Checks each operand's rank against its term, and returns the sizes that the ellipses broadcast to.
    fn ellipsis(&self, operands: &[&Value]) -> Result<Dims> {
        let Equation { names, operands: terms, .. } = &self.0;
        if terms.len() != operands.len() {
            let rule = format!("the pattern takes {}, not {}", counted(terms.len(), "operand"), operands.len());
            return Err(Error::invalid_shape(OP, operands.first().map_or(&[], |first| first.dims()), rule));
        }
        let mut all = Dims::default();
        for (position, (term, operand)) in terms.iter().zip(operands).enumerate() {
            let extra = operand.rank().checked_sub(term.labels.len());
            if extra.is_none_or(|extra| extra > 0 && term.ellipsis.is_none()) {
                return Err(Error::invalid_shape(OP, operand.dims(), term.requirement(position + 1, names)));
            }
            let own = ellipsis_of(term, operand);
            all = dims::broadcast(OP, &all, own).map_err(|_| {
                let earlier = terms.iter().zip(operands).map(|(term, other)| (ellipsis_of(term, other), other));
                let (theirs, other) =
                    { earlier }.find(|(theirs, _)| dims::broadcast(OP, theirs, own).is_err()).expect("one clashes");
                let rule =
                    format!("`...` stands for {theirs:?} in one and for {own:?} in the other, which do not broadcast");
                Error::incompatible(OP, other.dims(), operand.dims(), rule)
            })?;
        }
        Ok(all)
    }

    /// An error if an ellipsis would stretch an axis that has a name.
    fn check_names(&self, inputs: &[Input]) -> Result<()> {
        let ellipses = self.0.operands.iter().zip(inputs).filter_map(|(term, input)| {
            term.ellipsis.map(|before| input.dims.between(before, term.labels.len() - before))
        });
        check_names(OP, &ellipses.collect::<SmallVec<[_; 4]>>())
    }

    /// Finds the size of each label. `values` have an axis for each label of `terms`; errors show the original
    /// `operands`.
    fn sizes(&self, operands: &[&Value], values: &[Value], terms: &[Labels]) -> Result<Sizes> {
        let (mut sizes, mut known) = (Sizes::new(OP), LabelSet::default());
        for (position, (operand, labels)) in operands.iter().zip(terms).enumerate() {
            for (&label, &size) in labels.iter().zip(values[position].dims().iter()) {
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

/// The sizes that `...` stands for in an operand whose rank fits its term.
fn ellipsis_of<'a>(term: &Term, operand: &'a Value) -> &'a [usize] {
    &operand.dims()[term.ellipsis.unwrap_or(0)..][..operand.rank().saturating_sub(term.labels.len())]
}

/// Returns a term's labels, with `...` replaced by a label for each of these axes. They are numbered from `MAX_LABELS`.
fn labels_of(term: &Term, of_ellipsis: impl Iterator<Item = usize>) -> Labels {
    let (before, after) = term.labels.split_at(term.ellipsis.unwrap_or(0));
    before
        .iter()
        .copied()
        .chain(of_ellipsis.map(|axis| (MAX_LABELS + axis) as Label))
        .chain(after.iter().copied())
        .collect()
}

/// Drops the axes of size 1 that would broadcast to `ellipsis`, and returns the operand with its remaining labels. An
/// operand is constant along a label that it lacks, so no data is repeated.
fn without_stretched(term: &Term, operand: &Value, ellipsis: &Dims) -> Result<(Value, Labels)> {
    let (own, start) = (ellipsis_of(term, operand), term.ellipsis.unwrap_or(0));
    let missing = ellipsis.len() - own.len();
    let stretches = |axis: &usize| own[*axis] != ellipsis[missing + axis];
    let stretched: AxisSet = (0..own.len()).filter(stretches).map(|axis| start + axis).collect();
    let kept = (0..own.len()).filter(|axis| !stretches(axis)).map(|axis| missing + axis);
    Ok((operand.without(OP, stretched)?, labels_of(term, kept)))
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
