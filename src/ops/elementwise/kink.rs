//! Second derivatives through the kink that `abs`, `hypot`, `norm` and `std` have at 0.
//!
//! Each is a length `y = |x|`, whose derivative at 0 is taken to be 0. A function such as `y^2` is still smooth there,
//! but that rule alone would give it a Hessian of 0. A second backward pass differentiates the gradient along some
//! direction `v`, and along `v` the kink has exact one-sided derivatives: `y` grows at the rate `|v|`, and its gradient
//! is `v / |v|`. We use these where the gradient `g` of `y` was 0, as it is wherever the whole function is smooth.
//!
//! The second pass first meets `v` at a [`Marker::Probe`] in the gradient's graph, and needs it later, at the node of
//! `y`. So the probe sends `v` and `|v|` as gradients to two operands of that node, which reads them while they are
//! pending.
use crate::autodiff::{Arg, Backward, Batch, Because, Call, Elementwise, Form, Op, Saves, Spec, Value, apply_in};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, UnaryOp, Var, expr};
use crate::ops::reduce::reduction::{Center, Reduction};
use crate::ops::vjp::give_summed;
use crate::shape::dims::{AxisSet, Dims};

/// `sqrt(sum((x - center)^2) / divisor)` over `axes`, which stay with size 1. With no axes it is `abs`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Length {
    pub(crate) axes: AxisSet,
    pub(crate) center: Center,
    pub(crate) divisor: f64,
}

impl Length {
    pub(crate) fn euclidean(axes: AxisSet) -> Self {
        Self { axes, center: Center::Zero, divisor: 1.0 }
    }

    /// Wraps `y`, which is this length of `x`, so that second derivatives are right at 0. Nothing else may use `y`.
    pub(crate) fn marked(self, op: &'static str, x: &Value, y: Value) -> Result<Value> {
        if x.is_traced() { self.with_direction(op, x, &y).map(|[y, _]| y) } else { Ok(y) }
    }

    /// Returns the marked `y`, and the alias of `x` whose pending gradient will hold the direction.
    fn with_direction(self, op: &'static str, x: &Value, y: &Value) -> Result<[Value; 2]> {
        let direction = apply_in(op, Marker::Direction, [x, &y.detached(Because::Reattached)])?;
        Ok([apply_in(op, Marker::Kink(self), [y, &direction, x])?, direction])
    }

    fn deviations(self, op: &'static str, x: &Value) -> Result<Value> {
        if self.center == Center::Zero {
            return Ok(x.clone());
        }
        let all = Reduction { op, x, axes: self.axes };
        let mean = all.divided(all.sum_as(Kind::F64)?, all.count(), Kind::F64)?;
        Elementwise::new(op, expr!(|x, mean| x - mean), Kind::F64).of([x, &mean])
    }

    /// This length of `x`, in `f64` and not marked.
    fn of(self, op: &'static str, x: &Value) -> Result<Value> {
        let squares = Elementwise::new(op, expr!(|x| x.square()), Kind::F64);
        let squares = squares.summed(&[(&self.deviations(op, x)?).into()], self.axes)?;
        let root = expr!(|squares, divisor| (squares / divisor).apply(RootOfSquares));
        Elementwise::new(op, root, Kind::F64).run(&mut [(&squares).into(), self.divisor.into()])
    }

    /// Returns `g` times the gradient of this length at `v`. `rate` is the length of `v`.
    fn slope_along(self, op: &'static str, g: &Value, v: &Value, rate: &Value) -> Result<Value> {
        // `v` and `rate` may be sums over several gradients of `y`. If their directions disagree, the result is NaN.
        let poison = expr!(|g, own, rate, rounding| {
            (g.not_equal(0) & (own - rate).abs().greater(rate * rounding)).choose(f64::NAN, 1)
        });
        let (own, rounding) = (self.of(op, &v.detached(Because::Discrete))?, 8.0 * v.kind().epsilon());
        let args = &mut [g.into(), (&own).into(), rate.into(), rounding.into()];
        let poison = Elementwise::new(op, poison, Kind::F64).run(args)?.detached(Because::Discrete);
        let slope = expr!(|g, v, rate, poison, divisor| rate.equal(0).choose(0, g * (v / (rate * divisor)) * poison));
        let deviations = self.deviations(op, v)?;
        let args = &mut [g.into(), (&deviations).into(), rate.into(), (&poison).into(), self.divisor.into()];
        Elementwise::new(op, slope, Kind::F64).run(args)?.cast(op, v.kind())
    }

    /// The backward rule of [`Marker::Kink`].
    fn at_kink(self, pass: &mut Backward, g: Value) -> Result<()> {
        let pending = match pass.pending_gradient(1)? {
            Some(v) => pass.pending_gradient(0)?.map(|rate| (v, rate)),
            None => None,
        };
        if pending.is_none() && !(pass.options.create_graph && g.is_traced()) {
            return pass.give_masked(0, g);
        }
        let (op, y, x) = (pass.name, pass.operand(0), pass.operand(2));
        let is_kink = Elementwise::mask(op, expr!(|y| y.equal(0).0), y.kind()).of([&y])?;
        let (v, rate) = match pending {
            Some((v, rate)) => {
                let (v, rate) = (only_where(op, &is_kink, &v)?, only_where(op, &is_kink, &rate)?);
                let mut grad_input = self.slope_along(op, &g, &v, &rate)?;
                if pass.options.create_graph {
                    // A third derivative would need a direction for each pair of its three passes, so it is marked as
                    // unknown.
                    let is_curved = expr!(|g, rate| (g.not_equal(0) & rate.not_equal(0)).0);
                    let is_curved = Elementwise::mask(op, is_curved, Kind::F64).of([&g, &rate])?;
                    grad_input =
                        apply_in(op, Marker::Unknown { only_where_flat: false }, [&grad_input, &x, &is_curved])?;
                }
                pass.give(2, grad_input)?;
                (v, rate)
            }
            None => (pass.operand(1), y),
        };
        if pass.options.create_graph && g.is_traced() {
            let is_flat = expr!(|is_kink, g, rate| (Cond(is_kink) & g.equal(0) & rate.equal(0)).0);
            let is_flat = Elementwise::mask(op, is_flat, Kind::F64).of([&is_kink, &g, &rate])?;
            if may_hold(op, &is_flat)? {
                let probe = [&zeros_like(op, &x)?, &g, &v, &rate, &x, &is_flat];
                pass.give(2, apply_in(op, Marker::Probe(self), probe)?)?;
            }
        }
        pass.give_masked(0, g)
    }

    /// The backward rule of [`Marker::Probe`]. The gradient that arrives there is the direction of this pass.
    fn probe(self, pass: &mut Backward, direction: &Value) -> Result<()> {
        let op = pass.name;
        let v = only_where(op, &pass.operand(5), direction)?;
        let rate = self.of(op, &v)?;
        if pass.wants(2) {
            let [marked, v] = self.with_direction(op, &v, &rate)?;
            return [(1, marked), (2, v), (3, rate)].into_iter().try_for_each(|(i, grad)| give_summed(pass, i, &grad));
        }
        // Only `jvp` gets here, since it differentiates by `g` alone. That is a first derivative, which is 0 at a kink.
        if pass.options.create_graph {
            let moves = Elementwise::mask(op, expr!(|rate| rate.not_equal(0).0), Kind::F64).of([&rate])?;
            let operands = [&zeros_like(op, &rate)?, &pass.operand(4), &moves];
            give_summed(pass, 1, &apply_in(op, Marker::Unknown { only_where_flat: true }, operands)?)?;
        }
        Ok(())
    }
}

/// A square root whose derivative at 0 is 0, as that of a norm is taken to be.
pub(crate) struct RootOfSquares;

impl UnaryOp for RootOfSquares {
    const NAME: &str = "norm";
    fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
        x.sqrt()
    }
    fn derivative<'g>(&self, x: Var<'g>, _: Var<'g>) -> Var<'g> {
        x.equal(0).choose(0, 0.5 / x.equal(0).choose(1, x).sqrt())
    }
}

pub(super) fn abs(x: &Value) -> Result<Value> {
    let y = Elementwise::new("abs", expr!(|x| x.abs()), x.kind()).of([x])?;
    Length::euclidean(AxisSet::default()).marked("abs", x, y)
}

/// `hypot(a, b)`, in `kind`.
pub(crate) fn hypot(op: &'static str, a: &Value, b: Arg, kind: Kind) -> Result<Value> {
    let y = Elementwise::new(op, expr!(|a, b| a.hypot(b)), kind).run(&mut [a.into(), b.shared()])?;
    match b.value() {
        // With a constant side, there is a kink only if that is 0, and then this is `abs`.
        None if a.is_traced() => Length::euclidean(AxisSet::default()).marked(op, a, y),
        Some(b) if y.is_traced() => {
            let (dims, row) = (y.dims(), [1, y.len()]);
            let [a, b] = [a, b].map(|side| side.cast(op, kind)?.broadcast_to(op, dims)?.reshape(op, &row));
            let sides = Value::concat(op, &[&a?, &b?], 0)?;
            Length::euclidean(AxisSet::one(0)).marked(op, &sides, y.reshape(op, &row)?)?.reshape(op, dims)
        }
        _ => Ok(y),
    }
}

/// An identity op: its result is its first operand. Only its backward rule reads the other operands.
#[derive(Clone, Copy, Debug)]
enum Marker {
    /// Operands: `x` and `y`. Where `y` is 0, its gradient is a direction, and is not passed on to `x`.
    Direction,
    /// Operands: `y`, the [`Direction`](Self::Direction) and `x`.
    Kink(Length),
    /// Operands: zeros that are added to the gradient of `x`; `g`; the two nodes that receive the direction and its
    /// length; `x`; and the mask of the kinks where `g` is 0.
    Probe(Length),
    /// Operands: any value, `x` and a mask. Within the mask the derivative by `x` is unknown, and comes out as NaN.
    Unknown { only_where_flat: bool },
}

impl Op for Marker {
    fn name(&self) -> &'static str {
        "kink"
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
        Ok([call.operand(0).spec()])
    }

    fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
        Ok(Some([call.array(0).clone()]))
    }

    fn saves(&self, _: &Call) -> Saves {
        match self {
            Self::Direction => Saves::NOTHING.operand(1),
            Self::Kink(_) => Saves::ALL_OPERANDS,
            Self::Probe(_) => Saves::NOTHING.operand(4).operand(5),
            Self::Unknown { .. } => Saves::NOTHING.operand(2),
        }
    }

    fn vjp(&self, pass: &mut Backward, [gradient]: [Value; 1]) -> Result<()> {
        let op = pass.name;
        match *self {
            Self::Direction => {
                let elsewhere = Elementwise::new(op, expr!(|g, y| y.equal(0).choose(0, g)), Kind::F64);
                give_summed(pass, 0, &elsewhere.of([&gradient, &pass.operand(1)])?)
            }
            Self::Kink(length) => length.at_kink(pass, gradient),
            Self::Probe(length) => length.probe(pass, &gradient),
            Self::Unknown { only_where_flat } => {
                if pass.wants(1) {
                    let unknown = match only_where_flat {
                        true => expr!(|mask, g| (Cond(mask) & g.equal(0)).choose(g * f64::NAN, 0)),
                        false => expr!(|mask, g| Cond(mask).choose(g * f64::NAN, 0)),
                    };
                    let Spec { dims, kind } = pass.gradient_spec(1);
                    let unknown = Elementwise::new(op, unknown, kind).of([&pass.operand(2), &gradient])?;
                    pass.give(1, unknown.broadcast_to(op, &dims)?)?;
                }
                pass.give(0, gradient)
            }
        }
    }

    fn batch(&self, batch: &Batch) -> Result<Option<[Value; 1]>> {
        let shifted = |length: Length| Length { axes: batch.axes(length.axes), ..length };
        batch.run_leading(match *self {
            Self::Kink(length) => Self::Kink(shifted(length)),
            Self::Probe(length) => Self::Probe(shifted(length)),
            other => other,
        })
    }

    fn form(&self, _: &Call) -> Form {
        Form::Alias(0)
    }
}

fn only_where(op: &'static str, mask: &Value, x: &Value) -> Result<Value> {
    Elementwise::new(op, expr!(|mask, x| Cond(mask).choose(x, 0)), x.kind()).of([mask, x])
}

fn zeros_like(op: &'static str, x: &Value) -> Result<Value> {
    Ok(x.full_of(op, &Dims::default(), 0)?.stretched(op, x.dims()))
}

/// Whether `mask` may be true anywhere. If not, no probe is added, and the next pass has no extra work.
fn may_hold(op: &'static str, mask: &Value) -> Result<bool> {
    Ok(mask.is_placeholder() || !mask.is_known_within(op, 0.0..=0.0)?)
}
