//! Elimination and substitution in a type of wider range, for the rare system that overflows or underflows in its own.
//!
//! The fast kernels run first, and these plain loops only where their pivots or their results show that they failed.
use super::batch::{Fault, Real, Stack};
use super::unbounded::Unbounded;
use crate::autodiff::Value;
use crate::error::Result;
use faer::{MatMut, MatRef};
use num_traits::{Float, cast};
use std::ops::{Div, Mul, Sub};
use std::sync::OnceLock;

/// `f64` for `f32`, and [`Unbounded`] for `f64`.
pub(super) trait Wide:
    Copy + From<f64> + Into<f64> + Into<Unbounded> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn is_zero(self) -> bool;
}

impl Wide for f64 {
    fn is_zero(self) -> bool {
        self == 0.0
    }
}

impl Wide for Unbounded {
    fn is_zero(self) -> bool {
        self.sign() == 0.0
    }
}

fn widened<T: Real>(x: T) -> T::Wide {
    cast::<T, f64>(x).expect("floats convert").into()
}

/// Whether `x` is in the middle half of the exponents. With such pivots no reciprocal overflows, and a multiplier that
/// underflows is too small to matter.
pub(super) fn is_moderate<T: Real>(x: T) -> bool {
    Float::is_normal(x * x)
}

/// Solves with the lower triangle whose elements `lower(row, col)` gives.
fn forward<W: Wide>(lower: impl Fn(usize, usize) -> W, x: &mut [W]) {
    for row in 0..x.len() {
        x[row] = (0..row).fold(x[row], |rest, col| rest - lower(row, col) * x[col]) / lower(row, row);
    }
}

/// Replaces each column of `x` by what `solve` makes of it.
fn each_column<T: Real>(x: MatMut<T>, solve: impl Fn(Vec<T::Wide>) -> Vec<T::Wide>) {
    for column in x.col_iter_mut() {
        let solved = solve(column.as_ref().iter().map(|&x| widened(x)).collect());
        column.iter_mut().zip(solved).for_each(|(x, wide)| *x = cast::<f64, T>(wide.into()).expect("floats convert"));
    }
}

/// Replaces the right sides `x` with their solutions, for the lower triangle of `a`.
pub(super) fn substitute_wide<T: Real>(a: MatRef<T>, x: MatMut<T>) {
    each_column(x, |mut column| {
        forward(|row, col| widened(a[(row, col)]), &mut column);
        column
    });
}

/// The factorization of one matrix that is not singular, with partial pivoting.
pub(super) struct WideLu<T: Real> {
    /// The rows of the upper factor, each after that row of the lower one.
    rows: Vec<Vec<T::Wide>>,
    /// The original number of each row.
    order: Vec<usize>,
    sign: f64,
}

impl<T: Real> WideLu<T> {
    /// `None` if a pivot is 0.
    pub(super) fn new(a: MatRef<T>) -> Option<Self> {
        let mut rows: Vec<Vec<_>> = a.row_iter().map(|row| row.iter().map(|&x| widened(x)).collect()).collect();
        let (mut order, mut sign) = (Vec::from_iter(0..rows.len()), 1.0);
        for k in 0..rows.len() {
            let exceeds = |row: usize, best: usize| Into::<f64>::into(rows[row][k] / rows[best][k]).abs() > 1.0;
            let best = (k..rows.len()).fold(k, |best, row| if exceeds(row, best) { row } else { best });
            if best != k {
                rows.swap(k, best);
                order.swap(k, best);
                sign = -sign;
            }
            let (top, rest) = rows[k..].split_first_mut().filter(|(top, _)| !top[k].is_zero())?;
            for row in rest.iter_mut().filter(|row| !row[k].is_zero()) {
                let multiplier = row[k] / top[k];
                row[k] = multiplier;
                row[k + 1..].iter_mut().zip(&top[k + 1..]).for_each(|(x, &above)| *x = *x - multiplier * above);
            }
        }
        Some(Self { rows, order, sign })
    }

    /// Replaces the right sides `x` with their solutions.
    pub(super) fn solve(&self, x: MatMut<T>) {
        each_column(x, |column| {
            let (mut x, last): (Vec<_>, _) = (self.order.iter().map(|&row| column[row]).collect(), column.len() - 1);
            forward(|row, col| if row == col { 1.0.into() } else { self.rows[row][col] }, &mut x);
            // Backwards, an upper triangle is a lower one.
            x.reverse();
            forward(|row, col| self.rows[last - row][last - col], &mut x);
            x.reverse();
            x
        });
    }

    pub(super) fn determinant(&self) -> Unbounded {
        self.rows.iter().enumerate().map(|(k, row)| row[k].into()).fold(self.sign.into(), Mul::mul)
    }
}

/// Whether a factorization in the plain type can be used, judged by its pivots.
pub(super) enum Pivots {
    Sound,
    Singular,
    /// A step may have overflowed or underflowed, so it takes a [`WideLu`].
    OutOfRange,
}

/// The matrices that were factored. They are made dense only if one of them is read.
pub(super) struct Originals<'a> {
    op: &'static str,
    matrices: &'a Value,
    stack: OnceLock<Result<Stack>>,
}

impl<'a> Originals<'a> {
    pub(super) fn new(op: &'static str, matrices: &'a Value) -> Self {
        Self { op, matrices, stack: OnceLock::new() }
    }

    pub(super) fn matrix<T: Real>(&self, number: usize) -> Result<MatRef<'_, T>, Fault> {
        match self.stack.get_or_init(|| Stack::of(self.op, self.matrices)) {
            Ok(stack) => Ok(stack.matrix(number)),
            Err(_) => Err(Fault::OutOfMemory(self.matrices.len().saturating_mul(size_of::<T>()))),
        }
    }

    /// Judges the `factors` of one matrix.
    pub(super) fn pivots<T: Real>(&self, number: usize, factors: MatRef<T>) -> Result<Pivots, Fault> {
        let is_zero = |x: &T| num_traits::Zero::is_zero(x);
        let Some(pivot) = factors.diagonal().column_vector().iter().find(|&&pivot| !is_moderate(pivot)) else {
            return Ok(Pivots::Sound);
        };
        // A 0 may be an underflow, unless the product of any few elements is in range.
        let is_plain = |x: &T| is_zero(x) || is_moderate(*x * *x);
        let is_singular = is_zero(pivot) && self.matrix::<T>(number)?.col_iter().all(|col| col.iter().all(is_plain));
        Ok(if is_singular { Pivots::Singular } else { Pivots::OutOfRange })
    }
}
