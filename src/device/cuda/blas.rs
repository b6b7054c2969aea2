//! cuBLAS, which is loaded at the first product of floats. Its interface cuBLASLt is the one that takes a bias.
use super::context::Gpu;
use super::library::{Wanted, functions};
use crate::device::Array;
use crate::dtype::Kind;
use crate::error::Result;
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtHandle_t as Handle, cublasLtMatmulDesc_t as Operation,
    cublasLtMatmulDescAttributes_t as OfOperation, cublasLtMatmulHeuristicResult_t as Choice,
    cublasLtMatmulPreference_t as Preference, cublasLtMatmulPreferenceAttributes_t as OfPreference,
    cublasLtMatrixLayout_t as Layout, cublasLtMatrixLayoutAttribute_t as OfLayout, cublasStatus_t as Status,
    cudaDataType_t as DataType,
};
use std::ffi::c_void;
use std::ptr;

/// The most that the third axis of a grid holds, which is where cuBLAS puts a batch.
const MAX_BATCHES: usize = 65535;
/// What its manual advises for the newest GPUs. A product takes only what its algorithm needs.
const MAX_WORKSPACE: u64 = 32 << 20;

/// A bias is loaded this many bytes at a time, whatever alignment the preferences state for the matrices.
const BIAS_ALIGNMENT: u64 = 16;

const CUBLAS: Wanted = Wanted {
    name: "cuBLAS, which matrix products need,",
    file: |major| if cfg!(windows) { format!("cublasLt64_{major}.dll") } else { format!("libcublasLt.so.{major}") },
    package: "nvidia-cublas",
    symbol: "cublasLtCreate",
};

type Bytes = *const c_void;

functions!(Lt -> Status {
    create = cublasLtCreate(*mut Handle);
    new_operation = cublasLtMatmulDescCreate(*mut Operation, Compute, DataType);
    set_operation = cublasLtMatmulDescSetAttribute(Operation, OfOperation, Bytes, usize);
    drop_operation = cublasLtMatmulDescDestroy(Operation);
    new_layout = cublasLtMatrixLayoutCreate(*mut Layout, DataType, u64, u64, i64);
    set_layout = cublasLtMatrixLayoutSetAttribute(Layout, OfLayout, Bytes, usize);
    drop_layout = cublasLtMatrixLayoutDestroy(Layout);
    new_preference = cublasLtMatmulPreferenceCreate(*mut Preference);
    set_preference = cublasLtMatmulPreferenceSetAttribute(Preference, OfPreference, Bytes, usize);
    drop_preference = cublasLtMatmulPreferenceDestroy(Preference);
    choose = cublasLtMatmulAlgoGetHeuristic(
        Handle, Operation, Layout, Layout, Layout, Layout, Preference, i32, *mut Choice, *mut i32,
    );
    multiply = cublasLtMatmul(
        Handle, Operation, Bytes, u64, Layout, u64, Layout, Bytes, u64, Layout, u64, Layout,
        *const sys::cublasLtMatmulAlgo_t, u64, usize, *mut c_void,
    );
});

pub(super) struct Blas {
    lt: Lt,
    /// A cuBLASLt handle, which threads may share.
    handle: Handle,
    path: String,
}

/// Owns a cuBLAS descriptor, and destroys it on drop.
struct Description<T: Copy>(T, unsafe extern "C" fn(T) -> Status);

impl<T: Copy> Drop for Description<T> {
    fn drop(&mut self) {
        // SAFETY: this function is the one that destroys it, and no call keeps a description.
        _ = unsafe { self.1(self.0) };
    }
}

/// A stack of matrices. cuBLAS is column-major, so it sees a row-major one as its transpose.
#[derive(Clone, Copy)]
struct Operand {
    address: u64,
    kind: Kind,
    /// Whether it is column-major after all.
    transposed: bool,
    /// The length of a contiguous line, how many there are, and how far apart.
    lines: [usize; 3],
    stride: usize,
}

/// Whether cuBLAS can read this `[batches, rows, cols]` in place.
pub(super) fn takes(x: &Array) -> bool {
    order(x).is_some() && x.layout().stride_within(3, 0) >= 0
}

/// One side must be contiguous, and the other far enough apart that its lines do not overlap.
fn order(x: &Array) -> Option<(bool, [usize; 3])> {
    let (dims, strides) = (x.dims(), x.layout().strides);
    [(false, 2, 1), (true, 1, 2)].into_iter().find_map(|(transposed, along, apart)| {
        let leading = if dims[apart] == 1 { dims[along] as isize } else { strides[apart] };
        let fits =
            (dims[along] == 1 || strides[along] == 1) && (dims[along] as isize..=i32::MAX as isize).contains(&leading);
        fits.then_some((transposed, [dims[along], dims[apart], leading as usize]))
    })
}

impl Operand {
    fn new(gpu: &Gpu, x: &Array, first_batch: usize) -> Result<Self> {
        let ((transposed, lines), kind) = (order(x).expect("cuBLAS takes this layout"), x.kind());
        let stride = x.layout().stride_within(3, 0) as usize;
        Ok(Self {
            address: gpu.address(x)? + (first_batch * stride * kind.size()) as u64,
            kind,
            transposed,
            lines,
            stride,
        })
    }

    /// The alignment that the start of every matrix has.
    fn alignment(&self) -> u32 {
        1 << (self.address | (self.stride * self.kind.size()) as u64 | 256).trailing_zeros()
    }
}

fn data_type(kind: Kind) -> DataType {
    match kind {
        Kind::F16 => DataType::CUDA_R_16F,
        Kind::BF16 => DataType::CUDA_R_16BF,
        Kind::F32 => DataType::CUDA_R_32F,
        _ => DataType::CUDA_R_64F,
    }
}

impl Blas {
    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        let (lt, path) = CUBLAS.find(gpu.driver.0, Lt::of).map_err(|reason| gpu.error(reason))?;
        // It allocates outside the pool, which may be holding all free memory.
        gpu.empty_pool()?;
        let (_entered, mut blas) = (gpu.enter()?, Self { lt, handle: ptr::null_mut(), path });
        // SAFETY: the pointer is to a handle.
        let status = unsafe { (blas.lt.create)(&mut blas.handle) };
        blas.check(gpu, status).map(|()| blas)
    }

    fn check(&self, gpu: &Gpu, status: Status) -> Result<()> {
        match status {
            Status::CUBLAS_STATUS_SUCCESS => Ok(()),
            Status::CUBLAS_STATUS_ALLOC_FAILED => {
                Err(gpu.error("cuBLAS is out of memory; drop some tensors, or use smaller ones"))
            }
            other => Err(gpu.error(format!("{} failed with {other:?}", self.path))),
        }
    }

    /// Writes `a b + bias`, with sums in the compute type. Returns whether cuBLAS supports that. If it does not, `out`
    /// holds nothing of use, and the caller goes on to a product with no bias, or to a kernel of our own.
    /// # Safety
    /// cuBLAS [`takes`] the stacks `a` and `b`, which have one float type, and sizes that fit each other and an `i32`.
    /// `out` is the dense stack of their products, of that type or its compute type, and ours to write. The bias is one
    /// dense row of `out`.
    pub(super) unsafe fn multiply(&self, gpu: &Gpu, [a, b, out]: [&Array; 3], bias: Option<&Array>) -> Result<bool> {
        let aligned = |bias: &Array| match gpu.address(bias)? % BIAS_ALIGNMENT {
            0 => Ok(bias.clone()),
            _ => bias.copied_as("matmul", bias.kind()),
        };
        let bias = bias.map(aligned).transpose()?;
        let (_entered, batches, bias) = (gpu.enter()?, out.dims()[0], bias.as_ref());
        for first in (0..batches).step_by(MAX_BATCHES) {
            // Column-major `b' a'` is row-major `a b`.
            let operands = [Operand::new(gpu, b, first)?, Operand::new(gpu, a, first)?, Operand::new(gpu, out, first)?];
            // SAFETY: these batches are some of the caller's.
            if !unsafe { self.some_batches(gpu, operands, MAX_BATCHES.min(batches - first), bias, out)? } {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`multiply`](Self::multiply), for the first `batches` of `operands`. The bias has [`BIAS_ALIGNMENT`].
    unsafe fn some_batches(
        &self,
        gpu: &Gpu,
        operands @ [left, right, result]: [Operand; 3],
        batches: usize,
        bias: Option<&Array>,
        out: &Array,
    ) -> Result<bool> {
        let (lt, check, compute) = (&self.lt, |status| self.check(gpu, status), result.kind.compute());
        macro_rules! describe {
            ($new:ident($($argument:expr),*), $drop:ident) => {{
                let mut raw = ptr::null_mut();
                check((lt.$new)(&mut raw, $($argument),*))?;
                Description(raw, lt.$drop)
            }};
        }
        macro_rules! set {
            ($set:ident, $description:expr, $attribute:expr, $value:expr) => {{
                let value = $value;
                check((lt.$set)($description.0, $attribute, (&raw const value).cast(), size_of_val(&value)))?
            }};
        }
        // SAFETY: each attribute has the type that the manual gives it. The caller vouches for the matrices, and the
        // workspace is as large as the algorithm asks. With a factor of 0 the result is not read, and both factors are
        // read before the call returns.
        unsafe {
            // This compute type never rounds `f32` to TF32.
            let sums = if compute == Kind::F32 { Compute::CUBLAS_COMPUTE_32F } else { Compute::CUBLAS_COMPUTE_64F };
            let operation = describe!(new_operation(sums, data_type(compute)), drop_operation);
            set!(set_operation, operation, OfOperation::CUBLASLT_MATMUL_DESC_TRANSA, i32::from(left.transposed));
            set!(set_operation, operation, OfOperation::CUBLASLT_MATMUL_DESC_TRANSB, i32::from(right.transposed));
            let mut result_alignment = result.alignment();
            if let Some(bias) = bias {
                let (epilogue, address) = (sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS, gpu.address(bias)?);
                set!(set_operation, operation, OfOperation::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32);
                set!(set_operation, operation, OfOperation::CUBLASLT_MATMUL_DESC_BIAS_POINTER, address);
                result_alignment = result_alignment.min(Operand { address, stride: 0, ..result }.alignment());
            }
            let [of_left, of_right, of_result] =
                operands.map(|Operand { kind, lines: [len, count, apart], stride, .. }| {
                    let layout =
                        describe!(new_layout(data_type(kind), len as u64, count as u64, apart as i64), drop_layout);
                    if batches > 1 {
                        set!(set_layout, layout, OfLayout::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches as i32);
                        set!(set_layout, layout, OfLayout::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride as i64);
                    }
                    Ok::<_, crate::Error>(layout)
                });
            let (of_left, of_right, of_result) = (of_left?, of_right?, of_result?);

            let preference = describe!(new_preference(), drop_preference);
            set!(set_preference, preference, OfPreference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, MAX_WORKSPACE);
            // The other schemes round the parts of a long sum to the result's type.
            let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
            set!(set_preference, preference, OfPreference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme as u32);
            set!(
                set_preference,
                preference,
                OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                left.alignment()
            );
            set!(
                set_preference,
                preference,
                OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                right.alignment()
            );
            set!(
                set_preference,
                preference,
                OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                result_alignment
            );
            set!(
                set_preference,
                preference,
                OfPreference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                result_alignment
            );

            let (a, b, c, mut choice, mut found) =
                (of_left.0, of_right.0, of_result.0, std::mem::zeroed::<Choice>(), 0);
            match (lt.choose)(self.handle, operation.0, a, b, c, c, preference.0, 1, &mut choice, &mut found) {
                Status::CUBLAS_STATUS_NOT_SUPPORTED => return Ok(false),
                Status::CUBLAS_STATUS_SUCCESS if found == 0 => return Ok(false),
                status => check(status)?,
            }
            let workspace = Array::uninit("matmul", out.backend(), &[choice.workspaceSize][..].into(), Kind::U8)?;
            let workspace_address = if workspace.is_empty() { 0 } else { gpu.address(&workspace)? };
            let (single, double) = ([1f32, 0.0], [1f64, 0.0]);
            let [one, zero]: [Bytes; 2] = [0, 1].map(|i| {
                if compute == Kind::F32 { (&raw const single[i]).cast() } else { (&raw const double[i]).cast() }
            });
            let (Self { handle, .. }, to, stream) = (self, result.address, gpu.stream().cast());
            let (x, y, algorithm, bytes) = (left.address, right.address, &choice.algo, workspace.len());
            let status = (lt.multiply)(
                *handle,
                operation.0,
                one,
                x,
                a,
                y,
                b,
                zero,
                to,
                c,
                to,
                c,
                algorithm,
                workspace_address,
                bytes,
                stream,
            );
            // The heuristic sees no addresses, and may offer an algorithm that the product then turns down.
            if status == Status::CUBLAS_STATUS_NOT_SUPPORTED { Ok(false) } else { check(status).map(|()| true) }
        }
    }
}
