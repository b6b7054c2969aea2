//! The steps of a plan that are loops and branches. Each body is a plan of its own, or a small one is a sequence that
//! loops by itself.
use super::graph::Graph;
use super::liveness::{Usage, used_variables};
use super::lower::{Writes, lower};
use super::plan::{Content, Steps};
use super::small_loop::{self, SmallLoop};
use super::{epilogue, fuse, joins, small};
use crate::autodiff::{AnyOp, Because, Call, Form, PerResult, Recorded, SharedOp, Spec, Step, Value};
use crate::device::{Array, Backend};
use crate::dtype::Number;
use crate::error::Result;
use crate::ops::control::{Control, Looping, is_true};
use crate::shape::layout::Layout;
use crate::tensor::Values;
use std::fmt;
use std::sync::Arc;

/// The optimized graph of the `wanted` outputs of `recorded`. Its inputs are those that have a layout.
pub(super) fn optimize(recorded: &Recorded, inputs: &[Option<Layout>], wanted: &[bool]) -> Result<Graph> {
    optimize_with(recorded, inputs, wanted, small::ELEMENTS)
}

/// Values of up to `small` elements may be in sequences.
fn optimize_with(recorded: &Recorded, inputs: &[Option<Layout>], wanted: &[bool], small: usize) -> Result<Graph> {
    let graph = fuse::fuse(lower(recorded, inputs, wanted, Writes::InPlace)?);
    Ok(small::join_small(joins::fuse_joins(epilogue::join_layers(graph)), small))
}

/// The op that runs `control` in a plan. It has only the operands and results that `usage` names, and `layouts` has
/// one for each such operand.
pub(super) fn planned(
    control: &Control,
    usage: &Usage,
    layouts: &[Option<Layout>],
    backend: &Backend,
) -> Result<SharedOp> {
    let op = control.name();
    let Some(all) = control.looping else {
        let side = |body: usize| optimize(&control.bodies[body], &layouts[1..], &usage.results).map(Steps::new);
        let sides = [side(0)?, side(1)?];
        return Ok(Arc::new(PlannedBranch { op, draws_on: sides.iter().flat_map(Steps::draws_on).collect(), sides }));
    };
    let (body, inputs) = (&control.bodies[0], all.states..all.states + all.sliced);
    let count = |range: std::ops::Range<usize>| usage.operands[range].iter().filter(|&&is_used| is_used).count();
    let looping = Looping { of: all.of, states: count(0..all.states), sliced: count(inputs.clone()) };
    let of_step = |(i, layout): (usize, &Option<Layout>)| {
        layout.map(|layout| match i {
            _ if i < all.states => Layout::dense(&layout.dims),
            _ if inputs.contains(&i) => layout.without_first_axis(),
            _ => Layout { offset: 0, ..layout },
        })
    };
    let mut layouts = Vec::from_iter(layouts.iter().enumerate().map(of_step));

    let used = used_variables(body, &usage.results).into_iter().zip(&body.variables).filter(|(is_used, _)| *is_used);
    if backend.tuning().runs_sequences && { used }.all(|(_, own)| own.layout.dims.elements() <= small_loop::ELEMENTS) {
        // A sequence copies its inputs.
        let dense = Vec::from_iter(layouts.iter().map(|layout| layout.map(|layout| Layout::dense(&layout.dims))));
        let graph = fuse::fuse(lower(body, &dense, &usage.results, Writes::Anywhere)?);
        if let Some(small) = SmallLoop::new(&graph, looping, backend)? {
            return Ok(Arc::new(small));
        }
    }
    let mut rearranged = Vec::new();
    for input in (inputs.end..body.inputs).filter(|_| all.of.steps >= MIN_STEPS && backend.tuning().needs_long_rows) {
        let Some(order) = layouts[input].and_then(|layout| long_axis_last(body, input, &layout)) else { continue };
        layouts[input] = layouts[input].map(|layout| Layout::dense(&layout.permuted(&order).dims).permuted(&order));
        rearranged.push((layouts[inputs.end..input].iter().flatten().count(), order));
    }
    let body = Steps::new(optimize_with(body, &layouts, &usage.results, small::ELEMENTS_IN_A_LOOP)?);
    Ok(Arc::new(PlannedLoop {
        looping,
        draws_on: body.draws_on().collect(),
        body,
        rearranged,
        backend: backend.clone(),
    }))
}

/// So many steps repay a copy of a captured matrix.
const MIN_STEPS: usize = 8;

/// The order in which to store the axes of a narrow matrix that `body` only multiplies by vectors, unless it has that
/// order. Such a product is several times as fast if the long axis is the contiguous one, whichever axis it sums over.
fn long_axis_last(body: &Recorded, input: usize, Layout { dims, strides, .. }: &Layout) -> Option<[usize; 2]> {
    let order @ [short, long] = if dims.len() == 2 && dims[0] > dims[1] { [1, 0] } else { [0, 1] };
    let is_narrow =
        dims.len() == 2 && (2..32).contains(&dims[short]) && dims[long] >= 256 && ![0, 1].contains(&strides[long]);
    let mut readers = body.steps.iter().filter(|step| step.operands.iter().any(|own| own.variable() == Some(input)));
    let gives_a_vector = |step: &Step| {
        matches!(step.form, Form::Product(_)) && body.variables[step.results.start].layout.dims.contains(&1)
    };
    (is_narrow && readers.all(gives_a_vector)).then_some(order)
}

struct PlannedLoop {
    looping: Looping,
    body: Steps,
    /// The captured matrices that the body reads from a copy, each with the order of its axes in memory.
    rearranged: Vec<(usize, [usize; 2])>,
    backend: Backend,
    draws_on: Vec<Backend>,
}

impl AnyOp for PlannedLoop {
    fn name(&self) -> &'static str {
        self.looping.of.op
    }

    fn launch(&self, call: &mut Call, results: &[Spec]) -> Result<PerResult<Array>> {
        let (op, Looping { of, states, sliced }) = (call.name, self.looping);
        let dense = |value: Value| match value.is_dense() {
            true => Ok(value),
            false => value.array(Because::OpHasRule).copied_as(op, value.kind()).map(Value::from),
        };
        let mut state = call.operands().take(states).cloned().map(dense).collect::<Result<Values>>()?;
        let blank = |spec: &Spec| Array::full(op, &self.backend, &spec.dims, spec.kind, Number::Int(0));
        let mut stacks = results[states..].iter().map(blank).collect::<Result<PerResult<_>>>()?;
        let mut captured = Values::from_iter(call.operands().skip(states + sliced).cloned());
        for (at, order) in &self.rearranged {
            let permuted = |x: &Array| x.view(x.layout().permuted(order));
            let matrix = captured[*at].array(Because::OpHasRule);
            captured[*at] = permuted(&permuted(matrix).copied_as(op, matrix.kind())?).into();
        }
        for position in of.positions() {
            if of.is_while && !is_true(op, &state[0])? {
                break;
            }
            let at = |all: &Layout| Layout { offset: all.sliced(0, position, 1, 1).offset, ..all.without_first_axis() };
            let slice = |i: usize| Content::Owned(call.array(i).view(at(call.array(i).layout())).into());
            // The step owns the state, so it can write the next one over it.
            let inputs = state.into_iter().map(Content::Owned).chain((states..states + sliced).map(slice));
            let mut outputs = self.body.run_on(inputs.chain(captured.iter().map(Content::Borrowed)), None)?.into_iter();
            state = outputs.by_ref().take(states).map(dense).collect::<Result<_>>()?;
            for (stack, output) in stacks.iter_mut().zip(outputs) {
                stack.write_at(op, at(stack.layout()), output.array(Because::OpHasRule))?;
            }
        }
        Ok(state.into_iter().map(|value| value.into_array(Because::OpHasRule)).chain(stacks).collect())
    }

    fn draws_on(&self) -> &[Backend] {
        &self.draws_on
    }
}

impl fmt::Debug for PlannedLoop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Loop {{ {} steps of {} }}", self.looping.of.steps, self.body.summary())
    }
}

struct PlannedBranch {
    op: &'static str,
    sides: [Steps; 2],
    draws_on: Vec<Backend>,
}

impl AnyOp for PlannedBranch {
    fn name(&self) -> &'static str {
        self.op
    }

    fn launch(&self, call: &mut Call, _: &[Spec]) -> Result<PerResult<Array>> {
        let side = &self.sides[usize::from(!is_true(call.name, call.operand(0))?)];
        let outputs = side.run_on(call.operands().skip(1).map(Content::Borrowed), None)?;
        Ok(outputs.into_iter().map(|output| output.into_array(Because::OpHasRule)).collect())
    }

    fn draws_on(&self) -> &[Backend] {
        &self.draws_on
    }
}

impl fmt::Debug for PlannedBranch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Branch {{ {} }} else {{ {} }}", self.sides[0].summary(), self.sides[1].summary())
    }
}
