//! Depthwise convolution. `bands` handles the common window sizes in place, and `staged` the rest through a padded
//! copy.
pub(super) mod bands;
mod bands_filters;
mod in_place;
mod staged;
mod staged_filters;

use super::Convolution;
use crate::error::Result;

/// The most terms that are summed one by one.
const RUN: usize = 64;

/// # Safety
/// As for [`Convolution::write_results`], with one input channel in a group.
pub(super) unsafe fn write_results(job: &Convolution) -> Result<()> {
    // SAFETY: the caller upholds the contract.
    unsafe { if bands::suits(job) { bands::write_results(job, None) } else { staged::write_results(job) } }
}

/// # Safety
/// As for [`Convolution::write_filters`], with one input channel in a group.
pub(super) unsafe fn write_filters(job: &Convolution) -> Result<()> {
    // SAFETY: the caller upholds the contract.
    unsafe {
        if bands::suits(job) && bands_filters::write_filters(job)? {
            Ok(())
        } else {
            staged_filters::write_filters(job)
        }
    }
}
