//! The ops that definitions and gradient rules are built from, as methods of [`Value`].
//!
//! `op` is the name of the op that the user called, which errors report. Axes are positions that exist, unless they are
//! `isize`. An op that nothing else builds on needs no method here.
use super::elementwise::convert::{Contiguous, ToDevice};
use super::index::gather::Gather;
use super::index::scatter::scatter_add;
use super::layout::join::Concat;
use super::layout::pad::Pad;
use super::layout::reshape::Reshape;
use super::layout::slice::TakeSlice;
use super::layout::view::{Flip, Permute};
use super::product::matmul;
use super::reduce::softmax;
use crate::autodiff::{Arg, Because, Call, Elementwise, Value, apply, apply_in};
use crate::device::{Array, Backend, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::expr;
use crate::shape::dims::{self, AxisSet, Dims};

const VIEW: &str = "a view cannot fail";

impl Value {
    /// A constant with no axes, on this value's device and of its compute type.
    pub(crate) fn scalar(&self, op: &'static str, number: f64) -> Result<Self> {
        Array::full(op, self.backend(), &Dims::default(), self.kind().compute(), Number::Float(number)).map(Self::from)
    }

    /// Whether any element differs from the one at the same position in `other`, of the same sizes. NaN equals NaN.
    pub(crate) fn differs_from(&self, op: &'static str, other: &Self) -> Result<bool> {
        if self.is_empty() || self.is_same_view(other) {
            return Ok(false);
        }
        let unequal = expr!(|a, b| (a.not_equal(b) & !(a.is_nan() & b.is_nan())).0);
        let unequal = Elementwise::mask(op, unequal, Kind::F64).of([self, other])?.into_array(Because::ReadOut);
        Ok(unequal.reduced(op, (0..self.rank()).collect(), ReduceOp::Max, Kind::Bool)?.to_vec(op)?[0])
    }

    /// The same elements in row-major order under other sizes.
    pub(crate) fn reshape(&self, op: &'static str, sizes: &[usize]) -> Result<Self> {
        let to = dims::checked(op, sizes)?;
        if to == *self.dims() { Ok(self.clone()) } else { apply_in(op, Reshape { to }, [self]) }
    }

    /// Drops `axes`, each of size 1.
    pub(crate) fn without(&self, op: &'static str, axes: AxisSet) -> Result<Self> {
        self.reshape(op, &self.dims().without(axes))
    }

    /// Adds an axis of size 1, which is `axis` of the result.
    pub(crate) fn unsqueeze(&self, op: &'static str, axis: isize) -> Result<Self> {
        self.reshape(op, &Dims::inserted(*self.dims(), dims::new_axis(op, self.dims(), axis)?, 1))
    }

    /// Axis `i` of the result is axis `order[i]`.
    pub(crate) fn permuted(&self, order: &Dims) -> Self {
        if order.is_sorted() { self.clone() } else { apply(Permute { order: *order }, [self]).expect(VIEW) }
    }

    /// Swaps two axes.
    pub(crate) fn swapped(&self, a: usize, b: usize) -> Self {
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(a, b);
        self.permuted(&order)
    }

    /// Swaps the last two axes.
    pub(crate) fn t(&self) -> Self {
        self.swapped(self.rank() - 2, self.rank() - 1)
    }

    /// Reverses `axes`.
    pub(crate) fn flipped(&self, axes: AxisSet) -> Self {
        apply(Flip { axes }, [self]).expect(VIEW)
    }

    /// Repeats along new leading axes and axes of size 1.
    pub(crate) fn broadcast_to(&self, op: &'static str, dims: &Dims) -> Result<Self> {
        if !self.layout().stretches_to(dims) {
            return Err(Error::incompatible(op, self.dims(), dims, "only sizes of 1 and new leading axes can stretch"));
        }
        dims::count(op, dims)?;
        Ok(self.stretched(op, dims))
    }

    /// `len` positions along `axis` from `start`, all of which exist.
    pub(crate) fn narrowed(&self, op: &'static str, axis: usize, start: usize, len: usize) -> Self {
        if len == self.dims()[axis] {
            return self.clone();
        }
        apply_in(op, TakeSlice::narrow(self.dims(), axis, start, len), [self]).expect(VIEW)
    }

    /// Surrounds with `fill`, by one `[before, after]` pair per axis.
    pub(crate) fn pad(&self, op: &'static str, pads: &[[usize; 2]], fill: Number) -> Result<Self> {
        apply_in(op, Pad { pads: pads.into(), fill }, [self])
    }

    /// `parts`, all of one element type, end to end along `axis`.
    pub(crate) fn concat(op: &'static str, parts: &[&Self], axis: isize) -> Result<Self> {
        let axis = dims::axis(op, first_of(op, parts)?.dims(), axis)?;
        let concat =
            Concat { axis, lens: parts.iter().map(|part| part.dims().get(axis).map_or(0, |len| *len)).collect() };
        let mut parts: Vec<_> = parts.iter().copied().map(Arg::Shared).collect();
        Call::new(op, &mut parts).run(concat).map(|[all]| all)
    }

    /// `parts`, all of one element type, along a new axis.
    pub(crate) fn stack(op: &'static str, parts: &[&Self], axis: isize) -> Result<Self> {
        let own = first_of(op, parts)?.dims();
        if let Some(wrong) = parts.iter().find(|part| part.dims() != own) {
            return Err(Error::incompatible(op, own, wrong.dims(), "they must be equal"));
        }
        let parts = parts.iter().map(|part| part.unsqueeze(op, axis)).collect::<Result<Vec<_>>>()?;
        Self::concat(op, &parts.iter().collect::<Vec<_>>(), axis)
    }

    /// Picks along `axis` by `index`, which is a vector, or shaped like this value except along `axis`.
    pub(crate) fn gathered(&self, op: &'static str, axis: usize, index: &Array) -> Result<Self> {
        apply_in(op, Gather { axis }, [self, &index.clone().into()])
    }

    /// Zeros of `dims`, with this value added where [`gathered`](Self::gathered) would take it from.
    pub(crate) fn scattered(&self, op: &'static str, axis: usize, index: &Array, dims: &Dims) -> Result<Self> {
        scatter_add(op, axis, Arg::Spare(&mut self.full_of(op, dims, 0)?), &index.clone().into(), self)
    }

    /// The matrix product by NumPy's rules, rounded to `kind`.
    pub(crate) fn matmul(&self, op: &'static str, rhs: &Self, kind: Kind) -> Result<Self> {
        matmul::affine(op, self, rhs, None, kind)
    }

    /// Adds `bias` and rounds to `kind`, reusing this value's memory.
    pub(crate) fn plus_bias(mut self, op: &'static str, bias: Option<&Self>, kind: Kind) -> Result<Self> {
        let Some(bias) = bias else { return self.cast(op, kind) };
        Elementwise::new(op, expr!(|y, bias| y + bias), kind).run(&mut [Arg::Spare(&mut self), bias.into()])
    }

    /// The softmax along `axis`, or its logarithm.
    pub(crate) fn softmax(&self, op: &'static str, axis: isize, log: bool) -> Result<Self> {
        softmax::along(op, self, axis, log)
    }

    /// The same values in row-major order with no gaps.
    pub(crate) fn contiguous(&self, op: &'static str) -> Result<Self> {
        apply_in(op, Contiguous, [self])
    }

    /// A copy on `backend`, whose gradient comes back here.
    pub(crate) fn sent_to(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        apply_in(op, ToDevice { from: self.backend().clone(), to: backend.clone() }, [self])
    }

    /// This value on `backend`. Unlike [`sent_to`](Self::sent_to), it does not copy between devices that share memory.
    pub(crate) fn on(&self, op: &'static str, backend: &Backend) -> Result<Self> {
        if self.backend().is(backend) {
            Ok(self.clone())
        } else if self.backend().shares_memory_with(backend) && !self.is_placeholder() {
            let (array, history) = self.clone().into_parts();
            Ok(Self::from_parts(array.on(op, backend)?, history))
        } else {
            self.sent_to(op, backend)
        }
    }
}

fn first_of<'a>(op: &'static str, parts: &[&'a Value]) -> Result<&'a Value> {
    parts.first().copied().ok_or_else(|| Error::argument(op, "it needs at least one tensor"))
}
