//! Second derivatives through the kink that `abs`, `hypot`, `norm` and `std` have at 0.
//!
//! Each is a length `y = |x|`, whose derivative at 0 is taken to be 0. A function such as `y^2` is smooth there all
//! the same, and that rule alone would give it a Hessian of 0. But a pass that differentiates a gradient does so
//! along some direction `v`, and along it the kink has exact one-sided derivatives: `y` grows at the rate `|v|`, and
//! its gradient is `v / |v|`. They are used where the gradient `g` that arrived at `y` was 0, as it is wherever the
//! whole function is smooth.
//!
//! The second pass learns `v` in the graph of the gradient, and needs it again at the older node of `y`. So it leaves
//! `v` and `|v|` as the pending gradients of two nodes that are older still, where the node of `y` finds them.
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

    /// `y`, which is this length of `x` and has no other use, with second derivatives that see through its kink.
    pub(crate) fn marked(self, op: &'static str, x: &Value, y: Value) -> Result<Value> {
        if x.is_traced() { self.with_direction(op, x, &y).map(|[y, _]| y) } else { Ok(y) }
    }

    /// The marked `y`, and the copy of `x` at which a pass leaves the direction.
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

    /// `g` times the gradient of this length at `v`, where the length is `rate`.
    fn slope_along(self, op: &'static str, g: &Value, v: &Value, rate: &Value) -> Result<Value> {
        // Several gradients of one result may have left directions that disagree, and `g` is the sum for all of them.
        let doubt = expr!(|g, own, rate, rounding| {
            (g.not_equal(0) & (own - rate).abs().greater(rate * rounding)).choose(f64::NAN, 1)
        });
        let (own, rounding) = (self.of(op, &v.detached(Because::Discrete))?, 8.0 * v.kind().epsilon());
        let args = &mut [g.into(), (&own).into(), rate.into(), rounding.into()];
        let doubt = Elementwise::new(op, doubt, Kind::F64).run(args)?.detached(Because::Discrete);
        let slope = expr!(|g, v, rate, doubt, divisor| rate.equal(0).choose(0, g * (v / (rate * divisor)) * doubt));
        let deviations = self.deviations(op, v)?;
        let args = &mut [g.into(), (&deviations).into(), rate.into(), (&doubt).into(), self.divisor.into()];
        Elementwise::new(op, slope, Kind::F64).run(args)?.cast(op, v.kind())
    }

    /// The rule of [`Marker::Kink`].
    fn at_kink(self, pass: &mut Backward, g: Value) -> Result<()> {
        let left = match pass.pending_gradient(1)? {
            Some(v) => pass.pending_gradient(0)?.map(|rate| (v, rate)),
            None => None,
        };
        if left.is_none() && !(pass.options.traced && g.is_traced()) {
            return pass.give_masked(0, g);
        }
        let (op, y, x) = (pass.name, pass.operand(0), pass.operand(2));
        let is_kink = Elementwise::mask(op, expr!(|y| y.equal(0).0), y.kind()).of([&y])?;
        let (v, rate) = match left {
            Some((v, rate)) => {
                let (v, rate) = (only_where(op, &is_kink, &v)?, only_where(op, &is_kink, &rate)?);
                let mut share = self.slope_along(op, &g, &v, &rate)?;
                if pass.options.traced {
                    // A third derivative would need a direction for each pair of its three.
                    let is_curved = expr!(|g, rate| (g.not_equal(0) & rate.not_equal(0)).0);
                    let is_curved = Elementwise::mask(op, is_curved, Kind::F64).of([&g, &rate])?;
                    share = apply_in(op, Marker::Unknown { only_where_flat: false }, [&share, &x, &is_curved])?;
                }
                pass.give(2, share)?;
                (v, rate)
            }
            None => (pass.operand(1), y),
        };
        if pass.options.traced && g.is_traced() {
            let is_flat = expr!(|is_kink, g, rate| (Cond(is_kink) & g.equal(0) & rate.equal(0)).0);
            let is_flat = Elementwise::mask(op, is_flat, Kind::F64).of([&is_kink, &g, &rate])?;
            if may_hold(op, &is_flat)? {
                let turn = [&zeros_like(op, &x)?, &g, &v, &rate, &x, &is_flat];
                pass.give(2, apply_in(op, Marker::Turn(self), turn)?)?;
            }
        }
        pass.give_masked(0, g)
    }

    /// The rule of [`Marker::Turn`], whose gradient is the direction of this pass.
    fn turn(self, pass: &mut Backward, direction: &Value) -> Result<()> {
        let op = pass.name;
        let v = only_where(op, &pass.operand(5), direction)?;
        let rate = self.of(op, &v)?;
        if pass.wants(2) {
            let [marked, v] = self.with_direction(op, &v, &rate)?;
            return [(1, marked), (2, v), (3, rate)]
                .into_iter()
                .try_for_each(|(i, share)| give_summed(pass, i, &share));
        }
        // This is `jvp`, which differentiates by `g` alone. It is a first derivative, and so is 0.
        if pass.options.traced {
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

/// An op whose result is its first operand. The others serve its gradient rule.
#[derive(Clone, Copy, Debug)]
enum Marker {
    /// On `x`, with `y`. Its gradient at a kink is a direction, which goes no further.
    Direction,
    /// On `y`, with the [`Direction`](Self::Direction) and `x`.
    Kink(Length),
    /// On zeros that join the gradient of `x`. Then come `g`, the two nodes at which to leave a direction and its
    /// length, `x`, and the mask of the kinks where `g` is 0.
    Turn(Length),
    /// On any value, with `x` and a mask. Within the mask its derivative by `x` cannot be had, and is NaN.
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
            Self::Turn(_) => Saves::NOTHING.operand(4).operand(5),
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
            Self::Turn(length) => length.turn(pass, &gradient),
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
            Self::Turn(length) => Self::Turn(shifted(length)),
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

/// False if `mask` is known to be false everywhere, which spares the next pass all of this work.
fn may_hold(op: &'static str, mask: &Value) -> Result<bool> {
    Ok(mask.is_placeholder() || !mask.is_known_within(op, 0.0..=0.0)?)
}
