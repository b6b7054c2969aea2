//! The gradient of a formula. It is another formula, of the same operands and the result's gradient.
//!
//! A set of operands is a `u64` with a bit for each.
use super::elementwise::SumOf;
use crate::autodiff::graph::node::Saved;
use crate::autodiff::{Arg, Backward, Elementwise, Value};
use crate::device::{Array, Input, MapKernel, Source};
use crate::error::{Error, Result};
use crate::kernel::SharedExpr;
use crate::shape::dims::Dims;
use smallvec::SmallVec;

/// A set of operands, as a bit for each.
#[inline]
pub(super) fn operand_set(len: usize, is_set: impl Fn(usize) -> bool) -> u64 {
    (0..len).fold(0, |set, i| set | u64::from(is_set(i)) << i)
}

fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set ^= 1 << lowest;
        Some(lowest)
    })
}

/// Gives each wanted operand of `formula`, which ran at every position of `over`, its gradient.
pub(super) fn vjp(formula: &Elementwise, over: &Dims, pass: &mut Backward, gradient: Value) -> Result<()> {
    let operands = pass.edges().len();
    let mut wanted = operand_set(operands, |i| pass.wants(i));
    // An operand of a plain sum takes the gradient as it is, with no copy. Register `operands` holds that gradient.
    for (i, &register) in bits(wanted).zip(&formula.expr.gradient(wanted).program.outputs) {
        let own = || pass.edges()[i].link.node().map(|node| (&node.spec.dims, node.spec.kind));
        if register == operands && gradient.dims() == over && own() == Some((over, gradient.kind())) {
            wanted ^= 1 << i;
            if wanted == 0 {
                return pass.give_masked(i, gradient);
            }
            pass.give_masked(i, gradient.clone())?;
        }
    }
    if wanted == 0 {
        return Ok(());
    }
    if pass.options.create_graph || pass.mask.is_some() || gradient.array.is_placeholder() || pass.saves_a_placeholder()
    {
        return bits(wanted).try_for_each(|i| as_op(formula, over, pass, &gradient, i));
    }
    fused(formula, over, pass, gradient, wanted)
}

/// Computes all wanted gradients with one fused kernel, without recording it.
fn fused(formula: &Elementwise, over: &Dims, pass: &mut Backward, mut gradient: Value, wanted: u64) -> Result<()> {
    let program = &formula.expr.gradient(wanted).program;
    let kernel = MapKernel { op: formula.name, program, compute: formula.compute, dims: over };
    let (edges, first) = (pass.edges(), wanted.trailing_zeros() as usize);
    let (dims, kind) = pass.gradient_parts(first);
    if wanted.is_power_of_two() && dims == over {
        let mut spare = Some(Input::Spare(&mut gradient.array));
        let inputs = (0..edges.len() + 1).map(|i| match edges.get(i).map(|edge| edge.source()) {
            Some(Source::Array(array)) => Input::Shared(array),
            Some(Source::Number(number)) => Input::Number(number),
            None => spare.take().expect("the gradient is the last input"),
        });
        let share = kernel.run(inputs, kind, None)?;
        return pass.give(first, share.into());
    }
    let (few, many);
    let inputs: &[Source] = if let [a, b] = &edges[..] {
        few = [a.source(), b.source(), Source::Array(&gradient.array)];
        &few
    } else {
        many = SmallVec::<[_; 6]>::from_iter(
            edges.iter().map(|edge| edge.source()).chain([Source::Array(&gradient.array)]),
        );
        &many
    };
    let node = |i: usize| edges[i].link.node().expect("a wanted operand is traced");
    let outputs = bits(wanted).map(node).map(|node| (&node.spec.dims, node.gradient_kind()));
    let mut operands = bits(wanted);
    kernel.sum_each(inputs, outputs, |share: Array| pass.give(operands.next().expect("one per output"), share.into()))
}

/// Computes one operand's gradient with an ordinary op, so that it can be recorded or compiled. Only this path applies
/// a mask.
fn as_op(formula: &Elementwise, over: &Dims, pass: &mut Backward, gradient: &Value, operand: usize) -> Result<()> {
    let edges = pass.edges();
    // Each order of derivative adds one operand, the gradient. The next order must still fit in a `u64` set.
    if edges.len() + 2 + usize::from(pass.mask.is_some()) > u64::BITS as usize {
        let reason = "each order of derivative adds an operand to its formula, which holds at most 64";
        return Err(Error::NoDerivative { op: formula.name, reason });
    }
    let expr = if pass.mask.is_some() { formula.expr.masked() } else { &formula.expr }.gradient(1 << operand);
    let is_read = |i: usize| matches!(edges[i].saved, Saved::Array(_)) && expr.program.reads_input(i);
    // The next derivative goes back through the operands, and needs the mask there too.
    let read = |i: usize| match &pass.mask {
        Some(mask) => pass.operand(i).used_within(formula.name, mask),
        None => Ok(pass.operand(i)),
    };
    let values = (0..edges.len()).map(|i| is_read(i).then(|| read(i)).transpose()).collect::<Result<Vec<_>>>()?;
    let args = values.iter().zip(edges).map(|(value, edge)| match &edge.saved {
        Saved::Number(number) => Arg::Number(*number),
        _ => value.as_ref().into(),
    });
    let mut args: Vec<_> = args.chain(pass.mask.iter().chain([gradient]).map(Arg::Shared)).collect();
    let (to, kind) = pass.gradient_parts(operand);
    let formula = Elementwise { expr: SharedExpr::Counted(expr.clone()), kind, ..*formula };
    let share = SumOf { formula, over: *over, to: *to }.run(&mut args)?;
    pass.give_masked(operand, share)
}
