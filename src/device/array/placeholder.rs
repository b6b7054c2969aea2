//! Arrays with sizes and no elements, which stand for the values of a function while its ops are recorded.
//!
//! Every launch and every read refuses one, so code that would look at its elements fails and never guesses.
use super::{Array, Memory};
use crate::device::Backend;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::shape::layout::Layout;
use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

thread_local! {
    /// The last op on this thread that failed because it needed the values of a placeholder. A closure may swallow that
    /// error, and so branch on it.
    static REFUSED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

impl Array {
    /// Value number `index` of `recording`. Its strides are those that the real array will have.
    pub(crate) fn placeholder(
        backend: &Backend,
        layout: Layout,
        kind: Kind,
        recording: Arc<dyn Any + Send + Sync>,
        index: usize,
    ) -> Self {
        Self::at(std::ptr::null_mut(), layout, kind, Memory::Placeholder { backend: backend.clone(), recording, index })
    }

    #[inline]
    pub(crate) fn is_placeholder(&self) -> bool {
        self.0.is_placeholder
    }

    /// What [`placeholder`](Self::placeholder) was given. A view that no op made has none, since it was not recorded.
    pub(crate) fn place_in_recording(&self) -> Option<(&Arc<dyn Any + Send + Sync>, usize)> {
        match &self.0.memory {
            Memory::Placeholder { recording, index, .. } => Some((recording, *index)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn require_values(&self, op: &'static str) -> Result<&Self> {
        if self.is_placeholder() { Err(refuse(op)) } else { Ok(self) }
    }

    /// Replaces this thread's note of the last op that needed the values of a placeholder, and gives the old note.
    pub(crate) fn replace_refusal(new: Option<&'static str>) -> Option<&'static str> {
        REFUSED.replace(new)
    }
}

#[cold]
fn refuse(op: &'static str) -> Error {
    REFUSED.set(Some(op));
    Error::NeedsValues { op }
}
