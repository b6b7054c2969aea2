//! The erased state behind a parameter or a buffer.
use super::Init;
use super::buffer::BufferState;
use super::stand_in::{Locked, Shared};
use super::version::Version;
use crate::device::{Array, Backend, RandomState};
use crate::dtype::Kind;
use crate::error::Result;
use crate::journal;
use crate::ops::{Leaf, Spec, Value, next_id};
use crate::shape::dims::Dims;
use rand::Rng;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// One holder of values. It has a lock so that one read-only walk of a module serves every purpose. The public API
/// changes a parameter only through `&mut` of its module.
pub(crate) struct Slot {
    pub(crate) backend: Backend,
    pub(crate) dims: Dims,
    pub(crate) kind: Kind,
    /// Whether a stored state may lack it.
    pub(super) optional: bool,
    /// Not shared with clones. They only refer to it weakly.
    pub(super) state: Arc<Shared>,
}

pub(crate) struct State {
    pub(super) content: Content,
    pub(super) role: Role,
    pub(crate) frozen: bool,
    /// When the slot was cloned from another, on the clock of [`next_id`], or else 0.
    pub(super) cloned_at: u64,
}

pub(super) enum Role {
    Parameter(Arc<Version>),
    Buffer(BufferState),
}

#[derive(Clone)]
pub(super) enum Content {
    Ready(Array),
    /// Drawn on first use, so that a model which is about to be loaded costs neither time nor memory.
    Planned {
        init: Init,
        seed: RandomState,
        drawn: Arc<OnceLock<Array>>,
    },
}

pub(super) fn lock<X>(mutex: &Mutex<X>) -> MutexGuard<'_, X> {
    // Each change is made of assignments alone, so a panic elsewhere leaves nothing half done.
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// The leaf of a parameter's present values. A buffer has none.
    pub(super) fn leaf(&self) -> Option<&Leaf> {
        match &self.role {
            Role::Parameter(version) => Some(&version.leaf),
            Role::Buffer(_) => None,
        }
    }

    /// The values, unless they are still to be drawn.
    pub(super) fn ready(&self) -> Option<&Array> {
        match &self.content {
            Content::Ready(array) => Some(array),
            Content::Planned { drawn, .. } => drawn.get(),
        }
    }
}

impl Slot {
    fn new(backend: Backend, spec: Spec, content: Content, trained: bool) -> Self {
        let role = if trained { Role::Parameter(Version::first(spec)) } else { Role::Buffer(BufferState::default()) };
        let state = Shared::new(State { content, role, frozen: false, cloned_at: 0 });
        Self { backend, dims: spec.dims, kind: spec.kind, optional: false, state }
    }

    pub(super) fn of(array: Array, trained: bool) -> Self {
        Self::new(array.backend().clone(), Spec::of(&array), Content::Ready(array), trained)
    }

    pub(super) fn planned(backend: &Backend, dims: Dims, kind: Kind, init: Init, trained: bool) -> Self {
        let seed = RandomState::seeded(backend.with_generator(Rng::next_u64));
        Self::new(backend.clone(), Spec { dims, kind }, Content::Planned { init, seed, drawn: Arc::default() }, trained)
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { dims: self.dims, kind: self.kind }
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// The values in `state`, which is this slot's or a clone's. Whoever changes a parameter's through this reference
    /// calls [`Tied::stepped`](super::Tied::stepped) afterwards.
    pub(crate) fn array_in<'a>(&self, state: &'a mut State) -> Result<&'a mut Array> {
        if let Content::Planned { init, seed, drawn } = &state.content {
            let array = drawn.get().cloned().map_or_else(|| init.draw(*seed, &self.backend, self.spec()), Ok)?;
            state.content = Content::Ready(drawn.get_or_init(|| array).clone());
        }
        let Content::Ready(array) = &mut state.content else { unreachable!("it was just drawn") };
        Ok(array)
    }

    pub(crate) fn array(&self) -> Result<Array> {
        self.array_in(&mut self.lock()).cloned()
    }

    /// The values, for a tensor that is traced or not.
    pub(super) fn read(&self, traced: bool) -> Result<Value> {
        let (array, leaf, frozen) = {
            let mut state = self.lock();
            (self.array_in(&mut state)?.clone(), state.leaf().cloned(), state.frozen)
        };
        Ok(match leaf {
            None => journal::observe(|| array).into(),
            Some(_) if frozen => array.into(),
            Some(leaf) if traced => leaf.holding(array),
            Some(leaf) => leaf.untraced(array),
        })
    }
}

impl Clone for Slot {
    fn clone(&self) -> Self {
        let own = self.lock();
        let role = match &own.role {
            Role::Parameter(version) => Role::Parameter(version.clone()),
            Role::Buffer(buffer) => Role::Buffer(buffer.for_clone_of(&self.state)),
        };
        let state = State { content: own.content.clone(), role, frozen: own.frozen, cloned_at: next_id() };
        Self { backend: self.backend.clone(), state: Shared::new(state), ..*self }
    }
}
