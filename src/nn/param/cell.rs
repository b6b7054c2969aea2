//! The mutable data of a parameter or a buffer, and the lock around it. Tied parameters share one cell.
//!
//! While a thread records a module for `compile`, it sees a [`ThreadOverride`] whose values are placeholders. Every
//! other thread still sees the real data.
use super::clone_group::CloneGroup;
use super::init::Init;
use crate::autodiff::{History, Trace, Value, next_id};
use crate::device::{Array, RandomState};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::tensor::{Origin, ParamKey};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::thread::{self, ThreadId};

pub(crate) struct ParamCell {
    /// See [`ParamKey::cell_id`](crate::tensor::ParamKey::cell_id).
    cell_id: u64,
    /// `None` once it is tied to another.
    contents: Mutex<Option<Contents>>,
    /// The cell that replaces this one. A module is visited through `&self`, so tying cannot swap the `Arc` itself.
    tied_to: OnceLock<Arc<ParamCell>>,
    pub(super) origin: Origin,
}

struct Contents {
    real: ParamData,
    overrides: Vec<ThreadOverride>,
}

pub(crate) struct ThreadOverride {
    thread: ThreadId,
    pub(crate) data: ParamData,
    /// Whether another thread read the real data meanwhile. The recorded closure may have started that thread.
    pub(crate) was_bypassed: bool,
}

/// A lock on a cell, which derefs to this thread's override if it has one, and otherwise to the real data.
pub(crate) struct Locked<'a> {
    pub(crate) cell_id: u64,
    contents: MutexGuard<'a, Option<Contents>>,
    of_thread: Option<usize>,
}

impl ParamCell {
    pub(super) fn new(real: ParamData) -> Arc<Self> {
        let contents = Mutex::new(Some(Contents { real, overrides: Vec::new() }));
        Arc::new(Self { cell_id: next_id(), contents, tied_to: OnceLock::new(), origin: Origin::default() })
    }

    /// The cell that holds the data: this one, unless it is tied to another.
    pub(crate) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.tied_to.get().map_or(self, Self::root)
    }

    pub(crate) fn cell_id(self: &Arc<Self>) -> u64 {
        self.root().cell_id
    }

    /// Ties two cells. The newer one always points to the older one, so that concurrent ties cannot form a cycle.
    pub(crate) fn tie(self: &Arc<Self>, other: &Arc<Self>) {
        let (a, b) = (self.root(), other.root());
        let (older, younger) = if a.cell_id <= b.cell_id { (a, b) } else { (b, a) };
        if older.cell_id == younger.cell_id {
            return;
        }
        let given_up = {
            let mut contents = lock(&younger.contents);
            younger.tied_to.get_or_init(|| older.clone());
            contents.take()
        };
        // A part of a clone may have been frozen or unfrozen before its ties were restored.
        let mut kept = older.lock_real();
        if let Some(Contents { real, .. }) = given_up
            && real.frozen_set_at > kept.frozen_set_at
        {
            (kept.frozen, kept.frozen_set_at) = (real.frozen, real.frozen_set_at);
        }
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        let mut locked = self.lock_real();
        let overrides = &mut locked.contents().overrides;
        let own = overrides.iter().position(|of_thread| of_thread.thread == thread::current().id());
        if own.is_none() {
            overrides.iter_mut().for_each(|of_thread| of_thread.was_bypassed = true);
        }
        Locked { of_thread: own, ..locked }
    }

    /// Locks the real data, ignoring overrides and without marking them as bypassed.
    pub(crate) fn lock_real(&self) -> Locked<'_> {
        let contents = lock(&self.contents);
        if contents.is_some() {
            return Locked { cell_id: self.cell_id, contents, of_thread: None };
        }
        drop(contents);
        self.tied_to.get().expect("only a tie takes the state").lock_real()
    }

    pub(crate) fn set_override(&self, data: ParamData) {
        let of_thread = ThreadOverride { thread: thread::current().id(), data, was_bypassed: false };
        self.lock_real().contents().overrides.push(of_thread);
    }

    /// Removes this thread's override.
    pub(crate) fn take_override(&self) -> Option<ThreadOverride> {
        let mut locked = self.lock_real();
        let overrides = &mut locked.contents().overrides;
        let own = overrides.iter().position(|of_thread| of_thread.thread == thread::current().id())?;
        Some(overrides.swap_remove(own))
    }
}

impl Locked<'_> {
    pub(crate) fn key(&self) -> ParamKey {
        ParamKey { id: self.group.id, cell_id: self.cell_id, version: self.version }
    }

    fn contents(&mut self) -> &mut Contents {
        self.contents.as_mut().expect("it is the root that was locked")
    }
}

impl Deref for Locked<'_> {
    type Target = ParamData;

    fn deref(&self) -> &ParamData {
        let contents = self.contents.as_ref().expect("it is the root that was locked");
        self.of_thread.map_or(&contents.real, |own| &contents.overrides[own].data)
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut ParamData {
        match self.of_thread {
            Some(own) => &mut self.contents().overrides[own].data,
            None => &mut self.contents().real,
        }
    }
}

#[derive(Clone)]
pub(crate) struct ParamData {
    pub(crate) content: Content,
    /// A running statistic or a moving average in a wider type, before rounding. Without it the average would stall
    /// once each change is under half a unit in the last place.
    pub(crate) unrounded: Option<Array>,
    /// The history of the tensor that the values came from.
    pub(crate) history: History,
    pub(crate) group: Arc<CloneGroup>,
    /// See [`ParamKey::version`].
    pub(crate) version: u64,
    pub(crate) frozen: bool,
    /// When `frozen` was last set, on the clock of [`next_id`].
    pub(crate) frozen_set_at: u64,
    /// The time of the gradients that an optimizer last applied, and the place through which it did.
    pub(crate) last_step: Option<(u64, u64)>,
    /// Used only by buffers.
    pub(crate) buffer: BufferState,
}

#[derive(Clone)]
pub(crate) enum Content {
    Ready(Array),
    /// Drawn on first use, so that a model which is about to be loaded costs neither time nor memory.
    Planned {
        init: Init,
        seed: RandomState,
        drawn: Arc<OnceLock<Array>>,
    },
}

impl ParamData {
    pub(crate) fn new(content: Content, history: History, group: Arc<CloneGroup>, version: u64) -> Self {
        let (unrounded, last_step, buffer) = (None, None, BufferState::default());
        Self { content, unrounded, history, group, version, frozen: false, frozen_set_at: 0, last_step, buffer }
    }

    /// The values, unless they are still to be drawn.
    pub(crate) fn ready(&self) -> Option<&Array> {
        match &self.content {
            Content::Ready(array) => Some(array),
            Content::Planned { drawn, .. } => drawn.get(),
        }
    }

    pub(crate) fn set_frozen(&mut self, frozen: bool) {
        (self.frozen, self.frozen_set_at) = (frozen, next_id());
    }

    /// Takes new values, with their history.
    pub(crate) fn put(&mut self, value: Value) {
        let (array, history) = value.untraced().into_parts();
        (self.content, self.history, self.version) = (Content::Ready(array), history, next_id());
        self.unrounded = None;
    }

    /// Fails if `new` is a placeholder, unless this data is an override of the same recording, and so cannot outlive
    /// it.
    pub(super) fn require_storable(&self, op: &'static str, new: &Array) -> Result<()> {
        if Trace::current().is_some_and(|trace| trace.is_body()) {
            let reason = "a module cannot change inside a `scan`, `while_loop` or `cond` that `compile` or `vmap` records; \
                          carry the values in the loop's state, or for a `BatchNorm` call `eval()` first";
            return Err(Error::argument(op, reason));
        }
        let own = self.ready().and_then(Trace::of);
        if !new.is_placeholder() || Trace::of(new).zip(own).is_some_and(|(new, own)| Arc::ptr_eq(&new, &own)) {
            return Ok(());
        }
        let reason = "a module cannot change inside `vmap`, where each sample would give it other values, or inside the \
                      compiled function of another; for a `BatchNorm`, call `eval()` first";
        Err(Error::argument(op, reason))
    }
}

#[derive(Clone, Default)]
pub(crate) struct BufferState {
    /// Whether it has been changed since it was made.
    pub(crate) was_written: bool,
    /// The buffer that this one is a clone of.
    pub(crate) original: Weak<ParamCell>,
}

impl BufferState {
    pub(super) fn for_clone_of(original: &Arc<ParamCell>) -> Self {
        Self { was_written: false, original: Arc::downgrade(original.root()) }
    }
}
