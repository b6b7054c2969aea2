//! Symbolic reverse-mode differentiation, which adds the nodes of a derivative to the graph of its formula.
use super::graph::{Id, Node, Prim};
use super::{Cond, Var, binary, unary};

/// The derivative of `y` by each of `xs`.
pub(super) fn partials<'g, const N: usize>(y: Var<'g>, xs: [Var<'g>; N]) -> [Var<'g>; N] {
    let all = vjp(y, y.constant(1), &xs);
    std::array::from_fn(|i| all[i])
}

/// The vector-Jacobian product: `cotangent * dy/dx` for each of `xs`, by one sweep from `y` down.
pub(super) fn vjp<'g>(y: Var<'g>, cotangent: Var<'g>, xs: &[Var<'g>]) -> Vec<Var<'g>> {
    sweep(y, cotangent, xs, shares_at_kinks)
}

type Shares<'g> = [Option<(Id, Cotangent<'g>)>; 2];

fn sweep<'g>(
    y: Var<'g>,
    cotangent: Var<'g>,
    xs: &[Var<'g>],
    shares: fn(Var<'g>, Cotangent<'g>) -> Shares<'g>,
) -> Vec<Var<'g>> {
    let first = xs.iter().map(|x| x.id).min().unwrap_or(Id::MAX);
    let index = |id: Id| id.checked_sub(first).map(|index| index as usize);
    let mut sums: Vec<Option<Cotangent>> = vec![None; index(y.id).map_or(0, |last| last + 1)];
    if let Some(last) = sums.last_mut() {
        *last = Some(Cotangent { value: cotangent, mask: None });
    }
    for at in (0..sums.len()).rev() {
        let Some(sum) = sums[at] else { continue };
        for (arg, share) in shares(y.at(first + at as Id), sum).into_iter().flatten() {
            if let Some(index_of_arg) = index(arg) {
                sums[index_of_arg] = Some(sums[index_of_arg].map_or(share, |earlier| earlier.plus(share)));
            }
        }
    }
    let sum_of = |x: &Var| *sums.get(index(x.id)?)?;
    xs.iter().map(|x| sum_of(x).map_or_else(|| y.constant(0), Cotangent::masked)).collect()
}

impl<'g> Var<'g> {
    /// The derivative of this value along a direction, given each `(x, dx)`. It reads no `dx` whose slope is 0.
    pub(crate) fn tangent(self, direction: impl Iterator<Item = (Self, Self)>) -> Self {
        let terms = direction.map(|(x, dx)| vjp(self, dx, &[x])[0]);
        terms.filter(|term| term.as_constant() != Some(0.0)).reduce(|a, b| a + b).unwrap_or_else(|| self.constant(0))
    }
}

/// [`shares`], with the second derivative that the rule for the kink of `abs` or `hypot` would hide. Where `y` and `g`
/// are both 0, as in `abs(x)^2`, the share of `x` is `g x / y`, and `g / y` tends to `dg/dy`.
fn shares_at_kinks<'g>(y: Var<'g>, g: Cotangent<'g>) -> Shares<'g> {
    let plain = shares(y, g);
    if !matches!(y.node(), Node::Apply(Prim::Abs | Prim::Hypot, _)) {
        return plain;
    }
    let curvature = sweep(g.value, y.constant(1), &[y], shares)[0];
    if curvature.as_constant() == Some(0.0) {
        return plain;
    }
    let hidden = (y.equal(0) & g.value.equal(0)).choose(curvature, 0);
    plain.map(|share| {
        let (arg, share) = share?;
        let value = share.value.with_slopes([share.value, y.at(arg)], [y.constant(1), hidden]);
        Some((arg, Cotangent { value, ..share }))
    })
}

/// The gradient of each argument of `y`, given the gradient `g` of `y`.
fn shares<'g>(y: Var<'g>, g: Cotangent<'g>) -> Shares<'g> {
    let share = |arg: Id, slope: Var<'g>| Some((arg, g.times(slope)?));
    match y.node() {
        Node::Input(_) | Node::Constant(_) | Node::Missing(_) => [None, None],
        Node::Alias(of) => [Some((of, g)), None],
        Node::Stated(index) => {
            let stated = y.graph.borrow().stated[index];
            [0, 1].map(|i| share(stated.args[i]?, y.at(stated.derivatives[i])))
        }
        Node::Apply(Prim::Choose, [condition, yes, no]) => {
            [(yes, true), (no, false)].map(|(side, holds)| Some((side, g.only_where(Mask { condition, holds }))))
        }
        Node::Apply(prim, [a, b, _]) => {
            if let Some(slope) = unary::derivative_of(prim, y.at(a), y) {
                [share(a, slope), None]
            } else if let Some([by_a, by_b]) = binary::derivatives_of(prim, y.at(a), y.at(b), y) {
                [share(a, by_a), share(b, by_b)]
            } else {
                [None, None]
            }
        }
    }
}

/// The positions where a condition holds, or those where it does not.
#[derive(Clone, Copy, PartialEq)]
struct Mask {
    condition: Id,
    holds: bool,
}

/// `value` within `mask`, and 0 elsewhere. The mask is applied last, after every slope: a side that `choose` did not
/// take may have an infinite or NaN slope, and 0 times that would be NaN.
#[derive(Clone, Copy)]
struct Cotangent<'g> {
    value: Var<'g>,
    mask: Option<Mask>,
}

impl<'g> Cotangent<'g> {
    fn within(value: Var<'g>, condition: Cond<'g>) -> Self {
        Self { value, mask: Some(Mask { condition: condition.0.id, holds: true }) }
    }

    fn condition(self, mask: Mask) -> Cond<'g> {
        let condition = Cond(self.value.at(mask.condition));
        if mask.holds { condition } else { !condition }
    }

    /// `value` within the mask, and `elsewhere` outside it.
    fn or(self, elsewhere: Var<'g>) -> Var<'g> {
        let Some(Mask { condition, holds }) = self.mask else { return self.value };
        let (yes, no) = if holds { (self.value, elsewhere) } else { (elsewhere, self.value) };
        Cond(self.value.at(condition)).choose(yes, no)
    }

    fn masked(self) -> Var<'g> {
        if self.mask.is_some() { self.or(self.value.constant(0)) } else { self.value }
    }

    fn only_where(self, mask: Mask) -> Self {
        match self.mask {
            Some(own) if own != mask => Self::within(self.value, self.condition(own) & self.condition(mask)),
            _ => Self { mask: Some(mask), ..self },
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self.mask, other.mask) {
            (a, b) if a == b => Self { value: self.value + other.value, ..self },
            (Some(a), Some(b)) if a.condition == b.condition => Self { value: self.or(other.value), mask: None },
            (Some(a), Some(b)) => Self::within(self.masked() + other.masked(), self.condition(a) | self.condition(b)),
            _ => Self { value: self.masked() + other.masked(), mask: None },
        }
    }

    /// The chain rule. It gives nothing if the slope is 0, and if the slope is a `choose` with a side of 0, its
    /// condition joins the mask.
    fn times(self, slope: Var<'g>) -> Option<Self> {
        let (g, is) = (self.value, |id: Id, value: f64| slope.at(id).as_constant() == Some(value));
        let value = match slope.node() {
            _ if is(slope.id, 0.0) => return None,
            _ if is(slope.id, 1.0) => g,
            _ if is(slope.id, -1.0) => -g,
            Node::Apply(Prim::Choose, [condition, yes, no]) if is(yes, 0.0) || is(no, 0.0) => {
                let holds = is(no, 0.0);
                return self.only_where(Mask { condition, holds }).times(slope.at(if holds { yes } else { no }));
            }
            _ if is(g.id, 1.0) => slope,
            Node::Apply(Prim::Div, [one, divisor, _]) if is(one, 1.0) => g / g.at(divisor),
            _ => g * slope,
        };
        Some(Self { value, ..self })
    }
}
