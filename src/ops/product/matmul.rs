//! Products of vectors and matrices.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Kind, Promote, Promoted};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::ops::vjp::give_summed;
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{Kron, MatMul, MaybeVector, Rank0, SameDim, Shape};
use crate::tape::{Merge, Merged, Tape};
use crate::tensor::{Tensor, TensorRef, example, twins};

fn product(op: &'static str, kind: Kind) -> Elementwise {
    Elementwise::new(op, expr!(|a, b| a * b), kind)
}

/// The sizes of a matrix product. A vector has no `rows` on the left, and no `cols` on the right.
pub(crate) struct MatMulSizes<'a> {
    pub(crate) a_batch: &'a [usize],
    pub(crate) b_batch: &'a [usize],
    pub(crate) batch: Dims,
    pub(crate) rows: Option<usize>,
    pub(crate) inner: usize,
    pub(crate) cols: Option<usize>,
}

impl<'a> MatMulSizes<'a> {
    pub(crate) fn of(op: &'static str, lhs: &'a [usize], rhs: &'a [usize]) -> Result<Self> {
        let misfit = |rule: String| Error::incompatible(op, lhs, rhs, rule);
        let ((a_batch, rows, inner), (b_batch, rhs_inner, cols)) = match (lhs, rhs) {
            ([], _) | (_, []) => return Err(misfit("a scalar has no matrix product; use `*`".into())),
            (a, b) => (
                if let [batch @ .., m, k] = a { (batch, Some(*m), *k) } else { (&[][..], None, a[0]) },
                if let [batch @ .., k, n] = b { (batch, *k, Some(*n)) } else { (&[][..], b[0], None) },
            ),
        };
        if inner != rhs_inner {
            return Err(misfit(format!("the left has {inner} columns, and the right has {rhs_inner} rows")));
        }
        let batch =
            dims::broadcast(op, a_batch, b_batch).map_err(|_| misfit("their batch axes must broadcast".into()))?;
        Ok(Self { a_batch, b_batch, batch, rows, inner, cols })
    }
}

pub(crate) fn require_bias(op: &'static str, weight: &Value, bias: Option<&Value>, outputs: usize) -> Result<()> {
    match bias.filter(|bias| bias.dims()[..] != [outputs]) {
        Some(bias) => Err(Error::incompatible(op, weight.dims(), bias.dims(), "the bias needs one element per output")),
        None => Ok(()),
    }
}

/// An error unless `x` and `bias` fit the `weight` of a linear layer, which is `[outputs, inputs]`.
pub(crate) fn require_linear_sizes(op: &'static str, x: &Value, weight: &Value, bias: Option<&Value>) -> Result<()> {
    if x.dims().last() != Some(&weight.dims()[1]) {
        let rule = format!("the input's last size must be {}, the weight's", weight.dims()[1]);
        return Err(Error::incompatible(op, x.dims(), weight.dims(), rule));
    }
    require_bias(op, weight, bias, weight.dims()[0])
}

/// The matrix product by NumPy's rules, plus a `bias` for each column, rounded to `kind`.
pub(crate) fn affine(op: &'static str, lhs: &Value, rhs: &Value, bias: Option<&Value>, kind: Kind) -> Result<Value> {
    let MatMulSizes { a_batch, b_batch, batch, rows, inner, cols } = MatMulSizes::of(op, lhs.dims(), rhs.dims())?;
    // A half type is widened as the kernel reads it.
    let readable =
        |x: &Value| if x.kind().compute() == kind.compute() { Ok(x.clone()) } else { x.cast(op, kind.compute()) };
    let (a, b, m, n) = (readable(lhs)?, readable(rhs)?, rows.unwrap_or(1), cols.unwrap_or(1));
    let product = if b_batch.iter().all(|&size| size == 1) {
        // One tall product is faster.
        let tall = dims::count(op, &[&batch[..], &[m]].concat())?;
        BatchedMatMul::of(op, &a.reshape(op, &[tall, inner])?, &b.reshape(op, &[inner, n])?, bias, kind)?
    } else {
        let matrices = |own: &[usize], rows, cols| -> Dims {
            std::iter::repeat_n(1, batch.len() - own.len()).chain(own.iter().copied()).chain([rows, cols]).collect()
        };
        let (a, b) = (a.reshape(op, &matrices(a_batch, m, inner))?, b.reshape(op, &matrices(b_batch, inner, n))?);
        BatchedMatMul::of(op, &a, &b, bias, kind)?
    };
    product.reshape(op, &batch.iter().copied().chain(rows).chain(cols).collect::<Dims>())
}

/// The product of two batches of matrices, of one rank and one compute type, plus an optional bias.
#[derive(Debug, PartialEq)]
struct BatchedMatMul {
    /// Whether each factor is a transposed view. Its gradient is then transposed too, so that the leaf's is contiguous.
    transposed: [bool; 2],
    kind: Kind,
}

impl BatchedMatMul {
    fn of(op: &'static str, a: &Value, b: &Value, bias: Option<&Value>, kind: Kind) -> Result<Value> {
        let product =
            Self { transposed: [a.array(Because::Discrete), b.array(Because::Discrete)].map(is_transposed), kind };
        Call::new(op, &mut [a.into(), b.into(), bias.into()]).run(product).map(|[product]| product)
    }

    /// Turns the mask of the product's gradient into a mask of the left factor's rows, or of the right factor's
    /// columns. Returns `None` if the mask is the same for all of those, as a mask of input rows is for a layer's
    /// weights.
    fn factor_mask(pass: &Backward, factor: usize, dims: &Dims) -> Result<Option<Value>> {
        let Some(mask) = &pass.mask else { return Ok(None) };
        let lines = dims.with(dims.len() - 1 - factor, 1);
        let varies = lines.iter().zip(mask.dims().iter()).any(|(&size, &own)| size > 1 && own > 1);
        (varies || lines.elements() == 1).then(|| mask.mask_for(pass.name, &lines)).transpose()
    }

    /// Returns a factor with zeros in its masked rows or columns, which may have held infinity or NaN.
    fn unhidden_factor(pass: &Backward, factor: usize) -> Result<Value> {
        let x = pass.operand(factor);
        match Self::factor_mask(pass, factor, x.dims())? {
            Some(mask) => crate::ops::elementwise::compare::choose(pass.name, x.kind(), &mask, (&x).into(), 0.0.into()),
            None => Ok(x),
        }
    }

    /// `a b`, summed over the batch axes where `grad_spec` has size 1. They join the inner axis, which saves memory.
    fn summed(op: &'static str, a: &Value, b: &Value, grad_spec: Spec, transposed: bool) -> Result<Value> {
        let rank = a.rank();
        let summed: AxisSet = (0..rank - 2).filter(|&axis| grad_spec.dims[axis] == 1 && a.dims()[axis] != 1).collect();
        let rows_by_terms = |x: Value| -> Result<Value> {
            if summed.iter().next().is_none() {
                return Ok(x);
            }
            let order: Dims =
                (0..rank - 1).filter(|&axis| !summed.contains(axis)).chain(summed.iter()).chain([rank - 1]).collect();
            let terms = x.dims().elements_along(summed) * x.dims()[rank - 1];
            x.permuted(&order).reshape(op, &x.dims().reduced(summed).with(rank - 1, terms))
        };
        let (a, b) = (rows_by_terms(a.clone())?, rows_by_terms(b.t())?);
        if transposed {
            Ok(Self::of(op, &b, &a.t(), None, grad_spec.kind)?.t())
        } else {
            Self::of(op, &a, &b.t(), None, grad_spec.kind)
        }
    }
}

impl Op for BatchedMatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (a, b) = (call.operand(0).dims(), call.operand(1).dims());
        let last = a.len() - 1;
        let batch = (0..last - 1).map(|axis| if a[axis] == 1 { b[axis] } else { a[axis] });
        Ok([Spec { dims: batch.chain([a[last - 1], b[last]]).collect(), kind: self.kind }])
    }

    fn kernel(&self, call: &mut Call, [result]: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        let (a, b, bias) = (call.array(0), call.array(1), call.optional(2).map(|bias| bias.array(Because::OpHasRule)));
        Ok(Some([a.matmul(call.name, b, bias, &result.dims, self.kind)?.dense_as(call.name, self.kind)?]))
    }

    fn saves(&self, call: &Call) -> Saves {
        Saves::other_factor(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let op = pass.name;
        if pass.wants(0) {
            let (own, b) = (pass.gradient_spec(0), Self::unhidden_factor(pass, 1)?);
            let grad_input = Self::summed(op, &gradient, &b.t(), own, self.transposed[0])?;
            pass.give_within(0, grad_input, Self::factor_mask(pass, 0, &own.dims)?)?;
        }
        if pass.wants(1) {
            let (own, a) = (pass.gradient_spec(1), Self::unhidden_factor(pass, 0)?);
            let grad_input = Self::summed(op, &a.t(), &gradient, own, self.transposed[1])?;
            pass.give_within(1, grad_input, Self::factor_mask(pass, 1, &own.dims)?)?;
        }
        give_summed(pass, 2, &gradient)
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let (op, rank) = (batch.name, batch.results[0].dims.len());
        let [a, b] = [batch.aligned(0, rank)?, batch.aligned(1, rank)?];
        if batch.is_per_sample(2) {
            let product = affine(op, &a, &b, None, self.kind.compute())?;
            let sum = Elementwise::new(op, expr!(|y, bias| y + bias), self.kind);
            return Ok(Some([sum.of([&product, &batch.aligned(2, rank)?])?]));
        }
        let bias = batch.optional(2);
        Ok(Some([match (batch.is_per_sample(0), &batch.sample_dims(1)[..], bias) {
            // One matrix times a vector for each sample is one product of matrices.
            (false, &[terms, 1], None) => affine(op, &b.reshape(op, &[batch.size, terms])?, &a.t(), None, self.kind)?,
            _ => affine(op, &a, &b, bias, self.kind)?,
        }]))
    }

    fn form(&self, _: &Call) -> Form {
        Form::Product(self.equality())
    }
}

/// The gradient `a b` of an operand with the sizes of `grad_spec`, which was broadcast to the batch of `a` and `b`. It
/// is summed as it is computed, so no product is stored for each use.
#[cfg(feature = "linalg")]
pub(crate) fn summed_product(op: &'static str, a: &Value, b: &Value, grad_spec: Spec) -> Result<Value> {
    let padded =
        std::iter::repeat_n(1, a.rank() - grad_spec.dims.len()).chain(grad_spec.dims.iter().copied()).collect();
    BatchedMatMul::summed(op, a, b, grad_spec.with_dims(padded), false)?.reshape(op, &grad_spec.dims)
}

fn dot(lhs: &Value, rhs: &Value, kind: Kind) -> Result<Value> {
    if lhs.rank() != 1 || lhs.dims() != rhs.dims() {
        return Err(Error::incompatible("dot", lhs.dims(), rhs.dims(), "it needs two vectors of one length"));
    }
    product("dot", kind).summed(&[Arg::Shared(lhs), Arg::Shared(rhs)], AxisSet::one(0))?.reshape("dot", &[])
}

fn outer(lhs: &Value, rhs: &Value, kind: Kind) -> Result<Value> {
    product("outer", kind).of([&lhs.require_vector("outer")?.unsqueeze("outer", 1)?, rhs.require_vector("outer")?])
}

fn kron(lhs: &Value, rhs: &Value, kind: Kind) -> Result<Value> {
    let (op, out) = ("kron", kron_dims(lhs.dims(), rhs.dims())?);
    dims::count(op, &out)?;
    let (&[ref batch @ .., m, n], &[.., p, q]) = (&lhs.dims()[..], &rhs.dims()[..]) else { unreachable!("checked") };
    let batch = batch.iter().product();
    let (a, b) = (lhs.reshape(op, &[batch, m, 1, n, 1])?, rhs.reshape(op, &[batch, 1, p, 1, q])?);
    product(op, kind).of([&a, &b])?.reshape(op, &out)
}

fn is_transposed(matrices: &Array) -> bool {
    matches!(matrices.layout().strides[..], [.., 1, col] if col > 1)
}

/// The sizes of a Kronecker product.
pub(crate) fn kron_dims(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (&[ref batch @ .., m, n], &[ref other_batch @ .., p, q]) = (a, b) else {
        return Err(Error::incompatible("kron", a, b, "both need two or more axes"));
    };
    if batch != other_batch {
        return Err(Error::incompatible("kron", a, b, "their batch axes must be equal"));
    }
    let times = |x: usize, y| x.checked_mul(y).filter(|&size| size <= isize::MAX as usize);
    match (times(m, p), times(n, q)) {
        (Some(rows), Some(cols)) => Ok(batch.iter().copied().chain([rows, cols]).collect()),
        _ => Err(Error::incompatible("kron", a, b, "a size of their product overflows")),
    }
}

impl<S: Shape, E: Dtype, D: Device, T: Tape> Tensor<S, E, D, T> {
    twins! {
        /// The matrix product, by NumPy's rules: either side may be a vector, and batch axes broadcast. Half types
        /// accumulate in `f32`; integers keep their type and wrap.
        #[doc = example!(
            "let (a, v) = (dev.tensor([[1.0, 2.0], [3.0, 4.0]]), dev.tensor([1.0, 1.0]).traced());"
            "assert_eq!(a.matmul(&v).array(), [3.0, 7.0]);"
            "assert_eq!(a.matmul(&v).sum().backward().get(&v).array(), [4.0, 6.0]);"
        )]
        fn matmul | try_matmul[R, F, U](&self, rhs: &Tensor<R, F, D, U>)
            -> Tensor<<S as MatMul<R>>::Output, Promoted<E, F>, D, Merged<T, U>>
        where [S: MatMul<R>, E: Promote<F>, T: Merge<U>] {
            S::check_batch_names("matmul", self.dims(), rhs.value.dims())
                .and_then(|()| self.value.matmul("matmul", &rhs.value, Promoted::<E, F>::KIND))
        }

        /// The inner product of two vectors.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).dot(&dev.tensor([3, 4])).item(), 11);")]
        fn dot | try_dot[R: MaybeVector, F, U](&self, rhs: &Tensor<R, F, D, U>) -> Tensor<Rank0, Promoted<E, F>, D, Merged<T, U>>
        where [S: MaybeVector<Len: SameDim<R::Len>>, E: Promote<F>, T: Merge<U>] {
            dot(&self.value, &rhs.value, Promoted::<E, F>::KIND)
        }

        /// Every product of an element of this vector with one of `rhs`.
        #[doc = example!("assert_eq!(dev.tensor([1, 2]).outer(&dev.tensor([3, 4])).array(), [[3, 4], [6, 8]]);")]
        fn outer | try_outer[R: MaybeVector, F, U](&self, rhs: &Tensor<R, F, D, U>)
            -> Tensor<(S::Len, R::Len), Promoted<E, F>, D, Merged<T, U>>
        where [S: MaybeVector, E: Promote<F>, T: Merge<U>] {
            outer(&self.value, &rhs.value, Promoted::<E, F>::KIND)
        }

        /// The Kronecker product: `[.., m, n]` with `[.., p, q]` gives `[.., m * p, n * q]`, for equal batch axes.
        #[doc = example!("assert_eq!(dev.tensor([[1, 10]]).kron(&dev.tensor([[2, 3]])).array(), [[2, 3, 20, 30]]);")]
        fn kron | try_kron[O: TensorRef<D>](&self, rhs: O) -> Tensor<<S as Kron<O::Shape>>::Output, Promoted<E, O::Elem>, D, Merged<T, O::Tape>>
        where [S: Kron<O::Shape>, E: Promote<O::Elem>, T: Merge<O::Tape>] {
            kron(&self.value, rhs.value(), Promoted::<E, O::Elem>::KIND)
        }
    }
}
