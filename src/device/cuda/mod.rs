//! The CUDA device.
mod attention;
mod blas;
mod compiler;
mod context;
mod convolution;
mod formula;
mod images;
mod implicit_gemm;
mod index;
mod layers;
mod library;
mod map;
mod matmul;
mod normalize;
mod plan;
mod random;
mod rows;
mod sort;
mod source;
mod transfer;

use super::backend::Seeding;
use super::gpu::bounds;
use super::layers::LayerKernels;
use super::primitives::{Around, ImagePrimitives, Map, Picks, Primitives, forward};
use super::{Array, Backend, CompressedRows, Device, Generator, ReduceOp};
use crate::device::gpu::bounds::Bounds;
use crate::dtype::Kind;
use crate::error::Result;
use crate::sealed::Sealed;
use bytemuck::TransparentWrapper;
use context::Gpu;
use std::any::Any;
use std::fmt;
use std::ops::RangeInclusive;
use std::ptr::NonNull;

/// An NVIDIA GPU. It needs the feature `cuda`: see `docs/cuda.md`.
///
/// An op returns as soon as its work is queued, and reading a value waits for it. All `Cuda`s of one GPU share one
/// queue, one pool of memory and the compiled kernels, so their tensors mix, and only the first is slow to make.
/// ```no_run
/// # use shapewise::prelude::*;
/// let dev = Cuda::new(0)?;
/// let x = dev.tensor([1.0f32, 2.0]).traced();
/// assert_eq!((&x * &x).sum().backward().get(&x).array(), [2.0, 4.0]);
/// let on_both = dev.tensor([1.0f32]) * Cpu::default().tensor([2.0f32]).to_device(&dev);
/// # Ok::<(), Error>(())
/// ```
/// Devices of different types do not mix:
/// ```compile_fail
/// # use shapewise::prelude::*;
/// let dev = Cuda::new(0)?;
/// let on_both = dev.tensor([1.0f32]) * Cpu::default().tensor([2.0f32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Cuda(Backend);

// SAFETY: `Cuda` is `repr(transparent)` over its one field.
unsafe impl TransparentWrapper<Backend> for Cuda {}

impl Sealed for Cuda {}

impl Device for Cuda {
    #[inline]
    fn backend(&self) -> &Backend {
        &self.0
    }

    #[inline]
    fn of(backend: &Backend) -> &Self {
        Self::wrap_ref(backend)
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The GPU, and the versions of the driver and of NVRTC.
impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Gpu { ordinal, name, driver: (major, minor), compiler, .. } = self.gpu();
        write!(f, "GPU {ordinal}: {name} (sm_{}), driver for CUDA {major}.{minor}, ", compiler.architecture)?;
        write!(f, "NVRTC {}.{}", compiler.version.0, compiler.version.1)
    }
}

impl Cuda {
    /// The GPU of this number, counted from 0, with a random generator of its own, which takes its seed as that of
    /// [`Cpu::default`](crate::Cpu::default) does.
    /// # Errors
    /// [`Error::Gpu`](crate::Error::Gpu), saying what to do, if there is no driver, no NVRTC or no such GPU.
    pub fn new(ordinal: usize) -> Result<Self> {
        Ok(Self(Backend::new(Kernels(Gpu::get(ordinal)?), Seeding::Fresh)))
    }

    /// [`new`](Self::new), with random numbers that follow from `seed`. They are those of a `Cpu` of that seed.
    pub fn seeded(ordinal: usize, seed: u64) -> Result<Self> {
        Ok(Self(Backend::new(Kernels(Gpu::get(ordinal)?), Seeding::Given(seed))))
    }

    /// The number of GPUs, which is 0 without a working driver.
    pub fn count() -> usize {
        Gpu::count().unwrap_or(0)
    }

    /// The number of this GPU.
    pub fn ordinal(&self) -> usize {
        self.gpu().ordinal
    }

    /// Waits for all queued work. Only timing needs it.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu().synchronize()
    }

    /// Waits for all queued work, and returns the memory of dropped tensors to the driver.
    pub fn empty_pool(&self) -> Result<()> {
        self.gpu().empty_pool()
    }

    fn gpu(&self) -> &'static Gpu {
        (self.0.primitives() as &dyn Any).downcast_ref::<Kernels>().expect("a `Cuda` holds CUDA kernels").0
    }
}

struct Kernels(&'static Gpu);

impl std::ops::Deref for Kernels {
    type Target = Gpu;
    fn deref(&self) -> &Gpu {
        self.0
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.0.ordinal).finish()
    }
}

// A method returns once its work is on the GPU's one stream. All later use of that memory, and its release, are on
// the same stream, so no caller can tell.
impl Primitives for Kernels {
    fn gpu(&self) -> Option<usize> {
        Some(self.0.ordinal)
    }

    fn health(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn images(&self) -> Option<&dyn ImagePrimitives> {
        Some(self)
    }

    fn layers(&self) -> Option<&dyn LayerKernels> {
        Some(self)
    }

    fn storage(&self, kind: Kind) -> Kind {
        // Earlier GPUs lack the instructions of `tiles.cu`.
        if kind.is_float() && self.0.compiler.architecture >= 80 { kind } else { kind.compute() }
    }

    fn known_bounds(&self, x: &Array) -> Option<RangeInclusive<i64>> {
        Some(self.0.bounds.of(x).range())
    }

    fn note_bounds(&self, x: &Array, bounds: RangeInclusive<i64>) {
        self.0.bounds.set(x, bounds.into());
    }

    fn allocate(&self, bytes: usize) -> Option<NonNull<u8>> {
        self.0.allocate(bytes)
    }

    unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller upholds the contract.
        unsafe { self.0.release(address, bytes) }
    }

    unsafe fn write(&self, out: &Array, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        let (kind, looks) = (out.kind(), bounds::is_worth_scanning(out));
        let mut seen = if looks { Bounds::EMPTY } else { Bounds::of_kind(kind) };
        let mut fill_and_look = |bytes: &mut [u8]| {
            fill(bytes)?;
            if looks {
                seen = seen.or(Bounds::of_bytes(kind, bytes));
            }
            Ok(())
        };
        // SAFETY: the caller upholds the contract.
        unsafe { self.0.stages.write(self.0, out, &mut fill_and_look)? };
        self.0.bounds.set(out, seen);
        Ok(())
    }

    unsafe fn read(&self, x: &Array, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe { self.0.stages.read(self.0, x, take) }
    }

    unsafe fn map(&self, map: &Map) -> Result<()> {
        self.0.bounds.follow(map);
        // SAFETY: the caller upholds the contract.
        unsafe { map::run(self.0, map) }
    }

    unsafe fn arg_extreme(&self, x: &Array, len: usize, extreme: ReduceOp, out: &Array) -> Result<()> {
        self.0.bounds.set(out, Bounds::below(len));
        // SAFETY: the caller upholds the contract.
        unsafe { rows::arg_extreme(self.0, x, len, extreme, out) }
    }

    unsafe fn gather(&self, table: &Array, picks: &Picks, out: &Array) -> Result<()> {
        self.0.bounds.set(out, self.0.bounds.of(table));
        // SAFETY: the caller upholds the contract.
        unsafe { index::gather(self.0, table, picks, out) }
    }

    unsafe fn argsort(&self, x: &Array, len: usize, descending: bool, out: &Array) -> Result<()> {
        self.0.bounds.set(out, Bounds::below(len));
        // SAFETY: the caller upholds the contract.
        unsafe { sort::argsort(self.0, x, len, descending, out) }
    }

    forward! {
        uniform(generator: &mut Generator, digits: u32, out: &Array) -> Result<()> = random::uniform;
        matmul(a: &Array, b: &Array, out: &Array) -> Result<()> = matmul::run;
        sparse_matmul(rows: &CompressedRows, values: &Array, x: &Array, out: &Array) -> Result<()> = matmul::sparse;
        cumsum(x: &Array, around: Around, out: &Array) -> Result<()> = rows::cumsum;
        recurrence(factors: &Array, terms: &Array, around: Around, out: &Array) -> Result<()> = rows::recurrence;
        softmax(x: &Array, len: usize, log: bool, out: &Array) -> Result<()> = rows::softmax;
        scatter(x: &Array, picks: &Picks, by: ReduceOp, out: &Array) -> Result<()> = index::scatter;
    }
}
