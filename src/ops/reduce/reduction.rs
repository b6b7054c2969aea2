//! The steps that reductions, losses and normalizations are defined by. Those on squares are in `squares.rs`.
use crate::autodiff::{
    Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Purpose, Saves, Spec, Value, apply_in,
};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{AxisSet, Dims};
use std::ops::RangeInclusive;

/// A value and some of its axes. Each method keeps the reduced axes, with size 1.
#[derive(Clone, Copy)]
pub(crate) struct Reduction<'a> {
    pub(crate) op: &'static str,
    pub(crate) x: &'a Value,
    pub(crate) axes: AxisSet,
}

/// What deviations are measured from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Center {
    Zero,
    Mean,
}

pub(crate) const FINITE: RangeInclusive<f64> = f64::MIN..=f64::MAX;

impl Value {
    /// Whether every element is known to be in `range`, and not NaN. Callers use it to choose between a fast formula
    /// and one that is right for all inputs. It is false on a GPU, which it would have to wait for, and in `vmap`. In
    /// `compile` it is true, and the compiled function checks that on each call.
    pub(crate) fn is_known_within(&self, op: &'static str, range: RangeInclusive<f64>) -> Result<bool> {
        if self.backend().tuning().reading_waits {
            return Ok(false);
        }
        let constant = self.detached(Because::Discrete);
        if self.is_placeholder() {
            let assumes = self.trace().is_some_and(|trace| trace.purpose == Purpose::Compile);
            return if assumes { apply_in(op, AssumeWithin { range }, [&constant]).map(|_| true) } else { Ok(false) };
        }
        let outside = expr!(|x, least, most| (!(x.greater_equal(least) & x.less_equal(most))).0);
        let args = [(&constant).into(), (*range.start()).into(), (*range.end()).into()];
        let count = Elementwise::new(op, outside, Kind::F64).summed(&args, (0..self.rank()).collect())?;
        Ok(count.array(Because::Discrete).to_vec::<f64>(op)?[0] == 0.0)
    }
}

/// Fails with [`Error::NeedsValues`] if its operand is out of range. A compiled function then falls back to eager ops.
#[derive(Debug)]
pub(crate) struct AssumeWithin {
    pub(crate) range: RangeInclusive<f64>,
}

impl Op for AssumeWithin {
    fn name(&self) -> &'static str {
        "check_range"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        match call.operand(0).is_known_within(call.name, self.range.clone())? {
            true => Ok(Some([call.array(0).clone()])),
            false => Err(Error::NeedsValues { op: call.name }),
        }
    }

    fn form(&self, _: &Call) -> Form {
        Form::Check
    }
}

impl Reduction<'_> {
    pub(crate) fn count(self) -> f64 {
        self.x.dims().elements_along(self.axes) as f64
    }

    /// The sizes of the result: with the reduced axes as 1 if `keep`, and otherwise without them.
    pub(super) fn result_dims(self, keep: bool) -> Dims {
        if keep { self.x.dims().reduced(self.axes) } else { self.x.dims().without(self.axes) }
    }

    /// The order of axes that moves the reduced ones to the end.
    pub(super) fn reduced_axes_last(self) -> Dims {
        (0..self.x.rank()).filter(|&axis| !self.axes.contains(axis)).chain(self.axes.iter()).collect()
    }

    /// `x` as a matrix, with a row for each set of elements that is reduced together.
    pub(super) fn rows(self) -> Result<Value> {
        let sizes = [self.result_dims(false).elements(), self.x.dims().elements_along(self.axes)];
        self.x.permuted(&self.reduced_axes_last()).reshape(self.op, &sizes)
    }

    pub(crate) fn sum_as(self, kind: Kind) -> Result<Value> {
        self.x.sum_to(self.op, &self.x.dims().reduced(self.axes), kind)
    }

    pub(crate) fn divided(self, mut total: Value, count: f64, kind: Kind) -> Result<Value> {
        Elementwise::new(self.op, expr!(|total, count| total / count), kind)
            .run(&mut [Arg::Spare(&mut total), count.into()])
    }

    /// Unlike the other methods, a sum over all axes returns a scalar unless `keep`, which saves the usual caller a
    /// reshape.
    pub(super) fn sum(self, keep: bool) -> Result<Value> {
        let whole = !keep && self.axes.iter().count() == self.x.rank();
        if whole {
            self.x.sum_to(self.op, &Dims::default(), self.x.kind().sum())
        } else {
            self.sum_as(self.x.kind().sum())
        }
    }

    pub(crate) fn mean(self) -> Result<Value> {
        let Self { op, x, axes } = self;
        if !x.kind().is_float() {
            return self.divided(self.sum_as(Kind::F64)?, self.count(), Kind::F32);
        }
        self.mean_of_terms(|kind, factor| match factor {
            1.0 => self.sum_as(kind),
            _ => Elementwise::new(op, expr!(|x, factor| x * factor), kind).summed(&[x.into(), factor.into()], axes),
        })
    }

    /// The mean of a term per element of `x`, in its type, even where their sum would overflow. `total(kind, factor)`
    /// sums the terms times `factor`, which is a power of 4.
    pub(crate) fn mean_of_terms(self, total: impl Fn(Kind, f64) -> Result<Value>) -> Result<Value> {
        if !self.x.backend().tuning().reading_waits {
            let plain = total(self.x.kind().compute(), 1.0)?;
            if plain.is_known_within(self.op, FINITE)? {
                return self.divided(plain, self.count(), self.x.kind());
            }
        }
        let factor = 0.25f64.powi((self.count().max(1.0).log2() / 2.0).ceil() as i32);
        self.divided(total(Kind::F64, factor)?, self.count() * factor, self.x.kind())
    }

    pub(crate) fn require_elements(self) -> Result<()> {
        match self.axes.iter().find(|&axis| self.x.dims()[axis] == 0) {
            Some(axis) => {
                Err(Error::invalid_shape(self.op, self.x.dims(), format!("axis {axis} is empty, so it has no extreme")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn extreme(self, reduce_op: ReduceOp) -> Result<Value> {
        apply_in(self.op, Extreme { reduce_op, axes: self.axes }, [self.x])
    }

    /// Multiplies pairwise with plain products, so that derivatives of every order are exact where factors are 0.
    pub(super) fn prod(self) -> Result<Value> {
        let Self { op, x, axes } = self;
        let (kept, kind) = (x.dims().reduced(axes), x.kind().sum());
        // Factors far from 1 on either side would take a partial product out of the range of `f32`.
        let wide = if kind.is_float() { Kind::F64 } else { kind };
        let order: Dims = axes.iter().chain((0..x.rank()).filter(|&axis| !axes.contains(axis))).collect();
        let mut rows =
            x.cast(op, wide)?.permuted(&order).reshape(op, &[x.dims().elements_along(axes), kept.elements()])?;
        if rows.dims()[0] == 0 {
            rows = rows.pad(op, &[[0, 1], [0, 0]], crate::dtype::Number::Int(1))?;
        }
        let times = |a: &Value, b: &Value| Elementwise::new(op, expr!(|a, b| a * b), wide).of([a, b]);
        let mut odd_rows = Vec::new();
        while let len @ 2.. = rows.dims()[0] {
            odd_rows.extend((len % 2 == 1).then(|| rows.narrowed(op, 0, len - 1, 1)));
            rows = times(&rows.narrowed(op, 0, 0, len / 2), &rows.narrowed(op, 0, len / 2, len / 2))?;
        }
        odd_rows.iter().try_fold(rows, |product, row| times(&product, row))?.reshape(op, &kept)?.cast(op, kind)
    }

    pub(super) fn logsumexp(self) -> Result<Value> {
        let Self { op, x, axes } = self;
        let (wide, max) =
            (x.kind().compute(), Reduction { x: &x.detached(Because::CancelsOut), ..self }.extreme(ReduceOp::Max)?);
        // The 1 that the largest element adds stays out of the sum, where it would swamp the others.
        let term = expr!(|x, max| {
            let power = (x - max).exp();
            max.is_finite().choose(x.equal(max).choose(power - 1.0, power), 0)
        });
        let rest = Elementwise::new(op, term, wide).summed(&[x.into(), (&max).into()], axes)?;
        let ties = Elementwise::new(op, expr!(|x, max| x.equal(max).0), wide);
        let ties = ties.summed(&[(&x.detached(Because::CancelsOut)).into(), (&max).into()], axes)?;
        // Where the largest element is infinite it is the result, and has all of the gradient.
        let limit =
            if x.is_traced() && !max.is_known_within(op, FINITE)? { self.extreme(ReduceOp::Max)? } else { max.clone() };
        let formula =
            expr!(|rest, ties, max, limit| max.is_finite().choose((rest + (ties - 1.0)).ln_1p() + max, limit));
        Elementwise::new(op, formula, x.kind()).of([&rest, &ties, &max, &limit])
    }
}

/// The largest or smallest element over `axes`, which stay with size 1.
#[derive(Debug)]
struct Extreme {
    reduce_op: ReduceOp,
    axes: AxisSet,
}

impl Op for Extreme {
    fn name(&self) -> &'static str {
        if self.reduce_op == ReduceOp::Max { "max" } else { "min" }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let x = call.operand(0);
        Ok([x.spec().with_dims(x.dims().reduced(self.axes))])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let x = call.array(0);
        Ok(Some([x.reduced(call.name, self.axes, self.reduce_op, x.kind())?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0)
    }

    /// Ties share the gradient evenly.
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, x, best) = (pass.name, pass.operand(0), pass.result(0));
        let hits = Elementwise::mask(op, expr!(|x, best| (x.equal(best) | x.is_nan()).0), x.kind()).of([&x, &best])?;
        let ties = Reduction { op, x: &hits, axes: self.axes }.sum_as(x.kind().compute())?;
        let grad_input = expr!(|hit, gradient, ties| hit.not_equal(0).choose(gradient / ties, 0));
        pass.give(0, Elementwise::new(op, grad_input, x.kind()).of([&hits, &gradient, &ties])?)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axes: batch.axes(self.axes), ..*self })
    }

    fn form(&self, call: &Call) -> Form {
        let (x, reduce_op) = (call.operand(0), self.reduce_op);
        Form::Formula {
            formula: Elementwise::copy(call.name, x.kind().compute(), x.kind()),
            over: *x.dims(),
            reduce_op,
        }
    }
}
