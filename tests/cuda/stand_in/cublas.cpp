// Column-major matrix products, with the argument checks of cuBLASLt.
#include "cublas.h"
#include "stand_in.h"

#include <algorithm>
#include <cstring>
#include <vector>

struct Handle {
    CUcontext context;
};

namespace {
CUcontext current() {
    CUcontext context = nullptr;
    return cuCtxGetCurrent(&context), context;
}

template <class T> Status set(T& field, const void* value, size_t bytes) {
    return value && bytes == sizeof field ? (memcpy(&field, value, bytes), SUCCESS) : INVALID_VALUE;
}

size_t size_of(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

template <class Sum> Sum read(CUdeviceptr first, cudaDataType type, long long at) {
    if (size_of(type) != 2) return reinterpret_cast<const Sum*>(first)[at];
    const unsigned short bits = reinterpret_cast<const unsigned short*>(first)[at];
    return type == CUDA_R_16F ? stand_in_widen(bits) : __builtin_bit_cast(float, unsigned(bits) << 16);
}

template <class Sum> void write(CUdeviceptr first, cudaDataType type, long long at, Sum value) {
    if (size_of(type) != 2) reinterpret_cast<Sum*>(first)[at] = value;
    else reinterpret_cast<unsigned short*>(first)[at] = type == CUDA_R_16F ? stand_in_narrow(value) : stand_in_narrow_bf16(value);
}

// The start of one matrix of a batch, once it is sure to lie within an allocation.
CUdeviceptr matrix(CUdeviceptr first, const Layout& layout, int batch, size_t alignment) {
    const size_t size = size_of(layout.type);
    first += batch * layout.stride * size;
    check_access(first, ((layout.cols - 1) * layout.leading + layout.rows) * size, std::max(size, alignment));
    return first;
}

Status check(Handle* handle, const Operation& operation, const Layout& a, const Layout& b, const Layout& d) {
    if (!handle || handle->context != current()) return NOT_INITIALIZED;
    const auto [across_a, across_b] = operation.transposed;
    const bool fit = (across_a ? a.cols : a.rows) == d.rows && (across_b ? b.rows : b.cols) == d.cols &&
                     (across_a ? a.rows : a.cols) == (across_b ? b.cols : b.rows);
    for (const Layout& each : {a, b, d}) {
        if (!fit || each.rows < 1 || each.cols < 1 || each.leading < each.rows || each.batches != d.batches) return INVALID_VALUE;
        // cuBLAS promises nothing of a negative stride, and leaves results that overlap undefined.
        if (each.stride < 0 || (d.batches > 1 && d.stride < (d.cols - 1) * d.leading + d.rows)) return INVALID_VALUE;
    }
    const cudaDataType sums = operation.compute == COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
    const bool is_listed = a.type == b.type && (d.type == a.type || d.type == sums) && (a.type == CUDA_R_64F) == (sums == CUDA_R_64F);
    return is_listed && (a.type != CUDA_R_16BF || setting("STAND_IN_SM", 90) >= 80) ? SUCCESS : NOT_SUPPORTED;
}

// Plain sums in the compute type: no more accurate than a GPU's.
template <class Sum>
void multiply(const Operation& operation, CUdeviceptr x, const Layout& a, CUdeviceptr y, const Layout& b, CUdeviceptr z, const Layout& d) {
    const auto [across_a, across_b] = operation.transposed;
    std::vector<Sum> sums(d.rows);
    for (long long j = 0; j < d.cols; j++) {
        std::fill(sums.begin(), sums.end(), 0);
        for (long long p = 0; p < (across_a ? a.rows : a.cols); p++) {
            const Sum factor = read<Sum>(y, b.type, across_b ? j + p * b.leading : p + j * b.leading);
            for (long long i = 0; i < d.rows; i++) sums[i] += read<Sum>(x, a.type, across_a ? p + i * a.leading : i + p * a.leading) * factor;
        }
        for (long long i = 0; i < d.rows; i++) {
            if (operation.epilogue == EPILOGUE_BIAS) sums[i] += read<Sum>(operation.bias, d.type, i);
            write(z, d.type, i + j * d.leading, sums[i]);
        }
    }
}
}  // namespace

Status cublasLtCreate(Handle** handle) { return current() ? (*handle = new Handle{current()}, SUCCESS) : NOT_INITIALIZED; }

// The other compute types round `f32` operands.
Status cublasLtMatmulDescCreate(Operation** operation, Compute compute, cudaDataType scale) {
    const bool is_exact = (compute == COMPUTE_32F && scale == CUDA_R_32F) || (compute == COMPUTE_64F && scale == CUDA_R_64F);
    return is_exact ? (*operation = new Operation{compute}, SUCCESS) : NOT_SUPPORTED;
}

Status cublasLtMatmulDescSetAttribute(Operation* operation, OfOperation attribute, const void* value, size_t bytes) {
    if (attribute == TRANSA || attribute == TRANSB) return set(operation->transposed[attribute - TRANSA], value, bytes);
    if (attribute == EPILOGUE) return set(operation->epilogue, value, bytes);
    return attribute == BIAS_POINTER ? set(operation->bias, value, bytes) : INVALID_VALUE;
}

Status cublasLtMatrixLayoutCreate(Layout** layout, cudaDataType type, size_t rows, size_t cols, long long leading) {
    return *layout = new Layout{type, (long long)rows, (long long)cols, leading}, SUCCESS;
}

Status cublasLtMatrixLayoutSetAttribute(Layout* layout, OfLayout attribute, const void* value, size_t bytes) {
    if (attribute == BATCH_COUNT) return set(layout->batches, value, bytes);
    return attribute == STRIDED_BATCH_OFFSET ? set(layout->stride, value, bytes) : INVALID_VALUE;
}

Status cublasLtMatmulPreferenceCreate(Preference** preference) { return *preference = new Preference, SUCCESS; }

Status cublasLtMatmulPreferenceSetAttribute(Preference* preference, OfPreference attribute, const void* value, size_t bytes) {
    if (attribute == MAX_WORKSPACE_BYTES) return set(preference->workspace, value, bytes);
    if (attribute == REDUCTION_SCHEME_MASK) return set(preference->reductions, value, bytes);
    if (attribute < MIN_ALIGNMENT_A || attribute > MIN_ALIGNMENT_D) return INVALID_VALUE;
    return set(preference->alignments[attribute - MIN_ALIGNMENT_A], value, bytes);
}

Status cublasLtMatmulDescDestroy(Operation* operation) { return delete operation, SUCCESS; }
Status cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, SUCCESS; }
Status cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, SUCCESS; }

Status cublasLtMatmulAlgoGetHeuristic(Handle* handle, const Operation* operation, const Layout* a, const Layout* b, const Layout*,
                                      const Layout* d, const Preference* preference, int wanted, Choice* choices, int* found) {
    if (const Status status = check(handle, *operation, *a, *b, *d)) return status;
    // The other schemes may round partial sums to a half type.
    if (wanted < 1 || preference->reductions & ~REDUCTION_IN_COMPUTE_TYPE) return INVALID_VALUE;
    const auto [x, y, old, z] = preference->alignments;
    const size_t workspace = d->rows % 2 ? std::min<size_t>(preference->workspace, 256) : 0;
    *choices = {{{x, y, old, z}, workspace, {}}, workspace, SUCCESS, 1, {}};
    return *found = 1, SUCCESS;
}

Status cublasLtMatmul(Handle* handle, const Operation* operation, const void* alpha, CUdeviceptr x, const Layout* a, CUdeviceptr y,
                      const Layout* b, const void* beta, CUdeviceptr, const Layout*, CUdeviceptr z, const Layout* d,
                      const Algorithm* algorithm, CUdeviceptr workspace, size_t workspace_bytes, CUstream stream) {
    if (const Status status = check(handle, *operation, *a, *b, *d)) return status;
    if (!alpha || !beta || !algorithm || workspace_bytes < algorithm->workspace) return INVALID_VALUE;
    const bool is_double = operation->compute == COMPUTE_64F;
    const auto number = [&](const void* at) { return is_double ? *static_cast<const double*>(at) : *static_cast<const float*>(at); };
    if (number(alpha) != 1 || number(beta) != 0) return NOT_SUPPORTED;
    // The real library may turn down an algorithm that its heuristic offered.
    if (setting(operation->epilogue == EPILOGUE_BIAS ? "STAND_IN_REFUSES_BIAS" : "STAND_IN_REFUSES_GEMM", 0)) return NOT_SUPPORTED;
    trace("gemm");
    const auto work = [=, operation = *operation, a = *a, b = *b, d = *d, needs = *algorithm] {
        if (needs.workspace) check_access(workspace, needs.workspace, 256);
        // No preference lowers the alignment that a bias needs.
        const size_t bias_alignment = std::max<size_t>(needs.alignments[3], 16);
        if (operation.epilogue == EPILOGUE_BIAS) check_access(operation.bias, d.rows * size_of(d.type), bias_alignment);
        for (int i = 0; i < d.batches; i++) {
            const CUdeviceptr left = matrix(x, a, i, needs.alignments[0]), right = matrix(y, b, i, needs.alignments[1]);
            (is_double ? multiply<double> : multiply<float>)(operation, left, a, right, b, matrix(z, d, i, needs.alignments[3]), d);
        }
    };
    return enqueue(stream, work) == CUDA_SUCCESS ? SUCCESS : EXECUTION_FAILED;
}
