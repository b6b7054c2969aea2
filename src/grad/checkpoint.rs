//! Trading time for memory in a backward pass.
use crate::autodiff::{Backward, Because, Dependence, Edge, Link, Rule, Value, next_id, propagate};
use crate::error::{Error, Result};
use crate::grad::primals::Primals;
use crate::journal::{self, Journal};
use crate::tensor::{Tensor, example};

/// Runs `f`, keeps none of what it saved for its gradients, and runs it again in the backward pass.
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
pub fn checkpoint<I: Primals, R, F, U>(
    inputs: I,
    f: impl Fn(I::On<I::Tape>) -> Tensor<R, F, I::Device, U> + Send + Sync + 'static,
) -> Tensor<R, F, I::Device, U> {
    let typed = I::typed::<I::Tape> as fn(_) -> _;
    Tensor::new(recomputed(inputs.values(), Box::new(move |inputs| f(typed(inputs)).value)))
}

type Closure = Box<dyn Fn(Vec<Value>) -> Value + Send + Sync>;

fn recomputed(inputs: Vec<Value>, f: Closure) -> Value {
    let start = next_id();
    let (output, journal) = journal::record(|| f(inputs.clone()));
    if output.trace().is_some_and(|trace| !trace.replays_checkpoints()) {
        // Under `vmap` and in the body of a loop, a replay of the ops records the history, and this one is discarded.
        return output;
    }
    // Nothing outside can ask for the gradient of a leaf that the closure made, since each run makes its own.
    let dependence = Dependence::of([&output]).without_leaves_from(start);
    if !dependence.is_live() {
        return output.detached(Because::NoHistory);
    }
    let recorded = output.link().since(start);
    if recorded.spans_threads && journal.may_be_incomplete {
        // The journal lacks what the closure's other threads drew or changed, so the closure cannot be replayed.
        return output;
    }
    let source_ids = recorded.sources.iter().map(Link::id).collect();
    let expected = (journal.may_be_incomplete && !output.is_placeholder()).then(|| output.detached(Because::NoHistory));
    let rule = Checkpoint { inputs, f, journal, expected, source_ids };
    // One node, with an edge to each outside value that the closure read, replaces all that it recorded.
    output.with_link(Link::depending_on(dependence, rule, output.spec(), recorded.sources.into_iter().map(Edge::from)))
}

struct Checkpoint {
    inputs: Vec<Value>,
    f: Closure,
    journal: Journal,
    /// The first result, kept to check the second against if the journal may be incomplete.
    expected: Option<Value>,
    /// The ids of the node's operands, ascending.
    source_ids: Vec<Option<u64>>,
}

impl Rule for Checkpoint {
    fn name(&self) -> &'static str {
        "checkpoint"
    }

    fn calls_user_code(&self) -> bool {
        true
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let Self { inputs, f, journal, expected, source_ids } = self;
        let diverged = || Error::argument("checkpoint", "the closure did something else when it was run again");
        let restart = next_id();
        let again = journal.replay(|| f(inputs.clone())).ok_or_else(diverged)?;
        // Compare only the sources that this pass needs, since other threads may have opened or closed scopes
        // meanwhile.
        let (root, options) = (again.link(), pass.options.stopping_below(restart));
        let sources = root.since(restart).sources;
        let wanted_ids = (0..source_ids.len()).filter(|&source| pass.wants(source)).map(|source| source_ids[source]);
        if again.dims() != gradient.dims()
            || !sources.iter().filter(|source| options.wants(source)).map(Link::id).eq(wanted_ids)
            || expected.as_ref().map_or(Ok(false), |first| first.differs_from("checkpoint", &again))?
        {
            return Err(diverged());
        }
        for (link, share) in propagate([(&root, gradient)], options)? {
            if let Ok(source) = source_ids.binary_search(&link.id()) {
                pass.give(source, share)?;
            }
        }
        Ok(())
    }
}
