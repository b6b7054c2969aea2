//! Trading time for memory in a backward pass.
use super::Primals;
use super::{Backward, Value};
use crate::autodiff::{Edge, Link, Rule, Scope, next_id, propagate};
use crate::device::{Backend, RandomState};
use crate::error::{Error, Result};
use crate::tensor::{Tensor, example};
use std::fmt;

/// Runs `f`, keeps none of what it saved for its gradients, and runs it again in the backward pass.
///
/// Gradients of every order reach the inputs and any traced tensor that `f` holds; clone those into it, which copies
/// no data. `f` must do the same both times. Random numbers from the inputs' device are replayed, so dropout does.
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
    let random = inputs.first().map(|input| (input.backend().clone(), input.backend().random_state()));
    let start = next_id();
    let output = f(inputs.clone());
    // What the closure read from outside takes the place of all that it recorded.
    let sources = output.link.sources_before(start);
    if sources.is_empty() {
        return output.detached();
    }
    let rule = Checkpoint { inputs, f, random, source_ids: sources.iter().map(Link::id).collect() };
    Value { link: Link::made_by(rule, output.spec(), sources.into_iter().map(Edge::from)), array: output.array }
}

struct Checkpoint {
    inputs: Vec<Value>,
    f: Closure,
    random: Option<(Backend, RandomState)>,
    /// The ids of the node's operands, ascending.
    source_ids: Vec<Option<u64>>,
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Checkpoint")
    }
}

impl Rule for Checkpoint {
    fn name(&self) -> &'static str {
        "checkpoint"
    }

    fn backward(&self, pass: &mut Backward, gradient: Value) -> Result<()> {
        let Self { inputs, f, random, source_ids } = self;
        let restart = next_id();
        let again = match random {
            Some((backend, then)) => backend.replaying(*then, || f(inputs.clone())),
            None => f(inputs.clone()),
        };
        let sources = again.link.sources_before(restart);
        if again.dims() != gradient.dims() || !sources.iter().map(Link::id).eq(source_ids.iter().copied()) {
            return Err(Error::argument("checkpoint", "the closure did something else when it was run again"));
        }
        for (id, share) in propagate([(&again.link, gradient)], Scope { stop_below: restart, ..pass.scope })? {
            if let Ok(source) = source_ids.binary_search(&Some(id)) {
                pass.give(source, share)?;
            }
        }
        Ok(())
    }
}
