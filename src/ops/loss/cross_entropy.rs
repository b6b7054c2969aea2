//! Cross-entropy with PyTorch's options.
use super::functions::require_a_class_per_row;
use super::log_probability::log_probability;
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::{Cpu, Device};
use crate::dtype::{Float, Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Cond, Var, expr};
use crate::ops::reduce::reduction::Reduction;
use crate::sealed::Sealed;
use crate::shape::dims::{AxisSet, Dims};
use crate::shape::{Logits, MaybeVector, Rank0, SameShape, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::fmt;
use std::marker::PhantomData;

const OP: &str = "cross_entropy";

/// Whether a loss is one number, [`Total`], or has one for each row, [`PerRow`].
pub trait LossShape: Sealed {
    /// The shape of the loss, where the rows have the shape `Rows`.
    type Of<Rows: Shape>: Shape;
}

/// A loss that is a mean or a sum.
#[derive(Clone, Copy, Debug)]
pub struct Total;

/// A loss that is not reduced.
#[derive(Clone, Copy, Debug)]
pub struct PerRow;

impl Sealed for Total {}
impl Sealed for PerRow {}

impl LossShape for Total {
    type Of<Rows: Shape> = Rank0;
}

impl LossShape for PerRow {
    type Of<Rows: Shape> = Rows;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduce {
    Mean,
    Sum,
    Not,
}

/// The settings of [`Tensor::cross_entropy_with`]. By default it is the plain mean. `C` is the number of classes
/// that its weight has.
#[derive(Clone)]
#[must_use]
pub struct CrossEntropyOptions<D = Cpu, L = Total, C = usize> {
    ignore_index: Option<i64>,
    label_smoothing: f64,
    weight: Option<Value>,
    reduce: Reduce,
    types: PhantomData<(D, L, C)>,
}

impl<D: Device> Default for CrossEntropyOptions<D> {
    fn default() -> Self {
        Self { ignore_index: None, label_smoothing: 0.0, weight: None, reduce: Reduce::Mean, types: PhantomData }
    }
}

impl<D, L, C> fmt::Debug for CrossEntropyOptions<D, L, C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("CrossEntropyOptions")
            .field("ignore_index", &self.ignore_index)
            .field("label_smoothing", &self.label_smoothing)
            .field("weight", &self.weight.as_ref().map(Value::spec))
            .field("reduce", &self.reduce)
            .finish()
    }
}

impl<D: Device, L: LossShape, C> CrossEntropyOptions<D, L, C> {
    /// Rows of this class, such as padding, have no loss and no gradient, and do not count in the mean. If all are
    /// ignored the mean is 0, where PyTorch's is NaN. Unlike in PyTorch, -100 is not ignored unless it is given here.
    pub fn ignore_index(self, class: i64) -> Self {
        Self { ignore_index: Some(class), ..self }
    }

    /// Spreads this fraction of each target, from 0 to 1, evenly over all the classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }

    /// A factor for each class. The mean then divides by the total weight of the rows' classes.
    pub fn weight<S: MaybeVector, E: Float>(self, weight: &Tensor<S, E, D>) -> CrossEntropyOptions<D, L, S::Len> {
        CrossEntropyOptions { weight: Some(weight.value.clone()), ..self.retyped() }
    }

    /// The sum of the rows' losses, in place of their mean.
    pub fn sum(self) -> CrossEntropyOptions<D, Total, C> {
        CrossEntropyOptions { reduce: Reduce::Sum, ..self.retyped() }
    }

    /// The loss of each row, which is PyTorch's `reduction="none"`.
    pub fn per_row(self) -> CrossEntropyOptions<D, PerRow, C> {
        CrossEntropyOptions { reduce: Reduce::Not, ..self.retyped() }
    }

    fn retyped<Loss, Classes>(self) -> CrossEntropyOptions<D, Loss, Classes> {
        let Self { ignore_index, label_smoothing, weight, reduce, .. } = self;
        CrossEntropyOptions { ignore_index, label_smoothing, weight, reduce, types: PhantomData }
    }

    fn check(&self, logits: &Value, classes: &Value) -> Result<()> {
        require_a_class_per_row(OP, logits, classes)?;
        Error::require_fraction(OP, "label smoothing", self.label_smoothing)?;
        match &self.weight {
            Some(weight) if weight.dims()[..] != logits.dims()[classes.rank()..] => {
                Err(Error::incompatible(OP, logits.dims(), weight.dims(), "the weight needs one element per class"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the mask of the ignored rows, and the classes with 0 in those rows.
    fn without_ignored(&self, classes: &Value) -> Result<[Value; 2]> {
        let Some(mark) = self.ignore_index else {
            return Ok([classes.full_of(OP, &Dims::default(), 0)?.stretched(OP, classes.dims()), classes.clone()]);
        };
        let args = || [classes.into(), Arg::Number(Number::Int(mark))];
        let ignored = Elementwise::mask(OP, expr!(|class, mark| class.equal(mark).0), Kind::I64);
        // Compare again, and do not reuse `ignored`. From this form a GPU backend can infer that `mark` no longer
        // occurs, so it need not wait for the device to check the range of the classes.
        let valid = Elementwise::new(OP, expr!(|class, mark| class.equal(mark).choose(0, class)), Kind::I64);
        Ok([ignored.run(&mut args())?, valid.run(&mut args())?])
    }

    /// Returns the log-probability of each row's class and, with smoothing, the weighted mean over all classes.
    fn log_probabilities(&self, logits: &Value, classes: &Value) -> Result<(Value, Option<Value>)> {
        // Without smoothing, a logit of -inf in another class must stay out of the loss.
        if self.label_smoothing == 0.0 {
            return Ok((log_probability(OP, logits, classes)?, None));
        }
        let (log_p, last) = (logits.widened(OP)?.softmax(OP, -1, true)?, logits.rank() - 1);
        let per_class = 1.0 / logits.dims()[last].max(1) as f64;
        let args = [(&log_p).into(), self.weight.as_ref().map_or(1.0.into(), Arg::Shared), per_class.into()];
        // Divide before summing, since the sum of a few logits that are masked with the lowest float overflows.
        let terms =
            Elementwise::new(OP, expr!(|log_p, weight, per_class| weighted(log_p * per_class, weight)), log_p.kind());
        Ok((
            log_p.gathered(OP, last, classes.array(Because::Discrete))?,
            Some(terms.summed(&args, AxisSet::one(last))?),
        ))
    }

    fn loss(&self, logits: &Value, classes: &Value) -> Result<Value> {
        self.check(logits, classes)?;
        let (last, smoothing) = (classes.rank(), self.label_smoothing);
        let [ignored, valid] = self.without_ignored(&classes.unsqueeze(OP, -1)?)?;
        let counted = || Elementwise::mask(OP, expr!(|ignored| (!Cond(ignored)).0), Kind::Bool).of([&ignored]);
        let hides_rows = self.ignore_index.is_some() && logits.is_traced();
        let logits = &if hides_rows { logits.used_within(OP, &counted()?)? } else { logits.clone() };
        let (picked, over_all_classes) = self.log_probabilities(logits, &valid)?;
        let weight = match &self.weight {
            Some(weight) => weight
                .gathered(OP, 0, valid.reshape(OP, &[valid.len()])?.array(Because::Discrete))?
                .reshape(OP, valid.dims())?,
            None => picked.full_of(OP, &Dims::default(), 1)?,
        };
        let formula = expr!(|ignored, picked, weight, all, smoothing| {
            Cond(ignored).choose(0, -(weighted(picked, weight * (1.0 - smoothing)) + all * smoothing))
        });
        let args = &mut [
            (&ignored).into(),
            (&picked).into(),
            (&weight).into(),
            over_all_classes.as_ref().into(),
            smoothing.into(),
        ];
        let rows = Elementwise::new(OP, formula, Kind::F64).run(args)?;
        if self.reduce == Reduce::Not {
            return rows.reshape(OP, classes.dims())?.cast(OP, logits.kind());
        }

        let axes = (0..=last).collect();
        let total = if self.reduce == Reduce::Mean {
            // A power of two, which rounds nothing, keeps the sum from overflowing where the mean does not.
            let factor = 1.0 / rows.len().next_power_of_two() as f64;
            let sum = |x: &Value| {
                let term = expr!(|ignored, x, factor| Cond(ignored).choose(0, x * factor));
                Elementwise::new(OP, term, Kind::F64).summed(&[(&ignored).into(), x.into(), factor.into()], axes)
            };
            let mean = expr!(|total, count| total / count.equal(0).choose(1, count));
            Elementwise::new(OP, mean, Kind::F64).of([&sum(&rows)?, &sum(&weight)?])?
        } else {
            Reduction { op: OP, x: &rows, axes }.sum_as(Kind::F64)?
        };
        total.reshape(OP, &[])?.cast(OP, logits.kind())
    }
}

/// `log_p * weight`. A class with no weight adds nothing, even if it has no probability either.
fn weighted<'g>(log_p: Var<'g>, weight: Var<'g>) -> Var<'g> {
    weight.equal(0).choose(0, log_p) * weight
}

impl<S: Shape, E: Float, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// [`cross_entropy`](Self::cross_entropy) with a class to ignore, weights, label smoothing or another reduction.
        #[doc = example!(
            "use shapewise::ops::CrossEntropyOptions;"
            ""
            "let (logits, classes) = (dev.tensor([[0.0, 900.0], [0.0, 900.0]]), dev.tensor([0, -100]));"
            "let padded = CrossEntropyOptions::default().ignore_index(-100);"
            "assert_eq!(logits.cross_entropy_with(&classes, &padded).item(), 900.0);"
            "assert_eq!(logits.cross_entropy_with(&classes, &padded.per_row()).array(), [900.0, 0.0]);"
        )]
        fn cross_entropy_with | try_cross_entropy_with[R: Shape, L: LossShape, C](
            &self, classes: &Tensor<R, i64, D>, options: &CrossEntropyOptions<D, L, C>,
        ) -> Tensor<L::Of<R>, E, D, T> where [S: Logits<R>, (S::Classes,): SameShape<(C,)>] {
            options.loss(&self.value, &classes.value)
        }
    }
}
