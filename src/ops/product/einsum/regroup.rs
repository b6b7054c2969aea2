//! `rearrange`, `reduce` and `repeat`: split each axis into its labels, remove or add some, and merge them anew.
use super::labels::{Factor, LabelSet, Labels, Sizes};
use super::pattern::{Form, Group, Label, Rearrangement, invalid_pattern};
use crate::autodiff::Value;
use crate::error::{Error, Result};
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::{DynShape, MAX_RANK, Shape};
use crate::tensor::Tensor;

/// A parsed pattern of `rearrange`, `reduce` or `repeat`.
pub struct Regrouping {
    op: &'static str,
    text: String,
    pattern: Rearrangement,
    /// The labels whose sizes come with each call.
    given: Vec<Label>,
    left: Labels,
    right: Labels,
}

impl Regrouping {
    /// `given` are the names whose sizes come with each call.
    pub fn parse(form: Form, text: &str, given: &[&str]) -> Result<Self> {
        let op = form.name();
        let invalid = |fault| invalid_pattern(op, text, &fault);
        let pattern = Rearrangement::parse(text, form).map_err(invalid)?;
        let given = pattern.labels_of(given.iter().copied()).map_err(invalid)?;
        let labels = |side: &[Group]| side.iter().flat_map(|group| group.labels.iter().copied()).collect();
        Ok(Self { op, text: text.into(), given, left: labels(&pattern.left), right: labels(&pattern.right), pattern })
    }

    /// For `rearrange` and `repeat`.
    pub fn run<R: Shape, S, E, D, T>(&self, x: &Tensor<S, E, D, T>, given: &[usize]) -> Result<Tensor<R, E, D, T>> {
        self.regrouped(&x.value, given)?.having_sizes(self.op, R::SIZES).map(|value| x.viewed(value))
    }

    /// For `reduce`.
    pub fn run_reducing<R: Shape, S, E, F, D, T, U>(
        &self,
        x: &Tensor<S, E, D, T>,
        reduction: impl FnOnce(&Tensor<DynShape, E, D, T>, &[isize]) -> Result<Tensor<DynShape, F, D, U>>,
        given: &[usize],
    ) -> Result<Tensor<R, F, D, U>> {
        let erased = Box::new(|split, axes: &[isize]| Ok(reduction(&Tensor::new(split), axes)?.value));
        self.reduced(&x.value, erased, given)?.having_sizes(self.op, R::SIZES).map(Tensor::new)
    }

    fn regrouped(&self, x: &Value, given: &[usize]) -> Result<Value> {
        let (op, sizes) = (self.op, self.sizes(x.dims(), given)?);
        let mut factor = Factor::new(x.clone(), self.left.clone(), &sizes)?;
        let new = (LabelSet::of(&self.right) - factor.set()).among(&self.right);
        if !new.is_empty() {
            // New labels lead, where a broadcast puts them.
            let labels: Labels = new.iter().chain(&factor.labels).copied().collect();
            let repeated = if labels.len() <= MAX_RANK {
                factor.value.broadcast_to(op, &Dims::from(&sizes.of(&labels)[..]))?
            } else {
                let len = x.len();
                x.reshape(op, &[len])?.broadcast_to(op, &Dims::from(&[sizes.product(&new), len][..]))?
            };
            factor = Factor { value: repeated, labels };
        }
        self.merged(&factor, &sizes)
    }

    fn reduced(
        &self,
        x: &Value,
        reduction: Box<dyn FnOnce(Value, &[isize]) -> Result<Value> + '_>,
        given: &[usize],
    ) -> Result<Value> {
        let (op, sizes) = (self.op, self.sizes(x.dims(), given)?);
        let factor = Factor::new(x.clone(), self.left.clone(), &sizes)?;
        let removed = factor.set() - LabelSet::of(&self.right);
        let kept = (factor.set() - removed).among(&self.left);
        let (split, axes): (Value, AxisSet) = if factor.has_an_axis_per_label() {
            (factor.value.clone(), removed.iter().map(|label| factor.axis_of(label)).collect())
        } else {
            let removed = removed.among(&self.left);
            let (order, dims) = ([&kept[..], &removed].concat(), [sizes.product(&kept), sizes.product(&removed)]);
            (factor.arranged(&order, &dims, &sizes)?, AxisSet::one(1))
        };
        let expected = split.dims().without(axes);
        let result = reduction(split, &axes.iter().map(|axis| axis as isize).collect::<Vec<_>>())?;
        if *result.dims() != expected {
            let rule = format!("the reduction must remove the axes that it is given, and leave {expected:?}");
            return Err(Error::invalid_shape(op, result.dims(), rule));
        }
        self.merged(&Factor::new(result, kept, &sizes)?, &sizes)
    }

    fn merged(&self, factor: &Factor, sizes: &Sizes) -> Result<Value> {
        let dims: Dims = self.pattern.right.iter().map(|group| sizes.product(&group.labels)).collect();
        factor.arranged(&self.right, &dims, sizes)
    }

    /// The size of every label, for an operand of sizes `dims`.
    fn sizes(&self, dims: &[usize], given: &[usize]) -> Result<Sizes> {
        let misfit = |rule: String| Error::invalid_shape(self.op, dims, rule);
        if dims.len() != self.pattern.left.len() {
            return Err(misfit(self.pattern.requirement(&self.text)));
        }
        self.pattern.require_sizes(&self.given).map_err(|fault| misfit(fault.shown_in(&self.text)))?;

        let (mut sizes, mut known) = (Sizes::new(self.op), LabelSet::default());
        for (label, size) in self.given.iter().copied().zip(given.iter().copied()).chain(self.pattern.numbers.clone()) {
            sizes[label] = size;
            known = known | LabelSet::of(&[label]);
        }
        for (axis, (group, &size)) in self.pattern.left.iter().zip(dims).enumerate() {
            let (part, entry) = (sizes.count(&known.among(&group.labels))?, &self.text[group.at.clone()]);
            let fault = match group.labels.iter().find(|&&label| !known.contains(label)) {
                None if part == size => continue,
                None => format!("`{entry}` has size {part}"),
                Some(_) if part == 0 => format!("a size of 0 in `{entry}` leaves the other unknown; give that too"),
                Some(_) if size % part != 0 => format!("the sizes given in `{entry}` need a multiple of {part}"),
                Some(&unknown) => {
                    sizes[unknown] = size / part;
                    continue;
                }
            };
            return Err(misfit(format!("axis {axis} has size {size}, but {fault}")));
        }
        // From here on no product of labels can overflow.
        sizes.count(&self.left)?;
        sizes.count(&self.right)?;
        Ok(sizes)
    }
}
