//! Keeps NaN and infinity at masked positions out of the gradients of the layers before attention.
//!
//! A masked position gets a gradient of 0. A weight's gradient is that 0 times the input, which is NaN unless the input
//! is finite. So a layer replaces such an input with zeros.
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::Array;
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::shape::dims::{AxisSet, Dims};

/// The axis of the scores that the positions of a sequence lie along.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Queries,
    Keys,
}

/// Which queries see which keys.
pub(super) struct Visibility<'a> {
    pub(super) op: &'static str,
    /// `[batch.., heads, queries, keys]`.
    pub(super) scores: Dims,
    pub(super) mask: Option<&'a Value>,
    /// Query `i` sees keys `j <= i + diagonal`.
    pub(super) diagonal: Option<isize>,
}

impl Visibility<'_> {
    /// Zeroes each position of `x` that is not finite and takes part in no score. The positions of `x` are the last
    /// ones along `side`, and its batch axes broadcast to those of the scores.
    pub(super) fn zero_padding(&self, x: &Value, side: Side) -> Result<Value> {
        let (op, &[.., rows, cols]) = (self.op, &self.scores[..]) else { unreachable!("scores are matrices") };
        let least_diagonal = if side == Side::Keys { cols as isize - rows as isize } else { 0 };
        let may_hide = match self.mask {
            // Attention itself reports a mask that does not fit.
            Some(mask) => mask.layout().stretches_to(&self.scores),
            None => rows.min(cols) == 0 || self.diagonal.is_some_and(|diagonal| diagonal < least_diagonal),
        };
        if !may_hide || x.is_known_within(op, f64::MIN..=f64::MAX)? {
            return Ok(x.clone());
        }
        let non_finite = Elementwise::new(op, expr!(|x| (!x.is_finite()).0), x.kind().compute())
            .summed(&[(&x.detached(Because::Discrete)).into()], AxisSet::one(x.rank() - 1))?;
        let is_cleared = expr!(|non_finite, uses| (non_finite.greater(0) & uses.equal(0)).0);
        let is_cleared = Elementwise::mask(op, is_cleared, Kind::F32).of([&non_finite, &self.uses(x, side)?])?;
        Elementwise::new(op, expr!(|x, is_cleared| Cond(is_cleared).choose(0, x)), x.kind()).of([x, &is_cleared])
    }

    /// Returns a count for each position of `x`, which is 0 if no score uses it. It broadcasts to `[.., length, 1]`.
    fn uses(&self, x: &Value, side: Side) -> Result<Value> {
        let (op, rank) = (self.op, self.scores.len());
        let (own, other) = if side == Side::Keys { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
        let positions = |axis: usize| {
            let len = self.scores[axis];
            Value::from(Array::positions(op, x.backend(), len)?).reshape(op, &Dims::filled(rank, 1).with(axis, len))
        };
        // If the mask is constant along the other axis, only the last query or the first key needs checking.
        let varies = self.mask.is_some_and(|mask| mask.layout().stride_within(rank, other) != 0);
        let (own_positions, mut others) = (positions(own)?, positions(other)?);
        if !varies && self.scores[other] > 0 {
            others = others.narrowed(op, other, if side == Side::Keys { self.scores[other] - 1 } else { 0 }, 1);
        }
        let (row, col) = if side == Side::Keys { (&others, &own_positions) } else { (&own_positions, &others) };
        let mask = self.mask.map_or(Arg::Number(Number::Int(1)), Arg::Shared);
        let diagonal = Arg::Number(Number::Int(self.diagonal.map_or(i64::MAX, |diagonal| diagonal as i64)));
        let sees = expr!(|mask, row, col, diagonal| (Cond(mask) & (col - row).less_equal(diagonal)).0);

        // A position is used if any sequence that shares it uses it.
        let (lacking, len) = (rank - 1 - x.rank(), x.dims()[x.rank() - 2]);
        let shared = (0..rank - 3).filter(|&axis| axis < lacking || x.dims()[axis - lacking] == 1);
        let axes = shared.chain([rank - 3, other]).collect();
        let uses = Elementwise::new(op, sees, Kind::I64).summed(&[mask, row.into(), col.into(), diagonal], axes)?;
        let uses = uses.narrowed(op, own, self.scores[own] - len, len);
        uses.reshape(op, &[&uses.dims()[lacking..rank - 3], &[len, 1]].concat())
    }
}
