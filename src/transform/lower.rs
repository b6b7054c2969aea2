//! From a recording to a [`Graph`]. Views become layouts, repeated work is done once, and short axes are unrolled.
use super::graph::{Buffer, Graph, Node, Pass, Restride, Source, View, Work};
use super::liveness::{Usage, has_effect, used_variables};
use super::{control, joins, writes};
use crate::autodiff::{Because, Elementwise, Form, Op, Operand, Recorded, SharedOp, Spec, Step, erase};
use crate::device::{Array, Backend, ReduceOp};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::{Cond, Expr, Var, expr};
use crate::ops::control::Control;
use crate::ops::{Concat, WriteSlice};
use crate::shape::dims::Dims;
use crate::shape::layout::Layout;
use foldhash::HashMap;

/// The longest axis that is unrolled. It is for coordinates and colours, which are too few to fill a vector.
const SHORT: usize = 4;
const COMPUTED: &str = "a variable that is used has been computed";

/// Whether the graph should let each write change its target in place. In a sequence every write copies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writes {
    InPlace,
    Anywhere,
}

/// The graph of the `wanted` outputs of `recorded`. Its inputs are those that have a layout, and no other is needed.
pub(super) fn lower(recorded: &Recorded, inputs: &[Option<Layout>], wanted: &[bool], writes: Writes) -> Result<Graph> {
    let mut graph = Graph { buffers: Vec::new(), inputs: 0, nodes: Vec::new(), outputs: Vec::new() };
    let mut views = Vec::new();
    for (input, layout) in recorded.variables[..recorded.inputs].iter().zip(inputs) {
        views.push(layout.map(|layout| {
            let (layout, backend) = (Layout { offset: 0, ..layout }, input.backend.clone());
            graph.buffers.push(Buffer { layout, kind: input.kind, backend, constant: None });
            graph.inputs += 1;
            graph.whole(graph.inputs - 1)
        }));
    }
    let mut lowering =
        Lowering { graph, constants: HashMap::default(), known: HashMap::default(), is_recomputed: false };
    let outputs = lowering.function(recorded, views, wanted, writes)?;
    Ok(Graph { outputs, ..lowering.graph })
}

struct Lowering {
    graph: Graph,
    /// The buffer of each constant, by [`Array::identity`].
    constants: HashMap<usize, usize>,
    /// The position of each node so far, by its operands, its results' sizes and any formula. Ops are then compared.
    known: HashMap<Vec<u64>, Vec<usize>>,
    /// Whether a checkpoint is recomputing the current step, which must then not be merged with its first run.
    is_recomputed: bool,
}

impl Lowering {
    /// Adds the nodes of `recorded`, and gives its `wanted` outputs. `views` has what each variable has become, unless
    /// it is not needed. It starts with the inputs.
    fn function(
        &mut self,
        recorded: &Recorded,
        mut views: Vec<Option<View>>,
        wanted: &[bool],
        writes: Writes,
    ) -> Result<Vec<View>> {
        let used = used_variables(recorded, wanted);
        views.resize(used.len(), None);
        for (step, is_small_slice) in recorded.steps.iter().zip(writes::slices_to_copy(recorded)) {
            let (variables, used) = (&recorded.variables[step.results.clone()], &used[step.results.clone()]);
            let is_only_for_effect = !used.contains(&true);
            if is_only_for_effect && !has_effect(step) {
                continue;
            }
            let (specs, backend) =
                (Vec::from_iter(variables.iter().map(|result| result.spec())), &variables[0].backend);
            let sources = Vec::from_iter(step.operands.iter().map(|operand| self.source(&views, operand)));
            self.is_recomputed = step.is_recomputed;
            if let Some(control) = Control::of(step) {
                let usage = Usage::of(control, used);
                let results = self.control(step, control, &usage, sources, &specs, backend)?;
                let computed = step.results.clone().zip(usage.results).filter(|(_, is_computed)| *is_computed);
                computed.zip(results).for_each(|((variable, _), view)| views[variable] = Some(view));
                continue;
            }
            let form = match &step.form {
                _ if is_only_for_effect || step.is_random() => &Form::Check,
                _ if is_small_slice && writes == Writes::InPlace => &Form::Opaque,
                form => form,
            };
            let sources = sources.into_iter().map(|source| source.expect(COMPUTED)).collect();
            let results = self.step(step, form, sources, &specs, backend)?;
            step.results.clone().zip(results).for_each(|(variable, view)| views[variable] = Some(view));
        }
        let outputs = recorded.outputs.iter().zip(wanted).filter(|(_, is_wanted)| **is_wanted);
        Ok(outputs
            .map(|(output, _)| self.source(&views, output).and_then(|own| own.view().cloned()).expect(COMPUTED))
            .collect())
    }

    fn source(&mut self, views: &[Option<View>], operand: &Operand) -> Option<Source> {
        Some(match operand {
            Operand::Variable(index, _) => Source::View(views[*index].clone()?),
            Operand::Constant(value) => {
                let buffer = self.constants.entry(value.array(Because::OpHasRule).identity());
                let buffer =
                    *buffer.or_insert_with(|| self.graph.add_constant(value.array(Because::OpHasRule).clone()));
                Source::View(self.graph.whole(buffer))
            }
            Operand::Number(number) => Source::Number(*number),
        })
    }

    /// Adds the nodes of a loop or a branch, and gives the results that `usage` names.
    fn control(
        &mut self,
        step: &Step,
        control: &Control,
        usage: &Usage,
        sources: Vec<Option<Source>>,
        specs: &[Spec],
        backend: &Backend,
    ) -> Result<Vec<View>> {
        let view = |(source, &is_used): (Option<Source>, &bool)| source.filter(|_| is_used)?.view().cloned();
        let views = Vec::from_iter(sources.into_iter().zip(&usage.operands).map(view));
        let specs =
            Vec::from_iter(specs.iter().zip(&usage.results).filter(|(_, is_used)| **is_used).map(|(spec, _)| *spec));
        if !is_trivial_branch(control) {
            let layouts = Vec::from_iter(views.iter().map(|view| view.as_ref().map(|view| view.layout)));
            let op = control::planned(control, usage, &layouts, backend)?;
            let form = if has_effect(step) { Form::Check } else { Form::Opaque };
            return Ok(self.op(
                step.name,
                op,
                form,
                views.into_iter().flatten().map(Source::View).collect(),
                &specs,
                backend,
            ));
        }
        let mut side =
            |body: usize| self.function(&control.bodies[body], views[1..].to_vec(), &usage.results, Writes::Anywhere);
        let sides = side(0)?.into_iter().zip(side(1)?);
        let choose = |((yes, no), spec): ((View, View), Spec)| {
            let formula = Elementwise::new(step.name, expr!(|mask, yes, no| Cond(mask).choose(yes, no)), spec.kind);
            let pass = Pass { formula, over: spec.dims, reduce_op: ReduceOp::Sum, names: vec![step.name] };
            self.pass(pass, [views[0].clone().expect(COMPUTED), yes, no].map(Source::View).into(), &spec.dims, backend)
        };
        sides.zip(specs).map(choose).collect()
    }

    fn step(
        &mut self,
        step: &Step,
        form: &Form,
        sources: Vec<Source>,
        results: &[Spec],
        backend: &Backend,
    ) -> Result<Vec<View>> {
        let operand = |i: usize| sources[i].view().expect("this operand is a value");
        let view = match form {
            Form::Alias(i) => operand(*i).clone(),
            Form::View => {
                let restride = Restride::Op(step.op.clone());
                match operand(0).then(&restride) {
                    Some(view) => view,
                    None => {
                        let (kind, over) = (results[0].kind, operand(0).layout.dims);
                        let formula = Elementwise::copy(step.name, kind, kind);
                        let copy = Pass { formula, over, reduce_op: ReduceOp::Sum, names: vec!["copy"] };
                        self.pass(copy, sources, &over, backend)?
                            .then(&restride)
                            .expect("any view of a copy is possible")
                    }
                }
            }
            Form::Formula { formula, over, reduce_op } => {
                let formula = Elementwise { name: step.name, ..formula.clone() };
                let pass = Pass { formula, over: *over, reduce_op: *reduce_op, names: vec![step.name] };
                self.formula(pass, sources, &results[0].dims, backend)?
            }
            // As a formula and a plain write, the addition can join the formula of what is added.
            &Form::Write { at, adds: true }
                if let Some(region) = joins::most_of(&at, results[0], backend)
                    && self.graph.buffers[operand(1).buffer].kind == results[0].kind =>
            {
                let formula = Elementwise::new(step.name, expr!(|old, part| old + part), results[0].kind);
                let add = Pass { formula, over: region.dims, reduce_op: ReduceOp::Sum, names: vec!["add"] };
                let sum = self.pass(
                    add,
                    vec![Source::View(operand(0).within(&region)), sources[1].clone()],
                    &region.dims,
                    backend,
                )?;
                let (write, form) = (erase(WriteSlice::replacing(&region)), Form::Write { at, adds: false });
                return Ok(self.op(
                    step.name,
                    write,
                    form,
                    vec![sources[0].clone(), Source::View(sum)],
                    results,
                    backend,
                ));
            }
            form => return Ok(self.op(step.name, step.op.clone(), form.clone(), sources, results, backend)),
        };
        Ok(vec![view])
    }

    fn op(
        &mut self,
        name: &'static str,
        op: SharedOp,
        form: Form,
        sources: Vec<Source>,
        results: &[Spec],
        backend: &Backend,
    ) -> Vec<View> {
        let identity = form.is_pure().then(Vec::new);
        self.node(Node { name, work: Work::Op { op, form }, sources, results: Vec::new() }, identity, results, backend)
    }

    /// Adds `node`, unless an equal one is there already, and gives its results. `identity` encodes its formula, if it
    /// has one. A node with no `identity` is never merged.
    fn node(&mut self, mut node: Node, identity: Option<Vec<u64>>, results: &[Spec], backend: &Backend) -> Vec<View> {
        let key = identity.map(|mut key| {
            key.push(key.len() as u64);
            key.extend([u64::from(self.is_recomputed), u64::from(matches!(node.work, Work::Formula(_)))]);
            for source in &node.sources {
                match source {
                    Source::Number(Number::Int(number)) => key.extend([0, *number as u64]),
                    Source::Number(Number::Float(number)) => key.extend([1, number.to_bits()]),
                    Source::View(View { buffer, layout, .. }) => {
                        key.extend([2, *buffer as u64, layout.offset as u64]);
                        key.extend(words(&layout.dims).chain(layout.strides.iter().map(|&stride| stride as u64)));
                    }
                }
            }
            key.extend(results.iter().flat_map(|spec| [3, spec.kind as u64].into_iter().chain(words(&spec.dims))));
            key
        });
        let is_same = |at: &usize| match (&node.work, &self.graph.nodes[*at].work) {
            (Work::Op { op, form }, Work::Op { op: other, .. }) => {
                form.equality().is_some_and(|equality| equality.holds(&**op, &**other))
            }
            _ => true,
        };
        let same = key.as_ref().and_then(|key| self.known.get(key)?.iter().copied().find(is_same));
        let at = same.unwrap_or_else(|| {
            node.results = results.iter().map(|&spec| self.graph.add_buffer(spec, backend)).collect();
            if let Some(key) = key {
                self.known.entry(key).or_default().push(self.graph.nodes.len());
            }
            self.graph.nodes.push(node);
            self.graph.nodes.len() - 1
        });
        self.graph.nodes[at].results.iter().map(|&buffer| self.graph.whole(buffer)).collect()
    }

    /// Adds one node for `pass`, with no unrolling.
    fn pass(&mut self, pass: Pass, mut sources: Vec<Source>, dims: &Dims, backend: &Backend) -> Result<View> {
        let Elementwise { name, expr, compute, kind } = pass.formula.clone();
        let program = &expr.program;
        for (_, source) in sources.iter_mut().enumerate().filter(|(i, _)| !program.reads_input(*i)) {
            *source = Source::Number(Number::Int(0));
        }
        if sources.iter().all(|source| source.view().is_none()) {
            // A kernel finds its device through an array.
            let Source::Number(first) = sources[0] else { unreachable!("all are numbers") };
            let first = self.graph.add_constant(Array::full(name, backend, &Dims::default(), compute, first)?);
            sources[0] = Source::View(self.graph.whole(first));
        }
        let mut identity =
            vec![compute as u64, pass.reduce_op as u64, program.outputs[0] as u64, program.constants.len() as u64];
        identity.extend(words(&pass.over).chain(program.constants.iter().map(|constant| constant.to_bits())));
        for instruction in &program.instructions {
            identity.extend(
                [instruction.prim as usize, instruction.result]
                    .into_iter()
                    .chain(instruction.args)
                    .map(|word| word as u64),
            );
        }
        let node = Node { name, work: Work::Formula(pass), sources, results: Vec::new() };
        Ok(self
            .node(node, program.missing.is_none().then_some(identity), &[Spec { dims: *dims, kind }], backend)
            .remove(0))
    }

    /// Adds the nodes for `pass`. A short axis is unrolled, so that vectors run along a long one.
    fn formula(&mut self, pass: Pass, sources: Vec<Source>, dims: &Dims, backend: &Backend) -> Result<View> {
        let (over, rank) = (pass.over, pass.over.len());
        let kept: Dims = std::iter::repeat_n(1, rank - dims.len()).chain(dims.iter().copied()).collect();
        let reduced: Vec<_> = (0..rank).filter(|&axis| kept[axis] != over[axis]).collect();
        let picked = |axis, at| {
            let pick = move |view: &View| {
                view.stretched(&over).then(&Restride::Pick { axis, at }).expect("a slice needs no copy")
            };
            sources.iter().map(move |source| source.map(pick))
        };
        let may_unroll = pass.is_exact() && pass.formula.kind != Kind::Bool && over.elements() > super::small::ELEMENTS;
        let result = match reduced[..] {
            [] => self.pass(pass, sources, &over, backend)?,
            [axis] if may_unroll && over[axis] <= SHORT && sources.len() <= 8 => {
                let sources: Vec<_> = (0..over[axis]).flat_map(|at| picked(axis, at)).collect();
                let formula = Elementwise { expr: unrolled(&pass, over[axis]).into(), ..pass.formula };
                self.pass(Pass { formula, over: kept, ..pass }, sources, &kept, backend)?
            }
            _ if may_unroll
                && backend.tuning().needs_long_rows
                && (2..=SHORT).contains(&kept[rank - 1])
                && over.elements() >= 1 << 14 =>
            {
                let (axis, spec) = (rank - 1, Spec { dims: kept, kind: pass.formula.kind });
                let mut parts = Vec::new();
                for at in 0..over[axis] {
                    let part = Pass { over: over.with(axis, 1), ..pass.clone() };
                    parts.push(Source::View(self.pass(
                        part,
                        picked(axis, at).collect(),
                        &kept.with(axis, 1),
                        backend,
                    )?));
                }
                let concat = Concat { axis, lens: vec![1; parts.len()] };
                let form = Form::Concat { equality: concat.equality(), axis };
                self.op(pass.formula.name, erase(concat), form, parts, &[spec], backend).remove(0)
            }
            _ => self.pass(pass, sources, dims, backend)?,
        };
        Ok(if result.layout.dims == *dims {
            result
        } else {
            result.then(&Restride::Reshape(*dims)).expect("it is dense")
        })
    }
}

/// Whether it is a branch with so little work, none of which can fail, that computing both sides is faster than calling
/// one. A loop around it can then still be one sequence.
fn is_trivial_branch(control: &Control) -> bool {
    const FEW: usize = 64;
    // No sequence has a half type. The handle of a `KvCache` has one, and must not be copied.
    let is_half = |kind: Kind| matches!(kind, Kind::F16 | Kind::BF16);
    let is_trivial = |step: &Step| Control::of(step).map_or(!step.can_fail() && !step.is_random(), is_trivial_branch);
    let is_little = |body: &Recorded| {
        let sizes = body.variables.iter().map(|own| own.spec()).chain(body.outputs.iter().map(|own| body.spec_of(own)));
        body.steps.len() <= FEW && body.steps.iter().all(is_trivial) && { sizes }
            .all(|spec| spec.dims.elements() <= FEW && !is_half(spec.kind))
    };
    control.looping.is_none() && control.bodies.iter().all(is_little)
}

fn words(dims: &Dims) -> impl Iterator<Item = u64> {
    [dims.len()].into_iter().chain(dims.iter().copied()).map(|word| word as u64)
}

/// The formula of `pass` for each of `count` sets of inputs, combined by its reduction.
fn unrolled(pass: &Pass, count: usize) -> Expr {
    let expr = &pass.formula.expr;
    Expr::new(count * expr.program.inputs, |inputs| {
        let terms = inputs.chunks(expr.program.inputs).map(|own| expr.inlined(own[0], own.iter().copied()));
        // Zeros get the signs that a device's reduction gives them: a sum starts from +0, which is above -0.
        let combined = terms.reduce(|a: Var, b| match pass.reduce_op {
            ReduceOp::Sum => a + b,
            ReduceOp::Max => (a.equal(0) & b.equal(0)).choose(a + b, a.maximum(b)),
            ReduceOp::Min => (a.equal(0) & b.equal(0)).choose(-(-a - b), a.minimum(b)),
        });
        let combined = combined.expect("the axis is not empty");
        if pass.reduce_op == ReduceOp::Sum { combined + 0.0 } else { combined }
    })
}

#[cfg(test)]
mod tests {
    use crate::autodiff::{Because, Call, Form, Op, Spec, apply};
    use crate::device::Array;
    use crate::error::Result;
    use crate::prelude::*;
    use std::fmt;

    /// One element of a vector. Its `Debug` does not show which.
    #[derive(PartialEq)]
    struct Element(usize);

    impl fmt::Debug for Element {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("Element")
        }
    }

    impl Op for Element {
        fn name(&self) -> &'static str {
            "element"
        }

        fn sizes(&self, call: &Call) -> Result<[Spec; 1]> {
            Ok([call.operand(0).spec().with_dims([1][..].into())])
        }

        fn kernel(&self, call: &mut Call, _: &[Spec; 1]) -> Result<Option<[Array; 1]>> {
            let element = call.operand(0).narrowed(call.name, 0, self.0, 1).into_array(Because::OpHasRule);
            Ok(Some([element.copied_as(call.name, element.kind())?]))
        }

        fn form(&self, _: &Call) -> Form {
            Form::Pure(self.equality())
        }
    }

    #[test]
    fn ops_are_merged_if_they_are_equal_and_not_if_they_only_print_alike() {
        let sum = compile(|x: Tensor<Rank1<2>>| {
            let element = |at| -> Tensor<Rank1<1>> { Tensor::new(apply(Element(at), [&x.value]).unwrap()) };
            element(0) + element(1) + element(0)
        });
        let x = Cpu::default().tensor([1.0, 10.0]);
        assert_eq!(sum.call(&x).array(), [12.0]);
        assert_eq!(sum.plan(&x).to_string().matches("element(").count(), 2, "{}", sum.plan(&x));
    }
}
