//! The nodes of a formula. Equal nodes are one node, so a value used many times is computed once.
use foldhash::fast::FixedState;
use std::collections::HashMap;

pub(super) type Id = u32;

macro_rules! primitives {
    ($($Name:ident)*) => {
        /// The elementwise operations that every device implements. A comparison gives 1 or 0, `Choose` tests its first
        /// argument against 0, and the three `Bit` operations are for integers only.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Prim {
            $($Name),*
        }

        impl Prim {
            pub(crate) const ALL: [Self; [$(Self::$Name),*].len()] = [$(Self::$Name),*];
        }
    };
}
primitives! {
    Neg Abs Sqrt Floor Ceil Round Exp Expm1 Ln Ln1p Sin Cos Tanh Sigmoid Erf NormalCdf Gelu Exp2 Log2 Log10 Erfc
    Add Sub Mul Div Pow Rem FloorDiv Atan2 Hypot BitAnd BitOr BitXor Maximum Minimum Equal NotEqual Less LessEqual
    Choose
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Input(usize),
    /// The bits of an `f64`.
    Constant(u64),
    /// A primitive of fewer than three arguments repeats its last one.
    Apply(Prim, [Id; 3]),
    /// A distinct node with the value of another, so that a derivative can be taken by it alone.
    Alias(Id),
    /// An index into `Graph::stated`.
    Stated(usize),
    /// A derivative of the named op that was not expanded. Running a formula that needs it is an error.
    Missing(&'static str),
}

/// The result of a kernel op, with the op's custom derivatives, which override those derived from its formula.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stated {
    pub(super) name: &'static str,
    pub(super) value: Id,
    pub(super) args: [Option<Id>; 2],
    pub(super) derivatives: [Id; 2],
}

/// A node's arguments always come before it.
#[derive(Clone, Debug, Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) stated: Vec<Stated>,
    /// The `Stated` nodes whose derivatives are being built, outermost first.
    pub(super) expanding: Vec<Id>,
    /// `fuse` builds a graph on every call, and the default hasher would be most of that cost.
    known: HashMap<Node, Id, FixedState>,
}

impl Graph {
    pub(super) fn intern(&mut self, node: Node) -> Id {
        *self.known.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as Id - 1
        })
    }

    /// Adds a node that is distinct from any equal one.
    pub(super) fn fresh(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() as Id - 1
    }

    /// The nodes whose values this one reads.
    pub(super) fn operands(&self, id: Id) -> Option<[Id; 3]> {
        match self.nodes[id as usize] {
            Node::Apply(_, args) => Some(args),
            Node::Alias(of) => Some([of; 3]),
            Node::Stated(index) => Some([self.stated[index].value; 3]),
            Node::Input(_) | Node::Constant(_) | Node::Missing(_) => None,
        }
    }
}
