//! Which tensors are views, and of what, so that a write to one is an error and is not lost.
//!
//! A write never shows through a view, so `x.slice(..).assign(..)` would change a copy and drop it. No lint can see
//! this, since Rust lets any temporary be borrowed mutably. Shared memory does not tell either: a clone or a graph
//! shares it too, a reshape may have copied, and a placeholder has none. So a view refers to the very value that it was
//! taken from, and is a view until that is dropped.
use super::Tensor;
use crate::autodiff::{Because, Value};
use crate::error::{Error, Result};
use std::sync::{Arc, OnceLock, Weak};

/// A field of each tensor, and of whatever else hands out tensors that it stores. It allocates only once its holder is
/// a view or has been viewed.
#[derive(Default, Debug)]
pub(crate) struct Origin(OnceLock<Arc<Source>>);

/// What a view was taken from: the oldest holder that existed then, if there is another, and the nearest.
#[derive(Clone, Default, Debug)]
pub(crate) struct Source([Option<Weak<dyn Send + Sync>>; 2]);

/// A clone is a value of its own: it is no view, and the views of the original are not its views.
impl Clone for Origin {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Origin {
    pub(crate) fn source(&self) -> Source {
        let own = self.0.get_or_init(Arc::default);
        Source([own.oldest().cloned(), Some(Arc::downgrade(own) as _)])
    }

    /// `value` as a view of this holder.
    pub(crate) fn viewed<S, E, D, T>(&self, value: Value) -> Tensor<S, E, D, T> {
        self.source().viewed(value)
    }

    #[inline]
    fn is_view(&self) -> bool {
        self.0.get().is_some_and(|source| source.oldest().is_some())
    }
}

impl Source {
    /// For a holder that exists for as long as `state` does.
    pub(crate) fn of(state: &Arc<impl Send + Sync + 'static>) -> Self {
        Self([None, Some(Arc::downgrade(state) as _)])
    }

    /// `value` as a view of this source. The caller's signature vouches that it has these types.
    pub(crate) fn viewed<S, E, D, T>(self, value: Value) -> Tensor<S, E, D, T> {
        Tensor { origin: self.into_origin(), ..Tensor::new(value) }
    }

    fn into_origin(self) -> Origin {
        Origin(Arc::new(self).into())
    }

    /// Of those that still exist.
    fn oldest(&self) -> Option<&Weak<dyn Send + Sync>> {
        self.0.iter().flatten().find(|holder| holder.strong_count() > 0)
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
