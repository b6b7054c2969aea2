//! Copies to and from the host. They go through page-locked memory, since the driver may wait for all earlier work
//! before it copies from any other.
use super::context::Gpu;
use crate::device::Array;
use crate::error::Result;
use cudarc::driver::sys::{self, CUresult};
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

const PIECE: usize = 2 << 20;
/// With this many copies in flight, the host waits for the oldest.
const MAX_IN_FLIGHT: usize = 32;

/// `PIECE` initialized bytes, and the end of the last copy that used them.
#[derive(Clone, Copy)]
struct Stage {
    bytes: *mut u8,
    copied: sys::CUevent,
}

/// The stages that no thread is using, oldest first.
#[derive(Default)]
pub(super) struct Stages(Mutex<VecDeque<Stage>>);

/// Exclusive use of a staging buffer. No lock is held meanwhile, so the caller's closure may itself use the GPU.
struct Lease<'a> {
    stages: &'a Stages,
    stage: Stage,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.stages.lock().push_back(self.stage);
    }
}

impl Stages {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Stage>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A stage whose last copy has ended.
    fn lease(&self, gpu: &Gpu) -> Result<Lease<'_>> {
        let _entered = gpu.enter()?;
        let oldest = {
            let mut all = self.lock();
            let full = all.len() >= MAX_IN_FLIGHT;
            // SAFETY: events are never destroyed.
            all.pop_front_if(|stage| full || unsafe { sys::cuEventQuery(stage.copied) } == CUresult::CUDA_SUCCESS)
        };
        if let Some(stage) = oldest {
            let lease = Lease { stages: self, stage };
            // SAFETY: as above.
            return gpu.check(unsafe { sys::cuEventSynchronize(stage.copied) }).map(|()| lease);
        }
        let (mut bytes, mut copied) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context is current, and `bytes` is written only once it has been allocated.
        unsafe {
            gpu.check(sys::cuMemHostAlloc(&mut bytes, PIECE, 0))?;
            bytes.cast::<u8>().write_bytes(0, PIECE);
            gpu.check(sys::cuEventCreate(&mut copied, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        }
        Ok(Lease { stages: self, stage: Stage { bytes: bytes.cast(), copied } })
    }

    /// # Safety
    /// As for [`Primitives::write`](crate::device::primitives::Primitives::write).
    pub(super) unsafe fn write(
        &self,
        gpu: &Gpu,
        out: &Array,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        pieces(gpu, out)?.try_for_each(|(address, len)| {
            let lease = self.lease(gpu)?;
            let Stage { bytes, copied } = lease.stage;
            // SAFETY: the stage is ours, and is not leased again until `copied` has passed. The piece lies within
            // `out`.
            unsafe {
                fill(slice::from_raw_parts_mut(bytes, len))?;
                let _entered = gpu.enter()?;
                gpu.check(sys::cuMemcpyHtoDAsync_v2(address, bytes.cast(), len, gpu.stream()))?;
                gpu.check(sys::cuEventRecord(copied, gpu.stream()))
            }
        })
    }

    /// # Safety
    /// As for [`Primitives::read`](crate::device::primitives::Primitives::read).
    pub(super) unsafe fn read(&self, gpu: &Gpu, x: &Array, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let lease = self.lease(gpu)?;
        let Stage { bytes, copied } = lease.stage;
        // SAFETY: the stage is ours, and is looked at only once `copied` has passed. Each piece lies within `x`.
        pieces(gpu, x)?.try_for_each(|(address, len)| unsafe {
            let entered = gpu.enter()?;
            gpu.check(sys::cuMemcpyDtoHAsync_v2(bytes.cast(), address, len, gpu.stream()))?;
            gpu.check(sys::cuEventRecord(copied, gpu.stream()))?;
            gpu.check(sys::cuEventSynchronize(copied))?;
            drop(entered);
            take(slice::from_raw_parts(bytes, len))
        })
    }
}

/// The address and length of each piece of a dense array.
fn pieces(gpu: &Gpu, x: &Array) -> Result<impl Iterator<Item = (u64, usize)>> {
    let (address, bytes) = (gpu.address(x)?, x.len() * x.kind().size());
    Ok((0..bytes).step_by(PIECE).map(move |start| (address + start as u64, PIECE.min(bytes - start))))
}
