// The part of cuBLASLt that the crate uses. Its own header comes only with 400 MB of libraries.
#pragma once
#include <cuda.h>
#include <library_types.h>

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Compute { COMPUTE_32F = 68, COMPUTE_64F = 70 };
enum OfOperation { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8 };
enum OfLayout { BATCH_COUNT = 5, STRIDED_BATCH_OFFSET = 6 };
enum OfPreference { MAX_WORKSPACE_BYTES = 1, REDUCTION_SCHEME_MASK = 3, MIN_ALIGNMENT_A = 5, MIN_ALIGNMENT_D = 8 };
constexpr unsigned EPILOGUE_DEFAULT = 1, EPILOGUE_BIAS = 4, REDUCTION_IN_COMPUTE_TYPE = 2;

struct Handle;

struct Operation {
    Compute compute;
    int transposed[2] = {};
    unsigned epilogue = EPILOGUE_DEFAULT;
    CUdeviceptr bias = 0;
};

struct Layout {
    cudaDataType type;
    long long rows, cols, leading, stride = 0;
    int batches = 1;
};

struct Preference {
    size_t workspace = 0;
    unsigned reductions = 7, alignments[4] = {256, 256, 256, 256};
};

// An algorithm here relies on all that the preference promised.
struct Algorithm {
    size_t alignments[4], workspace, unused[3];
};

struct Choice {
    Algorithm algorithm;
    size_t workspace;
    Status state;
    float waves;
    int reserved[4];
};

extern "C" {
Status cublasLtCreate(Handle** handle);
Status cublasLtMatmulDescCreate(Operation** operation, Compute compute, cudaDataType scale);
Status cublasLtMatmulDescSetAttribute(Operation* operation, OfOperation attribute, const void* value, size_t bytes);
Status cublasLtMatmulDescDestroy(Operation* operation);
Status cublasLtMatrixLayoutCreate(Layout** layout, cudaDataType type, size_t rows, size_t cols, long long leading);
Status cublasLtMatrixLayoutSetAttribute(Layout* layout, OfLayout attribute, const void* value, size_t bytes);
Status cublasLtMatrixLayoutDestroy(Layout* layout);
Status cublasLtMatmulPreferenceCreate(Preference** preference);
Status cublasLtMatmulPreferenceSetAttribute(Preference* preference, OfPreference attribute, const void* value, size_t bytes);
Status cublasLtMatmulPreferenceDestroy(Preference* preference);
Status cublasLtMatmulAlgoGetHeuristic(Handle* handle, const Operation* operation, const Layout* a, const Layout* b, const Layout* c,
                                      const Layout* d, const Preference* preference, int wanted, Choice* choices, int* found);
Status cublasLtMatmul(Handle* handle, const Operation* operation, const void* alpha, CUdeviceptr x, const Layout* a, CUdeviceptr y,
                      const Layout* b, const void* beta, CUdeviceptr old, const Layout* c, CUdeviceptr z, const Layout* d,
                      const Algorithm* algorithm, CUdeviceptr workspace, size_t workspace_bytes, CUstream stream);
}
