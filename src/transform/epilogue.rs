//! Moving a formula into the product or convolution whose result it alone reads, and keeping channels last between
//! convolutions that would otherwise each transpose their images. An inference `BatchNorm` is such a formula.
use super::graph::{Graph, Node, Pass, Source, View, Work};
use crate::autodiff::{AnyOp, Arg, Because, Call, Form, PerResult, SharedOp, Spec};
use crate::device::{Array, Epilogue, Input};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::shape::layout::Layout;
use crate::shape::sliding::Sliding;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// The operands of a product or a convolution: two factors and a bias. Those of its epilogue follow.
const OPERANDS: usize = 3;
/// An epilogue goes row by row. On fewer columns a step of its own is faster, since that fills its vectors.
const MIN_COLS: usize = 64;

/// A product or a convolution, and its epilogue: a formula that is applied to its result before that is stored.
struct Layer {
    op: SharedOp,
    /// `None` for a product.
    sliding: Option<Sliding>,
    /// The result of `op`.
    sums: Spec,
    /// The formula, and its input that stands for the sums.
    epilogue: Option<(Pass, usize)>,
    writes_channels_last: bool,
}

pub(super) fn join_layers(mut graph: Graph) -> Graph {
    let mut layers: Vec<_> = graph.nodes.iter().map(|node| Layer::of(&graph, node)).collect();
    let is_absorbed = move_epilogues(&mut graph, &mut layers);
    keep_channels_last(&mut graph, &mut layers);
    for (node, layer) in graph.nodes.iter_mut().zip(layers) {
        if let Some(layer) = layer.filter(|layer| layer.epilogue.is_some() || layer.sliding.is_some()) {
            node.work = Work::Op { op: Arc::new(layer), form: Form::Opaque };
        }
    }
    let mut is_absorbed = is_absorbed.into_iter();
    graph.nodes.retain(|_| is_absorbed.next() == Some(false));
    graph
}

/// Moves each layer to the node of its epilogue. Returns, for each node, whether a layer has left it.
fn move_epilogues(graph: &mut Graph, layers: &mut [Option<Layer>]) -> Vec<bool> {
    let mut reads = vec![0; graph.buffers.len()];
    graph.nodes.iter().flat_map(Node::views).chain(&graph.outputs).for_each(|view| reads[view.buffer] += 1);
    // A layer is never moved past another op, since that would keep its operands alive for longer.
    let (mut is_absorbed, mut last_op) = (vec![false; graph.nodes.len()], None);
    for at in 0..graph.nodes.len() {
        let Work::Formula(pass) = &graph.nodes[at].work else {
            last_op = Some(at).filter(|_| layers[at].is_some() && reads[graph.nodes[at].results[0]] == 1);
            continue;
        };
        let Some(producer) = last_op else { continue };
        let Some((sums, inputs)) = as_epilogue(graph, &graph.nodes[at], pass, graph.nodes[producer].results[0]) else {
            continue;
        };
        layers[at] = layers[producer].take().map(|layer| Layer { epilogue: Some((pass.clone(), sums)), ..layer });
        graph.nodes[at].name = graph.nodes[producer].name;
        graph.nodes[at].sources =
            std::mem::take(&mut graph.nodes[producer].sources).into_iter().chain(inputs).collect();
        (is_absorbed[producer], last_op) = (true, None);
    }
    is_absorbed
}

/// If `pass` reads each element of the buffer `sums` in its own place: which input that is, and all the inputs in the
/// sizes of `sums`.
fn as_epilogue(graph: &Graph, node: &Node, pass: &Pass, sums: usize) -> Option<(usize, Vec<Source>)> {
    let (Spec { dims, kind }, result) = (graph.buffers[sums].spec(), &graph.buffers[node.results[0]]);
    let position = node.sources.iter().position(|source| source.view().is_some_and(|view| view.buffer == sums))?;
    let read = node.sources[position].view()?.stretched(&pass.over).layout;
    let is_in_place = read.is_dense() && read.offset == 0 && pass.over.elements() == dims.elements();
    if !is_in_place || !pass.is_exact() || result.spec() != (Spec { dims: pass.over, kind }) {
        return None;
    }
    let input = |source: &Source| match source {
        Source::View(view) if view.buffer == sums => Some(Source::Number(Number::Int(0))),
        Source::View(view) => {
            let layout = view.stretched(&pass.over).layout.reshaped(&dims)?.broadcast(&dims);
            (graph.buffers[view.buffer].kind == kind).then_some(Source::View(View {
                buffer: view.buffer,
                layout,
                route: None,
            }))
        }
        Source::Number(_) => Some(source.clone()),
    };
    Some((position, node.sources.iter().map(input).collect::<Option<_>>()?))
}

/// Stores a convolution's result with channels last if all its readers are convolutions that prefer that layout.
fn keep_channels_last(graph: &mut Graph, layers: &mut [Option<Layer>]) {
    let mut is_wanted = vec![true; graph.buffers.len()];
    graph.outputs.iter().for_each(|output| is_wanted[output.buffer] = false);
    for (node, layer) in graph.nodes.iter().zip(&*layers) {
        let wants = layer.as_ref().is_some_and(|layer| layer.reads_channels_last(graph, node));
        for (i, source) in node.sources.iter().enumerate() {
            let Some(view) = source.view() else { continue };
            is_wanted[view.buffer] &= wants && !(1..OPERANDS).contains(&i) && graph.is_whole(view);
        }
    }
    let mut new_layouts = vec![None; graph.buffers.len()];
    for (node, layer) in graph.nodes.iter_mut().zip(layers) {
        for source in &mut node.sources {
            if let Source::View(view) = source {
                view.layout = new_layouts[view.buffer].unwrap_or(view.layout);
            }
        }
        let Some(layer) = layer.as_mut().filter(|layer| layer.sliding.is_some()) else { continue };
        let (result, dims) = (node.results[0], layer.sums.dims);
        if is_wanted[result] && graph.buffers[result].layout.dims == dims {
            layer.writes_channels_last = true;
            new_layouts[result] = Some(Layout::channels_last(&dims));
            graph.buffers[result].layout = Layout::channels_last(&dims).permuted(&[0, 2, 3, 1]);
        }
    }
}

impl Layer {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let Work::Op { op, form } = &node.work else { return None };
        let (result, first) = (&graph.buffers[node.results[0]], &graph.buffers[node.views().next()?.buffer]);
        let sliding = match form {
            Form::Product(_) => None,
            Form::Convolution(_, sliding) if first.kind == result.kind => Some(*sliding),
            _ => return None,
        };
        let (tuning, dims) = (result.backend.tuning(), result.layout.dims);
        let is_narrow = sliding.is_none() && tuning.needs_long_rows && dims.last().is_none_or(|&cols| cols < MIN_COLS);
        let pays = tuning.has_epilogues && dims.elements() > super::small::ELEMENTS && !is_narrow;
        let layer = Self { op: op.clone(), sliding, sums: result.spec(), epilogue: None, writes_channels_last: false };
        (pays && matches!(result.kind, Kind::F32 | Kind::F64) && node.sources.len() == OPERANDS).then_some(layer)
    }

    fn reads_channels_last(&self, graph: &Graph, node: &Node) -> bool {
        let [images, filters] = [0, 1].map(|i| node.sources[i].view().expect("a factor is a value").layout.dims);
        let (backend, Spec { dims, kind }) = (&graph.buffers[node.results[0]].backend, self.sums);
        self.sliding.is_some_and(|sliding| backend.reads_channels_last(sliding, &[images, filters, dims], kind))
    }

    fn in_one_kernel(&self, call: &Call) -> Result<Option<Array>> {
        let (factors, bias) =
            ([0, 1].map(|i| call.array(i)), call.optional(2).map(|bias| bias.array(Because::OpHasRule)));
        let inputs: SmallVec<[_; 8]> = call.args[OPERANDS..].iter().map(Arg::source).collect();
        let epilogue = self.epilogue.as_ref().map(|(pass, sums)| Epilogue {
            program: &pass.formula.expr.program,
            inputs: &inputs,
            sums: *sums,
        });
        let Spec { dims, kind } = &self.sums;
        match (self.sliding, epilogue) {
            (Some(sliding), _) => {
                let layout = if self.writes_channels_last { Layout::channels_last(dims) } else { Layout::dense(dims) };
                Array::convolved_then(call.name, sliding, factors, bias, &layout, epilogue)
            }
            (None, Some(epilogue)) => Array::matmul_then(call.name, factors, bias, dims, *kind, epilogue),
            (None, None) => Ok(None),
        }
    }

    fn in_two_steps(&self, call: &mut Call) -> Result<Array> {
        let (operands, inputs) = call.args.split_at_mut(OPERANDS);
        let mut result = self.op.launch(&mut Call::new(call.name, operands), &[self.sums])?.remove(0);
        let Some((pass, sums)) = &self.epilogue else { return Ok(result) };
        let mut inputs: SmallVec<[_; 8]> = inputs.iter_mut().map(Arg::input).collect();
        inputs[*sums] = Input::Spare(&mut result);
        pass.formula.kernel_over(&self.sums.dims).run(inputs.into_iter(), self.sums.kind, None)
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let epilogue = self.epilogue.as_ref().map(|(pass, _)| format!("then {}", pass.names.join(", ")));
        let parts: Vec<_> =
            epilogue.into_iter().chain(self.writes_channels_last.then(|| "channels last".into())).collect();
        if parts.is_empty() { f.write_str("Layer") } else { write!(f, "Layer {{ {} }}", parts.join("; ")) }
    }
}

impl AnyOp for Layer {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>> {
        let mut result = match self.in_one_kernel(call)? {
            Some(result) => result,
            None => self.in_two_steps(call)?,
        };
        if self.writes_channels_last {
            result = result.view(result.layout().permuted(&[0, 2, 3, 1]));
        }
        let result = result.dense_as(call.name, result.kind())?;
        Ok([result.relative_view(&Layout::dense(&results[0].dims))].into_iter().collect())
    }
}
