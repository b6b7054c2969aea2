//! Loops and branches under `vmap`. One loop runs the whole batch, and each sample may take a branch of its own.
use super::{Control, Looping, branch, zeros};
use crate::autodiff::{Batch, BatchOperand, Because, Elementwise, Recorded, Spec, Value};
use crate::device::{Array, ReduceOp};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::ops::Reduction;
use crate::shape::dims::AxisSet;

impl Control {
    pub(super) fn batched_loop(&self, Looping { of, states, sliced }: Looping, batch: &Batch) -> Result<Vec<Value>> {
        let (op, body, size) = (self.op, &self.bodies[0], batch.size);
        // A value of the state that starts out shared may differ between the samples from the second step on.
        let mut per_sample = Vec::from_iter(batch.operands().iter().map(BatchOperand::is_per_sample));
        let outputs_per_sample = loop {
            let ends_apart = of.is_while && per_sample[0];
            let mut outputs = body.outputs_per_sample(&per_sample);
            (0..states).for_each(|i| outputs[i] |= per_sample[i] || ends_apart);
            if outputs[..states] == per_sample[..states] {
                break outputs;
            }
            per_sample[..states].copy_from_slice(&outputs[..states]);
        };
        let first = |i: usize| if per_sample[i] { batch.leading(i) } else { Ok(batch.operand(i).clone()) };
        let mut state = (0..states).map(first).collect::<Result<Vec<_>>>()?;
        let body_inputs = |own: Vec<Value>| {
            let tagged = own.into_iter().zip(&per_sample).map(|(value, &differs)| BatchOperand::new(value, differs));
            Vec::from_iter(tagged.chain(batch.operands()[states + sliced..].iter().cloned()))
        };

        if of.is_while && per_sample[0] {
            // The loop goes on while any sample does, and the others keep their state.
            let any = |mask: &Value| mask.sum_to(op, &[][..].into(), Kind::F32)?.cast(op, Kind::Bool);
            state.insert(0, any(&state[0])?);
            let mut last = of.run(state, &[], &|mut state, _| {
                state.remove(0);
                let stepped = for_takers(batch, &state[0], body, &body_inputs(state.clone()))?;
                let mut next = chosen(op, &state[0], &stepped, &state)?;
                next.insert(0, any(&next[0])?);
                Ok(next)
            })?;
            return Ok(last.split_off(1));
        }

        let steps_first =
            |i: usize| if per_sample[i] { batch.operand(i).swapped(0, 1) } else { batch.operand(i).clone() };
        let inputs = Vec::from_iter((states..states + sliced).map(steps_first));
        let results = of.run(state, &inputs, &|mut state, slices| {
            state.extend(slices);
            let outputs = body.replay_batched(size, body_inputs(state))?.into_iter().zip(&outputs_per_sample);
            outputs
                .map(|(output, &differs)| if differs { output.leading(op, size) } else { Ok(output.into()) })
                .collect()
        })?;
        let samples_first = |(i, (result, &differs)): (usize, (Value, &bool))| {
            BatchOperand::new(if differs && i >= states { result.swapped(0, 1) } else { result }, differs)
                .leading(op, size)
        };
        results.into_iter().zip(&outputs_per_sample).enumerate().map(samples_first).collect()
    }

    pub(super) fn batched_branch(&self, batch: &Batch) -> Result<Vec<Value>> {
        let (op, mask, inputs) = (self.op, batch.operand(0), &batch.operands()[1..]);
        if !batch.is_per_sample(0) {
            let side = |body: usize| for_all(batch, &self.bodies[body], inputs.to_vec());
            return branch(op, mask, [&|| side(0), &|| side(1)]);
        }
        let others = Elementwise::mask(op, expr!(|mask| (!Cond(mask)).0), Kind::Bool).of([mask])?;
        let yes = for_takers(batch, mask, &self.bodies[0], inputs)?;
        chosen(op, mask, &yes, &for_takers(batch, &others, &self.bodies[1], inputs)?)
    }
}

fn for_all(batch: &Batch, body: &Recorded, inputs: Vec<BatchOperand>) -> Result<Vec<Value>> {
    body.replay_batched(batch.size, inputs)?.iter().map(|output| output.leading(batch.name, batch.size)).collect()
}

/// The outputs of `body` for the samples that `mask` picks. Those of the other samples mean nothing.
///
/// On another sample's inputs the body might fail, as with an index that is out of range, or have a NaN slope, which
/// would spoil the gradient of a shared weight. So such a sample gets the inputs of one that is picked.
fn for_takers(batch: &Batch, mask: &Value, body: &Recorded, inputs: &[BatchOperand]) -> Result<Vec<Value>> {
    let (op, size) = (batch.name, batch.size);
    let is_traced = inputs.iter().any(|input| input.value().is_some_and(Value::is_traced));
    let may_fail = body.steps.iter().any(|step| step.can_fail() || Control::of(step).is_some());
    if size == 0 || !(is_traced || may_fail) {
        return for_all(batch, body, inputs.to_vec());
    }
    let positions = Value::from(Array::positions(op, mask.backend(), size)?);
    let choose = Elementwise::new(op, expr!(|mask, own, other| Cond(mask).choose(own, other)), Kind::I64);
    let picked = choose.clone().run(&mut [mask.into(), (&positions).into(), (-1.0).into()])?;
    let last_picked = Reduction { op, x: &picked, axes: AxisSet::one(0) }.extreme(ReduceOp::Max)?;
    let is_any_picked = Elementwise::mask(op, expr!(|last| last.greater_equal(0).0), Kind::I64).of([&last_picked])?;
    let run = || {
        let sources = choose.clone().of([mask, &positions, &last_picked])?;
        let substitute = |input: &BatchOperand| match input {
            BatchOperand::PerSample(all) => {
                all.gathered(op, 0, sources.array(Because::Discrete)).map(BatchOperand::PerSample)
            }
            shared => Ok(shared.clone()),
        };
        for_all(batch, body, inputs.iter().map(substitute).collect::<Result<_>>()?)
    };
    let blank = |Spec { dims, kind }| zeros(op, mask.backend(), Spec { dims: batch.dims(&dims)?, kind });
    branch(op, &is_any_picked, [&run, &|| body.outputs.iter().map(|output| blank(body.spec_of(output))).collect()])
}

/// For each sample, its part of `yes` or of `no`.
fn chosen(op: &'static str, mask: &Value, yes: &[Value], no: &[Value]) -> Result<Vec<Value>> {
    let choose = |(yes, no): (&Value, &Value)| {
        let mask = mask.reshape(op, &[&mask.dims()[..], &vec![1; yes.rank() - 1]].concat())?;
        Elementwise::new(op, expr!(|mask, yes, no| Cond(mask).choose(yes, no)), yes.kind()).of([&mask, yes, no])
    };
    yes.iter().zip(no).map(choose).collect()
}
