//! The only ways for a value to lose its history. Each asks for the reason, so none is lost by accident.
//!
//! A value's [`Array`] is private to `autodiff`, since a new value that is made from it would be a constant. A kernel
//! reads its operands with [`Call::array`](super::Call::array), and all other code comes through here.
use super::{ResultHistory, Value};
use crate::device::Array;

/// Why no gradient is lost with a history. If none of these holds, keep the history, or end it with a
/// [`DelayedError`](super::DelayedError) so that asking for the gradient is an error.
#[derive(Clone, Copy)]
pub(crate) enum Because {
    /// The user called `detach`, or passed the tensor where the docs say that it is a constant.
    UserAsked,
    /// It is a step of an op whose own rule gives the gradient, or of a backward pass that is not recorded.
    OpHasRule,
    /// It is or only decides integers, masks, positions, signs or the choice of a formula. Their derivative is 0.
    Discrete,
    /// The result is the same for any value of it, as for the shift in `logsumexp`.
    CancelsOut,
    /// It leaves as numbers, text or a file, or is only compared or checked.
    ReadOut,
    /// It is for what training updates apart from the loss: an optimizer's state, a running statistic, an average.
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

    /// The history stays, though it does not know of any change to the elements.
    #[inline]
    pub(crate) fn array_mut(&mut self, _: Because) -> &mut Array {
        &mut self.array
    }

    #[inline]
    pub(crate) fn into_array(self, _: Because) -> Array {
        self.array
    }

    /// For a holder whose type has no tape, such as a `Param`. As that type says, the value is a constant to
    /// `backward()`. The derivatives whose closures are running still pass through it.
    #[inline]
    pub(crate) fn untraced(self) -> Self {
        if !self.is_traced() {
            return self.into_detached(Because::NoHistory);
        }
        ResultHistory::for_scopes_of([&self]).finish(self)
    }
}
