//! Running products. They are a linear recurrence, and so is their gradient, which therefore never divides by zero.
use crate::autodiff::{Backward, Batch, Call, Elementwise, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet, PerAxis};
use crate::shape::{AxisOf, Shape};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};

const OP: &str = "cumprod";

/// `y[i] = factors[i] * y[i - 1] + terms[i]` along an axis that is not empty, from `y[0] = terms[0]`.
#[derive(Debug)]
struct Recurrence {
    axis: usize,
}

impl Op for Recurrence {
    fn name(&self) -> &'static str {
        "recurrence"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).recurrence(call.name, call.array(1), self.axis)?]))
    }

    fn saves(&self, _: &Call) -> Saves {
        Saves::NOTHING.operand(0).result(0)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let (op, axis, axes) = (pass.name, self.axis, AxisSet::one(self.axis));
        let rest = gradient.dims()[axis] - 1;
        let factors = padded(&pass.operand(0).flipped(axes).narrowed(op, axis, 0, rest), axis, [1, 0])?;
        let of_terms = apply_in(op, Self { axis }, [&factors, &gradient.flipped(axes)])?.flipped(axes);
        let pairs = [of_terms.narrowed(op, axis, 1, rest), pass.result(0).narrowed(op, axis, 0, rest)];
        let of_factors = Elementwise::new(op, expr!(|a, b| a * b), gradient.kind()).of(pairs.each_ref())?;
        pass.give(0, padded(&of_factors, axis, [1, 0])?)?;
        pass.give(1, of_terms)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        batch.run_leading(Self { axis: self.axis + 1 })
    }
}

/// Pads `axis` with `-0.0`, since adding that changes no number, not even the sign of a zero.
fn padded(x: &Value, axis: usize, pad: [usize; 2]) -> Result<Value> {
    x.pad(OP, &PerAxis::filled(x.rank(), [0; 2]).with(axis, pad), Number::Float(-0.0))
}

fn cumprod(x: &Value, axis: isize) -> Result<Value> {
    let (axis, kind) = (dims::axis(OP, x.dims(), axis)?, x.kind().sum());
    let Some(rest) = x.dims()[axis].checked_sub(1) else { return x.cast(OP, kind) };
    let factors = x.cast(OP, kind.compute())?;
    let terms = padded(&factors.narrowed(OP, axis, 0, 1), axis, [0, rest])?;
    apply_in(OP, Recurrence { axis }, [&factors, &terms])?.cast(OP, kind)
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// Running products along an [axis](AxisOf). Integers and `bool` multiply in `i64`, which wraps.
        #[doc = example!("assert_eq!(dev.tensor([2.0, 3.0, 4.0]).cumprod_over(At::<0>).array(), [2.0, 6.0, 24.0]);")]
        fn cumprod_over | try_cumprod_over[P: AxisOf<S, A>, const A: isize](&self, axis: P) -> Tensor<S, E::Sum, D, T> {
            cumprod(&self.value, axis.position())
        }
    }
}
