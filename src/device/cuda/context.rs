//! What a process keeps for each GPU: a context, one stream for all work, a memory pool and the loaded kernels.
use super::blas::Blas;
use super::compiler::Compiler;
use super::source::{Kernel, THREADS, WARP};
use super::transfer::Stages;
use crate::device::Array;
use crate::device::gpu::bounds::Known;
use crate::error::{Error, Result};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction, CUresult};
use smallvec::SmallVec;
use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

/// The one argument of a kernel: a struct whose every field is 8 bytes.
pub(super) type Args = SmallVec<[u64; 128]>;

macro_rules! words {
    ($($value:expr),*) => { [$($value as u64),*] };
}
pub(super) use words;

/// `rows` times `blocks` blocks, of `threads` each.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) blocks: usize,
    pub(super) rows: usize,
    pub(super) threads: usize,
    /// The size of each block's `shared_scratch`.
    pub(super) shared_bytes: usize,
}

impl Grid {
    /// For a kernel that has a block for each task, and no loop over them.
    pub(super) fn exactly(blocks: usize, threads: usize) -> Self {
        Self { blocks, rows: 1, threads, shared_bytes: 0 }
    }
}

/// What a kernel may declare of shared memory besides its `shared_scratch`.
const STATIC_SHARED_BYTES: usize = 8 << 10;

/// Whether a kernel over `len` positions of `arrays` needs 64-bit indices. Below this, a counter that runs a whole
/// grid past its end still fits in 32 bits.
pub(super) fn is_wide(len: usize, arrays: &[&Array]) -> bool {
    let reach = |x: &&Array| -> usize {
        x.dims().iter().zip(x.layout().strides.iter()).map(|(size, stride)| (size - 1) * stride.unsigned_abs()).sum()
    };
    arrays.iter().map(reach).fold(len, usize::max) >= i32::MAX as usize
}

/// One GPU. A `Gpu` lives until the process ends, so none of its handles is ever destroyed.
pub(super) struct Gpu {
    pub(super) ordinal: usize,
    pub(super) name: String,
    pub(super) driver: (i32, i32),
    pub(super) compiler: Compiler,
    pub(super) stages: Stages,
    pub(super) bounds: Known,
    /// The largest `shared_scratch` of a block.
    pub(super) dynamic_shared_bytes: usize,
    processors: usize,
    context: sys::CUcontext,
    stream: sys::CUstream,
    pool: sys::CUmemoryPool,
    kernels: RwLock<HashMap<(Kernel, bool), &'static [CUfunction]>>,
    blas: OnceLock<Blas>,
}

// SAFETY: any thread may use the driver's handles. Those of cuBLAS and the stages are behind locks.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

/// Makes a GPU's context current on this thread. Dropping the guard restores the earlier context, for other users of
/// CUDA in the process.
pub(super) struct Entered(PhantomData<*const ()>);

impl Entered {
    fn new(context: sys::CUcontext) -> Result<Self, DriverError> {
        // SAFETY: the context is retained and never released.
        unsafe { sys::cuCtxPushCurrent_v2(context) }.result().map(|()| Self(PhantomData))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed the context.
        _ = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

fn explain(error: DriverError) -> String {
    let advice = match error.0 {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            "; check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES allows it"
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => "; take the toolkit's `stubs` folder off the library path",
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "; drop some tensors, or end other programs that use this GPU",
        _ => "",
    };
    let text = error.error_string().unwrap_or(c"unknown error").to_string_lossy();
    format!("the driver failed with {:?} ({text}){advice}", error.0)
}

impl Gpu {
    pub(super) fn get(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<BTreeMap<usize, &Gpu>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.get(&ordinal) {
            return Ok(gpu);
        }
        let gpu = Self::open(ordinal).map_err(|reason| Error::Gpu { ordinal, reason })?;
        Ok(open.entry(ordinal).or_insert(Box::leak(Box::new(gpu))))
    }

    /// The number of GPUs, or why none can be used.
    pub(super) fn count() -> Result<usize, String> {
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(
                "the NVIDIA driver (libcuda) was not found; install it, and check that `nvidia-smi` runs".into()
            );
        }
        result::init().and_then(|()| result::device::get_count()).map(|count| count as usize).map_err(explain)
    }

    fn open(ordinal: usize) -> Result<Self, String> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(format!("there is no such GPU; the driver shows {count}, so choose a number below that"));
        }
        let device = result::device::get(ordinal as i32).map_err(explain)?;
        // SAFETY: the driver gave this device.
        let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map_err(explain);
        let mut version = 0;
        // SAFETY: the pointer is to an `i32`.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(explain)?;
        let driver @ (major, minor) = (version / 1000, version % 1000 / 10);
        if driver < (12, 1) {
            return Err(format!(
                "the driver is for CUDA {major}.{minor}, and 12.1 is the oldest that serves; update it"
            ));
        }
        let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let compiler = Compiler::new(architecture, major)?;
        let shared_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Err("it has no stream-ordered memory pools; use another GPU, or another mode of its driver".into());
        }
        let (context, stream, pool) = Self::handles(device).map_err(explain)?;
        Ok(Self {
            ordinal,
            name: result::device::get_name(device).map_err(explain)?,
            driver,
            compiler,
            stages: Stages::default(),
            bounds: Known::default(),
            dynamic_shared_bytes: shared_bytes.saturating_sub(STATIC_SHARED_BYTES),
            processors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            context,
            stream,
            pool,
            kernels: RwLock::default(),
            blas: OnceLock::new(),
        })
    }

    fn handles(device: sys::CUdevice) -> Result<(sys::CUcontext, sys::CUstream, sys::CUmemoryPool), DriverError> {
        // SAFETY: the driver gave this device. Zeros are valid properties of a pool, and the threshold is a `u64`.
        unsafe {
            let context = result::primary_ctx::retain(device)?;
            let _entered = Entered::new(context)?;
            let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            let pool = result::mem_pool::create(&properties)?;
            // By default a pool gives its memory back at every synchronization.
            let (threshold, mut all) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
            result::mem_pool::set_attribute(pool, threshold, (&raw mut all).cast())?;
            Ok((context, stream, pool))
        }
    }

    pub(super) fn error(&self, reason: impl Into<String>) -> Error {
        Error::Gpu { ordinal: self.ordinal, reason: reason.into() }
    }

    pub(super) fn check(&self, status: CUresult) -> Result<()> {
        status.result().map_err(|error| self.error(explain(error)))
    }

    pub(super) fn enter(&self) -> Result<Entered> {
        Entered::new(self.context).map_err(|error| self.error(explain(error)))
    }

    pub(super) fn stream(&self) -> sys::CUstream {
        self.stream
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the stream is never destroyed.
        self.check(unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    pub(super) fn blas(&self) -> Result<&Blas> {
        static FIRST: Mutex<()> = Mutex::new(());
        if let Some(blas) = self.blas.get() {
            return Ok(blas);
        }
        let _alone = FIRST.lock();
        self.blas.get().map_or_else(|| Blas::new(self).map(|blas| self.blas.get_or_init(|| blas)), Ok)
    }

    /// The address of the first element. Every address that reaches the GPU comes from here.
    pub(super) fn address(&self, x: &Array) -> Result<u64> {
        match x.backend().primitives().gpu() {
            Some(ordinal) if ordinal == self.ordinal => Ok(x.address().addr() as u64),
            _ => Err(self.error(format!("an operand is on {:?}; move it with `to_device`", x.backend()))),
        }
    }

    pub(super) fn address_or_null(&self, x: Option<&Array>) -> Result<u64> {
        x.map_or(Ok(0), |x| self.address(x))
    }

    /// Memory for all later work of the stream.
    pub(super) fn allocate(&self, bytes: usize) -> Option<NonNull<u8>> {
        if bytes == 0 {
            return Some(NonNull::<u64>::dangling().cast());
        }
        let _entered = self.enter().ok()?;
        // SAFETY: the pool and the stream are never destroyed.
        let attempt = || unsafe { result::mem_pool::alloc_async(self.pool, bytes, self.stream) }.ok();
        // What the pool holds may be in pieces that are each too small.
        let address = attempt().or_else(|| self.empty_pool().ok().and_then(|()| attempt()))?;
        NonNull::new(ptr::without_provenance_mut(address as usize))
    }

    /// # Safety
    /// `allocate(bytes)` gave this address, and no later work uses it. Earlier work still may.
    pub(super) unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        self.bounds.forget(address.as_ptr());
        // A failure here means that the context is lost, which the next op reports.
        if bytes > 0
            && let Ok(_entered) = self.enter()
        {
            // SAFETY: the caller upholds the contract.
            _ = unsafe { sys::cuMemFreeAsync(address.addr().get() as u64, self.stream) };
        }
    }

    pub(super) fn empty_pool(&self) -> Result<()> {
        // Memory counts as free only once the host has seen its last use end.
        self.synchronize()?;
        // SAFETY: the pool is never destroyed.
        self.check(unsafe { sys::cuMemPoolTrimTo(self.pool, 0) })
    }

    /// The functions of [`Kernel::entries`], compiled if this is their first use.
    pub(super) fn load(&self, kernel: Kernel, wide: bool) -> Result<&'static [CUfunction]> {
        let key = (kernel, wide);
        if let Some(functions) = self.kernels.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(functions);
        }
        // With no lock held, so that other threads go on launching and compiling.
        let cubin = self.compiler.cubin(&key.0.source(wide)).map_err(|reason| self.error(reason))?;
        let mut kernels = self.kernels.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(functions) = kernels.get(&key) {
            return Ok(functions);
        }
        let (_entered, mut module) = (self.enter()?, ptr::null_mut());
        let mut functions = vec![ptr::null_mut(); key.0.entries().len()];
        // SAFETY: `cubin` is a whole image from NVRTC, and the module is never unloaded.
        unsafe {
            self.check(sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            for (function, name) in functions.iter_mut().zip(key.0.entries()) {
                self.check(sys::cuModuleGetFunction(function, module, name.as_ptr()))?;
                if let bytes @ 1.. = key.0.shared_bytes() {
                    let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                    self.check(sys::cuFuncSetAttribute(*function, most, bytes as i32))?;
                }
            }
        }
        Ok(kernels.entry(key).or_insert(functions.leak()))
    }

    /// About as many full blocks as run at once.
    pub(super) fn resident_blocks(&self) -> usize {
        self.processors * 2048 / THREADS
    }

    /// At most `blocks` blocks, for a kernel that loops over what its grid leaves out.
    pub(super) fn blocks(&self, blocks: usize, threads: usize) -> Grid {
        Grid::exactly(blocks.min(4 * self.resident_blocks()), threads)
    }

    /// A grid for work that `threads` threads could share.
    pub(super) fn grid(&self, threads: usize) -> Grid {
        self.blocks(threads.div_ceil(THREADS), threads.clamp(WARP, THREADS).next_power_of_two())
    }

    /// Into how many parts, up to `most`, to cut the work of `blocks` blocks so that it fills the GPU.
    pub(super) fn parts(&self, blocks: usize, most: usize) -> usize {
        (self.resident_blocks() / blocks).min(most).clamp(1, usize::from(u16::MAX))
    }

    /// Adds a kernel to the stream, and returns without waiting.
    /// # Safety
    /// `function` is this GPU's, and `args` is its struct. The memory that it touches is allocated, and what it
    /// writes is ours to write.
    pub(super) unsafe fn launch(&self, function: CUfunction, grid: Grid, args: &[u64]) -> Result<()> {
        let mut size = size_of_val(args);
        // CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END, which are macros that the bindings lack.
        let [buffer, buffer_size, end] = [1, 2, 0].map(ptr::without_provenance_mut::<c_void>);
        let mut extra = [buffer, args.as_ptr().cast_mut().cast(), buffer_size, (&raw mut size).cast(), end];
        let [blocks, rows, threads, shared_bytes] =
            [grid.blocks, grid.rows, grid.threads, grid.shared_bytes].map(|count| count as u32);
        let (_entered, stream) = (self.enter()?, self.stream);
        // SAFETY: the caller vouches for the kernel, and the driver copies `args` before it returns.
        self.check(unsafe {
            sys::cuLaunchKernel(
                function,
                blocks,
                rows,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                ptr::null_mut(),
                extra.as_mut_ptr(),
            )
        })
    }
}
