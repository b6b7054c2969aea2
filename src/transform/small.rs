//! Joining neighbouring nodes on few elements into one [`Sequence`], where launching each would cost more than its work.
use super::graph::{Graph, Node, Source, View, Work};
use crate::autodiff::{AnyOp, Because, Call, Form, PerResult, Spec};
use crate::device::{Array, ReduceOp, Repeat, Sequence, SequenceKernel, SmallOp, SmallView, Term};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::{SharedExpr, expr};
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// The most elements of a value in a sequence.
pub(super) const ELEMENTS: usize = 256;
/// The same in the body of a loop, whose many steps repay the making of a longer sequence.
pub(super) const ELEMENTS_IN_A_LOOP: usize = 1024;
/// The most multiplications of a product. Beyond that the device's own kernel is faster, launch and all.
const MULTIPLICATIONS: usize = 1 << 15;
/// The most nodes of a sequence. All their results should stay in the nearest caches.
const NODES: usize = 64;

/// Joins the nodes whose values have at most `max_elements`.
pub(super) fn join_small(mut graph: Graph, max_elements: usize) -> Graph {
    let last_readers = graph.last_readers();
    // A result that is returned reshaped is made in those sizes, since a view of it would be an allocation.
    let is_reshaped = |view: &&View| {
        view.layout == Layout::dense(&view.layout.dims)
            && view.layout.dims.elements() == graph.buffers[view.buffer].layout.dims.elements()
    };
    let returned: HashMap<_, _> =
        graph.outputs.iter().filter(is_reshaped).map(|view| (view.buffer, view.layout.dims)).collect();
    let (mut nodes, mut joined) = (std::mem::take(&mut graph.nodes).into_iter().enumerate().peekable(), Vec::new());
    while let Some((mut at, first)) = nodes.next() {
        let own = &graph.buffers[first.results[0]];
        let is_alike = |node: &Node| {
            let result = &graph.buffers[node.results[0]];
            result.kind == own.kind && result.backend.is(&own.backend) && is_small(&graph, node, max_elements)
        };
        if !(own.backend.tuning().runs_sequences && matches!(own.kind, Kind::F32 | Kind::F64) && is_alike(&first)) {
            joined.push(first);
            continue;
        }
        let mut run = vec![first];
        while let Some((next_at, next)) = nodes.next_if(|(_, next)| run.len() < NODES && is_alike(next)) {
            at = next_at;
            run.push(next);
        }
        let kept_as = |buffer: usize| {
            let dims = returned.get(&buffer).unwrap_or(&graph.buffers[buffer].layout.dims);
            (last_readers[buffer] > Some(at)).then_some(*dims)
        };
        let node = sequence(&graph, &run, max_elements, kept_as);
        for (&result, dims) in node.results.iter().filter_map(|result| Some((result, returned.get(result)?))) {
            graph.buffers[result].layout = Layout::dense(dims);
        }
        joined.push(node);
    }
    Graph { nodes: joined, ..graph }
}

fn is_small(graph: &Graph, node: &Node, max_elements: usize) -> bool {
    let (result, is_few) = (&graph.buffers[node.results[0]], |elements| (1..=max_elements).contains(&elements));
    let has_step = match &node.work {
        Work::Formula(pass) => pass.is_exact() && is_few(pass.over.elements()),
        Work::Op { .. } => is_small_op(graph, node),
    };
    let fits = |view: &View| graph.buffers[view.buffer].kind == result.kind && is_few(view.layout.dims.elements());
    has_step && is_few(result.layout.dims.elements()) && node.views().all(fits)
}

/// Whether a sequence has the op of `node`, which is no formula.
pub(super) fn is_small_op(graph: &Graph, node: &Node) -> bool {
    match &node.work {
        Work::Op { form: Form::Product(_), .. } => {
            graph.buffers[node.results[0]].layout.dims.len() == 2 && multiplications(graph, node) <= MULTIPLICATIONS
        }
        Work::Op { form, .. } => {
            matches!(form, Form::Concat { .. } | Form::Pad { .. } | Form::Write { .. } | Form::Solve(_))
        }
        Work::Formula(_) => false,
    }
}

/// Those of `node`, if it is a product, and else 0.
pub(super) fn multiplications(graph: &Graph, node: &Node) -> usize {
    let Work::Op { form: Form::Product(_), .. } = node.work else { return 0 };
    let terms = node.views().next().and_then(|left| left.layout.dims.last().copied()).unwrap_or(0);
    terms.saturating_mul(graph.buffers[node.results[0]].layout.dims.elements())
}

/// The one node that does the work of `run`. `kept_as` gives the sizes of each result that is read after it.
fn sequence(graph: &Graph, run: &[Node], max_elements: usize, kept_as: impl Fn(usize) -> Option<Dims>) -> Node {
    let first = &graph.buffers[run[0].results[0]];
    let (mut builder, mut outputs, mut results) =
        (Builder::new(graph, first.kind, max_elements), Vec::new(), Vec::new());
    for node in run {
        let value = builder.node(node);
        if let Some(dims) = kept_as(node.results[0]) {
            outputs.push(SmallView { layout: Layout::dense(&dims), ..value });
            results.push(node.results[0]);
        }
    }
    let (sequence, inputs, names) = builder.finish(outputs, None);
    let work = Work::Op { op: Arc::new(Small { kernel: first.backend.prepare(&sequence), names }), form: Form::Opaque };
    Node { name: run[0].name, work, sources: inputs.into_iter().map(Source::View).collect(), results }
}

/// Turns nodes into the values of a sequence.
pub(super) struct Builder<'g> {
    graph: &'g Graph,
    kind: Kind,
    /// Of a buffer with more elements, only the parts that are read become inputs.
    max_elements: usize,
    values: Vec<(Dims, SmallOp)>,
    /// The value of each buffer that is in the sequence whole.
    value_of: HashMap<usize, usize>,
    inputs: Vec<View>,
    /// The ops that it is made of, for printing.
    names: Vec<&'static str>,
}

impl<'g> Builder<'g> {
    pub(super) fn new(graph: &'g Graph, kind: Kind, max_elements: usize) -> Self {
        Self {
            graph,
            kind,
            max_elements,
            values: Vec::new(),
            value_of: HashMap::default(),
            inputs: Vec::new(),
            names: Vec::new(),
        }
    }

    /// The sequence, what its inputs are in the graph, and the names of its ops.
    pub(super) fn finish(
        self,
        outputs: Vec<SmallView>,
        repeat: Option<Repeat>,
    ) -> (Sequence, Vec<View>, Vec<&'static str>) {
        (Sequence { kind: self.kind, values: self.values, outputs, repeat }, self.inputs, self.names)
    }

    pub(super) fn push(&mut self, dims: &Dims, op: SmallOp) -> SmallView {
        self.values.push((*dims, op));
        SmallView { value: self.values.len() - 1, layout: Layout::dense(dims) }
    }

    /// Adds a formula that reduces nothing.
    pub(super) fn formula(&mut self, expr: SharedExpr, inputs: Vec<Term>, dims: &Dims) -> SmallView {
        self.push(dims, SmallOp::Formula { expr, inputs, over: *dims, reduce_op: ReduceOp::Sum })
    }

    /// Finds `view` in the sequence, and adds an input if it is not there.
    pub(super) fn view(&mut self, view: &View) -> SmallView {
        if let Some(&value) = self.value_of.get(&view.buffer) {
            return SmallView { value, layout: view.layout };
        }
        let own = &self.graph.buffers[view.buffer].layout;
        if !own.is_dense() || own.dims.elements() > self.max_elements {
            self.inputs.push(view.clone());
            return self.push(&view.layout.dims, SmallOp::Input);
        }
        self.inputs.push(self.graph.whole(view.buffer));
        let value = self.push(&own.dims, SmallOp::Input).value;
        self.value_of.insert(view.buffer, value);
        SmallView { value, layout: view.layout }
    }

    /// A constant that is one number needs no input.
    fn term(&mut self, source: &Source) -> Term {
        let view = match source {
            Source::View(view) => view,
            Source::Number(number) => return Term::Number(*number),
        };
        let constant = self.graph.buffers[view.buffer].constant.as_ref().filter(|_| view.distinct() == 1);
        let element = Layout { offset: view.layout.offset, ..Layout::dense(&Dims::default()) };
        match constant.and_then(|constant| constant.relative_view(&element).to_vec::<f64>("compile").ok()) {
            Some(number) => Term::Number(Number::Float(number[0])),
            None => Term::View(self.view(view)),
        }
    }

    /// Adds the values of `node`, and gives its result.
    pub(super) fn node(&mut self, node: &Node) -> SmallView {
        let dims = &self.graph.buffers[node.results[0]].layout.dims;
        let result = match &node.work {
            Work::Formula(pass) => {
                self.names.extend(&pass.names);
                let (expr, inputs) =
                    (pass.formula.expr.clone(), node.sources.iter().map(|own| self.term(own)).collect());
                let result =
                    self.push(dims, SmallOp::Formula { expr, inputs, over: pass.over, reduce_op: pass.reduce_op });
                match pass.formula.kind == Kind::Bool && !(pass.ends_in_comparison() && pass.over == *dims) {
                    true => self.formula(expr!(|x| x.not_equal(0).0), vec![Term::View(result)], dims),
                    false => result,
                }
            }
            Work::Op { op, form } => {
                self.names.push(op.name());
                let op = self.op(node, form, dims);
                self.push(dims, op)
            }
        };
        self.value_of.insert(node.results[0], result.value);
        result
    }

    fn op(&mut self, node: &Node, form: &Form, dims: &Dims) -> SmallOp {
        let whole = Layout::dense(dims);
        match *form {
            Form::Concat { axis, .. } => {
                let mut end = 0;
                let part = |(source, view): (&Source, &View)| {
                    let len = view.layout.dims[axis];
                    end += len;
                    (self.term(source), whole.sliced(axis, end - len, len, 1))
                };
                SmallOp::Assemble(node.sources.iter().zip(node.views()).map(part).collect())
            }
            Form::Pad { at, fill, .. } => {
                SmallOp::Assemble(vec![(Term::Number(fill), whole), (self.term(&node.sources[0]), at)])
            }
            Form::Write { at, adds } => {
                let (target, mut part) = (self.term(&node.sources[0]), self.term(&node.sources[1]));
                if adds {
                    let old = match target {
                        Term::View(view) => {
                            let dense = if view.layout.is_dense() {
                                view
                            } else {
                                self.push(dims, SmallOp::Assemble(vec![(target, whole)]))
                            };
                            Term::View(SmallView {
                                layout: Layout { offset: dense.layout.offset + at.offset, ..at },
                                ..dense
                            })
                        }
                        number => number,
                    };
                    part = Term::View(self.formula(expr!(|old, part| old + part), vec![old, part], &at.dims));
                }
                SmallOp::Assemble(vec![(target, whole), (part, at)])
            }
            _ => {
                let views = Vec::from_iter(node.views().map(|view| self.view(view)));
                match form {
                    Form::Solve(_) => SmallOp::Solve { a: views[0], b: views.get(1).copied() },
                    _ => SmallOp::Product { a: views[0], b: views[1], bias: views.get(2).copied() },
                }
            }
        }
    }
}

struct Small {
    kernel: Box<dyn SequenceKernel>,
    names: Vec<&'static str>,
}

impl fmt::Debug for Small {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Small {{ {} }}", self.names.join(", "))
    }
}

impl AnyOp for Small {
    fn name(&self) -> &'static str {
        "sequence"
    }

    fn launch(&self, call: &mut Call, _: &[Spec]) -> Result<PerResult<Array>> {
        let inputs: SmallVec<[_; 12]> = call.operands().map(|operand| operand.array(Because::OpHasRule)).collect();
        let mut results = PerResult::new();
        self.kernel.run(call.name, &inputs, &mut |result| results.push(result))?;
        Ok(results)
    }
}
