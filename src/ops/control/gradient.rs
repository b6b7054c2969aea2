//! The gradient of a loop is a loop in reverse over the saved states, and that of a branch is a branch. Each step
//! replays the body, and runs a backward pass over that.
use super::{Control, Known, Loop, Looping, branch, zeros};
use crate::autodiff::{
    Backward, Because, Dependence, Effects, Elementwise, PassOptions, PerResult, Spec, Value, next_id, propagate,
};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::kernel::expr;
use foldhash::HashMap;

/// What a gradient rule here needs of the outer pass.
struct Outer {
    options: PassOptions,
    operands: Vec<Value>,
    dependences: Vec<Dependence>,
    /// That of each result, unless the loss does not use the result.
    cotangents: Vec<Option<Value>>,
}

impl Outer {
    fn new(pass: &Backward, gradients: PerResult<Value>) -> Result<Self> {
        // An unused result has a constant 0. Following that back would be wasted, and NaN where a slope is infinite.
        let unless_zero = |gradient: Value| {
            let is_constant = !gradient.is_placeholder() && !gradient.is_traced();
            if !is_constant
                || gradient
                    .layout()
                    .strides
                    .iter()
                    .zip(gradient.dims().iter())
                    .any(|(&step, &size)| step != 0 && size > 1)
            {
                return Ok(Some(gradient));
            }
            let first = (0..gradient.rank())
                .fold(gradient.clone(), |x, axis| x.narrowed(pass.name, axis, 0, x.dims()[axis].min(1)));
            let is_zero = first.array(Because::Discrete).to_vec::<f64>(pass.name)?.iter().all(|&x| x == 0.0);
            Ok((!is_zero).then_some(gradient))
        };
        Ok(Self {
            options: pass.options,
            operands: (0..pass.edges().len()).map(|i| pass.operand(i)).collect(),
            dependences: pass.edges().iter().map(|edge| edge.link.dependence().cloned().unwrap_or_default()).collect(),
            cotangents: gradients.into_iter().map(unless_zero).collect::<Result<_>>()?,
        })
    }

    fn all_cotangents(&self) -> Vec<(usize, Value)> {
        self.cotangents.iter().enumerate().filter_map(|(i, cotangent)| Some((i, cotangent.clone()?))).collect()
    }

    /// The gradient by each of `inputs`, which stand for the operands, of the outputs of `function` that have
    /// `cotangents`. Some gradients start from their `totals`, so that a share of a small part is added in place.
    fn pull_back(
        &self,
        inputs: &[Value],
        totals: Vec<(usize, Value)>,
        cotangents: Vec<(usize, Value)>,
        function: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Option<Value>>> {
        let inputs = inputs.iter().zip(&self.dependences).map(|(input, own)| input.with_new_node(own.clone()));
        let inputs = Vec::from_iter(inputs);
        let options = self.options.stopping_below(next_id());
        let outputs = function(inputs.clone())?;
        let roots =
            totals.iter().map(|(i, _)| inputs[*i].link()).chain(cotangents.iter().map(|(i, _)| outputs[*i].link()));
        let roots = Vec::from_iter(roots);
        let seeds = totals.into_iter().chain(cotangents).map(|(_, seed)| seed);
        let found = propagate(roots.iter().zip(seeds), options)?;
        let mut found: HashMap<_, _> = found.into_iter().map(|(link, gradient)| (link.id(), gradient)).collect();
        Ok(inputs.iter().map(|input| found.remove(&input.node_id())).collect())
    }
}

fn or_zeros(op: &'static str, gradient: Option<Value>, like: &Value) -> Result<Value> {
    gradient.map_or_else(|| zeros(op, like.backend(), like.spec()), Ok)
}

/// How the steps add up their gradients of a value that they all capture.
#[derive(Clone, Copy, PartialEq)]
enum Summing {
    InPlace,
    /// A half type, in `f32`.
    Widened,
    /// By Kahan's method, since a long loop's total is far larger than its terms. A second value holds the error.
    Compensated,
}

impl Summing {
    fn of(Spec { dims, kind }: Spec, steps: usize) -> Self {
        // Compensation crosses all of the value at each step, though the step may have read one row of it.
        match kind {
            Kind::F64 => Self::InPlace,
            _ if steps > 1 << 12 && dims.elements() <= 1 << 16 => Self::Compensated,
            Kind::F32 => Self::InPlace,
            _ => Self::Widened,
        }
    }

    fn values(self) -> usize {
        if self == Self::Compensated { 2 } else { 1 }
    }

    /// The values of the sum after a step. In place, `share` already includes the total.
    fn add(self, op: &'static str, sum: &[Value], share: Value) -> Result<Vec<Value>> {
        let formula = |expr| Elementwise::new(op, expr, sum[0].kind());
        Ok(match self {
            Self::InPlace => vec![share],
            Self::Widened => vec![formula(expr!(|total, share| total + share)).of([&sum[0], &share])?],
            Self::Compensated => {
                let term = formula(expr!(|share, error| share - error)).of([&share, &sum[1]])?;
                let total = formula(expr!(|total, term| total + term)).of([&sum[0], &term])?;
                let error = formula(expr!(|new, old, term| new.is_finite().choose(new - old - term, 0)));
                let [new, old, term] = [&total, &sum[0], &term].map(|value| value.detached(Because::CancelsOut));
                vec![total, error.of([&new, &old, &term])?]
            }
        })
    }
}

impl Control {
    pub(super) fn scan_vjp(&self, looping: Looping, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()> {
        let (Looping { of, states, sliced }, op, body) = (looping, self.op, &self.bodies[0]);
        let mut outer = Outer::new(pass, gradients)?;
        outer.dependences[..states].fill(pass.node.dependence.clone());
        // A value of the state needs a cotangent if the loss uses its last value, or one that depends on it.
        let mut has_cotangent = Vec::from_iter(outer.cotangents.iter().map(Option::is_some));
        let reached = loop {
            let reached = body.inputs_behind(&has_cotangent);
            if (0..states).all(|i| has_cotangent[i] || !reached[i]) {
                break reached;
            }
            (0..states).for_each(|i| has_cotangent[i] |= reached[i]);
        };
        let (carried, stacked): (Vec<_>, Vec<_>) =
            (0..has_cotangent.len()).filter(|&i| has_cotangent[i]).partition(|&i| i < states);
        let (per_step, captured): (Vec<_>, Vec<_>) =
            (states..body.inputs).filter(|&i| reached[i] && pass.wants(i)).partition(|&i| i < states + sliced);
        let sums = Vec::from_iter(captured.into_iter().map(|i| (i, Summing::of(outer.operands[i].spec(), of.steps))));

        // The reverse loop's state is the cotangents of the state, and then the sums.
        let mut state = Vec::new();
        for &i in &carried {
            state.push(or_zeros(op, outer.cotangents[i].clone(), &outer.operands[i])?);
        }
        for (i, summing) in &sums {
            let operand = &outer.operands[*i];
            let zeros = zeros(op, operand.backend(), operand.spec().with_kind(operand.kind().compute()))?;
            state.extend(vec![zeros; summing.values()]);
        }
        let mut inputs = outer.operands[states..states + sliced].to_vec();
        inputs.extend(self.saved.iter().map(|saved| pass.result(saved.result)));
        inputs.extend(stacked.iter().filter_map(|&i| outer.cotangents[i].clone()));

        let step = |state: Vec<Value>, mut slices: Vec<Value>| {
            let of_outputs = slices.split_off(sliced + self.saved.len());
            let known: Known = self.saved.iter().map(|saved| saved.variable).zip(slices.split_off(sliced)).collect();
            let inputs = (0..states).map(|i| known[&i].clone()).chain(slices);
            let inputs = Vec::from_iter(inputs.chain(outer.operands[states + sliced..].iter().cloned()));
            let mut state = state.into_iter();
            let of_state = Vec::from_iter(state.by_ref().take(carried.len()));
            let so_far = Vec::from_iter(sums.iter().map(|(_, how)| Vec::from_iter(state.by_ref().take(how.values()))));

            let in_place = sums.iter().zip(&so_far).filter(|((_, summing), _)| *summing == Summing::InPlace);
            let totals = in_place.map(|((i, _), sum)| (*i, sum[0].clone())).collect();
            let cotangents =
                carried.iter().chain(&stacked).copied().zip(of_state.into_iter().chain(of_outputs)).collect();
            let mut found =
                outer.pull_back(&inputs, totals, cotangents, |inputs| self.replay(0, inputs, &known, Effects::Skip))?;
            let mut gradient = |i: usize| or_zeros(op, found[i].take(), &inputs[i]);
            let mut next = carried.iter().map(|&i| gradient(i)).collect::<Result<Vec<_>>>()?;
            for ((i, summing), sum) in sums.iter().zip(&so_far) {
                next.extend(summing.add(op, sum, gradient(*i)?)?);
            }
            per_step.iter().try_for_each(|&i| gradient(i).map(|share| next.push(share)))?;
            Ok(next)
        };
        let mut results = Loop { reverse: !of.reverse, ..of }.run(state, &inputs, &step)?.into_iter();
        let counts = sums.iter().map(|(i, summing)| (*i, summing.values()));
        for (i, count) in carried.iter().map(|&i| (i, 1)).chain(counts).chain(per_step.iter().map(|&i| (i, 1))) {
            let values = Vec::from_iter(results.by_ref().take(count));
            pass.give(i, values[0].cast(op, outer.operands[i].kind())?)?;
        }
        Ok(())
    }

    /// It runs again as a scan of as many steps as its limit, in which those after its end do nothing.
    pub(super) fn while_vjp(&self, looping: Looping, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()> {
        let (outer, limit) = (Outer::new(pass, gradients)?, looping.of.steps);
        let can_keep = |state: &Value| {
            let all = looping.of.stacked(state.spec());
            all.is_ok_and(|all| Array::bytes_for(self.op, &all.dims, all.kind).is_ok())
        };
        if !outer.operands[..looping.states].iter().all(can_keep) {
            let reason = format!("its gradient keeps a state for each of `limit` rounds, and {limit} are too many");
            return Err(Error::argument(self.op, reason));
        }
        let found = outer.pull_back(&outer.operands, Vec::new(), outer.all_cotangents(), |mut state| {
            let captured = state.split_off(looping.states);
            Loop::scan(self.op, limit).run(state, &[], &|state, _| {
                let step = || self.replay(0, [&state[..], &captured].concat(), &Known::default(), Effects::Skip);
                branch(self.op, &state[0], [&step, &|| Ok(state.clone())])
            })
        })?;
        found.into_iter().enumerate().try_for_each(|(i, share)| share.map_or(Ok(()), |share| pass.give(i, share)))
    }

    pub(super) fn branch_vjp(&self, pass: &mut Backward, gradients: PerResult<Value>) -> Result<()> {
        let outer = Outer::new(pass, gradients)?;
        let wanted = Vec::from_iter((1..outer.operands.len()).filter(|&i| pass.wants(i)));
        let draws = Vec::from_iter(self.saved.iter().map(|saved| (saved, pass.result(saved.result))));
        let side = |body: usize| {
            let own = draws.iter().filter(|(saved, _)| saved.body == body);
            let known = own.map(|(saved, value)| (saved.variable, value.clone())).collect();
            let replay = |inputs: Vec<Value>| self.replay(body, inputs[1..].to_vec(), &known, Effects::Skip);
            let mut found = outer.pull_back(&outer.operands, Vec::new(), outer.all_cotangents(), replay)?;
            wanted.iter().map(|&i| or_zeros(self.op, found[i].take(), &outer.operands[i])).collect()
        };
        let shares = branch(self.op, &outer.operands[0], [&|| side(0), &|| side(1)])?;
        wanted.iter().zip(shares).try_for_each(|(&i, share)| pass.give(i, share))
    }
}
