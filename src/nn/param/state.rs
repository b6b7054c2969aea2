//! `ParamState`, a `Param` or a `Buffer` without its type parameters.
use super::cell::{BufferState, Content, Locked, ParamCell, ParamData};
use super::clone_group::CloneGroup;
use super::init::Init;
use crate::autodiff::{Because, History, Spec, Value, next_id};
use crate::device::{Array, Backend, RandomState};
use crate::dtype::Kind;
use crate::error::Result;
use crate::journal;
use crate::shape::dims::Dims;
use rand::Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A parameter or a buffer at one place in a module. Its data is behind a lock, so that one visit through `&self`
/// serves for reading, loading and stepping alike.
///
/// Its `place` is an id for this use of the parameter, which tells a tie from a clone:
///
/// | | Clone group | Place | Data |
/// |---|---|---|---|
/// | `clone` | The same | The same | A snapshot |
/// | `share` | The same | New | The same |
/// | `fork` | New | The same | A snapshot |
///
/// So in a clone of a whole module, members of one [`CloneGroup`] with different places were tied, and
/// [`Parts`](crate::nn::Parts) ties them again. Two members with the same place are a parameter and its clone.
pub(crate) struct ParamState {
    pub(crate) backend: Backend,
    pub(crate) dims: Dims,
    pub(crate) kind: Kind,
    /// A parameter, and not a buffer.
    pub(crate) is_parameter: bool,
    pub(crate) persistence: Persistence,
    place: AtomicU64,
    pub(crate) cell: Arc<ParamCell>,
}

/// How a parameter or a buffer appears in a module's saved state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Persistence {
    Always,
    /// It is saved, but loading does not require it.
    Optional,
    /// It is a buffer that training never changes, so the trainable state lacks it.
    Constant,
    /// It is one of the [`settings`](crate::nn::module::settings).
    AsText,
}

impl ParamState {
    fn new(backend: Backend, spec: Spec, content: Content, history: History, is_parameter: bool) -> Self {
        let cell = ParamCell::new(ParamData::new(content, history, CloneGroup::new(), next_id()));
        let place = AtomicU64::new(next_id());
        Self { backend, dims: spec.dims, kind: spec.kind, is_parameter, persistence: Persistence::Always, place, cell }
    }

    /// It keeps the history of `value`, so a layer may be made of computed weights inside a derivative's closure.
    pub(crate) fn of(value: Value, is_parameter: bool) -> Self {
        let (backend, spec) = (value.backend().clone(), value.spec());
        let (array, history) = value.untraced().into_parts();
        Self::new(backend, spec, Content::Ready(array), history, is_parameter)
    }

    pub(super) fn planned(backend: &Backend, dims: Dims, kind: Kind, init: Init, is_parameter: bool) -> Self {
        let seed = RandomState::seeded(backend.with_generator(Rng::next_u64));
        let content = Content::Planned { init, seed, drawn: Arc::default() };
        Self::new(backend.clone(), Spec { dims, kind }, content, History::default(), is_parameter)
    }

    /// A copy at the same place, with `cell` as its data.
    pub(crate) fn with_cell(&self, cell: Arc<ParamCell>) -> Self {
        Self { backend: self.backend.clone(), place: AtomicU64::new(self.place()), cell, ..*self }
    }

    pub(crate) fn place(&self) -> u64 {
        self.place.load(Relaxed)
    }

    pub(crate) fn set_place(&self, place: u64) {
        self.place.store(place, Relaxed);
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec { dims: self.dims, kind: self.kind }
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.cell.lock()
    }

    /// The values in `data`, initialized on first use. After changing a parameter through this reference, call
    /// [`Tied::stepped`](crate::nn::Tied::stepped).
    pub(crate) fn array_in<'a>(&self, data: &'a mut ParamData) -> Result<&'a mut Array> {
        if let Content::Planned { init, seed, drawn } = &data.content {
            let array = drawn.get().cloned().map_or_else(|| init.draw(*seed, &self.backend, self.spec()), Ok)?;
            data.content = Content::Ready(drawn.get_or_init(|| array).clone());
        }
        let Content::Ready(array) = &mut data.content else { unreachable!("it was just drawn") };
        Ok(array)
    }

    /// The values without their history.
    pub(crate) fn array(&self, _: Because) -> Result<Array> {
        self.array_in(&mut self.lock()).cloned()
    }

    /// [`array`](Self::array), or what it was rounded from.
    pub(crate) fn unrounded_array(&self) -> Result<Array> {
        let unrounded = self.lock().unrounded.clone();
        unrounded.map_or_else(|| self.array(Because::TrainingState), Ok)
    }

    /// Reads the values for a forward pass, linked to the variable of each open derivative by this parameter.
    pub(crate) fn read(&self) -> Result<Value> {
        let mut data = self.lock();
        let array = self.array_in(&mut data)?.clone();
        // A checkpoint's replay reads the values that its first run read. For a buffer it reads the history too, since
        // the replay skips writes to buffers.
        if !self.is_parameter {
            return Ok(journal::observe(|| Value::from_parts(array, data.history.clone())));
        }
        let array = journal::observe(|| array);
        let value = Value::from_parts(array, data.history.clone());
        // Frozen or not, values that were computed from another module's parameters pass the gradient on to those.
        Ok(if data.frozen { value } else { data.group.attach_to_derivatives(value, data.key()) })
    }

    /// Gives it values of the right sizes, element type and device.
    pub(crate) fn replace(&self, value: Value, unrounded: Option<Array>) {
        if self.is_parameter {
            let mut data = self.lock();
            data.put(value);
            data.unrounded = unrounded;
        } else {
            self.change_buffer(|_| Ok((value, unrounded))).expect("nothing is computed");
        }
    }
}

impl Clone for ParamState {
    fn clone(&self) -> Self {
        let own = self.lock();
        let buffer = if self.is_parameter { BufferState::default() } else { BufferState::for_clone_of(&self.cell) };
        self.with_cell(ParamCell::new(ParamData { buffer, ..own.clone() }))
    }
}
