//! The op behind all elementwise arithmetic: a formula over operands that broadcast, optionally fused with a sum.
use super::elementwise_vjp::{operand_set, vjp};
use crate::autodiff::{Arg, Backward, Batch, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, MapKernel, ReduceOp};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::{SharedExpr, expr};
use crate::shape::dims::{self, AxisSet, Dims};
use smallvec::SmallVec;
use std::fmt;

/// A formula with the element type of its result.
#[derive(Clone)]
pub struct Elementwise {
    pub(crate) name: &'static str,
    pub(crate) expr: SharedExpr,
    pub(crate) compute: Kind,
    pub(crate) kind: Kind,
}

/// A printed graph shows the op's name and operands, so it needs no attributes.
impl fmt::Debug for Elementwise {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Elementwise")
    }
}

impl Elementwise {
    #[inline]
    pub(crate) fn new(name: &'static str, expr: SharedExpr, kind: Kind) -> Self {
        Self { name, expr, compute: kind.compute(), kind }
    }

    /// A formula on operands of type `operands` that gives a mask.
    #[inline]
    pub(crate) fn mask(name: &'static str, expr: SharedExpr, operands: Kind) -> Self {
        Self { name, expr, compute: operands.compute(), kind: Kind::Bool }
    }

    /// The formula that only converts: to `compute` as it reads, and to `kind` as it writes.
    pub(crate) fn copy(name: &'static str, compute: Kind, kind: Kind) -> Self {
        Self { name, expr: expr!(|x| x), compute, kind }
    }

    /// The result at every position that `args` broadcast to.
    pub(crate) fn run(self, args: &mut [Arg]) -> Result<Value> {
        // Copy field by field. One wide load of both kinds would stall on the caller's two narrow stores.
        let Self { name, expr, compute, kind } = self;
        Call::new(name, args).run_one(Self { name, expr, compute, kind })
    }

    /// [`run`](Self::run) on values that are all shared.
    pub(crate) fn of<const N: usize>(self, values: [&Value; N]) -> Result<Value> {
        self.run(&mut values.map(Arg::Shared))
    }

    /// Replaces `out` with the result, which must have its sizes. A failure leaves it as it was.
    pub(crate) fn run_into(self, args: &mut [Arg], out: &mut Value) -> Result<()> {
        let dims = broadcast(self.name, args)?;
        if dims != *out.dims() {
            return Err(Error::incompatible(self.name, &dims, out.dims(), "the output must have the result's shape"));
        }
        [*out] = Call { name: self.name, args, out: Some(&mut out.array) }.run(self)?;
        Ok(())
    }

    /// `target = formula(target, rhs)`, which must keep its sizes. A failure leaves it as it was.
    pub(crate) fn assign(self, target: &mut Value, rhs: Arg) -> Result<()> {
        if let Some(rhs) = rhs.value().filter(|rhs| !rhs.array.layout().stretches_to(target.dims())) {
            let rule = "in place, the right side must broadcast to the shape of the left";
            return Err(Error::incompatible(self.name, target.dims(), rhs.dims(), rule));
        }
        *target = self.run(&mut [Arg::Spare(target), rhs])?;
        Ok(())
    }

    /// The result summed over `axes`, which stay with size 1. It is never stored at full size.
    pub(crate) fn summed(self, args: &[Arg], axes: AxisSet) -> Result<Value> {
        let over = broadcast(self.name, args)?;
        let mut args: SmallVec<[Arg; 4]> = args.iter().map(Arg::shared).collect();
        SumOf { formula: self, over, to: over.reduced(axes) }.run(&mut args)
    }

    #[inline]
    pub(crate) fn kernel_over<'a>(&'a self, dims: &'a Dims) -> MapKernel<'a> {
        MapKernel { op: self.name, program: &self.expr.program, compute: self.compute, dims }
    }
}

#[inline(always)]
fn broadcast(name: &'static str, args: &[Arg]) -> Result<Dims> {
    let mut all = args.iter().filter_map(Arg::value).map(Value::dims);
    let first = all.next().expect("one operand is a value");
    if all.clone().all(|dims| dims == first) {
        return Ok(*first);
    }
    all.try_fold(*first, |dims, next| dims::broadcast(name, &dims, next))
}

impl Op for Elementwise {
    fn name(&self) -> &'static str {
        self.name
    }

    #[inline(always)]
    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([Spec { dims: broadcast(self.name, call.args)?, kind: self.kind }])
    }

    #[inline(always)]
    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (inputs, out) = (call.args.iter_mut().map(Arg::input), call.out.as_deref_mut());
        Ok(Some([self.kernel_over(&result.dims).run(inputs, self.kind, out)?]))
    }

    /// The gradient recomputes intermediate values from the operands, which is cheaper than saving them.
    #[inline]
    fn saves(&self, call: &Call) -> Saves {
        let traced = operand_set(call.args.len(), |i| call.optional(i).is_some_and(Value::is_traced));
        Saves { operands: self.expr.gradient(traced).program.reads, results: 0 }
    }

    #[inline]
    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        vjp(self, &pass.node.spec.dims, pass, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run(self.clone(), |i| batch.aligned(i, batch.results[0].dims.len()))
    }

    fn form(&self, call: &Call) -> Form {
        let over = broadcast(self.name, call.args).expect("`sizes` has checked it");
        Form::Formula { formula: self.clone(), over, reduce_op: ReduceOp::Sum }
    }
}

/// A formula at every position of `over`, summed to the sizes `to`.
pub(super) struct SumOf {
    pub(super) formula: Elementwise,
    pub(super) over: Dims,
    pub(super) to: Dims,
}

impl fmt::Debug for SumOf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SumOf").field("over", &self.over).finish()
    }
}

impl SumOf {
    pub(super) fn run(self, args: &mut [Arg]) -> Result<Value> {
        Call::new(self.formula.name, args).run_one(self)
    }
}

impl Op for SumOf {
    fn name(&self) -> &'static str {
        "sum_of_formula"
    }

    fn sizes(&self, _: &Call) -> Result<[Spec; 1]> {
        Ok([Spec { dims: self.to, kind: self.formula.kind }])
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let inputs: SmallVec<[_; 8]> = call.args.iter().map(Arg::source).collect();
        Ok(Some([self.formula.kernel_over(&self.over).reduce(&inputs, &result.dims, result.kind, ReduceOp::Sum)?]))
    }

    fn saves(&self, call: &Call) -> Saves {
        self.formula.saves(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        vjp(&self.formula, &self.over, pass, gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let (rank, over) = (self.over.len(), batch.dims(&self.over)?);
        let sum = Self { formula: self.formula.clone(), over, to: batch.padded(&self.to, rank)? };
        batch.run(sum, |i| batch.aligned(i, rank))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Formula { formula: self.formula.clone(), over: self.over, reduce_op: ReduceOp::Sum }
    }
}
