// Column-major matrix products, with the argument checks of BLAS.
#include "cublas.h"
#include "stand_in.h"

#include <algorithm>
#include <vector>

struct Handle {
    CUcontext context;
    CUstream stream;
};

namespace {
CUcontext current() {
    CUcontext context = nullptr;
    return cuCtxGetCurrent(&context), context;
}

template <class T> void check_matrix(const T* first, long long rows, long long cols, int leading) {
    if (rows && cols) check_access(CUdeviceptr(first), ((cols - 1) * leading + rows) * sizeof(T), sizeof(T));
}

template <class T> Status gemm(BATCHED(T)) {
    if (!handle || handle->context != current()) return NOT_INITIALIZED;
    if (unsigned(op_a) > CONJUGATED || unsigned(op_b) > CONJUGATED || m < 0 || n < 0 || k < 0 || count < 0) return INVALID_VALUE;
    const int a_rows = op_a ? k : m, b_rows = op_b ? n : k;
    if (lda < std::max(1, a_rows) || ldb < std::max(1, b_rows) || ldc < std::max(1, m) || !alpha || !beta) return INVALID_VALUE;
    // cuBLAS leaves results that overlap undefined, and promises nothing of a negative stride.
    if (count > 1 && (stride_a < 0 || stride_b < 0 || stride_c < (n - 1ll) * ldc + m)) return INVALID_VALUE;
    trace("gemm");
    const auto work = [=, alpha = *alpha, beta = *beta] {
        std::vector<T> sums(m);
        for (int batch = 0; batch < count; batch++) {
            const T *x = a + batch * stride_a, *y = b + batch * stride_b;
            T* z = c + batch * stride_c;
            check_matrix(x, a_rows, op_a ? m : k, lda);
            check_matrix(y, b_rows, op_b ? k : n, ldb);
            check_matrix(z, m, n, ldc);
            for (long long j = 0; j < n; j++) {
                // Plain sums in the element type: no more accurate than a GPU's.
                std::fill(sums.begin(), sums.end(), 0);
                for (long long p = 0; p < k; p++) {
                    const T factor = y[op_b ? j + p * ldb : p + j * ldb];
                    for (long long i = 0; i < m; i++) sums[i] += x[op_a ? p + i * lda : i + p * lda] * factor;
                }
                for (long long i = 0; i < m; i++) z[i + j * ldc] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * z[i + j * ldc];
            }
        }
    };
    return enqueue(handle->stream, work) == CUDA_SUCCESS ? SUCCESS : EXECUTION_FAILED;
}
}  // namespace

Status cublasCreate_v2(Handle** handle) { return current() ? (*handle = new Handle{current(), nullptr}, SUCCESS) : NOT_INITIALIZED; }
Status cublasSetStream_v2(Handle* handle, CUstream stream) { return handle ? (handle->stream = stream, SUCCESS) : NOT_INITIALIZED; }

// Only the default and the pedantic mode keep `f32` as it is.
Status cublasSetMathMode(Handle* handle, int mode) { return !handle ? NOT_INITIALIZED : mode == 0 || mode == 2 ? SUCCESS : NOT_SUPPORTED; }

#define GEMMS(letter, T) \
    Status cublas##letter##gemm_v2(SINGLE(T)) { return gemm(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1); } \
    Status cublas##letter##gemmStridedBatched(BATCHED(T)) { \
        return gemm(handle, op_a, op_b, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, count); \
    }
GEMMS(S, float)
GEMMS(D, double)
