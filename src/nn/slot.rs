//! The erased state behind a parameter or a buffer.
use super::Init;
use crate::device::{Array, Backend, RandomState};
use crate::dtype::{Kind, Number};
use crate::error::Result;
use crate::kernel::expr;
use crate::ops::{Elementwise, Leaf, Value};
use crate::shape::dims::Dims;
use crate::tensor::random;
use rand::Rng;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

const OP: &str = "parameter";

/// It has a lock so that one read-only walk of a module serves every purpose. The public API changes it only
/// through `&mut` of the module, or as a running statistic.
pub(crate) struct Slot {
    pub(crate) backend: Backend,
    pub(crate) dims: Dims,
    pub(crate) kind: Kind,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(crate) struct State {
    content: Content,
    /// A parameter's identity, which its clones share. A buffer has none.
    pub(crate) leaf: Option<Leaf>,
    pub(crate) frozen: bool,
}

#[derive(Clone)]
enum Content {
    Ready(Array),
    /// Drawn on first use, so that a model which is about to be loaded costs neither time nor memory.
    Planned {
        init: Init,
        seed: RandomState,
        drawn: Arc<OnceLock<Array>>,
    },
}

impl State {
    pub(crate) fn set(&mut self, array: Array) {
        self.content = Content::Ready(array);
    }

    pub(crate) fn array_mut(&mut self) -> &mut Array {
        let Content::Ready(array) = &mut self.content else { unreachable!("it was drawn") };
        array
    }
}

impl Slot {
    pub(super) fn of(array: Array, trained: bool) -> Self {
        let (backend, dims, kind) = (array.backend().clone(), *array.dims(), array.kind());
        let leaf = trained.then(|| Leaf::new(&dims, kind));
        Self { backend, dims, kind, state: Mutex::new(State { content: Content::Ready(array), leaf, frozen: false }) }
    }

    pub(super) fn planned(backend: &Backend, dims: Dims, kind: Kind, init: Init, trained: bool) -> Self {
        let seed = RandomState::seeded(backend.with_generator(Rng::next_u64));
        let content = Content::Planned { init, seed, drawn: Arc::default() };
        let leaf = trained.then(|| Leaf::new(&dims, kind));
        Self { backend: backend.clone(), dims, kind, state: Mutex::new(State { content, leaf, frozen: false }) }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        // Each change is one assignment, so a panic elsewhere leaves nothing half done.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn array_of<'a>(&self, state: &'a mut State) -> Result<&'a Array> {
        if let Content::Planned { init, seed, drawn } = &state.content {
            let array = drawn.get().cloned().map_or_else(|| self.draw(*init, *seed), Ok)?;
            state.content = Content::Ready(drawn.get_or_init(|| array).clone());
        }
        let Content::Ready(array) = &state.content else { unreachable!("it was just drawn") };
        Ok(array)
    }

    pub(crate) fn array(&self) -> Result<Array> {
        self.array_of(&mut self.lock()).cloned()
    }

    /// With its history, if that is asked for and it is not frozen.
    pub(super) fn read(&self, traced: bool) -> Result<Value> {
        let mut state = self.lock();
        let array = self.array_of(&mut state)?.clone();
        Ok(match &state.leaf {
            Some(leaf) if traced && !state.frozen => leaf.holding(array),
            _ => array.into(),
        })
    }

    fn draw(&self, init: Init, seed: RandomState) -> Result<Array> {
        let (Self { backend, dims, kind, .. }, mut generator) = (self, seed.generator());
        let (mut unit, scale, shift) = match init {
            Init::Constant(value) => return Array::full(OP, backend, dims, *kind, Number::Float(value)),
            Init::Uniform(bound) => {
                (Value::from(random::uniform(&mut generator, backend, dims, kind.compute())?), 2.0 * bound, -bound)
            }
            Init::Normal(std) => {
                (Value::from(random::normal(&mut generator, backend, dims, kind.compute())?), std, 0.0)
            }
        };
        let stretch = Elementwise::new(OP, expr!(|unit, scale, shift| unit * scale + shift), *kind);
        Ok(stretch.run(&mut [crate::ops::Arg::Spare(&mut unit), scale.into(), shift.into()])?.array)
    }
}

impl Clone for Slot {
    fn clone(&self) -> Self {
        Self { backend: self.backend.clone(), dims: self.dims, kind: self.kind, state: Mutex::new(self.lock().clone()) }
    }
}
