//! Locking that goes on after a panic.
use std::sync::{Mutex, MutexGuard, PoisonError};

/// For data that is valid after each assignment, so that a panic under the lock leaves nothing half done.
#[inline]
pub(crate) fn lock<X>(mutex: &Mutex<X>) -> MutexGuard<'_, X> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
