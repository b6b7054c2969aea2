//! Whether the results of a backward pass can themselves be differentiated, as in `grad` inside `grad`.
use super::leaf::Alias;
use crate::autodiff::{Because, DelayedError, Dependence, Value};

/// How much history the results of a backward pass keep. It is chosen before the pass, because the pass must be
/// recorded if they keep any.
#[derive(Clone, Default)]
pub(crate) enum ResultHistory {
    /// No enclosing derivative needs them, so they are detached.
    #[default]
    Constant,
    /// They keep their whole history.
    Recorded,
    /// Open scopes can differentiate them, and to `backward()` they are constants.
    RecordedForScopes,
    /// The pass is not recorded. A later pass by anything in the `Dependence` fails with this error if it reaches them.
    Failing(Dependence, DelayedError),
}

impl ResultHistory {
    /// Chooses the least history that keeps results differentiable with respect to all in `outside`.
    #[inline]
    pub(crate) fn needed_for(outside: &Dependence) -> Self {
        match outside {
            _ if outside.has_leaves() => Self::Recorded,
            _ if outside.has_scopes() => Self::RecordedForScopes,
            _ => Self::Constant,
        }
    }

    /// Chooses the history for results of `sources` that must be constants to `backward()`.
    #[inline]
    pub(crate) fn for_scopes_of<const N: usize>(sources: [&Value; N]) -> Self {
        let has_scopes = sources.iter().any(|source| source.history.dependence().is_some_and(Dependence::has_scopes));
        if has_scopes { Self::RecordedForScopes } else { Self::Constant }
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        matches!(self, Self::Recorded | Self::RecordedForScopes)
    }

    /// Merges in `more`, when gradients are accumulated. Only errors need merging, since recorded values carry their
    /// own history.
    pub(crate) fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Failing(own, _), Self::Failing(other, _)) => own.add(&other),
            (_, failing @ Self::Failing(..)) => *self = failing,
            _ => {}
        }
    }

    /// Applies this choice to a result before the user gets it.
    #[inline]
    pub(crate) fn finish(&self, result: Value) -> Value {
        match self {
            Self::Constant => result.into_detached(Because::NoHistory),
            Self::Recorded => result,
            Self::RecordedForScopes => result.with_link(Alias::for_scopes(result.link(), &result)),
            Self::Failing(dependence, error) => result.with_delayed_error(dependence.clone(), error.clone()),
        }
    }
}
