//! The CPU device.
mod finite;
mod index;
mod layers;
mod map;
mod memory;
#[cfg(any(feature = "linalg", feature = "fft"))]
pub(super) mod parallel;
mod product;
mod rows;
mod scan;
mod simd;
mod sort;
mod sparse;
mod team;

pub use simd::level::SimdLevel;

use self::layers::{attention, convolution, normalize};
use self::map::{flat, kernels, tiled};
use super::backend::Seeding;
use super::layers::{
    Affine, Attended, Attention, AttentionGradients, Convolved, Epilogue, LayerKernels, Normalization,
    NormalizationGradients,
};
use super::primitives::{Around, ImagePrimitives, Map, Picks, Primitives, forward};
use super::{Array, Backend, CompressedRows, Device, ReduceOp, Sequence, SequenceKernel};
use crate::dtype::Kind;
use crate::error::{Error, Result, or_panic};
use crate::sealed::Sealed;
use crate::shape::dims::Dims;
use crate::shape::sliding::{Role, Sliding};
use bytemuck::TransparentWrapper;
use fearless_simd::Level;
use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::{env, fmt, slice};

/// The processor, with its widest vector instructions and all of its cores.
///
/// Results do not depend on the number of threads. All `Cpu`s of a process share one set of worker threads and one
/// pool of buffers, so making one is cheap. An op runs with the settings of its first tensor operand.
/// ```
/// # use shapewise::prelude::*;
/// let dev = Cpu::builder().threads(1).seed(7).build()?;
/// assert_eq!(dev.threads(), 1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Cpu(Backend);

// SAFETY: `Cpu` is `repr(transparent)` over its one field.
unsafe impl TransparentWrapper<Backend> for Cpu {}

impl Sealed for Cpu {}

impl Device for Cpu {
    #[inline]
    fn backend(&self) -> &Backend {
        &self.0
    }

    #[inline]
    fn of(backend: &Backend) -> &Self {
        Self::wrap_ref(backend)
    }
}

/// A device with no seed. At its first draw it takes one from the generator of the thread that made it, so two of them
/// give different numbers, and a program gives the same ones on each run.
impl Default for Cpu {
    #[track_caller]
    fn default() -> Self {
        or_panic(Self::builder().build_with(Seeding::Fresh))
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cpu").field("threads", &self.threads()).field("simd", &self.simd()).finish()
    }
}

impl Cpu {
    /// A device whose random numbers follow from `seed`. As [`Device::seed`] does, it restarts the thread's too.
    /// # Panics
    /// If `SHAPEWISE_THREADS` or `SHAPEWISE_SIMD` has an unusable value. [`CpuBuilder::build`] returns that error.
    #[track_caller]
    pub fn seeded(seed: u64) -> Self {
        or_panic(Self::builder().seed(seed).build())
    }

    /// The device of every tensor that is made without one. It draws from the calling thread's generator.
    pub(crate) fn implicit() -> Result<&'static Self> {
        static IMPLICIT: OnceLock<Cpu> = OnceLock::new();
        match IMPLICIT.get() {
            Some(made) => Ok(made),
            None => Self::builder().build_with(Seeding::Thread).map(|new| IMPLICIT.get_or_init(|| new)),
        }
    }

    /// Settings for a new device.
    pub fn builder() -> CpuBuilder {
        CpuBuilder::default()
    }

    /// The most threads that an op uses, the calling one included.
    pub fn threads(&self) -> usize {
        self.kernels().threads()
    }

    /// The vector instructions in use.
    pub fn simd(&self) -> SimdLevel {
        self.kernels().simd
    }

    /// Caps the bytes of freed buffers that the process keeps for reuse, and frees any excess. The default is 1 GiB.
    pub fn set_pool_limit(bytes: usize) {
        memory::set_limit(bytes);
    }

    /// The bytes of freed buffers now kept for reuse.
    pub fn pooled_bytes() -> usize {
        memory::pooled_bytes()
    }

    /// Returns every pooled buffer to the allocator. Apart from the pool, each thread keeps up to 1 MiB of the small
    /// tensors that it dropped last; this frees those of the calling thread.
    pub fn empty_pool() {
        super::array::recent::free();
        memory::empty_pool();
    }

    /// Caps the threads of every `Cpu`, old or new, that was given no count.
    #[cfg(feature = "mpi")]
    pub(crate) fn limit_default_threads(threads: usize) {
        DEFAULT_THREADS_LIMIT.fetch_min(threads, Relaxed);
    }

    fn kernels(&self) -> &Kernels {
        (self.0.primitives() as &dyn Any).downcast_ref().expect("a `Cpu` holds CPU kernels")
    }
}

/// The settings of a [`Cpu`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CpuBuilder {
    seed: Option<u64>,
    threads: Option<usize>,
    simd: Option<SimdLevel>,
}

const MAX_THREADS: usize = 1024;
/// The cap on the threads of a `Cpu` that was given no count. The cap only falls, so scratch that an op has sized for
/// its threads stays large enough.
static DEFAULT_THREADS_LIMIT: AtomicUsize = AtomicUsize::new(MAX_THREADS);

impl CpuBuilder {
    /// The seed, as for [`Cpu::seeded`]. The default is 0, so devices that differ only in other settings draw alike.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// From 1 to 1024. The default is the variable `SHAPEWISE_THREADS`, or else one per available core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The default is the variable `SHAPEWISE_SIMD`, or else the widest level.
    pub fn simd(self, level: SimdLevel) -> Self {
        Self { simd: Some(level), ..self }
    }

    /// The device, or an error if a setting is out of range or this processor lacks the SIMD level.
    pub fn build(self) -> Result<Cpu> {
        self.build_with(self.seed.map_or(Seeding::Zero, Seeding::Given))
    }

    fn build_with(self, seeding: Seeding) -> Result<Cpu> {
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        let chosen = setting(self.threads, "SHAPEWISE_THREADS")?;
        let threads = chosen.unwrap_or(CORES.min(MAX_THREADS));
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::argument("Cpu", format!("{threads} threads; the count must be 1 to {MAX_THREADS}")));
        }
        let simd = setting(self.simd, "SHAPEWISE_SIMD")?.unwrap_or_else(SimdLevel::widest);
        let lacking = || Error::argument("Cpu", format!("this processor lacks {simd}; it has {}", SimdLevel::widest()));
        let level = simd.token().ok_or_else(lacking)?;
        static TABLES: [OnceLock<kernels::Table>; 4] = [const { OnceLock::new() }; 4];
        let table = TABLES[simd as usize].get_or_init(|| kernels::Table::new(simd, level));
        Ok(Cpu(Backend::new(Kernels { threads, chosen: chosen.is_some(), simd, level, table }, seeding)))
    }
}

fn setting<T: std::str::FromStr<Err: fmt::Display>>(given: Option<T>, variable: &str) -> Result<Option<T>> {
    match (given, env::var_os(variable).filter(|text| !text.is_empty())) {
        (None, Some(text)) => match text.to_string_lossy().trim().parse() {
            Ok(value) => Ok(Some(value)),
            Err(why) => Err(Error::argument("Cpu", format!("{variable} is {text:?}: {why}"))),
        },
        (given, _) => Ok(given),
    }
}

#[derive(Debug)]
struct Kernels {
    threads: usize,
    /// Whether the user set `threads`.
    chosen: bool,
    simd: SimdLevel,
    level: Level,
    table: &'static kernels::Table,
}

impl Kernels {
    #[inline]
    fn threads(&self) -> usize {
        if self.chosen { self.threads } else { self.threads.min(DEFAULT_THREADS_LIMIT.load(Relaxed)) }
    }
}

impl Primitives for Kernels {
    fn images(&self) -> Option<&dyn ImagePrimitives> {
        Some(self)
    }

    fn layers(&self) -> Option<&dyn LayerKernels> {
        Some(self)
    }

    fn recurrent(&self) -> Option<&dyn super::recurrent::RecurrentKernels> {
        Some(self)
    }

    fn sequence(&self, backend: &Backend, sequence: &Sequence) -> Option<Box<dyn SequenceKernel>> {
        Some(Box::new(map::sequence::Interpreted::new(self, backend, sequence)))
    }

    fn allocate(&self, bytes: usize) -> Option<NonNull<u8>> {
        memory::allocate(bytes)
    }

    unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller upholds the contract.
        unsafe { memory::release(address, bytes) }
    }

    unsafe fn write(&self, out: &Array, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        // A slice must be initialized. Zeroed a piece at a time, it is still in the cache when it is filled.
        const PIECE: usize = 128 << 10;
        let bytes = out.len() * out.kind().size();
        (0..bytes).step_by(PIECE).try_for_each(|start| {
            let (piece, len) = (out.address().wrapping_add(start), PIECE.min(bytes - start));
            // SAFETY: the piece lies within the dense `out`, which is ours alone.
            fill(unsafe {
                piece.write_bytes(0, len);
                slice::from_raw_parts_mut(piece, len)
            })
        })
    }

    unsafe fn read(&self, x: &Array, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // SAFETY: `x` is dense and initialized, and nobody writes to an array that is borrowed.
        take(unsafe { slice::from_raw_parts(x.address(), x.len() * x.kind().size()) })
    }

    unsafe fn map(&self, map: &Map) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe { if flat::run(self, map) { Ok(()) } else { tiled::run(self, map) } }
    }

    unsafe fn matmul(&self, a: &Array, b: &Array, out: &Array) -> Result<()> {
        // SAFETY: the caller upholds the contract.
        unsafe { product::run(self, Affine { a, b, scales: None, bias: None, out }) }
    }

    forward! {
        is_all_finite(x: &Array) -> Option<bool> = finite::is_all_finite;
        sparse_matmul(rows: &CompressedRows, values: &Array, x: &Array, out: &Array) -> Result<()> = sparse::matmul;
        cumsum(x: &Array, around: Around, out: &Array) -> Result<()> = scan::cumsum;
        recurrence(factors: &Array, terms: &Array, around: Around, out: &Array) -> Result<()> = scan::recurrence;
        softmax(x: &Array, len: usize, log: bool, out: &Array) -> Result<()> = rows::softmax;
        scatter(x: &Array, picks: &Picks, by: ReduceOp, out: &Array) -> Result<()> = index::scatter;
        gather(table: &Array, picks: &Picks, out: &Array) -> Result<()> = index::gather;
        arg_extreme(x: &Array, len: usize, extreme: ReduceOp, out: &Array) -> Result<()> = rows::arg_extreme;
        argsort(x: &Array, len: usize, descending: bool, out: &Array) -> Result<()> = sort::argsort;
        sort(x: &Array, len: usize, descending: bool, out: &Array) -> Result<bool> = sort::sort;
    }
}

impl LayerKernels for Kernels {
    unsafe fn affine(&self, product: Affine) -> Result<bool> {
        // SAFETY: the caller upholds the contract.
        unsafe { product::run(self, product) }.map(|()| true)
    }

    fn reads_channels_last(&self, sliding: Sliding, dims: &[Dims; 3], kind: Kind) -> bool {
        convolution::reads_channels_last(self, sliding, dims, kind)
    }

    forward! {
        affine_then(product: Affine, epilogue: Epilogue) -> Result<bool> = product::run_then;
        convolve_then(arrays: Convolved, epilogue: Option<Epilogue>) -> Result<bool> = convolution::run_then;
        convolve(sliding: Sliding, arrays: [&Array; 3], bias: Option<&Array>, wanted: Role) -> Result<bool> =
            convolution::run;
        attend(attention: &Attention, results: Attended) -> Result<bool> = attention::forward;
        attention_gradients(attention: &Attention, arrays: AttentionGradients) -> Result<bool> = attention::backward;
        normalize(how: Normalization, x: &Array, parameters: [Option<&Array>; 2], moments: &Array, out: Option<&Array>)
            -> Result<bool> = normalize::forward;
        normalization_gradients(how: Normalization, arrays: NormalizationGradients) -> Result<bool> =
            normalize::backward;
    }
}
