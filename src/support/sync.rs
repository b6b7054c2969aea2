//! Helpers for data that threads share.
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Locks `mutex` even if it is poisoned. Use it only for data that a panic under the lock cannot leave half updated.
#[inline]
pub(crate) fn lock<X>(mutex: &Mutex<X>) -> MutexGuard<'_, X> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `OnceLock::get_or_try_init`, which is not stable. Threads that race may each do the work.
pub(crate) fn get_or_try_init<X, E>(cell: &OnceLock<X>, make: impl FnOnce() -> Result<X, E>) -> Result<&X, E> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}
