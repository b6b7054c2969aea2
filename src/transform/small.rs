//! Joining neighbouring nodes on few elements into one [`Sequence`], where launching each would cost more than its work.
use super::graph::{Graph, Node, Source, View, Work};
use crate::autodiff::{AnyOp, Because, Call, Form, PerResult, Spec};
use crate::device::{Array, Sequence, SequenceKernel, SmallOp, SmallView, Term};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// The most elements of a value in a sequence.
pub(super) const ELEMENTS: usize = 256;
/// The most nodes of a sequence. All their results should stay in the nearest caches.
const NODES: usize = 64;

pub(super) fn join_small(mut graph: Graph) -> Graph {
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
            result.kind == own.kind && result.backend.is(&own.backend) && is_small(&graph, node)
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
        let node = sequence(&graph, &run, kept_as);
        for (&result, dims) in node.results.iter().filter_map(|result| Some((result, returned.get(result)?))) {
            graph.buffers[result].layout = Layout::dense(dims);
        }
        joined.push(node);
    }
    Graph { nodes: joined, ..graph }
}

fn is_small(graph: &Graph, node: &Node) -> bool {
    let (result, is_few) = (&graph.buffers[node.results[0]], |elements| (1..=ELEMENTS).contains(&elements));
    let has_step = match &node.work {
        Work::Formula(pass) => pass.is_exact() && is_few(pass.over.elements()),
        Work::Op { form: Form::Product(_), .. } => result.layout.dims.len() == 2,
        Work::Op { form, .. } => matches!(form, Form::Concat { .. } | Form::Solve(_)),
    };
    let fits = |view: &View| graph.buffers[view.buffer].kind == result.kind && is_few(view.layout.dims.elements());
    has_step && is_few(result.layout.dims.elements()) && node.views().all(fits)
}

/// The one node that does the work of `run`. `kept_as` gives the sizes of each result that is read after it.
fn sequence(graph: &Graph, run: &[Node], kept_as: impl Fn(usize) -> Option<Dims>) -> Node {
    let first = &graph.buffers[run[0].results[0]];
    let mut sequence = Sequence { kind: first.kind, values: Vec::new(), outputs: Vec::new(), repeat: None };
    // The value of each buffer that is in the sequence whole.
    let mut value_of = HashMap::<usize, usize>::default();
    let (mut sources, mut results, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for node in run {
        let mut input = |view: View| {
            sequence.values.push((view.layout.dims, SmallOp::Input));
            sources.push(Source::View(view));
            sequence.values.len() - 1
        };
        let mut small_view = |view: &View| {
            let own = &graph.buffers[view.buffer].layout;
            if !value_of.contains_key(&view.buffer) && (!own.is_dense() || own.dims.elements() > ELEMENTS) {
                return SmallView { value: input(view.clone()), layout: Layout::dense(&view.layout.dims) };
            }
            let value = *value_of.entry(view.buffer).or_insert_with(|| input(graph.whole(view.buffer)));
            SmallView { value, layout: view.layout }
        };
        let term = |source: &Source| match source {
            Source::View(view) => Term::View(small_view(view)),
            Source::Number(number) => Term::Number(*number),
        };
        let (result, dims) = (node.results[0], graph.buffers[node.results[0]].layout.dims);
        let op = small_op(&node.work, node.sources.iter().map(term).collect(), &dims);
        let value = sequence.values.len();
        sequence.values.push((dims, op));
        value_of.insert(result, value);
        match &node.work {
            Work::Formula(pass) => names.extend(&pass.names),
            Work::Op { op, .. } => names.push(op.name()),
        }
        if let Some(dims) = kept_as(result) {
            sequence.outputs.push(SmallView { value, layout: Layout::dense(&dims) });
            results.push(result);
        }
    }
    let op = Arc::new(Small { kernel: first.backend.prepare(&sequence), names });
    Node { name: run[0].name, work: Work::Op { op, form: Form::Opaque }, sources, results }
}

fn small_op(work: &Work, terms: Vec<Term>, dims: &Dims) -> SmallOp {
    let views: Vec<_> =
        terms.iter().filter_map(|term| if let Term::View(view) = term { Some(*view) } else { None }).collect();
    match work {
        Work::Formula(pass) => SmallOp::Formula {
            expr: pass.formula.expr.clone(),
            inputs: terms,
            over: pass.over,
            reduce_op: pass.reduce_op,
        },
        Work::Op { form: Form::Concat { axis, .. }, .. } => {
            let place = |start: &mut usize, part: SmallView| {
                let len = part.layout.dims[*axis];
                *start += len;
                Some((Term::View(part), Layout::dense(dims).sliced(*axis, *start - len, len, 1)))
            };
            SmallOp::Assemble(views.into_iter().scan(0, place).collect())
        }
        Work::Op { form: Form::Solve(_), .. } => SmallOp::Solve { a: views[0], b: views.get(1).copied() },
        Work::Op { .. } => SmallOp::Product { a: views[0], b: views[1], bias: views.get(2).copied() },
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
