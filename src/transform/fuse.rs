//! Dropping dead nodes, and inlining formulas into the formulas that read them, through any views.
//!
//! It goes from the last node to the first, so when it comes to a formula it knows every reader. A formula that is
//! stored is the *root* of a pass. One that is inlined is computed within the pass of each of its readers.
use super::graph::{Graph, Node, Pass, Source, View, Work};
use crate::autodiff::{Elementwise, Form};
use crate::dtype::cast::Cast;
use crate::dtype::{Kind, Number};
use crate::kernel::{Expr, Var};

/// The most arrays that a pass reads, and about the most instructions that it has.
const MAX_INPUTS: usize = 32;
const MAX_INSTRUCTIONS: usize = 160;
/// The most ways in which an inlined formula is read.
const MAX_READS: usize = 16;
/// The most simple instructions that are computed twice to avoid storing their result.
const MAX_REPEATED: usize = 12;

/// How the pass of the node `root` reads a buffer: at each of its own positions, the element that `view` has there.
struct Read {
    root: usize,
    view: View,
}

/// How a buffer is used by the nodes after it.
enum Usage {
    /// Only formulas read it, in these ways, so it may be inlined. With no reads it is dead.
    Read(Vec<Read>),
    Stored,
}

/// The node that writes an inlined buffer, and the reads of that buffer.
type Inlined = Option<(usize, Vec<Read>)>;

/// What has become part of a root's pass so far.
#[derive(Default)]
struct Group {
    inputs: Vec<View>,
    instructions: usize,
    /// The nodes, last first.
    members: Vec<usize>,
}

pub(super) fn fuse(mut graph: Graph) -> Graph {
    let cheap = cheap_buffers(&graph);
    let mut usages: Vec<_> = graph.buffers.iter().map(|_| Usage::Read(Vec::new())).collect();
    let mut groups: Vec<Group> = graph.nodes.iter().map(|_| Group::default()).collect();
    let mut inlined: Vec<Inlined> = graph.buffers.iter().map(|_| None).collect();
    let mut is_kept = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| usages[output.buffer] = Usage::Stored);

    for (at, node) in graph.nodes.iter().enumerate().rev() {
        let is_dead =
            node.results.iter().all(|&result| matches!(&usages[result], Usage::Read(reads) if reads.is_empty()));
        if is_dead && !matches!(node.work, Work::Op { form: Form::Check, .. }) {
            continue;
        }
        let Work::Formula(pass) = &node.work else {
            is_kept[at] = true;
            node.views().for_each(|view| usages[view.buffer] = Usage::Stored);
            continue;
        };
        let result = node.results[0];
        let joins = |reads: &[Read]| may_inline(&graph, node, pass, reads, cheap[result], &groups);
        match std::mem::replace(&mut usages[result], Usage::Stored) {
            Usage::Read(reads) if joins(&reads) => {
                for read in &reads {
                    groups[read.root].inputs.retain(|input| !input.is_same(&read.view));
                    let views = node.views().map(|view| as_read(view, pass, &read.view).expect("it was tried"));
                    join(at, pass, views, read.root, &mut groups[read.root], &mut usages);
                }
                inlined[result] = Some((at, reads));
            }
            _ => {
                is_kept[at] = true;
                join(at, pass, node.views().map(|view| view.stretched(&pass.over)), at, &mut groups[at], &mut usages);
            }
        }
    }

    let rebuilt: Vec<_> =
        groups.iter().map(|group| (group.members.len() > 1).then(|| build(&graph, group, &inlined))).collect();
    let nodes = std::mem::take(&mut graph.nodes).into_iter().zip(rebuilt).zip(is_kept);
    graph.nodes = nodes.filter(|(_, is_kept)| *is_kept).map(|((node, rebuilt), _)| rebuilt.unwrap_or(node)).collect();
    graph
}

/// Makes the node `at` a member of the group of `root`, whose pass then reads `views`.
fn join(
    at: usize,
    pass: &Pass,
    views: impl Iterator<Item = View>,
    root: usize,
    group: &mut Group,
    usages: &mut [Usage],
) {
    group.instructions += pass.formula.expr.program.instructions.len() + 1;
    group.members.push(at);
    for view in views {
        if group.inputs.iter().any(|input| input.is_same(&view)) {
            continue;
        }
        group.inputs.push(view.clone());
        match &mut usages[view.buffer] {
            Usage::Read(reads) if reads.len() < MAX_READS && view.route.is_some() => reads.push(Read { root, view }),
            usage => *usage = Usage::Stored,
        }
    }
}

/// An `operand` of `pass`, viewed as `read` views its result. `None` if that needs a copy.
fn as_read(operand: &View, pass: &Pass, read: &View) -> Option<View> {
    read.route.as_ref()?.iter().try_fold(operand.stretched(&pass.over), |view, restride| view.then(restride))
}

fn may_inline(graph: &Graph, node: &Node, pass: &Pass, reads: &[Read], is_cheap: bool, groups: &[Group]) -> bool {
    let (elements, instructions) = (pass.over.elements(), pass.formula.expr.program.instructions.len());
    if !pass.is_exact() || graph.buffers[node.results[0]].layout.dims != pass.over || elements == 0 {
        return false;
    }
    let positions = reads.iter().map(|read| read.view.layout.dims.elements());
    let costs_no_more = positions.clone().fold(0, usize::saturating_add) <= elements
        || is_cheap && (instructions == 0 || { positions }.all(|positions| positions <= elements));
    let fits = |read: &Read| {
        let Work::Formula(Pass { formula: reader, .. }) = &graph.nodes[read.root].work else { return false };
        let (group, times) = (&groups[read.root], reads.iter().filter(|other| other.root == read.root).count());
        reader.compute == pass.formula.compute
            && reader.expr.program.missing.is_none()
            && group.inputs.len() + times * node.views().count() <= MAX_INPUTS
            && group.instructions + times * instructions <= MAX_INSTRUCTIONS
            && node.views().all(|view| as_read(view, pass, &read.view).is_some())
    };
    costs_no_more && reads.iter().all(fits)
}

/// For each buffer, whether computing an element again is no slower than fetching it: that takes a few simple
/// instructions, and no more than one element of any large array.
fn cheap_buffers(graph: &Graph) -> Vec<bool> {
    // The instructions and the fetched elements, for one element.
    let mut costs: Vec<Option<(usize, f64)>> = vec![None; graph.buffers.len()];
    for node in &graph.nodes {
        let Work::Formula(pass) = &node.work else { continue };
        let is_elementwise = pass.is_exact() && graph.buffers[node.results[0]].layout.dims == pass.over;
        let Some(mut instructions) = pass.simple_instructions().filter(|_| is_elementwise) else { continue };
        let (views, mut fetched): (Vec<_>, f64) = (node.views().collect(), 0.0);
        for (_, view) in
            views.iter().enumerate().filter(|(i, view)| !views[..*i].iter().any(|other| other.is_same(view)))
        {
            let share = view.distinct() as f64 / pass.over.elements().max(1) as f64;
            let (more, own) = costs[view.buffer].filter(|_| share >= 1.0).unwrap_or((0, share));
            (instructions, fetched) = (instructions + more, fetched + own);
        }
        costs[node.results[0]] = (instructions <= MAX_REPEATED && fetched <= 1.05).then_some((instructions, fetched));
    }
    costs.iter().map(Option::is_some).collect()
}

/// Builds the one formula that computes a whole group.
fn build(graph: &Graph, group: &Group, inlined: &[Inlined]) -> Node {
    let root = &graph.nodes[group.members[0]];
    let Work::Formula(pass) = &root.work else { unreachable!("a root is a formula") };
    let mut expr = Expr::new(group.inputs.len(), |inputs| {
        let known = group.inputs.iter().cloned().zip(inputs.iter().copied()).collect();
        Inliner { graph, inlined, root: group.members[0], known }
            .formula(root, &|view, pass| view.stretched(&pass.over))
    });
    expr.program.own_device_code();
    let mut members = group.members.clone();
    members.dedup();
    let names = members.iter().rev().flat_map(|&member| match &graph.nodes[member].work {
        Work::Formula(pass) => &pass.names[..],
        Work::Op { .. } => &[],
    });
    let formula = Elementwise { expr: expr.into(), ..pass.formula };
    let work = Work::Formula(Pass { formula, names: names.copied().collect(), ..*pass });
    Node {
        name: root.name,
        work,
        sources: group.inputs.iter().cloned().map(Source::View).collect(),
        results: root.results.clone(),
    }
}

struct Inliner<'a, 'g> {
    graph: &'a Graph,
    inlined: &'a [Inlined],
    root: usize,
    /// The inputs of the pass, and the reads that have been built.
    known: Vec<(View, Var<'g>)>,
}

impl<'g> Inliner<'_, 'g> {
    /// The formula of `node`, where `viewed` says how the pass reads each of its operands.
    fn formula(&mut self, node: &Node, viewed: &dyn Fn(&View, &Pass) -> View) -> Var<'g> {
        let Work::Formula(pass) = &node.work else { unreachable!("only formulas are inlined") };
        let beside = self.known[0].1;
        let input = |source: &Source| match source {
            Source::View(view) => self.read(viewed(view, pass)),
            Source::Number(number) => beside.constant(rounded(*number, pass.formula.compute)),
        };
        let inputs: Vec<_> = node.sources.iter().map(input).collect();
        pass.formula.expr.inlined(beside, inputs)
    }

    fn read(&mut self, view: View) -> Var<'g> {
        if let Some((_, value)) = self.known.iter().find(|(known, _)| known.is_same(&view)) {
            return *value;
        }
        let (node, reads) = self.inlined[view.buffer].as_ref().expect("a read that is not an input is inlined");
        // Of the routes to this view, only the first was tried on the node's operands.
        let read = reads.iter().find(|read| read.root == self.root && read.view.is_same(&view)).expect("it was noted");
        let node = &self.graph.nodes[*node];
        let mut value = self.formula(node, &|operand, pass| as_read(operand, pass, &read.view).expect("it was tried"));
        if let Work::Formula(pass) = &node.work
            && pass.formula.kind == Kind::Bool
            && !pass.ends_in_comparison()
        {
            value = value.not_equal(0).0;
        }
        self.known.push((view, value));
        value
    }
}

/// Rounds `number` as a kernel that computes in `compute` does. A large integer must not be rounded twice.
fn rounded(number: Number, compute: Kind) -> f64 {
    if compute == Kind::F32 { f32::from_number(number).into() } else { f64::from_number(number) }
}
