//! A loop whose whole body is one [`Sequence`](crate::device::Sequence), which then repeats by itself.
use super::graph::{Graph, Node, Pass, View, Work};
use super::small::{Builder, is_small_op, multiplications};
use crate::autodiff::{AnyOp, Because, Call, PerResult, Spec};
use crate::device::{Array, Backend, ReduceOp, Repeat, SequenceKernel, SmallOp, Term};
use crate::dtype::{Kind, Number};
use crate::error::{Error, Result};
use crate::kernel::{Cond, expr};
use crate::ops::AssumeWithin;
use crate::ops::control::{Looping, is_true};
use crate::shape::dims::Dims;
use std::fmt;
use std::ops::RangeInclusive;

/// The most elements of a value. It is more than outside a loop, since the inputs are copied once for all the steps.
pub(super) const ELEMENTS: usize = 4096;
const NODES: usize = 2048;
/// The most multiplications of all its products, times the bytes of an element. Their code must stay in a cache.
const PRODUCT_BYTES: usize = 1 << 19;

/// In the sequence a mask is a float that is 0 or 1.
pub(super) struct SmallLoop {
    kernel: Box<dyn SequenceKernel>,
    kind: Kind,
    looping: Looping,
    /// If the body assumes that some values are in range, a 0. It starts a value of the state, before the loop's own,
    /// which becomes 1 once one of them is not.
    flag: Option<Array>,
    /// The sequence's last inputs.
    constants: Vec<Array>,
    names: Vec<&'static str>,
}

impl SmallLoop {
    /// `None` unless every node of `body` can be in a sequence.
    pub(super) fn new(body: &Graph, looping: Looping, backend: &Backend) -> Result<Option<Self>> {
        let read = body.nodes.iter().flat_map(Node::views).chain(&body.outputs).map(|view| view.buffer);
        let written = body.nodes.iter().flat_map(|node| &node.results).copied();
        let buffers = Vec::from_iter((0..body.inputs).chain(read).chain(written).map(|buffer| &body.buffers[buffer]));
        let Some(kind @ (Kind::F32 | Kind::F64)) = buffers.iter().map(|own| own.kind).find(|&kind| kind != Kind::Bool)
        else {
            return Ok(None);
        };
        let is_few = |view: &View| (1..=ELEMENTS).contains(&view.layout.dims.elements());
        if body.nodes.len() > NODES
            || !buffers.iter().all(|own| [kind, Kind::Bool].contains(&own.kind) && own.backend.is(backend))
            || !(0..body.inputs).map(|input| body.whole(input)).chain(body.outputs.clone()).all(|view| is_few(&view))
            || !body.nodes.iter().all(|node| node.views().all(is_few) && fits(body, node, kind))
            || body.nodes.iter().map(|node| multiplications(body, node)).sum::<usize>() * kind.size() > PRODUCT_BYTES
        {
            return Ok(None);
        }

        let (scalar, mut builder) = (Dims::default(), Builder::new(body, kind, ELEMENTS));
        let mut flag = body.nodes.iter().find_map(assumed_range).map(|_| builder.push(&scalar, SmallOp::Input));
        for input in 0..body.inputs {
            builder.view(&body.whole(input));
        }
        for node in &body.nodes {
            let (Some(range), Some(so_far)) = (assumed_range(node), flag) else {
                builder.node(node);
                continue;
            };
            let x = builder.view(node.views().next().expect("it checks a value"));
            let [least, most] = rounded_inward(range, kind).map(|bound| Term::Number(Number::Float(bound)));
            let formula = SmallOp::Formula {
                expr: expr!(|x, least, most, so_far| (Cond(so_far) | !(x.greater_equal(least) & x.less_equal(most))).0),
                inputs: vec![Term::View(x), least, most, Term::View(so_far)],
                over: x.layout.dims,
                reduce_op: ReduceOp::Max,
            };
            flag = Some(builder.push(&scalar, formula));
        }
        let outputs = Vec::from_iter(body.outputs.iter().map(|output| builder.view(output)));
        let Looping { of, states, sliced } = looping;
        let until = of
            .is_while
            .then(|| builder.formula(expr!(|goes_on| goes_on.equal(0).0), vec![Term::View(outputs[0])], &scalar));
        let repeat = Repeat { steps: of.steps, reverse: of.reverse, states: states + flag.iter().len(), sliced, until };
        let (sequence, inputs, names) = builder.finish(flag.into_iter().chain(outputs).collect(), Some(repeat));
        let constant = |view: &View| {
            body.buffers[view.buffer].constant.as_ref().expect("the others are inputs").relative_view(&view.layout)
        };
        Ok(Some(Self {
            kernel: backend.prepare(&sequence),
            kind,
            looping,
            flag: flag.map(|_| Array::full(of.op, backend, &scalar, kind, Number::Int(0))).transpose()?,
            constants: inputs[body.inputs..].iter().map(constant).collect(),
            names,
        }))
    }
}

fn fits(body: &Graph, node: &Node, kind: Kind) -> bool {
    let result = &body.buffers[node.results[0]];
    let is_logic = |pass: &Pass| {
        let only_masks = node.views().all(|view| body.buffers[view.buffer].kind == Kind::Bool);
        only_masks && pass.formula.kind == Kind::Bool && pass.simple_instructions().is_some()
    };
    match &node.work {
        _ if !(1..=ELEMENTS).contains(&result.layout.dims.elements()) => false,
        Work::Formula(pass) => {
            (1..=ELEMENTS).contains(&pass.over.elements())
                && (pass.is_exact() && pass.formula.compute == kind || is_logic(pass))
        }
        Work::Op { .. } => is_small_op(body, node) || assumed_range(node).is_some(),
    }
}

fn assumed_range(node: &Node) -> Option<&RangeInclusive<f64>> {
    let Work::Op { op, .. } = &node.work else { return None };
    op.rules()?.as_any().downcast_ref::<AssumeWithin>().map(|check| &check.range)
}

/// The least and the largest number of `kind` within `range`.
fn rounded_inward(range: &RangeInclusive<f64>, kind: Kind) -> [f64; 2] {
    let (least, most) = (*range.start(), *range.end());
    if kind == Kind::F64 {
        return [least, most];
    }
    let (low, high) = (least as f32, most as f32);
    [
        if f64::from(low) < least { low.next_up() } else { low },
        if f64::from(high) > most { high.next_down() } else { high },
    ]
    .map(f64::from)
}

impl AnyOp for SmallLoop {
    fn name(&self) -> &'static str {
        self.looping.of.op
    }

    fn launch(&self, call: &mut Call, specs: &[Spec]) -> Result<PerResult<Array>> {
        let (op, operands) = (call.name, call.operands().map(|operand| operand.array(Because::OpHasRule)));
        if self.looping.of.is_while && !is_true(op, call.operand(0))? {
            return Ok(operands.take(self.looping.states).cloned().collect());
        }
        let as_kind = |x: &Array, kind: Kind| if x.kind() == kind { Ok(x.clone()) } else { x.copied_as(op, kind) };
        let inputs = self.flag.iter().chain(operands).chain(&self.constants);
        let inputs = inputs.map(|input| as_kind(input, self.kind)).collect::<Result<Vec<_>>>()?;
        let mut results = PerResult::new();
        self.kernel.run(op, &Vec::from_iter(&inputs), &mut |result| results.push(result))?;
        if self.flag.is_some() && results.remove(0).to_vec::<bool>(op)?[0] {
            return Err(Error::NeedsValues { op });
        }
        results.iter().zip(specs).map(|(result, spec)| as_kind(result, spec.kind)).collect()
    }
}

impl fmt::Debug for SmallLoop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Loop {{ {} steps as one sequence: {} }}", self.looping.of.steps, self.names.join(", "))
    }
}
