//! Derivatives of a closure. The results have the type of the inputs' tape. Whatever that is, they stay differentiable by
//! all that the inputs and the closure depend on, so these functions nest.
use super::loss::Loss;
use super::primals::Primals;
use crate::autodiff::{ResultHistory, Value, Variables};
use crate::dtype::Float;
use crate::error::Result;
use crate::shape::{MaybeScalar, Shape};
use crate::tape::{Tape, Traced};
use crate::tensor::{Tensor, example, twins};
use std::marker::PhantomData;

type On<I> = <I as Primals>::On<<I as Primals>::Tape>;
type Output<I, R, F, T = <I as Primals>::Tape> = Tensor<R, F, <I as Primals>::Device, T>;

/// Converts results to the types of the inputs `I`, with the history that an enclosing derivative may need.
struct Results<I> {
    history: ResultHistory,
    inputs: PhantomData<I>,
}

impl<I: Primals> Results<I> {
    /// For the derivatives of `output` by `x`, along `directions`.
    fn of(x: &Variables, output: &Value, directions: &[Value]) -> Self {
        let sources = directions.iter().chain([output]);
        let history = if I::Tape::TRACED {
            ResultHistory::Recorded
        } else {
            ResultHistory::needed_for(&x.scope.outside(sources))
        };
        Self { history, inputs: PhantomData }
    }

    /// Whether the backward passes must be recorded.
    fn traced(&self) -> bool {
        self.history.is_recorded()
    }

    fn value(&self, value: Value) -> Value {
        self.history.finish(value)
    }

    fn values(&self, values: Vec<Value>) -> Vec<Value> {
        values.into_iter().map(|value| self.value(value)).collect()
    }

    fn tensor<R, F>(&self, value: Value) -> Output<I, R, F> {
        Tensor::new(self.value(value))
    }

    fn per_input(&self, values: Vec<Value>) -> On<I> {
        I::typed(self.values(values))
    }
}

/// The signature shared by the functions of `inputs` and a closure `f`. The body sees the variables `x`, the closure's
/// result `y`, the values of the cotangent or tangents, and the [`Results`].
macro_rules! derivatives {
    ($(
        $(#[$doc:meta])*
        fn $name:ident | $try:ident [$I:ident, $R:ident: $Bound:ident, $F:ident] ($($arg:ident: $type:ty)?) -> $out:ty
        where |$x:ident, $y:ident, $directions:pat_param, $results:ident| $body:block
    )*) => {
        twins! {functions: $(
            $(#[$doc])*
            fn $name | $try[$I: Primals, $R: $Bound, $F: Float](
                inputs: $I, $($arg: $type,)? f: impl FnOnce($I::On<Traced>) -> Output<$I, $R, $F, Traced>,
            ) -> $out {
                let $x = Variables::as_leaves(stringify!($name), &inputs.values());
                let $y = f($I::typed($x.values.clone())).value;
                let directions: Vec<Value> = [$(Primals::values(&$arg))?].into_iter().next().unwrap_or_default();
                let $results = Results::<$I>::of(&$x, &$y, &directions);
                let $directions = directions;
                Ok($body)
            }
        )*}
    };
}

/// Runs `f` on variables for `inputs`, and gives its loss, the gradients, and its extra value.
fn differentiated<I: Primals, L: Loss<I::Device, Traced>>(
    op: &'static str,
    inputs: I,
    f: impl FnOnce(I::On<Traced>) -> L,
) -> Result<(Output<I, L::Shape, L::Elem>, On<I>, L::Extra)> {
    let x = Variables::as_leaves(op, &inputs.values());
    let (y, extra) = f(I::typed(x.values.clone())).split();
    let results = Results::<I>::of(&x, &y, &[]);
    let gradients = x.gradient(&y, None, results.traced())?;
    Ok((results.tensor(y), results.per_input(gradients), extra))
}

twins! {
    functions:
    /// The gradient of a scalar function at `inputs`. An input that it ignores has a gradient of zero. If the function
    /// returns [`(loss, extra)`](Loss), the result is `(gradient, extra)`.
    #[doc = example!(
        "let x = dev.tensor(2.0);"
        "assert_eq!(grad(&x, |x| x.pow(3)).item(), 12.0);"
        "assert_eq!(grad(&x, |x| grad(&x, |x| x.pow(4))).item(), 48.0);"
    )]
    fn grad | try_grad[I: Primals, L: Loss<I::Device, Traced, Shape: MaybeScalar, Elem: Float>](
        inputs: I, f: impl FnOnce(I::On<Traced>) -> L,
    ) -> L::With<On<I>> {
        differentiated("grad", inputs, f).map(|(_, gradients, extra)| L::join(gradients, extra))
    }

    /// The value of a scalar function at `inputs`, and its gradient. The function may return [`(loss, extra)`](Loss).
    #[doc = example!(
        "let (a, b) = (dev.tensor([1.0, 2.0]), dev.tensor(3.0));"
        "let (y, (da, db)) = value_and_grad((&a, &b), |(a, b)| (a * b).sum());"
        "assert_eq!((y.item(), da.array(), db.item()), (9.0, [3.0, 3.0], 3.0));"
        ""
        "let ((y, squares), da) = value_and_grad(&a, |a| (a.square().sum(), a.square().detach()));"
        "assert_eq!((y.item(), squares.array(), da.array()), (5.0, [1.0, 4.0], [2.0, 4.0]));"
    )]
    fn value_and_grad | try_value_and_grad[I: Primals, L: Loss<I::Device, Traced, Shape: MaybeScalar, Elem: Float>](
        inputs: I, f: impl FnOnce(I::On<Traced>) -> L,
    ) -> (L::With<Output<I, L::Shape, L::Elem>>, On<I>) {
        differentiated("value_and_grad", inputs, f).map(|(y, gradients, extra)| (L::join(y, extra), gradients))
    }
}

derivatives! {
    /// The value of a function, and `cotangent` times its Jacobian.
    #[doc = example!(
        "let (y, pulled) = vjp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.square());"
        "assert_eq!((y.array(), pulled.array()), ([1.0, 4.0], [2.0, 40.0]));"
    )]
    fn vjp | try_vjp[I, R: Shape, F](cotangent: &Output<I, R, F>) -> (Output<I, R, F>, On<I>) where |x, y, directions, results| {
        let gradients = x.gradient(&y, Some(&directions[0]), results.traced())?;
        (results.tensor(y), results.per_input(gradients))
    }

    /// The value of a function, and its derivative along `tangents`. It takes two backward passes.
    #[doc = example!(
        "let (y, slope) = jvp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.square().sum());"
        "assert_eq!((y.item(), slope.item()), (5.0, 42.0));"
    )]
    fn jvp | try_jvp[I, R: Shape, F](tangents: I) -> (Output<I, R, F>, Output<I, R, F>) where |x, y, directions, results| {
        let slope = x.jvp(&y, &directions, results.traced())?;
        (results.tensor(y), results.tensor(slope))
    }

    /// The Hessian of a scalar function times `tangents`. The Hessian itself is never formed.
    #[doc = example!(
        "let product = hvp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.pow(3).sum());"
        "assert_eq!(product.array(), [6.0, 120.0]);"
    )]
    fn hvp | try_hvp[I, R: MaybeScalar, F](tangents: I) -> On<I> where |x, y, directions, results| {
        results.per_input(x.vjp(&x.gradient(&y, None, true)?, &directions, results.traced())?)
    }

    /// For each input, the derivative of every output element by every element of it, shaped as the output followed
    /// by that input. It takes one backward pass per output element, in batches as by [`vmap`](crate::transform::vmap).
    #[doc = example!("assert_eq!(jacobian(&dev.tensor([1.0, 2.0]), |x| x.square()).array(), [[2.0, 0.0], [0.0, 4.0]]);")]
    fn jacobian | try_jacobian[I, R: Shape, F]() -> I::Jacobians<R, F> where |x, y, _, results| {
        I::jacobians::<R, F>(results.values(x.jacobian(&y, results.traced())?))
    }

    /// For each pair of inputs, the second derivatives of a scalar function, shaped as the first followed by the
    /// second. It takes one backward pass per input element, in batches.
    #[doc = example!("assert_eq!(hessian(&dev.tensor([2.0, 3.0]), |x| x.prod()).array(), [[0.0, 1.0], [1.0, 0.0]]);")]
    fn hessian | try_hessian[I, R: MaybeScalar, F]() -> I::Hessians<F> where |x, y, _, results| {
        let row = |slope: &Value| Ok(results.values(x.jacobian(&slope.cast("hessian", F::KIND)?, results.traced())?));
        I::hessians::<F>(x.gradient(&y, None, true)?.iter().map(row).collect::<Result<_>>()?)
    }
}
