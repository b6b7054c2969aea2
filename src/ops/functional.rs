//! Derivatives of a closure. The results are on the inputs' tape, so given traced inputs these functions nest.
use super::Primals;
use super::{Backward, Call, Op, Spec, Value, apply};
use crate::autodiff::{Scope, next_id, propagate};
use crate::device::Array;
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::shape::{DynShape, MaybeScalar, Shape};
use crate::tape::{Tape, Traced};
use crate::tensor::{Tensor, example, seed, twins};

/// The same value as a node of its own.
#[derive(Debug)]
struct Identity;

impl Op for Identity {
    fn name(&self) -> &'static str {
        "identity"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(0).array.clone()]))
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        pass.give(0, gradient)
    }
}

/// Stand-ins for some values, at which a backward pass stops.
pub(crate) struct Variables {
    op: &'static str,
    pub(crate) values: Vec<Value>,
    scope: Scope,
}

impl Variables {
    pub(crate) fn new(op: &'static str, inputs: &[Value]) -> Self {
        let ignore_below = next_id();
        let stand_in =
            |x: &Value| if x.is_traced() { apply(Identity, [x]).expect("it has no way to fail") } else { x.leaf() };
        let values = inputs.iter().map(stand_in).collect();
        Self { op, values, scope: Scope { traced: false, ignore_below, stop_below: next_id() } }
    }

    /// The gradient of `sum(output * cotangent)`, summed over the pairs, by each variable.
    pub(crate) fn pull(&self, outputs: &[Value], cotangents: &[Value], traced: bool) -> Result<Vec<Value>> {
        if outputs.len() != cotangents.len() {
            return Err(Error::argument(
                self.op,
                format!("{} directions for {} tensors", cotangents.len(), outputs.len()),
            ));
        }
        let roots = outputs.iter().zip(cotangents).map(|(y, given)| Ok((&y.link, seed(self.op, y, Some(given))?)));
        let found = propagate(roots.collect::<Result<Vec<_>>>()?, Scope { traced, ..self.scope })?;
        let gradient = |x: &Value| match found.binary_search_by(|(id, _)| x.link.id().cmp(&Some(*id))) {
            Ok(at) => Ok(found[at].1.clone()),
            Err(_) => x.full_like(self.op, 0),
        };
        self.values.iter().map(gradient).collect()
    }

    fn gradient(&self, y: &Value, cotangent: Option<&Value>, traced: bool) -> Result<Vec<Value>> {
        self.pull(std::slice::from_ref(y), &[seed(self.op, y, cotangent)?], traced)
    }

    /// A backward pass is linear in its cotangent, so differentiating it by that turns it round.
    fn push(&self, y: &Value, tangents: &[Value], traced: bool) -> Result<Value> {
        let cotangent = Self::new(self.op, &[y.full_like(self.op, 0)?]);
        let pulled = self.gradient(y, Some(&cotangent.values[0]), true)?;
        Ok(cotangent.pull(&pulled, tangents, traced)?.remove(0))
    }

    /// One backward pass per element of `y`.
    pub(crate) fn jacobian(&self, y: &Value, traced: bool) -> Result<Vec<Value>> {
        let (op, len) = (self.op, y.array.len());
        let shapes: Vec<_> = self.values.iter().map(|x| [&y.dims()[..], x.dims()].concat()).collect();
        // A result that cannot be held is refused before any of the work.
        for shape in &shapes {
            Array::reserve(op, y.backend(), shape, y.kind())?;
        }
        let (mut rows, one) = (vec![Vec::new(); shapes.len()], y.full_of(op, &[1][..].into(), 1)?);
        for at in 0..len {
            let unit = one.pad(op, &[[at, len - 1 - at]], crate::dtype::Number::Int(0))?.reshape(op, y.dims())?;
            rows.iter_mut().zip(self.gradient(y, Some(&unit), traced)?).for_each(|(rows, row)| rows.push(row));
        }
        let block = |(rows, shape): (Vec<Value>, Vec<usize>)| {
            if rows.is_empty() {
                return y.full_of(op, &shape[..].into(), 0);
            }
            let rows = rows.iter().map(|row| row.reshape(op, &[row.array.len()])).collect::<Result<Vec<_>>>()?;
            Value::concat(op, &rows.iter().collect::<Vec<_>>(), 0)?.reshape(op, &shape)?.cast(op, y.kind())
        };
        rows.into_iter().zip(shapes).map(block).collect()
    }
}

type On<I> = <I as Primals>::On<<I as Primals>::Tape>;
type Output<I, R, F, T = <I as Primals>::Tape> = Tensor<R, F, <I as Primals>::Device, T>;
type Blocks<I, F> = <I as Primals>::Each<Output<I, DynShape, F>>;

fn result<I: Primals, R, F>(y: Value) -> Output<I, R, F> {
    Tensor::new(if I::Tape::TRACED { y } else { y.detached() })
}

fn blocks<I: Primals, F>(values: Vec<Value>) -> Blocks<I, F> {
    I::each(values.into_iter().map(Tensor::new).collect())
}

/// The signature shared by the functions of `inputs` and a closure `f`. The body sees the variables `x` and the closure's result `y`.
macro_rules! derivatives {
    ($(
        $(#[$doc:meta])*
        fn $name:ident | $try:ident [$I:ident, $R:ident: $Bound:ident, $F:ident] ($($arg:ident: $type:ty)?) -> $out:ty
        where |$x:ident, $y:ident, $traced:ident| $body:block
    )*) => {
        twins! {functions: $(
            $(#[$doc])*
            fn $name | $try[$I: Primals, $R: $Bound, $F: Float](
                inputs: $I, $($arg: $type,)? f: impl FnOnce($I::On<Traced>) -> Output<$I, $R, $F, Traced>,
            ) -> $out {
                let ($x, $traced) = (Variables::new(stringify!($name), &inputs.values()), $I::Tape::TRACED);
                let $y = f($I::typed($x.values.clone())).value;
                Ok($body)
            }
        )*}
    };
}

derivatives! {
    /// The gradient of a scalar function at `inputs`. An input that it ignores has a gradient of zero.
    #[doc = example!(
        "let x = dev.tensor(2.0);"
        "assert_eq!(grad(&x, |x| x.pow(3)).item(), 12.0);"
        "assert_eq!(grad(&x, |x| grad(&x, |x| x.pow(4))).item(), 48.0);"
    )]
    fn grad | try_grad[I, R: MaybeScalar, F]() -> On<I> where |x, y, traced| {
        I::typed(x.gradient(&y, None, traced)?)
    }

    /// The value of a scalar function at `inputs`, and its gradient.
    #[doc = example!(
        "let (a, b) = (dev.tensor([1.0, 2.0]), dev.tensor(3.0));"
        "let (y, (da, db)) = value_and_grad((&a, &b), |(a, b)| (a * b).sum());"
        "assert_eq!((y.item(), da.array(), db.item()), (9.0, [3.0, 3.0], 3.0));"
    )]
    fn value_and_grad | try_value_and_grad[I, R: MaybeScalar, F]() -> (Output<I, R, F>, On<I>) where |x, y, traced| {
        let gradients = x.gradient(&y, None, traced)?;
        (result::<I, R, F>(y), I::typed(gradients))
    }

    /// The value of a function, and `cotangent` times its Jacobian.
    #[doc = example!(
        "let (y, pulled) = vjp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.square());"
        "assert_eq!((y.array(), pulled.array()), ([1.0, 4.0], [2.0, 40.0]));"
    )]
    fn vjp | try_vjp[I, R: Shape, F](cotangent: &Output<I, R, F>) -> (Output<I, R, F>, On<I>) where |x, y, traced| {
        let gradients = x.gradient(&y, Some(&cotangent.value), traced)?;
        (result::<I, R, F>(y), I::typed(gradients))
    }

    /// The value of a function, and its derivative along `tangents`. It takes two backward passes.
    #[doc = example!(
        "let (y, slope) = jvp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.square().sum());"
        "assert_eq!((y.item(), slope.item()), (5.0, 42.0));"
    )]
    fn jvp | try_jvp[I, R: Shape, F](tangents: I) -> (Output<I, R, F>, Output<I, R, F>) where |x, y, traced| {
        let slope = x.push(&y, &tangents.values(), traced)?;
        (result::<I, R, F>(y), Tensor::new(slope))
    }

    /// The Hessian of a scalar function times `tangents`. The Hessian itself is never formed.
    #[doc = example!(
        "let product = hvp(&dev.tensor([1.0, 2.0]), &dev.tensor([1.0, 10.0]), |x| x.pow(3).sum());"
        "assert_eq!(product.array(), [6.0, 120.0]);"
    )]
    fn hvp | try_hvp[I, R: MaybeScalar, F](tangents: I) -> On<I> where |x, y, traced| {
        I::typed(x.pull(&x.gradient(&y, None, true)?, &tangents.values(), traced)?)
    }

    /// For each input, the derivative of every output element by every element of it, shaped as the output followed
    /// by that input. It takes one backward pass per output element.
    #[doc = example!("assert_eq!(jacobian(&dev.tensor([1.0, 2.0]), |x| x.square()).to_vec(), [2.0, 0.0, 0.0, 4.0]);")]
    fn jacobian | try_jacobian[I, R: Shape, F]() -> Blocks<I, F> where |x, y, traced| {
        blocks::<I, F>(x.jacobian(&y, traced)?)
    }

    /// For each pair of inputs, the second derivatives of a scalar function, shaped as the first followed by the
    /// second. It takes one backward pass per input element.
    #[doc = example!("assert_eq!(hessian(&dev.tensor([2.0, 3.0]), |x| x.prod()).to_vec(), [0.0, 1.0, 1.0, 0.0]);")]
    fn hessian | try_hessian[I, R: MaybeScalar, F]() -> I::Each<Blocks<I, F>> where |x, y, traced| {
        let row = |slope: &Value| Ok(blocks::<I, F>(x.jacobian(&slope.cast("hessian", F::KIND)?, traced)?));
        I::each(x.gradient(&y, None, true)?.iter().map(row).collect::<Result<_>>()?)
    }
}
