//! Sums of squares: norms, variances, and what normalization divides by.
//!
//! Squares overflow or underflow long before a norm or a standard deviation does, and their derivatives sooner still.
//! So where the squares are far from 1, the elements are first multiplied by a power of two, which is exact.
use super::reduction::{Center, Reduction};
use crate::autodiff::{Arg, Because, Elementwise, Value};
use crate::device::{Normalization, Parameters, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{SharedExpr, Var, expr};
use crate::ops::elementwise::kink::{Length, RootOfSquares};
use crate::shape::dims::Dims;

/// The deviations of some elements from their center, which are `(x - mean - residual) / scale`.
pub(crate) struct Deviations {
    op: &'static str,
    /// The elements, less `shift` and times `scale`, in their compute type.
    pub(crate) x: Value,
    /// The center of `x` is `mean + residual`, where `residual` is the rounding error of `mean`. Without it, deviations
    /// would be wrong wherever the mean is far larger than they are.
    pub(crate) mean: Value,
    pub(crate) residual: Value,
    /// The sum of the squared deviations of `x`.
    squares: Value,
    count: f64,
    shift: Value,
    scale: Value,
}

impl Reduction<'_> {
    /// Computes the deviations, with sums in `kind`. `eps` is what the caller will add to the mean square.
    pub(crate) fn deviations(self, center: Center, eps: f64, kind: Kind) -> Result<Deviations> {
        let (op, x) = (self.op, self.x.widened(self.op)?);
        let [zero, one] = [0, 1].map(|number| x.full_of(op, &Dims::default(), number));
        let (zero, one) = (zero?, one?);
        // The squares of a narrower type cannot leave the range.
        let always_in_range = x.kind() != kind;
        if always_in_range || !x.backend().tuning().reading_waits {
            let plain = Reduction { x: &x, ..self }.unscaled_deviations(center, kind, zero.clone(), one)?;
            let limit = 2f64.powi(if kind == Kind::F64 { 400 } else { 40 }) * self.count();
            let least = self.count().powi(2) / limit - eps * self.count();
            if always_in_range || x.is_empty() || plain.squares.is_known_within(op, least..=limit)? {
                return Ok(plain);
            }
        }

        let constant = Reduction { x: &x.detached(Because::CancelsOut), ..self };
        let (min, max) = (constant.extreme(ReduceOp::Min)?, constant.extreme(ReduceOp::Max)?);
        // The element nearest to 0, if all are on one side of it. Subtracting it loses no digits.
        let nearest = expr!(|min, max| min.greater(0).choose(min, max.less(0).choose(max, 0)));
        let shift = match center {
            Center::Zero => zero,
            Center::Mean => Elementwise::new(op, nearest, x.kind()).of([&min, &max])?,
        };
        let smallest_normal = if x.kind() == Kind::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let size = expr!(|min, max, shift, least| (max - shift).maximum(shift - min).maximum(least));
        let args = &mut [(&min).into(), (&max).into(), (&shift).into(), eps.sqrt().max(smallest_normal).into()];
        let size = Elementwise::new(op, size, Kind::F64).run(args)?;
        let scale = Elementwise::new(op, expr!(|size| inverse_power_of_two(size)), Kind::F64).of([&size])?;
        let scale = scale.cast(op, x.kind())?;
        let rescale = Elementwise::new(op, expr!(|x, shift, scale| (x - shift) * scale), x.kind());
        Reduction { x: &rescale.of([&x, &shift, &scale])?, ..self }.unscaled_deviations(center, kind, shift, scale)
    }

    fn unscaled_deviations(self, center: Center, kind: Kind, shift: Value, scale: Value) -> Result<Deviations> {
        let (Self { op, x, axes }, count) = (self, self.count());
        let (mean, residual, squares) = if center == Center::Zero {
            let squares = Elementwise::new(op, expr!(|x| x.square()), kind).summed(&[x.into()], axes)?;
            (shift.clone(), shift.clone(), squares)
        } else {
            let mean =
                self.divided(Reduction { x: &x.detached(Because::CancelsOut), ..self }.sum_as(kind)?, count, kind)?;
            let gaps = Elementwise::new(op, expr!(|x, mean| x - mean), kind);
            let residual = self.divided(gaps.summed(&[x.into(), (&mean).into()], axes)?, count, kind)?;
            let squares = Elementwise::new(op, expr!(|x, mean, residual| (x - mean - residual).square()), kind);
            let squares = squares.summed(&[x.into(), (&mean).into(), (&residual).into()], axes)?;
            (mean, residual, squares)
        };
        Ok(Deviations { op, x: x.clone(), mean, residual, squares, count, shift, scale })
    }

    /// The variance over the last axes, from a kernel that reads each row once. `None` if that cannot serve.
    fn var_by_kernel(self, ddof: usize) -> Result<Option<Value>> {
        let (Self { op, x, axes }, len) = (self, self.x.dims().elements_along(self.axes));
        let are_last = axes.iter().eq(x.rank() - axes.iter().count()..x.rank());
        // The kernel gives each row to one thread, so a long row is faster as a plain sum, which all threads share.
        if x.is_traced() || x.is_placeholder() || !are_last || !x.is_dense() || len == 0 || len > 1 << 16 {
            return Ok(None);
        }
        let rows = Normalization {
            runs: 1,
            sets: x.len() / len,
            len,
            centered: true,
            eps: 0.0,
            parameters: Parameters::PerElement,
        };
        let Some(moments) = rows.moments(op, x.array(Because::OpHasRule))? else { return Ok(None) };
        let squares = Value::from(moments).narrowed(op, 0, 1, 1).reshape(op, &x.dims().reduced(axes))?;
        self.divided(squares, (self.count() - ddof as f64).max(0.0), Kind::F64).map(Some)
    }

    pub(super) fn var(self, ddof: usize) -> Result<Value> {
        if let Some(variance) = self.var_by_kernel(ddof)? {
            return variance.cast(self.op, self.x.kind());
        }
        self.deviations(Center::Mean, 0.0, Kind::F64)?.variance(ddof)?.cast(self.op, self.x.kind())
    }

    pub(super) fn std(self, ddof: usize) -> Result<Value> {
        if let Some(variance) = self.var_by_kernel(ddof)? {
            return Elementwise::new(self.op, expr!(|x| x.sqrt()), Kind::F64)
                .of([&variance])?
                .cast(self.op, self.x.kind());
        }
        let deviations = self.deviations(Center::Mean, 0.0, Kind::F64)?;
        let length = Length { axes: self.axes, center: Center::Mean, divisor: deviations.degrees_of_freedom(ddof) };
        length.marked(self.op, self.x, deviations.root(length.divisor)?)?.cast(self.op, self.x.kind())
    }

    pub(super) fn norm(self) -> Result<Value> {
        self.unrounded_norm()?.cast(self.op, self.x.kind())
    }

    /// The Euclidean norm, in `f64`.
    pub(crate) fn unrounded_norm(self) -> Result<Value> {
        Length::euclidean(self.axes).marked(self.op, self.x, self.deviations(Center::Zero, 0.0, Kind::F64)?.root(1.0)?)
    }

    /// `x / max(norm, eps)` in the compute type, even where the norm itself would overflow.
    pub(crate) fn unit_vectors(self, eps: f64) -> Result<Value> {
        let deviations = self.deviations(Center::Zero, 0.0, Kind::F64)?;
        let norm = deviations
            .of_squares(expr!(|squares, scale, eps| squares.apply(RootOfSquares).clamp_min(eps * scale)), &[eps])?;
        Elementwise::new(self.op, expr!(|x, norm| x / norm), Kind::F64)
            .of([&deviations.x, &norm])?
            .cast(self.op, deviations.x.kind())
    }
}

/// The power of two that brings a normal `size` to between 1/16 and 16. It is 1 for infinity and NaN.
fn inverse_power_of_two(size: Var) -> Var {
    let one = size.is_finite().choose(1, 1);
    let size = size.is_finite().choose(size, one);
    [512, 256, 128, 64, 32, 16, 8, 4].map(|exponent| 2f64.powi(exponent)).into_iter().fold(one, |scale, step| {
        let scaled = size * scale;
        scaled.greater_equal(step).choose(scale / step, scaled.less_equal(step.recip()).choose(scale * step, scale))
    })
}

impl Deviations {
    fn degrees_of_freedom(&self, ddof: usize) -> f64 {
        (self.count - ddof as f64).max(0.0)
    }

    /// A formula of the squares, the scale and `numbers`.
    fn of_squares(&self, formula: SharedExpr, numbers: &[f64]) -> Result<Value> {
        let mut args = vec![Arg::from(&self.squares), Arg::from(&self.scale)];
        args.extend(numbers.iter().map(|&number| Arg::from(number)));
        Elementwise::new(self.op, formula, self.squares.kind()).run(&mut args)
    }

    /// The factor that normalizes the deviations of [`x`](Self::x): `1 / sqrt(mean square + eps)`.
    pub(crate) fn inverse(&self, eps: f64) -> Result<Value> {
        self.of_squares(
            expr!(|squares, scale, count, eps| (squares / count + eps * scale * scale).rsqrt()),
            &[self.count, eps],
        )
    }

    /// The variance of the original elements.
    pub(crate) fn variance(&self, ddof: usize) -> Result<Value> {
        self.of_squares(
            expr!(|squares, scale, count| squares / count / scale / scale),
            &[self.degrees_of_freedom(ddof)],
        )
    }

    /// `[2, sets]` in `f64`, with no history: the means of the original elements, and the sums of their squared deviations.
    pub(crate) fn moments(&self) -> Result<Value> {
        let (op, parts) = (self.op, [&self.mean, &self.residual, &self.squares, &self.scale, &self.shift]);
        let [mean, residual, squares, scale, shift] = parts.map(|x| x.detached(Because::TrainingState));
        let means =
            Elementwise::new(op, expr!(|mean, residual, scale, shift| (mean + residual) / scale + shift), Kind::F64)
                .of([&mean, &residual, &scale, &shift])?;
        let squares =
            Elementwise::new(op, expr!(|squares, scale| squares / scale / scale), Kind::F64).of([&squares, &scale])?;
        let row = |x: Value| x.reshape(op, &[1, x.len()]);
        Value::concat(op, &[&row(means)?, &row(squares)?], 0)
    }

    fn root(&self, count: f64) -> Result<Value> {
        self.of_squares(expr!(|squares, scale, count| (squares / count).apply(RootOfSquares) / scale), &[count])
    }
}
