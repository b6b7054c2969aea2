//! Joining neighbouring nodes on few elements into one [`Sequence`], where launching each would cost more than its work.
use super::graph::{Graph, Node, Source, View, Work};
use crate::autodiff::{AnyOp, Because, Call, Form, PerResult, Spec};
use crate::device::{Array, Sequence, SequenceBuilder, Term};
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use foldhash::HashMap;
use std::fmt;
use std::sync::Arc;

/// The most elements of a value in a sequence.
pub(super) const ELEMENTS: usize = 256;
/// The most nodes of a sequence. Each has places of its own, and all should stay in the nearest caches.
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
        let Some(builder) = is_alike(&first).then(|| SequenceBuilder::new(&own.backend, own.kind)).flatten() else {
            joined.push(first);
            continue;
        };
        let mut run = vec![first];
        while let Some((next_at, next)) = nodes.next_if(|(_, next)| run.len() < NODES && is_alike(next)) {
            at = next_at;
            run.push(next);
        }
        let kept_as = |buffer: usize| {
            let dims = returned.get(&buffer).unwrap_or(&graph.buffers[buffer].layout.dims);
            (last_readers[buffer] > Some(at)).then_some(*dims)
        };
        let node = sequence(&graph, builder, &run, kept_as);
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

/// The one node that does the work of `run`, and gives the results that are `kept_as` some sizes.
fn sequence(
    graph: &Graph,
    mut builder: SequenceBuilder,
    run: &[Node],
    kept_as: impl Fn(usize) -> Option<Dims>,
) -> Node {
    // Where each buffer starts that lies in the arena whole.
    let mut starts = HashMap::<usize, usize>::default();
    let (mut sources, mut results, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for node in run {
        let mut place = |view: &View| {
            let own = &graph.buffers[view.buffer].layout;
            if !starts.contains_key(&view.buffer) && (!own.is_dense() || own.dims.elements() > ELEMENTS) {
                sources.push(Source::View(view.clone()));
                return builder.input(&view.layout.dims);
            }
            let start = starts.entry(view.buffer).or_insert_with(|| {
                sources.push(Source::View(graph.whole(view.buffer)));
                builder.input(&own.dims).offset
            });
            Layout { offset: *start + view.layout.offset, ..view.layout }
        };
        let term = |source: &Source| match source {
            Source::View(view) => Term::Value(place(view)),
            Source::Number(number) => Term::Number(*number),
        };
        let terms: Vec<_> = node.sources.iter().map(term).collect();
        let values: Vec<_> =
            terms.iter().filter_map(|term| if let Term::Value(value) = term { Some(*value) } else { None }).collect();
        let (result, dims) = (node.results[0], &graph.buffers[node.results[0]].layout.dims);
        let value = match &node.work {
            Work::Formula(pass) => {
                names.extend(&pass.names);
                let all = builder.formula(&pass.formula.expr.program, &terms, &pass.over);
                if pass.over == *dims { all } else { builder.reduce(&all, dims, pass.reduce_op) }
            }
            Work::Op { op, form } => {
                names.push(op.name());
                match form {
                    Form::Concat { axis, .. } => builder.concat(&values, *axis, dims),
                    Form::Solve(_) => builder.solve(&values[0], values.get(1)),
                    _ => builder.product(&values[0], &values[1], values.get(2)),
                }
            }
        };
        starts.insert(result, value.offset);
        if let Some(dims) = kept_as(result) {
            builder.output(&Layout { offset: value.offset, ..Layout::dense(&dims) });
            results.push(result);
        }
    }
    let op = Arc::new(Small { sequence: builder.finish(), names });
    Node { name: run[0].name, work: Work::Op { op, form: Form::Opaque }, sources, results }
}

struct Small {
    sequence: Sequence,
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
        let mut results = PerResult::new();
        self.sequence.run(
            call.name,
            call.operands().map(|operand| operand.array(Because::OpHasRule)),
            &mut |result| results.push(result),
        )?;
        Ok(results)
    }
}
