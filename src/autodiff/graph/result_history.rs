//! The history of a derivative, which something further out may differentiate in turn.
use super::leaf::Alias;
use crate::autodiff::{Because, DelayedError, Dependence, Value};

/// What the results of a backward pass keep of their history. It is chosen before the pass, since a pass whose results
/// keep any must itself be recorded.
#[derive(Clone, Default)]
pub(crate) enum ResultHistory {
    /// Nothing further out can differentiate them.
    #[default]
    Constant,
    /// They keep all of it.
    Recorded,
    /// Open scopes can differentiate them, and to `backward()` they are constants.
    RecordedForScopes,
    /// The pass is not recorded, and one by anything in the dependence that gets to its results fails.
    Failing(Dependence, DelayedError),
}

impl ResultHistory {
    /// For results that must stay differentiable by all that `outside` holds.
    #[inline]
    pub(crate) fn by(outside: &Dependence) -> Self {
        match outside {
            _ if outside.has_leaves() => Self::Recorded,
            _ if outside.has_scopes() => Self::RecordedForScopes,
            _ => Self::Constant,
        }
    }

    /// For results of `sources` that are constants to `backward()`.
    #[inline]
    pub(crate) fn for_scopes_of<const N: usize>(sources: [&Value; N]) -> Self {
        let has_scopes = sources.iter().any(|source| source.history.dependence().is_some_and(Dependence::has_scopes));
        if has_scopes { Self::RecordedForScopes } else { Self::Constant }
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        matches!(self, Self::Recorded | Self::RecordedForScopes)
    }

    /// For a sum of these results and `more`, each of which has its own history if it was recorded.
    pub(crate) fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Failing(own, _), Self::Failing(other, _)) => own.add(&other),
            (_, failing @ Self::Failing(..)) => *self = failing,
            _ => {}
        }
    }

    /// A result, as the user gets it.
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
