//! Trading time for memory in a backward pass.
use crate::autodiff::{
    Backward, Because, Dependence, Edge, JointRule, Link, Value, next_id, propagate, with_joint_rule,
};
use crate::error::{Error, Result};
use crate::grad::primals::Primals;
use crate::journal::{self, Journal};
use crate::tensor::{Flat, Tensors, example};

/// Runs `f`, keeps none of what it saved for its gradients, and runs it again in the backward pass. It returns a
/// tensor, or several in a tuple, a `Vec` or a [struct](Tensors).
///
/// Gradients of every order reach the inputs and whatever `f` holds. Clone a tensor into it, and
/// [`share`](crate::nn::Module::share) a layer; neither copies any data. `f` must do the same both times. The second run
/// gets the random numbers, weights, buffers and training modes that the first one saw, and changes no generator or
/// buffer, so a `Dropout` drops the same elements and a `BatchNorm` counts the batch once.
#[doc = example!(
    "let (x, w) = (dev.tensor(2.0).traced(), dev.tensor(3.0).traced());"
    "let weight = w.clone();"
    "let y = checkpoint(&x, move |x| (x * &weight).square());"
    "let gradients = y.backward();"
    "assert_eq!((gradients.get(&x).item(), gradients.get(&w).item()), (36.0, 24.0));"
)]
pub fn checkpoint<I: Primals, Y: Tensors>(inputs: I, f: impl Fn(I::On<I::Tape>) -> Y + Send + Sync + 'static) -> Y {
    let typed = I::typed::<I::Tape> as fn(_) -> _;
    recomputed(inputs.values(), Box::new(move |inputs| Flat::of(&f(typed(inputs))))).rebuilt()
}

type Closure = Box<dyn Fn(Vec<Value>) -> Flat + Send + Sync>;

fn recomputed(inputs: Vec<Value>, f: Closure) -> Flat {
    let start = next_id();
    let (outputs, journal) = journal::record(|| f(inputs.clone()));
    if outputs.values.iter().filter_map(Value::trace).any(|trace| !trace.replays_checkpoints()) {
        // Under `vmap` and in the body of a loop, a replay of the ops records the history, and this one is discarded.
        return outputs;
    }
    let recorded = Link::since(&Vec::from_iter(outputs.values.iter().map(Value::link)), start);
    if recorded.spans_threads && journal.may_be_incomplete {
        // The journal lacks what the closure's other threads drew or changed, so the closure cannot be replayed.
        return outputs;
    }
    let source_ids = recorded.sources.iter().map(Link::id).collect();
    let first = |output: &Value| {
        (journal.may_be_incomplete && !output.is_placeholder()).then(|| output.detached(Because::NoHistory))
    };
    let expected = outputs.values.iter().map(first).collect();
    // Nothing outside can ask for the gradient of a leaf that the closure made, since each run makes its own.
    let with_dependence = |output: &Value| (output.clone(), Dependence::of([output]).without_leaves_from(start));
    // A node for each result, with an edge to each outside value that the closure read, replaces all that it recorded.
    let (results, edges) =
        (outputs.values.iter().map(with_dependence).collect(), recorded.sources.into_iter().map(Edge::from).collect());
    let values = with_joint_rule(Checkpoint { inputs, f, journal, expected, source_ids }, results, edges);
    Flat { values: values.into(), ..outputs }
}

struct Checkpoint {
    inputs: Vec<Value>,
    f: Closure,
    journal: Journal,
    /// Each result of the first run, kept to check the second against if the journal may be incomplete.
    expected: Vec<Option<Value>>,
    /// The ids of the node's operands, ascending.
    source_ids: Vec<Option<u64>>,
}

impl JointRule for Checkpoint {
    const NAME: &str = "checkpoint";
    const CALLS_USER_CODE: bool = true;

    fn backward(&self, pass: &mut Backward, gradients: Vec<Option<Value>>) -> Result<()> {
        let Self { inputs, f, journal, expected, source_ids } = self;
        let diverged = || Error::argument("checkpoint", "the closure did something else when it was run again");
        let restart = next_id();
        let again = journal.replay(|| f(inputs.clone())).ok_or_else(diverged)?.values;
        // Compare only the sources that this pass needs, since other threads may have opened or closed scopes
        // meanwhile.
        let (roots, options) = (Vec::from_iter(again.iter().map(Value::link)), pass.options.stopping_below(restart));
        let sources = Link::since(&roots, restart).sources;
        let wanted_ids = (0..source_ids.len()).filter(|&source| pass.wants(source)).map(|source| source_ids[source]);
        if again.len() != gradients.len()
            || !sources.iter().filter(|source| options.wants(source)).map(Link::id).eq(wanted_ids)
        {
            return Err(diverged());
        }
        for ((again, gradient), expected) in again.iter().zip(&gradients).zip(expected) {
            if [gradient, expected].into_iter().flatten().any(|first| first.dims() != again.dims())
                || expected.as_ref().map_or(Ok(false), |first| first.differs_from("checkpoint", again))?
            {
                return Err(diverged());
            }
        }
        let seeds = roots.iter().zip(gradients).filter_map(|(root, gradient)| Some((root, gradient?)));
        for (link, share) in propagate(seeds, options)? {
            if let Ok(source) = source_ids.binary_search(&link.id()) {
                pass.give(source, share)?;
            }
        }
        Ok(())
    }
}
