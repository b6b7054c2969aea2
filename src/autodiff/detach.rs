//! The only ways for a value to lose its history. Each asks for the reason, so none is lost by accident.
//!
//! A value's [`Array`] is private to `autodiff`, since a new value that is made from it would be a constant. A kernel
//! reads its operands with [`Call::array`](super::Call::array), and all other code comes through here.
use super::{ResultHistory, Value};
use crate::device::Array;

/// The reason why dropping a history loses no gradient. If none applies, keep the history, or replace it with a
/// [`DelayedError`](super::DelayedError) so that asking for the gradient fails.
#[derive(Clone, Copy)]
pub(crate) enum Because {
    /// The user called `detach`, or passed the tensor where the docs say that it is a constant.
    UserAsked,
    /// It is a step of an op whose own rule gives the gradient, or of a backward pass that is not recorded.
    OpHasRule,
    /// The value only determines integers, masks, positions, signs or a choice of formula, whose derivative is 0.
    Discrete,
    /// The result is the same for any value of it, as for the shift in `logsumexp`.
    CancelsOut,
    /// The value is only read out as numbers, text or a file, or is compared or checked.
    ReadOut,
    /// The value is state that no loss is differentiated by: an optimizer's moments, a running statistic, an average.
    TrainingState,
    /// It has no history, or none that a pass could ask for.
    NoHistory,
    /// The caller gives the result a history that accounts for this one.
    Reattached,
}

impl Value {
    /// These elements as a constant.
    #[inline]
    pub(crate) fn detached(&self, _: Because) -> Self {
        self.array.clone().into()
    }

    /// [`detached`](Self::detached), for an owned value.
    #[inline]
    pub(crate) fn into_detached(self, _: Because) -> Self {
        self.array.into()
    }

    #[inline]
    pub(crate) fn array(&self, _: Because) -> &Array {
        &self.array
    }

    /// Gives write access to the elements. The history is kept, and does not record the change.
    #[inline]
    pub(crate) fn array_mut(&mut self, _: Because) -> &mut Array {
        &mut self.array
    }

    #[inline]
    pub(crate) fn into_array(self, _: Because) -> Array {
        self.array
    }

    /// Makes this value a constant to `backward()`, for storing in a type with no tape, such as a `Param`. Open
    /// gradient scopes still differentiate through it.
    #[inline]
    pub(crate) fn untraced(self) -> Self {
        if !self.is_traced() {
            return self.into_detached(Because::NoHistory);
        }
        ResultHistory::for_scopes_of([&self]).finish(self)
    }
}
