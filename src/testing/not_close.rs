//! Why a comparison failed, as data and as a message.
use crate::error::Error;
use std::fmt::{self, Debug, Display};

/// The failure of [`check_close`](super::check_close). `Debug` prints the message too, so `unwrap` and `?` show it.
pub struct NotClose(Box<Details>);

struct Details {
    difference: Difference,
    place: Option<String>,
    close_once_coalesced: bool,
    message: Option<String>,
}

/// The first check that failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Difference {
    /// The sizes differ.
    #[error("the shapes differ: {actual:?} against the expected {expected:?}")]
    Shape { actual: Vec<usize>, expected: Vec<usize> },

    /// Sparse tensors store different numbers of entries.
    #[error("the numbers of stored entries differ: {actual} against the expected {expected}")]
    Nnz { actual: usize, expected: usize },

    /// Sparse tensors store other positions, or the same ones in another order.
    #[error(
        "the indices differ in {differing} of {total} stored entries; \
         the first is entry {entry}, at {actual:?} against the expected {expected:?}"
    )]
    Indices { differing: usize, total: usize, entry: usize, actual: Vec<usize>, expected: Vec<usize> },

    /// What describes the values differs, such as labels.
    #[error("the metadata differs: {reason}")]
    Metadata { reason: String },

    /// Elements lie further apart than allowed.
    #[error("{0}")]
    Values(ValueDifference),

    /// The comparison could not run.
    #[error(transparent)]
    Failed(Error),
}

/// The elements that lie further apart than allowed. Those that pass count towards neither gap.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ValueDifference {
    /// How many elements fail.
    pub differing: usize,
    /// How many were compared.
    pub total: usize,
    /// The largest `|actual - expected|`.
    pub absolute: Gap,
    /// The largest `|actual - expected| / |expected|`.
    pub relative: Gap,
    /// The relative tolerance that applied.
    pub rtol: f64,
    /// The absolute tolerance that applied.
    pub atol: f64,
}

/// The first of the largest differences. NaN counts as the largest.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gap {
    /// The difference.
    pub size: f64,
    /// Where it is; for a sparse tensor, the position in its dense form.
    pub index: Vec<usize>,
    /// The element found there.
    pub actual: f64,
    /// The element expected there.
    pub expected: f64,
}

impl NotClose {
    /// The first check that failed.
    pub fn difference(&self) -> &Difference {
        &self.0.difference
    }

    /// The part of a container that differs, if it has parts.
    pub fn place(&self) -> Option<&str> {
        self.0.place.as_deref()
    }

    /// Whether two sparse tensors differ only in the order of their entries or in duplicates.
    pub fn close_once_coalesced(&self) -> bool {
        self.0.close_once_coalesced
    }

    /// The same failure, found within `place`. Called from the inside out, it builds a path.
    pub fn within(mut self, place: impl Display) -> Self {
        self.0.place = Some(self.0.place.map_or_else(|| place.to_string(), |inner| format!("{place}, {inner}")));
        self
    }

    pub(crate) fn once_coalesced(mut self, close: bool) -> Self {
        self.0.close_once_coalesced = close;
        self
    }

    pub(super) fn with_message(mut self, message: String) -> Self {
        self.0.message = Some(message);
        self
    }
}

impl From<Difference> for NotClose {
    fn from(difference: Difference) -> Self {
        Self(Box::new(Details { difference, place: None, close_once_coalesced: false, message: None }))
    }
}

impl From<Error> for NotClose {
    fn from(error: Error) -> Self {
        Difference::Failed(error).into()
    }
}

impl std::error::Error for NotClose {}

impl Display for NotClose {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Details { difference, place, close_once_coalesced, message } = &*self.0;
        if let Some(message) = message {
            return f.write_str(message);
        }
        if let Some(place) = place {
            write!(f, "in {place}: ")?;
        }
        write!(f, "{difference}")?;
        if *close_once_coalesced {
            write!(f, "\nthe two agree once coalesced: call `coalesce()` on both")?;
        }
        Ok(())
    }
}

impl Debug for NotClose {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for ValueDifference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { differing, total, absolute, relative, rtol, atol } = self;
        let share = 100.0 * *differing as f64 / *total as f64;
        writeln!(f, "the values differ in {differing} of {total} elements ({share:.1}%)")?;
        writeln!(f, "largest absolute difference: {absolute}; atol is {atol:?}")?;
        write!(f, "largest relative difference: {relative}; rtol is {rtol:?}")
    }
}

impl Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { size, index, actual, expected } = self;
        write!(f, "{size:?} at {index:?}, {actual:?} against the expected {expected:?}")
    }
}
