//! A recorded function in the form that is optimized. A view is not a node: an operand is a layout in a buffer.
use crate::autodiff::{Elementwise, Form, SharedOp, Spec};
use crate::device::{Array, Backend, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::kernel::Prim;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::region::Region;

pub(super) struct Graph {
    /// The inputs come first.
    pub(super) buffers: Vec<Buffer>,
    pub(super) inputs: usize,
    pub(super) nodes: Vec<Node>,
    pub(super) outputs: Vec<View>,
}

/// An input, a constant, or a result of a node. A result is dense.
pub(super) struct Buffer {
    /// Its offset is 0. A view's offset is relative to that, and a negative one wraps around.
    pub(super) layout: Layout,
    pub(super) kind: Kind,
    pub(super) backend: Backend,
    pub(super) constant: Option<Array>,
}

impl Buffer {
    pub(super) fn spec(&self) -> Spec {
        Spec { dims: self.layout.dims, kind: self.kind }
    }
}

#[derive(Clone)]
pub(super) struct View {
    pub(super) buffer: usize,
    pub(super) layout: Layout,
    /// The view ops that lead from the buffer to this layout. To inline the formula that wrote the buffer, fusion applies
    /// them to that formula's operands. `None` if they are too many to keep.
    pub(super) route: Option<Vec<Restride>>,
}

/// A view op: it changes only sizes, strides and offset.
#[derive(Clone)]
pub(super) enum Restride {
    Op(SharedOp),
    Broadcast(Dims),
    Reshape(Dims),
    /// One position along an axis, which stays with size 1.
    Pick {
        axis: usize,
        at: usize,
    },
}

impl Restride {
    fn of(&self, layout: &Layout) -> Option<Layout> {
        match self {
            Self::Op(op) => op.rules()?.view(layout),
            Self::Broadcast(dims) => Some(layout.broadcast(dims)),
            Self::Reshape(dims) => layout.reshaped(dims),
            Self::Pick { axis, at } => Some(layout.sliced(*axis, *at, 1, 1)),
        }
    }
}

impl View {
    const LONGEST_ROUTE: usize = 12;

    /// Applies one more view op. `None` if that needs a copy.
    pub(super) fn then(&self, restride: &Restride) -> Option<Self> {
        let layout = restride.of(&self.layout)?;
        // Axes of size 1 get a stride of 0, so that equal views have equal layouts.
        let layout = layout.broadcast(&layout.dims);
        let route = self.route.as_ref().filter(|route| route.len() < Self::LONGEST_ROUTE);
        let route = route.map(|route| [&route[..], std::slice::from_ref(restride)].concat());
        Some(Self { buffer: self.buffer, layout, route })
    }

    pub(super) fn stretched(&self, dims: &Dims) -> Self {
        if self.layout.dims == *dims {
            return self.clone();
        }
        self.then(&Restride::Broadcast(*dims)).expect("a broadcast needs no copy")
    }

    /// A box of it. Fusion cannot inline through this view.
    pub(super) fn within(&self, region: &Region) -> Self {
        Self { buffer: self.buffer, layout: region.layout_in(&self.layout).broadcast(&region.dims), route: None }
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.layout == other.layout
    }

    /// How many different elements it shows.
    pub(super) fn distinct(&self) -> usize {
        self.layout
            .dims
            .iter()
            .zip(self.layout.strides.iter())
            .filter(|(_, stride)| **stride != 0)
            .map(|(size, _)| size)
            .product()
    }
}

#[derive(Clone)]
pub(super) enum Source {
    View(View),
    Number(Number),
}

impl Source {
    pub(super) fn map(&self, change: impl FnOnce(&View) -> View) -> Self {
        self.view().map_or_else(|| self.clone(), |view| Self::View(change(view)))
    }

    pub(super) fn view(&self) -> Option<&View> {
        if let Self::View(view) = self { Some(view) } else { None }
    }
}

pub(super) struct Node {
    /// The op that the user called, for errors.
    pub(crate) name: &'static str,
    pub(super) work: Work,
    pub(super) sources: Vec<Source>,
    /// The buffers that it writes.
    pub(super) results: Vec<usize>,
}

impl Node {
    pub(super) fn views(&self) -> impl Iterator<Item = &View> {
        self.sources.iter().filter_map(Source::view)
    }
}

pub(super) enum Work {
    Formula(Pass),
    Op { op: SharedOp, form: Form },
}

/// One pass over memory: a formula at every position of `over`, reduced to the sizes of the result.
#[derive(Clone)]
pub(super) struct Pass {
    pub(super) formula: Elementwise,
    pub(super) over: Dims,
    pub(super) reduce_op: ReduceOp,
    /// The ops that it is made of, for printing.
    pub(super) names: Vec<&'static str>,
}

impl Pass {
    /// Whether it can join other formulas with no change in any bit: it computes in `f32` or `f64`, and does not round.
    pub(super) fn is_exact(&self) -> bool {
        let Elementwise { compute, kind, ref expr, .. } = self.formula;
        matches!(compute, Kind::F32 | Kind::F64)
            && (kind == compute || kind == Kind::Bool)
            && expr.program.missing.is_none()
    }

    /// Whether its result is 0 or 1 even before that is stored as a `bool`.
    pub(super) fn ends_in_comparison(&self) -> bool {
        let last = self.formula.expr.program.instructions.last();
        last.is_some_and(|last| matches!(last.prim, Prim::Equal | Prim::NotEqual | Prim::Less | Prim::LessEqual))
    }

    /// How many instructions it has, or `None` if one of them costs more than fetching an element would.
    pub(super) fn simple_instructions(&self) -> Option<usize> {
        use Prim::*;
        let instructions = &self.formula.expr.program.instructions;
        let is_simple = |prim| {
            matches!(
                prim,
                Neg | Abs | Add | Sub | Mul | Maximum | Minimum | Equal | NotEqual | Less | LessEqual | Choose
            )
        };
        instructions.iter().all(|instruction| is_simple(instruction.prim)).then_some(instructions.len())
    }
}

impl Graph {
    pub(super) fn add_buffer(&mut self, spec: Spec, backend: &Backend) -> usize {
        let buffer =
            Buffer { layout: Layout::dense(&spec.dims), kind: spec.kind, backend: backend.clone(), constant: None };
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    pub(super) fn add_constant(&mut self, array: Array) -> usize {
        let (layout, backend) = (Layout { offset: 0, ..*array.layout() }, array.backend().clone());
        self.buffers.push(Buffer { layout, kind: array.kind(), backend, constant: Some(array) });
        self.buffers.len() - 1
    }

    pub(super) fn whole(&self, buffer: usize) -> View {
        let layout = &self.buffers[buffer].layout;
        View { buffer, layout: layout.broadcast(&layout.dims), route: Some(Vec::new()) }
    }

    pub(super) fn is_whole(&self, view: &View) -> bool {
        self.whole(view.buffer).layout == view.layout
    }

    /// For each buffer, the last node that reads it. An output is read after them all.
    pub(super) fn last_readers(&self) -> Vec<Option<usize>> {
        let mut last = vec![None; self.buffers.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.views().for_each(|view| last[view.buffer] = Some(at));
        }
        self.outputs.iter().for_each(|view| last[view.buffer] = Some(self.nodes.len()));
        last
    }
}
