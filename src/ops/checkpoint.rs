//! Trading time for memory in a backward pass.
use super::Primals;
use crate::autodiff::{Link, Scope, Value, next_id, propagate};
use crate::error::Error;
use crate::tensor::{Tensor, example};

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

fn recomputed(inputs: Vec<Value>, f: Box<dyn Fn(Vec<Value>) -> Value + Send + Sync>) -> Value {
    let random = inputs.first().map(|input| (input.backend().clone(), input.backend().random_state()));
    let start = next_id();
    let output = f(inputs.clone());
    // What the closure read from outside takes the place of all that it recorded.
    let sources = output.link.sources_before(start);
    if sources.is_empty() {
        return output.detached();
    }
    let (ids, dims): (Vec<_>, _) = (sources.iter().map(Link::id).collect(), *output.dims());
    let link = Link::new(sources, move |step, gradient| {
        let restart = next_id();
        let again = match &random {
            Some((backend, then)) => backend.replaying(*then, || f(inputs.clone())),
            None => f(inputs.clone()),
        };
        if *again.dims() != dims || !again.link.sources_before(restart).iter().map(Link::id).eq(ids.iter().copied()) {
            return Err(Error::argument("checkpoint", "the closure did something else when it was run again"));
        }
        for (id, share) in propagate([(&again.link, gradient)], Scope { stop_below: restart, ..step.scope })? {
            if let Ok(source) = ids.binary_search(&Some(id)) {
                step.give(source, share)?;
            }
        }
        Ok(())
    });
    Value { array: output.array, link }
}
