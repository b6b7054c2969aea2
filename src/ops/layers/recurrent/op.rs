//! The loop over the steps, as an op.
use crate::autodiff::{Arg, Backward, Because, Call, Elementwise, Op, Saves, Spec, Value};
use crate::device::{Array, Cell, Unrolled};
use crate::dtype::Kind;
use crate::error::Result;
use crate::kernel::{Cond, expr};
use crate::ops::affine;
use crate::ops::control::Loop;
use crate::ops::vjp::{give_summed, results_through_definition};
use crate::shape::dims::{self, Dims};

// The operands. All but the last are of one compute type.
/// `[steps, rows, inputs]`, with at least one step.
const X: usize = 0;
/// `[rows, hidden]`.
const FIRST_H: usize = 1;
/// Absent for a GRU.
const FIRST_C: usize = 2;
const WEIGHT_IH: usize = 3;
const WEIGHT_HH: usize = 4;
const BIAS_IH: usize = 5;
const BIAS_HH: usize = 6;
/// `[steps, rows]` of `bool`, or absent. Where it is true, the row keeps its state, and the input is finite.
const PADDING: usize = 7;

/// Its results are the `h` of each step, the last `c`, and the three arrays of [`Unrolled`], which only a kernel's
/// gradient reads. Where the last `c` or those arrays do not exist, they are zeros.
#[derive(Debug)]
pub(super) struct Unroll {
    pub(super) cell: Cell,
}

impl Unroll {
    fn has_kernel(&self, call: &Call) -> bool {
        self.cell.has_kernel(call.array(X), call.array(FIRST_H))
    }

    /// `x weight_ih^T + bias_ih`, for all steps in one product.
    fn project_inputs(call: &Call) -> Result<Value> {
        let x = call.operand(X);
        affine(call.name, x, &call.operand(WEIGHT_IH).t(), call.optional(BIAS_IH), x.kind())
    }

    /// Computes the next `h`, and for an LSTM the next `c`. Each gate is the sum of a term from the input and one from
    /// the hidden state.
    fn step(&self, op: &'static str, from_input: &Value, from_hidden: &Value, state: &[Value]) -> Result<Vec<Value>> {
        let h = &state[0];
        let (hidden, kind) = (h.dims()[1], h.kind());
        let gate = |all: &Value, index: usize| all.narrowed(op, 1, index * hidden, hidden);
        match self.cell {
            Cell::Lstm => {
                let sums = Elementwise::new(op, expr!(|a, b| a + b), kind).of([from_input, from_hidden])?;
                let [input, forget, new, output] = [0, 1, 2, 3].map(|index| gate(&sums, index));
                let next_c = expr!(|c, input, forget, new| forget.sigmoid() * c + input.sigmoid() * new.tanh());
                let c = Elementwise::new(op, next_c, kind).of([&state[1], &input, &forget, &new])?;
                Ok(vec![
                    Elementwise::new(op, expr!(|c, output| output.sigmoid() * c.tanh()), kind).of([&c, &output])?,
                    c,
                ])
            }
            Cell::Gru => {
                let next_h = expr!(|h, reset_x, reset_h, update_x, update_h, new_x, new_h| {
                    let new = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh();
                    new + (update_x + update_h).sigmoid() * (h - new)
                });
                let [[rx, rh], [ux, uh], [nx, nh]] =
                    [0, 1, 2].map(|index| [gate(from_input, index), gate(from_hidden, index)]);
                Ok(vec![Elementwise::new(op, next_h, kind).of([h, &rx, &rh, &ux, &uh, &nx, &nh])?])
            }
        }
    }
}

/// Computes `gate_grads^T inputs`, where both have a row for each step of each sequence. It takes the rows in chunks,
/// so that a chunk of `inputs` stays in cache. One product would read `gate_grads` again for every few columns.
fn weight_gradient(op: &'static str, gate_grads: &Value, inputs: &Value) -> Result<Value> {
    const MAX_TERMS: usize = 512;
    let (terms, kind) = (gate_grads.dims()[0], gate_grads.kind());
    let len = terms.div_ceil(terms.div_ceil(MAX_TERMS));
    let part = |start: usize| {
        let [gate_grads, inputs] = [gate_grads, inputs].map(|all| all.narrowed(op, 0, start, len.min(terms - start)));
        gate_grads.t().matmul(op, &inputs, kind)
    };
    (len..terms).step_by(len).try_fold(part(0)?, |mut total, start| {
        Elementwise::new(op, expr!(|a, b| a + b), kind).run(&mut [Arg::Spare(&mut total), (&part(start)?).into()])
    })
}

impl Op<5> for Unroll {
    const VJP_NEEDS_VALUES: bool = true;

    fn is_composite(&self, call: &Call) -> bool {
        !self.has_kernel(call)
    }

    fn name(&self) -> &'static str {
        match self.cell {
            Cell::Lstm => "lstm",
            Cell::Gru => "gru",
        }
    }

    fn sizes(&self, call: &Call) -> Result<[Spec; 5]> {
        let (steps, h) = (call.operand(X).dims()[0], call.operand(FIRST_H).spec());
        let (states, gates) = (h.dims.inserted(0, steps + 1), [steps, h.dims[0], self.cell.gates() * h.dims[1]]);
        dims::count(call.name, &gates)?;
        Ok([h.dims.inserted(0, steps), h.dims, states, states, gates[..].into()].map(|dims| h.with_dims(dims)))
    }

    fn definition(&self, call: &Call) -> Result<Option<[Value; 5]>> {
        let (op, from_inputs, weight) = (call.name, Self::project_inputs(call)?, call.operand(WEIGHT_HH).t());
        let zero = from_inputs.full_of(op, &Dims::default(), 0)?;
        let [_, no_c, hidden, cells, gates] = self.sizes(call)?.map(|spec| zero.stretched(op, &spec.dims));
        let first = [Some(call.operand(FIRST_H)), call.optional(FIRST_C)].into_iter().flatten().cloned().collect();
        let steps = from_inputs.dims()[0];
        let inputs = Vec::from_iter([from_inputs].into_iter().chain(call.optional(PADDING).cloned()));
        let mut results = Loop::scan(op, steps).run(first, &inputs, &|state, inputs| {
            let from_hidden = affine(op, &state[0], &weight, call.optional(BIAS_HH), weight.kind())?;
            let mut next = self.step(op, &inputs[0], &from_hidden, &state)?;
            if let Some(padding) = inputs.get(1) {
                let padding = padding.unsqueeze(op, 1)?;
                for (new, old) in next.iter_mut().zip(&state) {
                    let kept = expr!(|new, old, padding| Cond(padding).choose(old, new));
                    *new = Elementwise::new(op, kept, old.kind()).of([&*new, old, &padding])?;
                }
            }
            next.push(next[0].clone());
            Ok(next)
        })?;
        let outputs = results.pop().expect("the loop has an output");
        Ok(Some([outputs, results.into_iter().nth(1).unwrap_or(no_c), hidden, cells, gates]))
    }

    fn kernel(&self, call: &mut Call, [_, last_c, ..]: &[Spec; 5]) -> Result<Option<[Array; 5]>> {
        if !self.has_kernel(call) {
            return Ok(None);
        }
        let (op, array) = (call.name, |operand| call.optional(operand).map(|value| value.array(Because::OpHasRule)));
        let [x, h, weight_ih, weight_hh] = [X, FIRST_H, WEIGHT_IH, WEIGHT_HH].map(|operand| call.array(operand));
        let (state, biases) = ((h, array(FIRST_C)), [BIAS_IH, BIAS_HH].map(array));
        let Unrolled { hidden, cells, gates, .. } =
            self.cell.unroll(op, x, state, [weight_ih, weight_hh], biases, array(PADDING))?;
        let steps = gates.dims()[0];
        let outputs = Value::from(hidden.clone()).narrowed(op, 0, 1, steps);
        let last_c = match self.cell {
            Cell::Lstm => Value::from(cells.clone()).narrowed(op, 0, steps, 1).reshape(op, &last_c.dims)?,
            Cell::Gru => outputs.full_of(op, &last_c.dims, 0)?,
        };
        Ok(Some([outputs.into_array(Because::OpHasRule), last_c.into_array(Because::OpHasRule), hidden, cells, gates]))
    }

    fn saves(&self, _: &Call) -> Saves {
        (X..=PADDING).fold(Saves::NOTHING, Saves::operand).result(2).result(3).result(4)
    }

    /// The kernel goes back through the steps. The gradients of the weights then take one product each.
    fn vjp(&self, pass: &mut Backward, [of_outputs, of_last_c, ..]: [Value; 5]) -> Result<()> {
        if pass.options.create_graph {
            return results_through_definition(self, pass, &[of_outputs, of_last_c]);
        }
        let (op, kind, steps) = (pass.name, of_outputs.kind(), of_outputs.dims()[0]);
        let [hidden, cells, gates] = [2, 3, 4].map(|result| pass.result(result).into_array(Because::OpHasRule));
        let earlier_h = Value::from(hidden.clone()).narrowed(op, 0, 0, steps);
        let padding = pass.saved_operands().swap_remove(PADDING);
        let padding = padding.map(|padding| padding.array(Because::OpHasRule).dense_as(op, Kind::Bool)).transpose()?;
        let (unrolled, weight_hh) =
            (Unrolled { hidden, cells, gates, padding }, pass.operand(WEIGHT_HH).into_array(Because::OpHasRule));
        let of_results = [&of_outputs, &of_last_c].map(|gradient| gradient.array(Because::OpHasRule));
        let grads = self.cell.gradients(op, &unrolled, &weight_hh, of_results)?;
        pass.give(FIRST_H, grads.first_h.into())?;
        pass.give(FIRST_C, grads.carried.into())?;

        let as_rows = |all: Value| all.reshape(op, &[steps * all.dims()[1], all.dims()[2]]);
        let (from_inputs, from_hidden) = (Value::from(grads.from_inputs), Value::from(grads.from_hidden));
        if pass.wants(X) {
            pass.give(X, from_inputs.matmul(op, &pass.operand(WEIGHT_IH), kind)?)?;
        }
        for (weight, gate_grad, factor) in
            [(WEIGHT_IH, &from_inputs, pass.operand(X)), (WEIGHT_HH, &from_hidden, earlier_h)]
        {
            if pass.wants(weight) {
                pass.give(weight, weight_gradient(op, &as_rows(gate_grad.clone())?, &as_rows(factor)?)?)?;
            }
        }
        // An LSTM adds its two biases, so they have one gradient.
        let one_sum = self.cell == Cell::Lstm && pass.wants(BIAS_IH) && pass.wants(BIAS_HH);
        let sum = one_sum.then(|| from_inputs.sum_to(op, &pass.gradient_spec(BIAS_IH).dims, kind)).transpose()?;
        give_summed(pass, BIAS_IH, sum.as_ref().unwrap_or(&from_inputs))?;
        give_summed(pass, BIAS_HH, sum.as_ref().unwrap_or(&from_hidden))
    }
}
