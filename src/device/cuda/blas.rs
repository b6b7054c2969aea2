//! cuBLAS, which is loaded at the first product of floats.
use super::gpu::Gpu;
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t as Status};
use std::sync::{Mutex, PoisonError};

/// The most that the third axis of a grid holds, which is where cuBLAS puts a batch.
const MAX_BATCHES: usize = 65535;

/// A handle is not to be used by two threads at once.
pub(super) struct Blas(Mutex<sys::cublasHandle_t>);

/// A stack of matrices. cuBLAS is column-major, so it sees a row-major one as its transpose.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    address: u64,
    operation: Operation,
    leading: i32,
    stride: i64,
}

/// Whether cuBLAS can read this `[batches, rows, cols]` in place.
pub(super) fn takes(x: &Array) -> bool {
    order(x).is_some() && x.layout().stride_within(3, 0) >= 0
}

/// One side must be contiguous, and the other far enough apart that its lines do not overlap.
fn order(x: &Array) -> Option<(Operation, i32)> {
    let (dims, strides) = (x.dims(), x.layout().strides);
    [(Operation::CUBLAS_OP_N, 2, 1), (Operation::CUBLAS_OP_T, 1, 2)].into_iter().find_map(
        |(operation, along, apart)| {
            let leading = if dims[apart] == 1 { dims[along] as isize } else { strides[apart] };
            let fits = (dims[along] == 1 || strides[along] == 1) && leading >= dims[along] as isize;
            Some((operation, i32::try_from(leading).ok().filter(|_| fits)?))
        },
    )
}

impl Operand {
    /// Panics unless cuBLAS [`takes`] this layout.
    pub(super) fn new(gpu: &Gpu, x: &Array) -> Result<Self> {
        let (operation, leading) = order(x).expect("cuBLAS takes this layout");
        Ok(Self { address: gpu.address(x)?, operation, leading, stride: x.layout().stride_within(3, 0) as i64 })
    }
}

fn check(gpu: &Gpu, status: Status) -> Result<()> {
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => {
            Err(gpu.error("cuBLAS is out of memory; drop some tensors, or use smaller ones"))
        }
        other => Err(gpu.error(format!("cuBLAS failed with {other:?}"))),
    }
}

impl Blas {
    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(gpu.error(
                "matrix products need cuBLAS, and it was not found; install the CUDA toolkit or the Python package \
                 nvidia-cublas, and put the folder of libcublas on the library path",
            ));
        }
        // It allocates outside the pool, which may be holding all free memory.
        gpu.empty_pool()?;
        let (_entered, mut handle) = (gpu.enter()?, std::ptr::null_mut());
        // SAFETY: the library is there, and the stream belongs to the current context.
        unsafe {
            check(gpu, sys::cublasCreate_v2(&mut handle))?;
            check(gpu, sys::cublasSetStream_v2(handle, gpu.stream().cast()))?;
            // This mode never rounds `f32` to TF32.
            check(gpu, sys::cublasSetMathMode(handle, sys::cublasMath_t::CUBLAS_DEFAULT_MATH))?;
        }
        Ok(Self(Mutex::new(handle)))
    }

    /// # Safety
    /// `a` and `b` are stacks of `m` by `k` and `k` by `n` of the float type of `out`, which is dense and ours to
    /// write. `m`, `k` and `n` fit in an `i32`.
    pub(super) unsafe fn multiply(
        &self,
        gpu: &Gpu,
        a: Operand,
        b: Operand,
        out: &Array,
        sizes: [usize; 4],
    ) -> Result<()> {
        let (batches, [m, k, n]) = (sizes[0], [1, 2, 3].map(|i| sizes[i] as i32));
        let (address, stride) = (gpu.address(out)?, i64::from(m) * i64::from(n));
        let (_entered, handle) = (gpu.enter()?, self.0.lock().unwrap_or_else(PoisonError::into_inner));
        for first in (0..batches).step_by(MAX_BATCHES) {
            let at = |address: u64, stride: i64| address + first as u64 * stride as u64 * out.kind().size() as u64;
            let (lhs, rhs, to) = (at(a.address, a.stride), at(b.address, b.stride), at(address, stride));
            // Column-major `b' a'` is row-major `a b`. With a factor of 0, `out` is never read.
            macro_rules! gemm {
                ($single:ident, $batched:ident) => {
                    match MAX_BATCHES.min(batches - first) as i32 {
                        1 => sys::$single(
                            *handle,
                            b.operation,
                            a.operation,
                            n,
                            m,
                            k,
                            &1.0,
                            rhs as _,
                            b.leading,
                            lhs as _,
                            a.leading,
                            &0.0,
                            to as _,
                            n,
                        ),
                        count => sys::$batched(
                            *handle,
                            b.operation,
                            a.operation,
                            n,
                            m,
                            k,
                            &1.0,
                            rhs as _,
                            b.leading,
                            b.stride,
                            lhs as _,
                            a.leading,
                            a.stride,
                            &0.0,
                            to as _,
                            n,
                            stride,
                            count,
                        ),
                    }
                };
            }
            // SAFETY: the caller vouches for the matrices, and the two factors are read before the call returns.
            check(gpu, unsafe {
                match out.kind() {
                    Kind::F32 => gemm!(cublasSgemm_v2, cublasSgemmStridedBatched),
                    _ => gemm!(cublasDgemm_v2, cublasDgemmStridedBatched),
                }
            })?;
        }
        Ok(())
    }
}
