//! Which tensors are views, and of what, so that a write to one is an error and is not lost.
//!
//! A write to a view never reaches its base, so `x.slice(..).assign(..)` would change a copy and drop it. No lint can
//! see this, since Rust lets any temporary be borrowed mutably. Nor does shared memory identify a view: a clone or a
//! graph shares memory too, a reshape may have copied, and a tensor inside `compile` has none. So a view holds a flag
//! that its base clears when it is dropped, and counts as a view until then.
use super::Tensor;
use crate::autodiff::{Because, Value};
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Tracks views. Each tensor has one, and so does any other owner of tensors that hands out views, such as a `KvCache`.
/// It allocates only once a view of its owner is taken.
#[derive(Default, Debug)]
pub(crate) struct Origin {
    /// The base that the owner is a view of.
    source: Option<Source>,
    /// The handle that the owner's views hold.
    own: OnceLock<Source>,
}

/// A handle to the base of a view, which tells whether that base still exists.
#[derive(Clone, Debug)]
pub(crate) struct Source(Arc<Viewed>);

#[derive(Debug)]
struct Viewed {
    exists: AtomicBool,
    /// If the base is a view itself, the oldest base behind it that still existed when it was first viewed.
    root: Option<Source>,
}

/// A clone is a value of its own: it is no view, and the views of the original are not its views.
impl Clone for Origin {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.own.get_mut() {
            own.0.exists.store(false, Relaxed);
        }
    }
}

impl Origin {
    #[inline]
    pub(crate) fn source(&self) -> Source {
        let new = || Source(Arc::new(Viewed { exists: true.into(), root: self.oldest_source().cloned() }));
        self.own.get_or_init(new).clone()
    }

    /// Wraps `value` as a view of the owner.
    #[inline]
    pub(crate) fn viewed<S, E, D, T>(&self, value: Value) -> Tensor<S, E, D, T> {
        self.source().viewed(value)
    }

    #[inline]
    fn is_view(&self) -> bool {
        self.oldest_source().is_some()
    }

    /// The oldest base of the owner that still exists.
    #[inline]
    fn oldest_source(&self) -> Option<&Source> {
        let nearest = self.source.as_ref()?;
        nearest.0.root.iter().chain([nearest]).find(|source| source.0.exists.load(Relaxed))
    }
}

impl Source {
    /// Wraps `value` as a view of this base. The caller must make sure that it has these types.
    #[inline]
    pub(crate) fn viewed<S, E, D, T>(self, value: Value) -> Tensor<S, E, D, T> {
        let mut view = Tensor::new(value);
        view.origin.source = Some(self);
        view
    }
}

impl<S, E, D, T> Tensor<S, E, D, T> {
    /// `value` as a view of this tensor.
    pub(crate) fn viewed<R, U>(&self, value: Value) -> Tensor<R, E, D, U> {
        self.origin.viewed(value)
    }

    /// Returns the value for a user's write, or an error if this tensor is a view.
    #[inline]
    pub(crate) fn writable(&mut self, op: &'static str) -> Result<&mut Value> {
        if self.origin.is_view() {
            return Err(Error::write_to_view(op, self.value.dims()));
        }
        Ok(&mut self.value)
    }

    /// Runs `write` for an operator such as `+=`. Those cannot be applied to a temporary, so a view is allowed, and
    /// becomes a tensor of its own. A warning is printed if nothing then reads the result.
    #[inline]
    pub(crate) fn update(&mut self, op: &'static str, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let was_view = self.origin.is_view();
        if was_view {
            self.origin = Origin::default();
        }
        write(self)?;
        if was_view {
            self.value.array_mut(Because::ReadOut).warn_unless_read(op);
        }
        Ok(())
    }
}
