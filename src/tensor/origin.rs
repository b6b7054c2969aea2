//! Which tensors are views, and of what, so that a write to one is an error and is not lost.
//!
//! A write never shows through a view, so `x.slice(..).assign(..)` would change a copy and drop it. No lint can see
//! this, since Rust lets any temporary be borrowed mutably. Shared memory does not tell either: a clone or a graph
//! shares it too, a reshape may have copied, and a placeholder has none. So a view refers to the very value that it was
//! taken from, and is a view until that is dropped.
use super::Tensor;
use crate::autodiff::{Because, Value};
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// A field of each tensor, and of whatever else hands out tensors that it stores. It allocates only once its holder has
/// been viewed.
#[derive(Default, Debug)]
pub(crate) struct Origin {
    /// What its holder is a view of.
    source: Option<Source>,
    /// What the views of its holder refer to.
    own: OnceLock<Source>,
}

/// A holder that has been viewed.
#[derive(Clone, Debug)]
pub(crate) struct Source(Arc<Viewed>);

#[derive(Debug)]
struct Viewed {
    exists: AtomicBool,
    /// If it is a view itself, the oldest holder behind it that existed when it was first viewed.
    behind: Option<Source>,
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
        let new = || Source(Arc::new(Viewed { exists: true.into(), behind: self.oldest().cloned() }));
        self.own.get_or_init(new).clone()
    }

    /// `value` as a view of this holder.
    #[inline]
    pub(crate) fn viewed<S, E, D, T>(&self, value: Value) -> Tensor<S, E, D, T> {
        self.source().viewed(value)
    }

    #[inline]
    fn is_view(&self) -> bool {
        self.oldest().is_some()
    }

    /// Of the holders behind this one that still exist.
    #[inline]
    fn oldest(&self) -> Option<&Source> {
        let nearest = self.source.as_ref()?;
        nearest.0.behind.iter().chain([nearest]).find(|source| source.0.exists.load(Relaxed))
    }
}

impl Source {
    /// `value` as a view of this source. The caller's signature vouches that it has these types.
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

    /// The value, for a user's write to it, unless it is a view.
    #[inline]
    pub(crate) fn writable(&mut self, op: &'static str) -> Result<&mut Value> {
        if self.origin.is_view() {
            return Err(Error::write_to_view(op, self.value.dims()));
        }
        Ok(&mut self.value)
    }

    /// Runs `write` for `+=` and its like. They take no temporary, so a view may become a tensor of its own. It warns if
    /// nothing then reads that.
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
