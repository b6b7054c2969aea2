//! Helpers for data that threads share.
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// For data that is valid after each assignment, so that a panic under the lock leaves nothing half done.
#[inline]
pub(crate) fn lock<X>(mutex: &Mutex<X>) -> MutexGuard<'_, X> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `OnceLock::get_or_try_init`, which is not stable. Threads that race may each do the work.
pub(crate) fn get_or_try_init<X, E>(cell: &OnceLock<X>, make: impl FnOnce() -> Result<X, E>) -> Result<&X, E> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}
