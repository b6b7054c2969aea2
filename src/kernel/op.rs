//! The traits of kernel ops, and how an op enters a formula.
use super::derive::partials;
use super::graph::{Id, Node, Stated};
use super::{Term, Var};

/// A kernel op of one argument. It runs with SIMD and threads, on every device, and has derivatives of any order.
/// ```
/// # use shapewise::prelude::*;
/// struct Softsign;
///
/// impl UnaryOp for Softsign {
///     const NAME: &str = "softsign";
///     fn formula<'g>(&self, x: Var<'g>) -> Var<'g> {
///         x / (x.abs() + 1.0)
///     }
/// }
///
/// let x = Cpu::default().tensor([0.0f32, -3.0]).traced();
/// let y = x.apply(Softsign);
/// assert_eq!(y.array(), [0.0, -0.75]);
/// assert_eq!(y.sum().backward().get(&x).array(), [1.0, 0.0625]);
/// ```
pub trait UnaryOp {
    /// The op's name in error messages.
    const NAME: &str;

    /// The result, `y`.
    fn formula<'g>(&self, x: Var<'g>) -> Var<'g>;

    /// `dy/dx`. By default it is derived from the formula; state it where that would cancel or give NaN.
    fn derivative<'g>(&self, x: Var<'g>, y: Var<'g>) -> Var<'g> {
        let x = y.alias_of(x);
        let [slope] = partials(self.formula(x), [x]);
        slope
    }
}

/// A kernel op of two arguments, which broadcast.
/// ```
/// # use shapewise::prelude::*;
/// struct SquaredGap;
///
/// impl BinaryOp for SquaredGap {
///     const NAME: &str = "squared_gap";
///     fn formula<'g>(&self, a: Var<'g>, b: Var<'g>) -> Var<'g> {
///         (a - b).square()
///     }
/// }
///
/// let a = Cpu::default().tensor([1.0f32, 5.0]);
/// assert_eq!(a.apply_with(2.0, SquaredGap).array(), [1.0, 9.0]);
/// ```
pub trait BinaryOp {
    /// The op's name in error messages.
    const NAME: &str;

    /// The result, `y`.
    fn formula<'g>(&self, a: Var<'g>, b: Var<'g>) -> Var<'g>;

    /// `[dy/da, dy/db]`. By default they are derived from the formula.
    fn derivatives<'g>(&self, a: Var<'g>, b: Var<'g>, y: Var<'g>) -> [Var<'g>; 2] {
        let (a, b) = (y.alias_of(a), y.alias_of(b));
        partials(self.formula(a, b), [a, b])
    }
}

/// A derivative may apply another op, whose derivative may apply another, without end. Ops are borrowed, so they
/// cannot be kept to ask later: expansion stops at this depth, and needing more is an error.
const MAX_NESTED_DERIVATIVES: usize = 8;

impl<'g> Var<'g> {
    /// Applies a kernel op, with the derivative that it states.
    pub fn apply<Op: UnaryOp>(self, op: Op) -> Self {
        op.formula(self).stating(Op::NAME, [Some(self.id), None], &|y| [op.derivative(self, y); 2])
    }

    /// Applies a kernel op of two arguments, with the derivatives that it states.
    pub fn apply_with<Op: BinaryOp>(self, rhs: impl Term<'g>, op: Op) -> Self {
        let rhs = rhs.beside(self);
        op.formula(self, rhs).stating(Op::NAME, [Some(self.id), Some(rhs.id)], &|y| op.derivatives(self, rhs, y))
    }

    /// This value, with the derivatives of `plain`, which is the same number but for rounding.
    pub(crate) fn differentiated_as(self, plain: Self) -> Self {
        self.with_slopes([plain, plain], [self.constant(1), self.constant(0)])
    }

    /// This value, with these derivatives by `args` in place of its own.
    pub(super) fn with_slopes(self, args: [Self; 2], slopes: [Self; 2]) -> Self {
        let mut graph = self.graph.borrow_mut();
        let (args, derivatives) = (args.map(|arg| Some(arg.id)), slopes.map(|slope| slope.id));
        let index = graph.stated.len();
        graph.stated.push(Stated { name: "", value: self.id, args, derivatives });
        self.at(graph.fresh(Node::Stated(index)))
    }

    fn alias_of(self, other: Self) -> Self {
        self.at(self.graph.borrow_mut().fresh(Node::Alias(other.id)))
    }

    fn stating(self, name: &'static str, args: [Option<Id>; 2], derivatives: &dyn Fn(Self) -> [Self; 2]) -> Self {
        let mut graph = self.graph.borrow_mut();
        // Ops that are each other's derivative, as sinh and cosh are, close into a cycle here.
        let is_this_op = |&id: &Id| match graph.nodes[id as usize] {
            Node::Stated(index) => {
                let other = graph.stated[index];
                (other.name, other.value, other.args) == (name, self.id, args)
            }
            _ => false,
        };
        if let Some(&id) = graph.expanding.iter().find(|id| is_this_op(id)) {
            return self.at(id);
        }
        let missing = graph.intern(Node::Missing(name));
        let index = graph.stated.len();
        graph.stated.push(Stated { name, value: self.id, args, derivatives: [missing; 2] });
        let y = self.at(graph.fresh(Node::Stated(index)));
        if graph.expanding.len() < MAX_NESTED_DERIVATIVES {
            graph.expanding.push(y.id);
            drop(graph);
            let stated = derivatives(y).map(|derivative| derivative.id);
            let mut graph = self.graph.borrow_mut();
            graph.expanding.pop();
            graph.stated[index].derivatives = stated;
        }
        y
    }
}
