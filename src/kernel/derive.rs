//! The derivatives of a formula, as more of the same formula.
use super::graph::{Id, Node, Prim};
use super::{Cond, Var, binary, unary};

/// The derivative of `y` by each of `xs`.
pub(super) fn partials<'g, const N: usize>(y: Var<'g>, xs: [Var<'g>; N]) -> [Var<'g>; N] {
    let all = pull_back(y, y.constant(1), &xs);
    std::array::from_fn(|i| all[i])
}

/// `cotangent * dy/dx` for each of `xs`, by one sweep from `y` down.
pub(super) fn pull_back<'g>(y: Var<'g>, cotangent: Var<'g>, xs: &[Var<'g>]) -> Vec<Var<'g>> {
    let first = xs.iter().map(|x| x.id).min().unwrap_or(Id::MAX);
    let index = |id: Id| id.checked_sub(first).map(|index| index as usize);
    let mut sums: Vec<Option<Var>> = vec![None; index(y.id).map_or(0, |last| last + 1)];
    if let Some(last) = sums.last_mut() {
        *last = Some(cotangent);
    }
    for at in (0..sums.len()).rev() {
        let Some(sum) = sums[at] else { continue };
        for (arg, share) in shares(y.at(first + at as Id), sum).into_iter().flatten() {
            if let Some(slot) = index(arg) {
                sums[slot] = Some(sums[slot].map_or(share, |earlier| earlier + share));
            }
        }
    }
    let sum_of = |x: &Var| *sums.get(index(x.id)?)?;
    xs.iter().map(|x| sum_of(x).unwrap_or_else(|| y.constant(0))).collect()
}

impl<'g> Var<'g> {
    /// The derivative of this value along a direction, given each `(x, dx)`. It reads no `dx` whose slope is 0.
    pub(crate) fn tangent(self, direction: impl Iterator<Item = (Self, Self)>) -> Self {
        let terms = direction.map(|(x, dx)| pull_back(self, dx, &[x])[0]);
        terms.filter(|term| term.as_constant() != Some(0.0)).reduce(|a, b| a + b).unwrap_or_else(|| self.constant(0))
    }
}

/// What each argument of `y` receives of the cotangent `g`.
fn shares<'g>(y: Var<'g>, g: Var<'g>) -> [Option<(Id, Var<'g>)>; 2] {
    let share = |arg: Id, slope: Var<'g>| Some((arg, chain(g, slope)?));
    match y.node() {
        Node::Input(_) | Node::Constant(_) | Node::Missing(_) => [None, None],
        Node::Alias(of) => [Some((of, g)), None],
        Node::Stated(index) => {
            let stated = y.graph.borrow().stated[index];
            [0, 1].map(|i| share(stated.args[i]?, y.at(stated.derivatives[i])))
        }
        Node::Apply(Prim::Choose, [mask, yes, no]) => {
            let mask = Cond(y.at(mask));
            [Some((yes, mask.choose(g, 0))), Some((no, mask.choose(0, g)))]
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

/// `g * slope`, or nothing if the slope is 0. Where a slope is 0 by choice, an infinite `g` must not make it NaN.
fn chain<'g>(g: Var<'g>, slope: Var<'g>) -> Option<Var<'g>> {
    let is = |id: Id, value: f64| g.at(id).as_constant() == Some(value);
    Some(match slope.node() {
        _ if is(slope.id, 0.0) => return None,
        _ if is(slope.id, 1.0) => g,
        _ if is(slope.id, -1.0) => -g,
        _ if is(g.id, 1.0) => slope,
        Node::Apply(Prim::Div, [one, divisor, _]) if is(one, 1.0) => g / g.at(divisor),
        Node::Apply(Prim::Choose, [mask, yes, no]) if is(yes, 0.0) || is(no, 0.0) => {
            let [yes, no] = [yes, no].map(|side| chain(g, g.at(side)).unwrap_or_else(|| g.constant(0)));
            Cond(g.at(mask)).choose(yes, no)
        }
        _ => g * slope,
    })
}
