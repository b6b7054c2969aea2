//! Fusing formulas with the joins around them: `concat`, `roll`, `pad`, and a write to most of a tensor.
//!
//! A join is a list of boxes, each copied from somewhere. A formula that reads one is cut into boxes within which it can
//! read those sources themselves. A formula that a join copies is computed straight into its box. So a stencil with
//! padded or periodic edges is one pass over memory, and a few thin ones.
use super::graph::{Graph, Node, Pass, Source, View, Work};
use crate::autodiff::{AnyOp, Arg, Call, Elementwise, Form, PerResult, Spec};
use crate::device::{Array, Backend, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use crate::shape::region::Region;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// Each box is a launch, which should cost little beside the copy that it spares.
const ELEMENTS_PER_BOX: usize = 1 << 12;
const MAX_BOXES: usize = 27;
/// A box with shorter rows is slow for each element, so such boxes must be a small part of the whole.
const MIN_ROW: usize = 64;

/// One box of a result. Its sources have the sizes of the box.
#[derive(Clone)]
struct Piece {
    region: Region,
    pass: Pass,
    sources: Vec<Source>,
}

/// The box of a write that covers so much of a large result that making it anew costs no more than changing it.
pub(super) fn most_of(at: &Layout, Spec { dims, kind }: Spec, backend: &Backend) -> Option<Region> {
    let is_most = is_worth_it(&dims, kind, backend) && at.dims.elements() >= dims.elements() / 4 * 3;
    Region::of(at, &dims).filter(|_| is_most)
}

fn is_worth_it(dims: &Dims, kind: Kind, backend: &Backend) -> bool {
    backend.tuning().needs_long_rows && matches!(kind, Kind::F32 | Kind::F64) && dims.elements() >= 4 * ELEMENTS_PER_BOX
}

pub(super) fn fuse_joins(mut graph: Graph) -> Graph {
    let joins = Vec::from_iter(graph.nodes.iter().map(|node| join(&graph, node)));
    if joins.iter().all(Option::is_none) {
        return graph;
    }
    let mut pieces = Vec::from_iter(
        graph.nodes.iter().zip(&joins).map(|(node, join)| join.clone().or_else(|| formula(&graph, node))),
    );
    // For each buffer, the node that writes it, if that has boxes and only nodes with boxes read it.
    let mut writers = vec![None; graph.buffers.len()];
    for (at, node) in graph.nodes.iter().enumerate() {
        match pieces[at] {
            Some(_) => writers[node.results[0]] = Some(at),
            None => node.views().for_each(|view| writers[view.buffer] = None),
        }
    }
    graph.outputs.iter().for_each(|view| writers[view.buffer] = None);

    let mut is_changed = vec![false; pieces.len()];
    let join_of = |buffer: usize| joins[writers[buffer]?].as_deref();
    for (at, own) in pieces.iter_mut().enumerate().filter(|(at, _)| joins[*at].is_none()) {
        let dims = &graph.buffers[graph.nodes[at].results[0]].layout.dims;
        if let Some(cut) =
            own.as_ref().and_then(|own| read_through(&graph, &own[0], &join_of)).filter(|cut| suits(cut, dims))
        {
            (*own, is_changed[at]) = (Some(cut), true);
        }
    }

    let reads = count_reads(&graph, &pieces);
    for at in (0..pieces.len()).filter(|&at| joins[at].is_some()) {
        let Spec { dims, kind } = graph.buffers[graph.nodes[at].results[0]].spec();
        let computed = |copy: &Piece| {
            let view = copy.sources[0].view().filter(|view| graph.is_whole(view) && reads[view.buffer] == 1)?;
            let own = pieces[writers[view.buffer]?].as_ref().filter(|_| graph.buffers[view.buffer].kind == kind)?;
            Some(Vec::from_iter(
                own.iter().map(|piece| Piece { region: piece.region.within(&copy.region), ..piece.clone() }),
            ))
        };
        let computed =
            Vec::from_iter(joins[at].iter().flatten().map(|copy| computed(copy).ok_or_else(|| vec![copy.clone()])));
        let has_formula = computed.iter().any(std::result::Result::is_ok);
        let all = Vec::from_iter(computed.into_iter().flat_map(|own| own.unwrap_or_else(|copy| copy)));
        if has_formula && suits(&all, &dims) {
            (pieces[at], is_changed[at]) = (Some(all), true);
        }
    }

    let reads = count_reads(&graph, &pieces);
    for (at, (mut node, pieces)) in std::mem::take(&mut graph.nodes).into_iter().zip(pieces).enumerate() {
        match pieces {
            Some(_) if reads[node.results[0]] == 0 => continue,
            Some(pieces) if is_changed[at] => {
                let backend = graph.buffers[node.results[0]].backend.clone();
                node.sources = pieces.iter().flat_map(|piece| piece.sources.iter().cloned()).collect();
                let boxes = pieces.into_iter().map(|piece| (piece.region, piece.pass)).collect();
                node.work = Work::Op { op: Arc::new(InBoxes { boxes, backend }), form: Form::Opaque };
            }
            _ => {}
        }
        graph.nodes.push(node);
    }
    graph
}

/// For each buffer, how many views of it are read. A node with boxes that nothing reads does not count.
fn count_reads(graph: &Graph, pieces: &[Option<Vec<Piece>>]) -> Vec<usize> {
    let mut reads = vec![0; graph.buffers.len()];
    graph.outputs.iter().for_each(|view| reads[view.buffer] += 1);
    for (node, pieces) in graph.nodes.iter().zip(pieces).rev() {
        match pieces {
            None => node.views().for_each(|view| reads[view.buffer] += 1),
            Some(_) if reads[node.results[0]] == 0 => {}
            Some(pieces) => pieces
                .iter()
                .flat_map(|piece| &piece.sources)
                .filter_map(Source::view)
                .for_each(|view| reads[view.buffer] += 1),
        }
    }
    reads
}

fn suits(pieces: &[Piece], dims: &Dims) -> bool {
    let narrow = pieces
        .iter()
        .map(|piece| &piece.region.dims)
        .filter(|own| own.last() < Some(&MIN_ROW) && own.last() != dims.last());
    pieces.len() <= MAX_BOXES.min(dims.elements() / ELEMENTS_PER_BOX)
        && narrow.map(|own| own.elements()).sum::<usize>() <= dims.elements() / 16
}

/// The one box of a large elementwise formula.
fn formula(graph: &Graph, node: &Node) -> Option<Vec<Piece>> {
    let (Work::Formula(pass), result) = (&node.work, &graph.buffers[node.results[0]]) else { return None };
    let sources = node.sources.iter().map(|source| source.map(|view| view.stretched(&pass.over))).collect();
    (result.layout.dims == pass.over && is_worth_it(&pass.over, result.kind, &result.backend))
        .then(|| vec![Piece { region: Region::whole(&pass.over), pass: pass.clone(), sources }])
}

/// The boxes of a large join, each of which copies its one source.
fn join(graph: &Graph, node: &Node) -> Option<Vec<Piece>> {
    let (Work::Op { op, form }, result) = (&node.work, &graph.buffers[node.results[0]]) else { return None };
    let (dims, kind) = (result.layout.dims, result.kind);
    if !is_worth_it(&dims, kind, &result.backend) || node.views().any(|view| graph.buffers[view.buffer].kind != kind) {
        return None;
    }
    let around = |inner: Region, part: &Source, rest: &Source| {
        let edges = inner.around(&dims).map(|edge| (edge, rest.map(|view| view.within(&edge))));
        Vec::from_iter([(inner, part.map(|view| view.stretched(&inner.dims)))].into_iter().chain(edges))
    };
    let boxes = match *form {
        Form::Pad { at, fill, .. } => around(Region::of(&at, &dims)?, &node.sources[0], &Source::Number(fill)),
        Form::Write { at, adds: false } => {
            around(most_of(&at, result.spec(), &result.backend)?, &node.sources[1], &node.sources[0])
        }
        Form::Concat { axis, .. } => {
            let place = |start: &mut usize, view: &View| {
                let region = Region { start: Dims::filled(dims.len(), 0).with(axis, *start), dims: view.layout.dims };
                *start += view.layout.dims[axis];
                Some((region, Source::View(view.clone())))
            };
            node.views().scan(0, place).collect()
        }
        _ => return None,
    };
    let copy = |(region, source): (Region, Source)| {
        let formula = Elementwise::copy(node.name, kind, kind);
        Piece {
            region,
            pass: Pass { formula, over: region.dims, reduce_op: ReduceOp::Sum, names: vec![op.name()] },
            sources: vec![source],
        }
    };
    Some(boxes.into_iter().filter(|(region, _)| region.dims.elements() > 0).map(copy).collect())
}

/// `whole` in boxes that read what its joins copy. `None` if it reads none, or if the boxes would be too many.
fn read_through<'p>(
    graph: &Graph,
    whole: &Piece,
    join_of: &dyn Fn(usize) -> Option<&'p [Piece]>,
) -> Option<Vec<Piece>> {
    let (mut waiting, mut done, mut reads_a_join) = (vec![whole.clone()], Vec::new(), false);
    while let Some(piece) = waiting.pop() {
        let joined = |(input, source): (usize, &Source)| {
            let view = source.view().filter(|view| graph.buffers[view.buffer].kind == piece.pass.formula.compute)?;
            Some((input, join_of(view.buffer)?, Region::of(&view.layout, &graph.buffers[view.buffer].layout.dims)?))
        };
        let Some((input, copies, read)) = piece.sources.iter().enumerate().find_map(joined) else {
            done.push(piece);
            continue;
        };
        reads_a_join = true;
        for (copy, common) in copies.iter().filter_map(|copy| Some((copy, copy.region.overlap(&read)?))) {
            let part = common.relative_to(&read);
            let mut sources = Vec::from_iter(piece.sources.iter().map(|source| source.map(|view| view.within(&part))));
            sources[input] = copy.sources[0].map(|view| view.within(&common.relative_to(&copy.region)));
            waiting.push(Piece {
                region: part.within(&piece.region),
                pass: Pass { over: part.dims, ..piece.pass.clone() },
                sources,
            });
        }
        if waiting.len() + done.len() > MAX_BOXES {
            return None;
        }
    }
    reads_a_join.then_some(done)
}

/// A result of which each box has a formula. Its operands are the inputs of each formula in turn.
struct InBoxes {
    boxes: Vec<(Region, Pass)>,
    backend: Backend,
}

impl fmt::Debug for InBoxes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (_, largest) = self.boxes.iter().max_by_key(|(region, _)| region.dims.elements()).expect("it is not empty");
        write!(f, "InBoxes {{ {}; in {} boxes }}", largest.names.join(", "), self.boxes.len())
    }
}

impl AnyOp for InBoxes {
    fn name(&self) -> &'static str {
        "fused"
    }

    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>> {
        let inputs: SmallVec<[_; 16]> = call.args.iter().map(Arg::source).collect();
        let kernels: SmallVec<[_; 9]> =
            self.boxes.iter().map(|(region, pass)| (region, pass.formula.kernel_over(&pass.over))).collect();
        let Spec { dims, kind } = &results[0];
        Ok([Array::from_boxes(call.name, &self.backend, dims, *kind, &kernels, &inputs)?].into_iter().collect())
    }
}
