// The part of cuBLAS that the crate uses. Its own header comes only with 400 MB of libraries.
#pragma once
#include <cuda.h>

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Operation { AS_IT_IS, TRANSPOSED, CONJUGATED };
struct Handle;

#define SINGLE(T) \
    Handle *handle, Operation op_a, Operation op_b, int m, int n, int k, const T *alpha, const T *a, int lda, const T *b, \
        int ldb, const T *beta, T *c, int ldc
#define BATCHED(T) \
    Handle *handle, Operation op_a, Operation op_b, int m, int n, int k, const T *alpha, const T *a, int lda, \
        long long stride_a, const T *b, int ldb, long long stride_b, const T *beta, T *c, int ldc, long long stride_c, int count

extern "C" {
Status cublasCreate_v2(Handle** handle);
Status cublasSetStream_v2(Handle* handle, CUstream stream);
Status cublasSetMathMode(Handle* handle, int mode);
Status cublasSgemm_v2(SINGLE(float));
Status cublasDgemm_v2(SINGLE(double));
Status cublasSgemmStridedBatched(BATCHED(float));
Status cublasDgemmStridedBatched(BATCHED(double));
}
