//! Determinants and their logarithms, from the LU factorization.
use super::batch::{Batch, Real, Stack, zeros};
use super::cofactors::cofactors;
use super::lu::{Factored, Lu};
use super::steps::{formula, per_matrix};
use super::unbounded::Unbounded;
use super::wide::{Originals, Pivots, WideLu};
use crate::autodiff::{Backward, Batch as Samples, Because, Call, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Float, Kind};
use crate::error::Result;
use crate::kernel::expr;
use crate::shape::{Shape, Square};
use crate::tape::Tape;
use crate::tensor::{Tensor, example, twins};
use std::ops::Mul;

/// Its operands are the [parts](Factored::parts) of a factorization. Its results are the determinant, or with `log` the
/// logarithm of its absolute value, and then its sign.
#[derive(Debug, PartialEq)]
struct Determinant {
    log: bool,
}

impl Determinant {
    fn of_all<T: Real>(&self, op: &'static str, lu: &Factored, spec: Spec) -> Result<[Array; 2]> {
        let (factors, originals) = (Stack::of(op, &lu.both)?, Originals::new(op, &lu.matrices));
        let wide = |x: &T| Unbounded::from(num_traits::cast::<T, f64>(*x).expect("it is a float"));
        let mut values = zeros(op, lu.both.backend(), spec)?;
        let mut signs = lu.signs.array(Because::OpHasRule).copied_as(op, T::KIND)?;
        let no_scratch = || Ok(());
        Batch::of(op, &lu.both)?.each::<T, _, 2>(
            [&mut values, &mut signs],
            no_scratch,
            |number, [value, sign], ()| {
                let both = factors.matrix::<T>(number);
                let whole = match originals.pivots(number, both)? {
                    Pivots::Sound => both.diagonal().column_vector().iter().map(wide).fold(wide(&sign[0]), Mul::mul),
                    Pivots::Singular => 0.0.into(),
                    Pivots::OutOfRange => {
                        WideLu::<T>::new(originals.matrix(number)?).map_or(0.0.into(), |lu| lu.determinant())
                    }
                };
                let results = [if self.log { whole.ln_of_size() } else { whole.into() }, whole.sign()];
                [value[0], sign[0]] = results.map(|x| num_traits::cast(x).expect("floats convert"));
                Ok(())
            },
        )?;
        Ok([values, signs])
    }
}

impl Op<2> for Determinant {
    const HOST_ONLY: bool = true;

    fn name(&self) -> &'static str {
        if self.log { "slogdet" } else { "det" }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 2]> {
        Ok([Batch::of(call.name, call.operand(0))?.spec(&[], call.operand(0).kind()); 2])
    }

    fn kernel(&self, call: &mut Call, &[spec, _]: &[Spec; 2]) -> Result<Option<[Array; 2]>> {
        let of_all = if spec.kind == Kind::F32 { Self::of_all::<f32> } else { Self::of_all::<f64> };
        of_all(self, call.name, &Factored::from_parts(|i| call.operand(i).clone()), spec).map(Some)
    }

    fn saves(&self, _: &Call) -> Saves {
        Factored::saves()
    }

    fn vjp(&self, pass: &mut Backward, [gradient, _]: [Value; 2]) -> Result<()> {
        let (op, factored) = (pass.name, Factored::from_parts(|i| pass.operand(i)));
        let slopes = if self.log { factored.inverse(op)?.t() } else { cofactors(op, &factored.matrices)? };
        pass.give(0, formula(op, expr!(|slope, gradient| slope * gradient), [&slopes, &per_matrix(op, &gradient)?])?)
    }

    fn batch(&self, batch: &Samples) -> Result<Option<[Value; 2]>> {
        batch.run_leading(Self { ..*self })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Pure(self.equality())
    }
}

impl Factored {
    fn run(&self, log: bool, kind: Kind) -> Result<[Value; 2]> {
        let determinant = Determinant { log };
        let op = determinant.name();
        let [value, sign] = Call::new(op, &mut self.parts().map(Into::into)).run(determinant)?;
        Ok([value.cast(op, kind)?, sign.detached(Because::Discrete).cast(op, kind)?])
    }

    pub(super) fn det(&self, kind: Kind) -> Result<Value> {
        self.run(false, kind).map(|[value, _]| value)
    }

    fn slogdet<S, E: Dtype, D, T>(&self) -> Result<(Tensor<S, E, D>, Tensor<S, E, D, T>)> {
        self.run(true, E::KIND).map(|[log, sign]| (Tensor::new(sign), Tensor::new(log)))
    }
}

impl<S: Square, E: Float, D: Device, T: Tape> Lu<S, E, D, T> {
    twins! {
        /// As [`Tensor::det`].
        fn det | try_det(&self) -> Tensor<S::Batch, E, D, T> {
            self.factored.det(E::KIND)
        }
    }

    twins! {
        typed:
        /// As [`Tensor::slogdet`].
        fn slogdet | try_slogdet(&self) -> (Tensor<S::Batch, E, D>, Tensor<S::Batch, E, D, T>) {
            self.factored.slogdet()
        }
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The determinant of each matrix. Its first two derivatives are right at a singular matrix too.
        #[doc = example!(
            "let a = dev.tensor([[1.0, 2.0], [2.0, 4.0]]).traced();"
            "assert_eq!(a.det().item(), 0.0);"
            "shapewise::testing::assert_close!(a.det().backward().get(&a), dev.tensor([[4.0, -2.0], [-2.0, 1.0]]));"
        )]
        fn det | try_det(&self) -> Tensor<S::Batch, E, D, T> where [S: Square, E: Float] {
            Factored::new("det", &self.value).and_then(|factored| factored.det(E::KIND))
        }
    }

    twins! {
        typed:
        /// The sign of each determinant and the logarithm of its absolute value, also where the determinant is out of
        /// range. A singular matrix gives 0 and `-inf`, and its gradient is an error.
        #[doc = example!(
            "let (sign, log) = dev.tensor([[0.0, 1.0], [1.0, 0.0]]).slogdet();"
            "assert_eq!((sign.item(), log.item()), (-1.0, 0.0));"
        )]
        fn slogdet | try_slogdet(&self) -> (Tensor<S::Batch, E, D>, Tensor<S::Batch, E, D, T>)
        where [S: Square, E: Float] {
            Factored::new("slogdet", &self.value)?.slogdet()
        }
    }
}
