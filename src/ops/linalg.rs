//! Products of vectors and matrices.
use super::{Arg, Backward, Call, Elementwise, Op, Saves, Spec, Value, apply_in};
use crate::device::{Array, Device};
use crate::dtype::{Dtype, Kind, Promote, Promoted};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet, Dims};
use crate::shape::{MatMul, Matrices, MaybeVector, Rank0, SameDim, Shape, proofs};
use crate::shape::{Product, SameShape, Stacked, Times};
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

/// The matrix product by NumPy's rules, rounded to `kind`.
pub(super) fn matmul(op: &'static str, lhs: &Value, rhs: &Value, kind: Kind) -> Result<Value> {
    let MatMulSizes { a_batch, b_batch, batch, rows, inner, cols } = MatMulSizes::of(op, lhs.dims(), rhs.dims())?;
    let (a, b) = (lhs.cast(op, kind.compute())?, rhs.cast(op, kind.compute())?);
    let (m, n) = (rows.unwrap_or(1), cols.unwrap_or(1));
    let matrices = |batch: &[usize], rows, cols| -> Dims { batch.iter().copied().chain([rows, cols]).collect() };
    let b = b.reshape(op, &matrices(b_batch, inner, n))?;
    let product = if b_batch.is_empty() {
        // One tall product is faster, and the gradient of `b` is then not stored once per batch.
        BatchedMatMul::of(op, &a.reshape(op, &[batch.elements() * m, inner])?, &b)?
    } else {
        let a = a.reshape(op, &matrices(a_batch, m, inner))?.broadcast_to(op, &matrices(&batch, m, inner))?;
        BatchedMatMul::of(op, &a, &b.broadcast_to(op, &matrices(&batch, inner, n))?)?
    };
    product.reshape(op, &batch.iter().copied().chain(rows).chain(cols).collect::<Dims>())?.cast(op, kind)
}

/// The product of matrices with equal batch axes, of one compute type.
#[derive(Debug)]
struct BatchedMatMul {
    /// Whether each operand is a transposed view. Its gradient is then one too, so that its leaf's comes out dense.
    transposed: [bool; 2],
}

impl BatchedMatMul {
    fn of(op: &'static str, a: &Value, b: &Value) -> Result<Value> {
        apply_in(op, Self { transposed: [&a.array, &b.array].map(is_transposed) }, [a, b])
    }
}

impl Op for BatchedMatMul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        let (a, b) = (call.operand(0), call.operand(1));
        let last = a.rank() - 1;
        Ok([a.spec().with_dims(a.dims().with(last, b.dims()[last]))])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.operand(0).array.matmul(call.name, &call.operand(1).array)?]))
    }

    fn saves(&self, call: &Call) -> Saves {
        Saves::other_factor(call)
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let op = pass.name;
        let product = |x: &Value, y: &Value, transposed| {
            if transposed { Ok(Self::of(op, &y.t(), &x.t())?.t()) } else { Self::of(op, x, y) }
        };
        if pass.wants(0) {
            pass.give(0, product(&gradient, &pass.operand(1).t(), self.transposed[0])?)?;
        }
        if pass.wants(1) {
            pass.give(1, product(&pass.operand(0).t(), &gradient, self.transposed[1])?)?;
        }
        Ok(())
    }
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

pub(super) fn kron(lhs: &Value, rhs: &Value, kind: Kind) -> Result<Value> {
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
            self.value.matmul("matmul", &rhs.value, Promoted::<E, F>::KIND)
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
        #[doc = example!("assert_eq!(dev.tensor([[1, 10]]).kronecker(&dev.tensor([[2, 3]])).array(), [[2, 3, 20, 30]]);")]
        fn kronecker | try_kronecker[R: Matrices, F, U](&self, rhs: &Tensor<R, F, D, U>)
            -> Tensor<Stacked<S::Batch, Product<S::Rows, R::Rows>, Product<S::Cols, R::Cols>>, Promoted<E, F>, D, Merged<T, U>>
        where [S: Matrices<Batch: SameShape<R::Batch>, Rows: Times<R::Rows>, Cols: Times<R::Cols>>, E: Promote<F>, T: Merge<U>] {
            kron(&self.value, &rhs.value, Promoted::<E, F>::KIND)
        }

        /// [`kronecker`](Self::kronecker) where the caller names the result's shape, `R`, and wrong constant sizes fail the build.
        #[doc = example!(
            "let k: Tensor<Rank2<1, 4>, i32> = dev.tensor([[1, 10]]).kron(dev.tensor([[2, 3]]));"
            "assert_eq!(k.array(), [[2, 3, 20, 30]]);"
        )]
        fn kron | try_kron[R: Shape, O: TensorRef<D, Shape: Matrices>](&self, rhs: O)
            -> Tensor<R, Promoted<E, O::Elem>, D, Merged<T, O::Tape>>
        where [S: Matrices, E: Promote<O::Elem>, T: Merge<O::Tape>] {
            const {
                let fits = proofs::may_kron(S::SIZES, O::Shape::SIZES, R::SIZES);
                assert!(fits, "kron must multiply the last two sizes, and keep all others");
            }
            kron(&self.value, rhs.value(), Promoted::<E, O::Elem>::KIND).and_then(|all| all.having_sizes("kron", R::SIZES))
        }
    }
}
