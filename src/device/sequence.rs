//! Many small ops as one call, for a device on which launching each would cost more than its work.
use super::{Array, Backend, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::SharedExpr;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;

/// A list of small values, each computed from earlier ones. None is empty.
pub struct Sequence {
    /// `f32` or `f64`, for every value.
    pub(crate) kind: Kind,
    pub(crate) values: Vec<(Dims, SmallOp)>,
    pub(crate) outputs: Vec<SmallView>,
    pub(crate) repeat: Option<Repeat>,
}

/// Makes a sequence the body of a loop.
#[derive(Clone, Copy)]
pub(crate) struct Repeat {
    /// At least 1.
    pub(crate) steps: usize,
    /// Whether it reads and writes the last position first.
    pub(crate) reverse: bool,
    /// So many of the first inputs are the state. After each step they are replaced, all at once, by as many of the
    /// first outputs. Each later output gets a new first axis, with a position for each step.
    pub(crate) states: usize,
    /// So many of the next inputs are given with such an axis. The rest are the same for all steps.
    pub(crate) sliced: usize,
    /// One element. A step in which it is not 0 is the last. Such a loop has no outputs but its state.
    pub(crate) until: Option<SmallView>,
}

/// A view of one of a sequence's values, which is dense.
#[derive(Clone, Copy)]
pub(crate) struct SmallView {
    pub(crate) value: usize,
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy)]
pub(crate) enum Term {
    View(SmallView),
    Number(Number),
}

pub(crate) enum SmallOp {
    /// The next array that [`SequenceKernel::run`] is given, in any layout.
    Input,
    /// The formula at every position of `over`, to which its inputs broadcast, reduced to the sizes of the value.
    Formula { expr: SharedExpr, inputs: Vec<Term>, over: Dims, reduce_op: ReduceOp },
    /// The product of two matrices, plus a vector.
    Product { a: SmallView, b: SmallView, bias: Option<SmallView> },
    /// The `x` with `a x = b`, where `b` is a vector or a matrix, or else the identity.
    Solve { a: SmallView, b: Option<SmallView> },
    /// Each term is broadcast and written at its layout within the value, in order. Together they cover it.
    Assemble(Vec<(Term, Layout)>),
}

/// A [`Sequence`] that a device has prepared to run.
pub trait SequenceKernel: Send + Sync {
    /// Gives `take` each output in turn. A system that is singular or not finite is an
    /// [`Error::NeedsValues`](crate::Error::NeedsValues), and running its op by itself then tells why.
    fn run(&self, op: &'static str, inputs: &[&Array], take: &mut dyn FnMut(Array)) -> Result<()>;
}

impl Backend {
    /// Only for a device that [runs sequences](super::tuning::Tuning::runs_sequences).
    pub(crate) fn prepare(&self, sequence: &Sequence) -> Box<dyn SequenceKernel> {
        self.primitives().sequence(self, sequence).expect("the device runs sequences")
    }
}
