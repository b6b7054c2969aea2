//! A module with the plans of its functions.
use super::arguments::{Arguments, Outcome};
use super::cache::{Cache, Function};
use super::plan::Plan;
use crate::error::Result;
use crate::nn::{Forward, Module, ModuleState, Parts};
use crate::tensor::{Flat, Tensor, Tensors, example, twins};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

/// `module`, with its [`forward`](Forward::forward) compiled as by [`compile`](super::compile), and so is any function
/// of it that is given to [`call`](CompiledModule::call).
#[doc = example!(
    "use shapewise::nn::{Linear, Relu};"
    ""
    "let mut model = compile_module((Linear::new(&dev, 2, 8), Relu, Linear::new(&dev, 8, 1)));"
    "let mut sgd = shapewise::optim::Sgd::new(0.1);"
    "let (x, y) = (dev.ones_of::<_, f32>((4, 2)), dev.ones_of::<_, f32>((4, 1)));"
    "for _ in 0..50 {"
    "    let (_loss, gradients) = model.call((&x, &y), |model, (x, y)| model.value_and_grad(|m| m.forward(x).mse(&y)));"
    "    sgd.step(&mut model, &gradients);"
    "}"
    "assert!(model.forward(&x).mse(&y).item() < 1e-3);"
)]
pub fn compile_module<M: Module>(module: M) -> CompiledModule<M> {
    CompiledModule { module, held: OnceLock::new(), cache: Cache::default() }
}

/// A module and its plans, from [`compile_module`]. It is a [`Module`] with the same parameter names, and derefs to
/// the one inside.
///
/// Plans read the parameters, the buffers, the training mode and what is frozen on each call, so they outlast a step,
/// a `load` and an `eval`. They keep every other field as it was, such as a dropout's probability. So it owns the
/// module, and drops its plans whenever it lends that mutably. A field that could change without that must be marked
/// [`mutable`](crate::nn::Plain), and then every call runs op by op.
pub struct CompiledModule<M> {
    module: M,
    held: OnceLock<ModuleState>,
    cache: Cache,
}

impl<M: Module> CompiledModule<M> {
    /// The module, without the plans.
    pub fn into_inner(self) -> M {
        self.module
    }

    /// [`Forward::forward`], by its plan. A `forward` of the module's own, outside that trait, would run op by op
    /// unnoticed, so it must go through [`call`](Self::call):
    /// ```compile_fail,E0277
    /// # use shapewise::prelude::*;
    /// #[derive(Module)]
    /// struct Net(shapewise::nn::Relu);
    ///
    /// impl Net {
    ///     fn forward(&self, x: &Tensor<Rank0>) -> Tensor<Rank0> {
    ///         self.0.forward(x)
    ///     }
    /// }
    ///
    /// compile_module(Net(shapewise::nn::Relu)).forward(&Cpu::default().tensor(1.0f32));
    /// ```
    // With the trait's `Output` as its result, method lookup would pass over it when the bound fails.
    #[track_caller]
    pub fn forward<X, Y>(&self, x: X) -> Y
    where
        Self: Forward<X, Output = Y>,
    {
        Forward::forward(self, x)
    }

    /// [`forward`](Self::forward), with an error in place of the panic.
    pub fn try_forward<X, Y>(&self, x: X) -> Result<Y>
    where
        Self: Forward<X, Output = Y>,
    {
        Forward::try_forward(self, x)
    }

    fn with_function<I: Tensors, R: Outcome, X>(
        &self,
        function: fn(&M, I) -> R,
        run: impl FnOnce(&Function) -> X,
    ) -> X {
        let body = &|arguments: Flat| function(&self.module, arguments.rebuilt()).into_flat();
        run(&Function {
            identity: function as usize,
            body,
            module: Some(self.held.get_or_init(|| ModuleState::of(&self.module))),
        })
    }

    twins! {
        typed:
        /// `function` of the module and `arguments`, by its plan. The function is a closure that captures nothing, and
        /// may return a loss and its [`Gradients`](crate::tensor::Gradients).
        fn call | try_call[A: Arguments, R: Outcome](&self, arguments: A, function: fn(&M, A::Owned) -> R) -> R::Output {
            self.with_function(function, |function| self.cache.call(function, arguments.flat())).map(Flat::rebuilt)
        }

        /// The plan of such a [`call`](Self::call), to print. Its inputs are the arguments, and then the module's values.
        fn plan | try_plan[A: Arguments, R: Outcome](&self, arguments: A, function: fn(&M, A::Owned) -> R) -> Plan {
            self.with_function(function, |function| self.cache.plan(function, arguments.flat()))
        }
    }
}

impl<M: Module> Module for CompiledModule<M> {
    fn visit<'m>(&'m self, parts: &mut Parts<'m>) {
        self.module.visit(parts);
    }
}

impl<M: Module + Forward<Tensor<S, E, D, T>, Output: Tensors>, S, E, D, T> Forward<&Tensor<S, E, D, T>>
    for CompiledModule<M>
{
    type Output = M::Output;

    fn try_forward(&self, x: &Tensor<S, E, D, T>) -> Result<M::Output> {
        self.try_call(x, M::try_forward)
    }
}

impl<M: Module + Forward<Tensor<S, E, D, T>, Output: Tensors>, S, E, D, T> Forward<Tensor<S, E, D, T>>
    for CompiledModule<M>
{
    type Output = M::Output;

    fn try_forward(&self, x: Tensor<S, E, D, T>) -> Result<M::Output> {
        self.try_forward(&x)
    }
}

impl<M> Deref for CompiledModule<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.module
    }
}

impl<M> DerefMut for CompiledModule<M> {
    fn deref_mut(&mut self) -> &mut M {
        (self.held, self.cache) = Default::default();
        &mut self.module
    }
}

/// The clone records plans of its own.
impl<M: Module + Clone> Clone for CompiledModule<M> {
    fn clone(&self) -> Self {
        compile_module(self.module.clone())
    }
}

impl<M: fmt::Debug> fmt::Debug for CompiledModule<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("CompiledModule").field(&self.module).finish()
    }
}
