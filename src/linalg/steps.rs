//! Helpers on `Value`s, for the definitions and gradient rules of this module.
use super::batch::Batch;
use crate::autodiff::{Because, Elementwise, Value};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::{SharedExpr, expr};
use crate::ops::{Reduction, triangle, unless_flagged};
use crate::shape::dims::AxisSet;

/// A formula in the type of its first operand.
pub(super) fn formula<const N: usize>(op: &'static str, expr: SharedExpr, operands: [&Value; N]) -> Result<Value> {
    Elementwise::new(op, expr, operands[0].kind()).of(operands)
}

/// A formula of `f64` matrices, summed over their rows: `[.., 1, cols]`.
pub(super) fn column_sums<const N: usize>(op: &'static str, expr: SharedExpr, operands: [&Value; N]) -> Result<Value> {
    let rank = operands.iter().map(|x| x.rank()).max().expect("there is an operand");
    Elementwise::new(op, expr, Kind::F64).summed(&operands.map(Into::into), AxisSet::one(rank - 2))
}

/// The `f64` row `[[0, 1, ..]]`, on the device of `like`.
pub(super) fn positions(op: &'static str, like: &Value, len: usize) -> Result<Value> {
    Value::from(Array::positions(op, like.backend(), len)?).cast(op, Kind::F64)?.reshape(op, &[1, len])
}

/// The matrix product, from the left.
pub(super) fn product<const N: usize>(op: &'static str, factors: [&Value; N]) -> Result<Value> {
    factors[1..].iter().try_fold(factors[0].clone(), |left, right| left.matmul(op, right, left.kind()))
}

pub(super) fn negated(op: &'static str, x: &Value) -> Result<Value> {
    formula(op, expr!(|x| -x), [x])
}

/// `(x + x^T) / 2`, which cannot overflow.
pub(super) fn symmetric_part(op: &'static str, x: &Value) -> Result<Value> {
    formula(op, expr!(|x, mirrored| x * 0.5 + mirrored * 0.5), [x, &x.t()])
}

/// Zeros above a diagonal, of which 0 is the main one.
pub(super) fn lower(op: &'static str, x: &Value, diagonal: isize) -> Result<Value> {
    triangle(x, op, diagonal, true)
}

/// One identity matrix, on the device and of the type of `like`.
pub(super) fn identity(op: &'static str, like: &Value, size: usize) -> Result<Value> {
    let cols = Value::from(Array::positions(op, like.backend(), size)?);
    let ones = Elementwise::mask(op, expr!(|row, col| row.equal(col).0), Kind::I64);
    ones.of([&cols.reshape(op, &[size, 1])?, &cols])?.cast(op, like.kind())
}

/// A number per matrix, ready to broadcast against the matrices.
pub(super) fn per_matrix(op: &'static str, x: &Value) -> Result<Value> {
    x.unsqueeze(op, -1)?.unsqueeze(op, -1)
}

/// True where `x` is NaN or an infinity.
fn flaws(op: &'static str, x: &Value) -> Result<Value> {
    Elementwise::mask(op, expr!(|x| (!x.is_finite()).0), x.kind()).of([&x.detached(Because::Discrete)])
}

/// The error for the matrix that holds this `element`.
fn not_finite(op: &'static str, operand: &'static str, element: &[usize]) -> Error {
    Error::NotFinite { op, operand, index: element[..element.len() - 2].to_vec() }
}

/// The matrices `a`, unless one holds NaN or an infinity.
pub(super) fn finite_matrices(op: &'static str, a: &Value) -> Result<Value> {
    unless_flagged(op, a, &flaws(op, a)?, |op, element| not_finite(op, "matrix", &element))
}

/// The largest magnitude along `axes`, as a constant. It is NaN if an element is, and 0 if there is none.
pub(super) fn largest(op: &'static str, x: &Value, axes: AxisSet) -> Result<Value> {
    let sizes = Reduction { op, x: &formula(op, expr!(|x| x.abs()), [&x.detached(Because::CancelsOut)])?, axes };
    if x.is_empty() { sizes.sum_as(x.kind()) } else { sizes.extreme(ReduceOp::Max) }
}

/// Returns `[x / scale, scale]` in `f64`. The scale is a constant power of two for each slice along `axes`, which
/// keeps sums and reciprocals in range: 1, unless the slice is near an end of the range.
pub(super) fn in_units(op: &'static str, x: &Value, axes: AxisSet) -> Result<[Value; 2]> {
    let unit = expr!(|size| {
        let is_tiny = size.greater(0) & size.less(2f64.powi(-900));
        size.greater(2f64.powi(900)).choose(2f64.powi(64), is_tiny.choose(2f64.powi(-64), 1))
    });
    let unit = formula(op, unit, [&largest(op, x, axes)?])?;
    Ok([formula(op, expr!(|x, unit| x / unit), [x, &unit])?, unit])
}

/// Checks the right side `b`, passes it to `solve` as matrices of the compute type, and converts the solution back to
/// the rank and type of `b`. A `b` of one axis is one vector for the whole batch.
pub(super) fn for_right_side(
    op: &'static str,
    a: &Value,
    b: &Value,
    solve: impl FnOnce(&Value) -> Result<Value>,
) -> Result<Value> {
    let (rows, is_vector) = (Batch::of(op, a)?.rows, b.rank() == 1);
    let columns = if is_vector { b.unsqueeze(op, -1)? } else { b.clone() };
    if b.rank() == 0 || columns.dims()[columns.rank() - 2] != rows {
        return Err(Error::incompatible(op, a.dims(), b.dims(), format!("the right side must have {rows} rows")));
    }
    Batch::of_solutions(op, a, &columns)?;
    let refusal = |op, element: Vec<usize>| not_finite(op, "right side", &element);
    let columns = unless_flagged(op, &columns, &flaws(op, &columns)?, refusal)?;
    let x = solve(&columns.widened(op)?)?.cast(op, b.kind())?;
    if is_vector { x.without(op, AxisSet::one(x.rank() - 1)) } else { Ok(x) }
}

/// The relative rounding error of the type that `kind` is computed in.
pub(super) fn epsilon(kind: Kind) -> f64 {
    kind.compute().epsilon()
}
