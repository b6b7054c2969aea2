//! A compiled function of tensors.
use super::arguments::{Arguments, Outcome};
use super::cache::{Cache, Function};
use super::plan::Plan;
use crate::error::Result;
use crate::tensor::{Flat, Lent, Tensors, example, twins};
use std::fmt;
use std::marker::PhantomData;

/// Records the ops of `function` the first time that it is called with some sizes, and from then on replays a faster
/// plan of them. The [module](super) says when that pays, and what it refuses.
#[doc = example!(
    "type Vector = Tensor<(usize,)>;"
    "let axpy = compile(|(a, x, y): (Tensor<Rank0>, Vector, Vector)| (a * x + y).relu());"
    "let (x, y) = (dev.ones_of((1000,)), dev.ones_of((1000,)));"
    "assert_eq!(axpy.call((&dev.tensor(2.0), &x, &y)).get([0]), 3.0);"
    "assert_eq!(axpy.call((&dev.tensor(-2.0), &x, &y)).get([0]), 0.0);"
)]
///
/// The closure must be `Copy` and `'static`. So it can hold numbers of its own, by `move`, and nothing that could
/// change while a plan keeps it as it was. Tensors go in as arguments:
/// ```compile_fail
/// # use shapewise::prelude::*;
/// let weights = Cpu::default().tensor([1.0f32, 2.0]);
/// let weigh = compile(move |x: Tensor<Rank1<2>>| x * &weights);
/// ```
pub fn compile<I: Tensors, R: Outcome>(
    function: impl Fn(I) -> R + Copy + Send + Sync + 'static,
) -> Compiled<I, R::Output> {
    let body = Box::new(move |arguments: Flat| function(arguments.rebuilt()).into_flat());
    Compiled { body, cache: Cache::default(), types: PhantomData }
}

/// A function from `I` to `O`, with its plans. [`compile`] makes one, and any number of threads may call it at once.
pub struct Compiled<I, O> {
    body: Box<dyn Fn(Flat) -> Result<Flat> + Send + Sync>,
    cache: Cache,
    types: PhantomData<fn(I) -> O>,
}

impl<I: Tensors, O: Tensors> Compiled<I, O> {
    fn function(&self) -> Function<'_> {
        Function { identity: 0, body: &*self.body, module: None }
    }

    twins! {
        typed:
        /// The function's result for `arguments`: `&x`, or a tuple such as `(&x, &y)`.
        fn call | try_call(&self, arguments: impl Arguments<Owned = I>) -> O {
            let (mut lent, mut outputs) = (Lent::default(), Flat::default());
            if arguments.lend(&mut lent) && self.cache.call_plain(&lent.0, &mut outputs.values) {
                return Ok(outputs.rebuilt());
            }
            self.cache.call(&self.function(), arguments.flat()).map(Flat::rebuilt)
        }

        /// The plan for arguments like these, to print. It is recorded now if it has not been, and nothing is computed.
        #[doc = example!(
            "let energy = compile(|x: Tensor<Rank1<1000>>| (x.sin() * 2.0).square().sum());"
            "let text = \"\\"
            "%0: f32[1000] = input"
            "%1: f32[] = fused(%0) { sin, mul, square, sum }"
            "return %1\";"
            "assert_eq!(energy.plan(&dev.zeros()).to_string(), text);"
        )]
        fn plan | try_plan(&self, arguments: impl Arguments<Owned = I>) -> Plan {
            self.cache.plan(&self.function(), arguments.flat())
        }
    }
}

impl<I, O> fmt::Debug for Compiled<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Compiled").finish_non_exhaustive()
    }
}
