//! A finished formula: ready to run, and able to give its gradient as another.
use super::derive::vjp;
use super::graph::{Graph, Id, Node};
use super::{Cond, Instruction, Program, Var};
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

#[derive(Debug)]
pub struct Expr {
    graph: Graph,
    outputs: Vec<Id>,
    pub(crate) program: Program,
    gradients: OnceLock<Box<KnownGradient>>,
    masked: OnceLock<Box<Expr>>,
}

/// A list that only grows, so that reading it takes no lock.
#[derive(Debug)]
struct KnownGradient {
    wanted: u64,
    expr: Arc<Expr>,
    next: OnceLock<Box<KnownGradient>>,
}

impl Expr {
    /// A formula of `inputs` inputs, at least one.
    pub(crate) fn new(inputs: usize, formula: impl for<'g> FnOnce(&[Var<'g>]) -> Var<'g>) -> Self {
        let graph = RefCell::new(Graph::default());
        let output = formula(&input_vars(&graph, inputs)).id;
        Self::finish(graph.into_inner(), inputs, vec![output])
    }

    /// It takes a pointer, so that the hundreds of built-in formulas do not each compile a copy of [`new`](Self::new).
    #[inline(never)]
    pub(crate) fn of<const N: usize>(formula: for<'g> fn([Var<'g>; N]) -> Var<'g>) -> Self {
        Self::new(N, |vars| formula(std::array::from_fn(|i| vars[i])))
    }

    /// A formula of several outputs. It has no gradient.
    pub(crate) fn with_outputs(inputs: usize, formula: impl for<'g> FnOnce(&[Var<'g>]) -> Vec<Var<'g>>) -> Self {
        let graph = RefCell::new(Graph::default());
        let outputs = formula(&input_vars(&graph, inputs)).iter().map(|output| output.id).collect();
        Self::finish(graph.into_inner(), inputs, outputs)
    }

    fn finish(graph: Graph, inputs: usize, outputs: Vec<Id>) -> Self {
        let program = Program::new(&graph, inputs, &outputs);
        Self { program, graph, outputs, gradients: OnceLock::new(), masked: OnceLock::new() }
    }

    /// The formula that takes this one's inputs and then a cotangent, and gives the gradient of each input whose
    /// bit is set in `wanted`. This formula must have one output.
    pub(crate) fn gradient(&self, wanted: u64) -> &Arc<Expr> {
        let mut link = &self.gradients;
        loop {
            let known = link.get_or_init(|| {
                Box::new(KnownGradient { wanted, expr: Arc::new(self.derive(wanted)), next: OnceLock::new() })
            });
            if known.wanted == wanted {
                return &known.expr;
            }
            link = &known.next;
        }
    }

    /// The formula that takes this one's inputs and then a mask, and is 0 outside the mask.
    pub(crate) fn masked(&self) -> &Self {
        self.masked.get_or_init(|| {
            let (inputs, graph) = (self.program.inputs, RefCell::new(self.graph.clone()));
            let output = Cond(input_vars(&graph, inputs + 1)[inputs]).choose(Var::new(&graph, self.outputs[0]), 0).id;
            Box::new(Self::finish(graph.into_inner(), inputs + 1, vec![output]))
        })
    }

    /// Copies this formula into the graph of `beside`, with `inputs` as its inputs. Custom derivatives are dropped.
    pub(crate) fn inlined<'g>(&self, beside: Var<'g>, inputs: impl IntoIterator<Item = Var<'g>>) -> Var<'g> {
        let program = &self.program;
        let mut registers: Vec<_> =
            inputs.into_iter().chain(program.constants.iter().map(|&x| beside.constant(x))).collect();
        registers.resize(program.first_temporary() + program.temporaries, beside);
        for Instruction { prim, args, result, .. } in &program.instructions {
            registers[*result] = beside.intern(Node::Apply(*prim, args.map(|arg| registers[arg].id)));
        }
        registers[program.outputs[0]]
    }

    fn derive(&self, wanted: u64) -> Self {
        let inputs = self.program.inputs;
        let graph = RefCell::new(self.graph.clone());
        let vars = input_vars(&graph, inputs + 1);
        let xs: Vec<_> = (0..inputs).filter(|i| wanted >> i & 1 == 1).map(|i| vars[i]).collect();
        let gradients = vjp(Var::new(&graph, self.outputs[0]), vars[inputs], &xs);
        let outputs = gradients.iter().map(|gradient| gradient.id).collect();
        Self::finish(graph.into_inner(), inputs + 1, outputs)
    }
}

fn input_vars(graph: &RefCell<Graph>, count: usize) -> Vec<Var<'_>> {
    (0..count).map(|input| Var::new(graph, graph.borrow_mut().intern(Node::Input(input)))).collect()
}

/// A built-in op's formula, built once, or a user's, built per call.
#[derive(Clone)]
pub enum SharedExpr {
    Static(&'static Expr),
    Counted(Arc<Expr>),
}

impl From<Expr> for SharedExpr {
    fn from(expr: Expr) -> Self {
        Self::Counted(Arc::new(expr))
    }
}

impl Deref for SharedExpr {
    type Target = Expr;
    #[inline]
    fn deref(&self) -> &Expr {
        match self {
            Self::Static(expr) => expr,
            Self::Counted(expr) => expr,
        }
    }
}

/// A formula that is built on first use and kept: `expr!(|a, b| a * b)`.
macro_rules! expr {
    (|$($input:ident),+| $formula:expr) => {{
        use $crate::kernel::{Expr, SharedExpr};
        static EXPR: std::sync::LazyLock<Expr> = std::sync::LazyLock::new(|| Expr::of(|[$($input),+]| $formula));
        SharedExpr::Static(&EXPR)
    }};
}
pub(crate) use expr;
