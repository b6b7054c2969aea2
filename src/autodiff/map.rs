//! Formulas over values, with their gradients. Every elementwise op, sum and cast is one.
use super::{Link, Step, Value};
use crate::device::{Array, Fold, MapKernel, Source, Spare};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{SharedExpr, expr};
use crate::shape::dims::{self, AxisSet, Dims};
use smallvec::SmallVec;

/// An operand of a formula.
pub enum Arg<'a> {
    Shared(&'a Value),
    /// The caller drops or replaces it after the op, so the result may take its memory.
    Spare(&'a mut Value),
    Number(Number),
}

impl<'a> From<&'a Value> for Arg<'a> {
    fn from(value: &'a Value) -> Self {
        Self::Shared(value)
    }
}

impl From<f64> for Arg<'_> {
    fn from(number: f64) -> Self {
        Self::Number(Number::Float(number))
    }
}

impl Arg<'_> {
    #[inline]
    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::Shared(value) => Some(value),
            Self::Spare(value) => Some(value),
            Self::Number(_) => None,
        }
    }

    #[inline]
    fn source(&self) -> Source<'_> {
        match self {
            Self::Shared(value) => Source::Array(&value.array),
            Self::Spare(value) => Source::Array(&value.array),
            Self::Number(number) => Source::Number(*number),
        }
    }
}

/// A formula with the element type of its result. At least one of its arguments is a value.
pub struct Elementwise {
    op: &'static str,
    expr: SharedExpr,
    compute: Kind,
    kind: Kind,
}

impl Elementwise {
    #[inline]
    pub(crate) fn new(op: &'static str, expr: SharedExpr, kind: Kind) -> Self {
        Self { op, expr, compute: kind.compute(), kind }
    }

    /// A formula on operands of type `operands` that gives a mask.
    #[inline]
    pub(crate) fn mask(op: &'static str, expr: SharedExpr, operands: Kind) -> Self {
        Self { op, expr, compute: operands.compute(), kind: Kind::Bool }
    }

    /// The result at every position that `args` broadcast to.
    pub(crate) fn run(self, args: &mut [Arg]) -> Result<Value> {
        let mut all = args.iter().filter_map(Arg::value).map(Value::dims);
        match all.next() {
            Some(first) if all.all(|dims| dims == first) => self.run_over(first, args, None),
            _ => self.run_broadcast(args),
        }
    }

    #[inline(never)]
    fn run_broadcast(self, args: &[Arg]) -> Result<Value> {
        self.run_over_any(&self.broadcast(args)?, args, None)
    }

    #[inline(never)]
    fn run_over_any(&self, dims: &Dims, args: &[Arg], spare: Option<Spare>) -> Result<Value> {
        self.run_over(dims, args, spare)
    }

    pub(crate) fn of<const N: usize>(self, values: [&Value; N]) -> Result<Value> {
        self.run(&mut values.map(Arg::Shared))
    }

    /// Replaces `out` with the result, which must have its sizes. A failure leaves it as it was.
    pub(crate) fn run_into(self, args: &mut [Arg], out: &mut Value) -> Result<()> {
        let dims = self.broadcast(args)?;
        if dims != *out.dims() {
            return Err(Error::incompatible(self.op, &dims, out.dims(), "the output must have the result's shape"));
        }
        let spare = out.array.spare(&dims, self.kind);
        *out = self.run_over_any(&dims, args, spare)?;
        Ok(())
    }

    /// `target = formula(target, rhs)`, which must keep its sizes. A failure leaves it as it was.
    pub(crate) fn assign(self, target: &mut Value, rhs: Arg) -> Result<()> {
        if let Some(rhs) = rhs.value().filter(|rhs| !rhs.array.layout().stretches_to(target.dims())) {
            let rule = "in place, the right side must broadcast to the shape of the left";
            return Err(Error::incompatible(self.op, target.dims(), rhs.dims(), rule));
        }
        let dims = *target.dims();
        *target = self.run_over_any(&dims, &[Arg::Spare(target), rhs], None)?;
        Ok(())
    }

    /// The result summed over `axes`, which stay with size 1. It is never stored at full size.
    pub(crate) fn summed(self, args: &[Arg], axes: AxisSet) -> Result<Value> {
        let dims = self.broadcast(args)?;
        self.summed_to(&dims, args, &dims.reduced(axes))
    }

    #[inline]
    fn broadcast(&self, args: &[Arg]) -> Result<Dims> {
        let mut all = args.iter().filter_map(Arg::value).map(Value::dims);
        let first = *all.next().expect("one argument is a value");
        all.try_fold(first, |dims, next| if dims == *next { Ok(dims) } else { dims::broadcast(self.op, &dims, next) })
    }

    #[inline(always)]
    fn run_over(&self, dims: &Dims, args: &[Arg], spare: Option<Spare>) -> Result<Value> {
        // First, so that an operand which the gradient needs is no longer spare.
        let link = self.record(dims, args);
        let spare = spare.or_else(|| {
            args.iter().find_map(|arg| if let Arg::Spare(x) = arg { x.array.spare(dims, self.kind) } else { None })
        });
        Ok(Value { array: self.launch(dims, args, |all| all.run(self.kind, spare))?, link })
    }

    fn summed_to(self, dims: &Dims, args: &[Arg], target: &Dims) -> Result<Value> {
        let array = self.launch(dims, args, |all| all.reduce(target, self.kind, Fold::Sum))?;
        Ok(Value { array, link: self.record(dims, args) })
    }

    #[inline(always)]
    fn launch<R>(&self, dims: &Dims, args: &[Arg], run: impl FnOnce(&MapKernel) -> R) -> R {
        let backend = args.iter().find_map(Arg::value).expect("one argument is a value").backend();
        let (one, two, more);
        let inputs: &[Source] = match args {
            [a] => {
                one = [a.source()];
                &one
            }
            [a, b] => {
                two = [a.source(), b.source()];
                &two
            }
            _ => {
                more = args.iter().map(Arg::source).collect::<SmallVec<[_; 8]>>();
                &more
            }
        };
        run(&MapKernel { op: self.op, backend, program: &self.expr.program, compute: self.compute, dims, inputs })
    }

    #[inline]
    fn record(&self, dims: &Dims, args: &[Arg]) -> Link {
        let traced = mask(args.len(), |i| args[i].value().is_some_and(Value::is_traced));
        if traced == 0 || !self.kind.is_float() { Link::default() } else { self.record_traced(dims, args, traced) }
    }

    fn record_traced(&self, dims: &Dims, args: &[Arg], traced: u64) -> Link {
        let gradient = &self.expr.gradient(traced).program;
        let mut saved = SmallVec::new();
        for (i, arg) in args.iter().enumerate() {
            saved.push(match arg.source() {
                Source::Array(array) if gradient.reads_input(i) => Saved::Array(array.clone()),
                Source::Array(array) => {
                    Saved::Shape((array.dims() != dims).then(|| Box::new(*array.dims())), array.kind())
                }
                Source::Number(number) => Saved::Number(number),
            });
        }
        let rule = MapRule { op: self.op, expr: self.expr.clone(), compute: self.compute, dims: *dims, saved };
        let parents = args.iter().map(|arg| arg.value().map(|value| value.link.clone()).unwrap_or_default());
        Link::new(parents, move |step, gradient| rule.backward(step, gradient))
    }
}

#[inline]
fn mask(len: usize, is_set: impl Fn(usize) -> bool) -> u64 {
    (0..len).fold(0, |mask, i| mask | u64::from(is_set(i)) << i)
}

fn bits(mask: u64) -> impl Iterator<Item = usize> {
    (0..(u64::BITS - mask.leading_zeros()) as usize).filter(move |i| mask >> i & 1 == 1)
}

/// An operand, or as little of it as the gradient needs.
enum Saved {
    Array(Array),
    /// No sizes mean those of the result.
    Shape(Option<Box<Dims>>, Kind),
    Number(Number),
}

impl Saved {
    fn source(&self) -> Source<'_> {
        match self {
            Self::Array(array) => Source::Array(array),
            Self::Shape(..) => Source::Number(Number::Int(0)),
            Self::Number(number) => Source::Number(*number),
        }
    }
}

/// It recomputes what it needs from the operands, which costs less than storing and fetching it.
struct MapRule {
    op: &'static str,
    expr: SharedExpr,
    compute: Kind,
    dims: Dims,
    saved: SmallVec<[Saved; 2]>,
}

impl MapRule {
    fn shape_of(&self, operand: usize) -> (&Dims, Kind) {
        match &self.saved[operand] {
            Saved::Array(array) => (array.dims(), array.kind()),
            Saved::Shape(dims, kind) => (dims.as_deref().unwrap_or(&self.dims), *kind),
            Saved::Number(_) => unreachable!("a number has no gradient"),
        }
    }

    /// The sizes and element type in which to give an operand its gradient.
    fn share_of(&self, operand: usize, parents: &[Link]) -> (&Dims, Kind) {
        let (dims, kind) = self.shape_of(operand);
        (dims, parents[operand].gradient_kind(kind))
    }

    fn backward(&self, step: &mut Step, gradient: Value) -> Result<()> {
        let mut wanted = mask(self.saved.len(), |i| step.wants(i));
        // An operand of a plain sum takes the gradient as it is, with no copy.
        for (i, &slot) in bits(wanted).zip(&self.expr.gradient(wanted).program.outputs) {
            let same = || *gradient.dims() == self.dims && self.shape_of(i) == (&self.dims, gradient.kind());
            if slot == self.saved.len() && same() {
                step.give(i, gradient.clone())?;
                wanted ^= 1 << i;
            }
        }
        match wanted {
            0 => Ok(()),
            _ if step.scope.traced => bits(wanted).try_for_each(|i| self.recorded(step, &gradient, i)),
            _ => self.in_one_pass(step, gradient, wanted),
        }
    }

    fn in_one_pass(&self, step: &mut Step, gradient: Value, wanted: u64) -> Result<()> {
        let Self { op, compute, ref dims, .. } = *self;
        let (program, parents) = (&self.expr.gradient(wanted).program, step.parents());
        let (first, cotangent) = (wanted.trailing_zeros() as usize, Source::Array(&gradient.array));
        let (few, more);
        let inputs: &[Source] = if let [a, b] = &self.saved[..] {
            few = [a.source(), b.source(), cotangent];
            &few
        } else {
            more = self.saved.iter().map(Saved::source).chain([cotangent]).collect::<SmallVec<[_; 6]>>();
            &more
        };
        let all = MapKernel { op, backend: gradient.backend(), program, compute, dims, inputs };
        match self.share_of(first, parents) {
            (own, kind) if wanted.is_power_of_two() && own == dims => {
                step.give(first, all.run(kind, gradient.array.spare(dims, kind))?.into())
            }
            _ => {
                let mut operands = bits(wanted);
                let give = |share: Array| step.give(operands.next().expect("there is one per output"), share.into());
                all.sum_each(bits(wanted).map(|i| self.share_of(i, parents)), give)
            }
        }
    }

    /// The gradient of one operand, as a formula that is itself recorded.
    fn recorded(&self, step: &mut Step, gradient: &Value, operand: usize) -> Result<()> {
        // Each order adds a cotangent to the operands, and sets of those are bits of a `u64`.
        if self.saved.len() + 2 > u64::BITS as usize {
            let reason = "each order of derivative adds an operand to its formula, which holds at most 64";
            return Err(Error::NoDerivative { op: self.op, reason });
        }
        let expr = self.expr.gradient(1 << operand);
        let read = |(i, saved): (usize, &Saved)| match saved {
            Saved::Array(array) if expr.program.reads_input(i) => Some(step.operand(i, array)),
            _ => None,
        };
        let values: Vec<_> = self.saved.iter().enumerate().map(read).collect();
        let args = values.iter().zip(&self.saved).map(|pair| match pair {
            (Some(value), _) => Arg::Shared(value),
            (None, Saved::Number(number)) => Arg::Number(*number),
            (None, _) => Arg::from(0.0),
        });
        let args: Vec<_> = args.chain([Arg::Shared(gradient)]).collect();
        let (target, kind) = self.share_of(operand, step.parents());
        let map = Elementwise { op: self.op, expr: SharedExpr::Counted(expr.clone()), compute: self.compute, kind };
        step.give(operand, map.summed_to(&self.dims, &args, target)?)
    }
}

impl Value {
    /// Only a conversion between floats keeps the history.
    pub(crate) fn cast(&self, op: &'static str, kind: Kind) -> Result<Self> {
        let from = self.kind();
        if from == kind {
            return Ok(self.clone());
        }
        let (array, from) = (self.array.copied_as(op, kind)?, self.link.gradient_kind(from));
        Ok(if kind.is_float() { self.linear(array, move |gradient| gradient.cast(op, from)) } else { array.into() })
    }

    /// A half type as `f32`, for an op of several steps that must round only once, and its gradient too.
    pub(crate) fn widened(&self, op: &'static str) -> Result<Self> {
        self.cast(op, self.kind().compute())
    }

    /// Sums down to `target`, which broadcasts to this value's sizes.
    pub(crate) fn sum_to(&self, op: &'static str, target: &Dims, kind: Kind) -> Result<Self> {
        if self.dims() == target {
            return self.cast(op, kind);
        }
        let (dims, from) = (*self.dims(), self.link.gradient_kind(self.kind()));
        let sum = Elementwise::new(op, expr!(|x| x), kind);
        let array = sum.launch(&dims, &[self.into()], |all| all.reduce(target, kind, Fold::Sum))?;
        Ok(self.linear(array, move |gradient| Ok(gradient.cast(op, from)?.stretched(op, &dims))))
    }

    /// A view broadcast to `dims`, whose element count is known not to overflow.
    pub(crate) fn stretched(&self, op: &'static str, dims: &Dims) -> Self {
        if self.dims() == dims {
            return self.clone();
        }
        let (own, from) = (*self.dims(), self.link.gradient_kind(self.kind()));
        let view = self.array.view(self.array.layout().broadcast(dims));
        self.linear_taking(true, view, move |gradient| gradient.sum_to(op, &own, from))
    }
}
