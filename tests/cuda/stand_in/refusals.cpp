// Checks the stand-in itself: it must refuse each call that the real libraries would, and catch each faulty kernel.
#include "cublas.h"
#include "stand_in.h"
#include <nvrtc.h>

#include <csignal>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {
constexpr char SOURCE[] = R"(
#define KERNEL extern "C" __global__ void
#define ARGS(Struct) const Struct args
constexpr int THREADS = 64;
struct Args { char* memory; long long offset, odd_one; };
struct alignas(16) Wide { int lanes[4]; };
KERNEL probe(ARGS(Args)) {
    Wide copy = *reinterpret_cast<Wide*>(args.memory + args.offset);
    if (args.odd_one != 1 || threadIdx.x != 5) __shfl_xor_sync(0xffffffff, copy.lanes[0], 1);
    if (args.odd_one != 2 || threadIdx.x != 5) __syncthreads();
}
)";

int passed, failed;

void expect(const char* what, int got, int want) {
    if (got != want) printf("FAILED %s: gave %d, not %d\n", what, got, want);
    (got == want ? passed : failed)++;
}
#define EXPECT(call, want) expect(#call, call, want)

CUstream stream;
CUfunction probe;

struct Args {
    CUdeviceptr memory;
    long long offset, odd_one;
};

CUresult launch(Args args, unsigned blocks = 1, unsigned rows = 1, unsigned threads = 64, size_t size = sizeof(Args)) {
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &args, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    return cuLaunchKernel(probe, blocks, rows, 1, threads, 1, 1, 0, stream, nullptr, extra);
}

// Whether the queued work ends a copy of this process.
template <class Work> bool faults(Work queue) {
    if (fork() == 0) {
        const rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        close(STDERR_FILENO);
        queue();
        _exit(cuStreamSynchronize(stream));
    }
    int status;
    wait(&status);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

std::string cubin_for(const char* option) {
    nvrtcProgram program;
    size_t size;
    nvrtcCreateProgram(&program, SOURCE, "probe.cu", 0, nullptr, nullptr);
    nvrtcCompileProgram(program, 1, &option);
    nvrtcGetCUBINSize(program, &size);
    std::string cubin(size, 0);
    nvrtcGetCUBIN(program, cubin.data());
    return cubin;
}
}  // namespace

int main() {
    unsetenv("STAND_IN_SOURCES");
    CUcontext context, other;
    EXPECT(cuDevicePrimaryCtxRetain(&context, 0), CUDA_ERROR_NOT_INITIALIZED);
    cuInit(0);
    EXPECT(cuDevicePrimaryCtxRetain(&context, 2), CUDA_ERROR_INVALID_DEVICE);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuDevicePrimaryCtxRetain(&other, 1);
    EXPECT(cuStreamCreate(&stream, 0), CUDA_ERROR_INVALID_CONTEXT);
    cuCtxPushCurrent(context);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);

    CUmemoryPool pool;
    CUmemPoolProps properties = {};
    EXPECT(cuMemPoolCreate(&pool, &properties), CUDA_ERROR_INVALID_VALUE);
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    cuMemPoolCreate(&pool, &properties);
    CUdeviceptr memory;
    char host[100] = {};
    EXPECT(cuMemAllocFromPoolAsync(&memory, size_t(1) << 50, pool, stream), CUDA_ERROR_OUT_OF_MEMORY);
    cuMemAllocFromPoolAsync(&memory, 64, pool, stream);
    EXPECT(cuMemcpyHtoDAsync(memory, host, 65, stream), CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuMemFreeAsync(memory + 16, stream), CUDA_ERROR_INVALID_VALUE);

    // A read is not done until the host waits for it.
    char* pinned;
    cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 1, 0);
    *pinned = 7;
    cuMemcpyHtoDAsync(memory, host, 64, stream);
    cuMemcpyDtoHAsync(pinned, memory, 1, stream);
    EXPECT(*pinned, 7);
    cuStreamSynchronize(stream);
    EXPECT(*pinned, 0);

    CUmodule module;
    EXPECT(cuModuleLoadData(&module, host), CUDA_ERROR_INVALID_IMAGE);
    EXPECT(cuModuleLoadData(&module, cubin_for("--gpu-architecture=sm_80").data()), CUDA_ERROR_NO_BINARY_FOR_GPU);
    EXPECT(cuModuleLoadData(&module, cubin_for("--gpu-architecture=sm_90").data()), CUDA_SUCCESS);
    EXPECT(cuModuleGetFunction(&probe, module, "absent"), CUDA_ERROR_NOT_FOUND);
    cuModuleGetFunction(&probe, module, "probe");
    const Args sound = {memory, 48, 0};
    EXPECT(launch(sound, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(sound, 1u << 31), CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(sound, 1, 65536), CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(sound, 1, 1, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(sound, 1, 1, 128), CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(sound, 1, 1, 64, 16), CUDA_ERROR_INVALID_VALUE);
    cuCtxPushCurrent(other);
    EXPECT(launch(sound), CUDA_ERROR_INVALID_HANDLE);
    cuCtxPopCurrent(&other);

    EXPECT(faults([&] { launch(sound), cuMemFreeAsync(memory, stream); }), false);
    EXPECT(faults([&] { cuMemFreeAsync(memory, stream), launch(sound); }), true);
    EXPECT(faults([&] { launch({memory, 64, 0}); }), true);
    EXPECT(faults([&] { launch({memory, -16, 0}); }), true);
    EXPECT(faults([&] { launch({memory, 4, 0}); }), true);
    EXPECT(faults([&] { launch({memory, 0, 1}); }), true);
    EXPECT(faults([&] { launch({memory, 0, 2}); }), true);

    Handle* handle;
    cublasLtCreate(&handle);
    enum { AS_IT_IS, TRANSPOSED };
    const auto gemm = [&](int op_a, int m, int lda, int ldb, int ldc, int stride_c, int count, CUdeviceptr bias = 0) {
        const float one = 1, zero = 0;
        const Operation operation = {COMPUTE_32F, {op_a, AS_IT_IS}, bias ? EPILOGUE_BIAS : EPILOGUE_DEFAULT, bias};
        const Layout a = {CUDA_R_32F, op_a ? 3 : m, op_a ? m : 3, lda, 0, count}, b = {CUDA_R_32F, 3, 1, ldb, 0, count};
        const Layout c = {CUDA_R_32F, m, 1, ldc, stride_c, count};
        const Algorithm any = {};
        return cublasLtMatmul(handle, &operation, &one, memory, &a, memory, &b, &zero, memory + 48, &c, memory + 48, &c, &any, 0, 0, stream);
    };
    EXPECT(gemm(AS_IT_IS, 2, 2, 3, 2, 2, 2), SUCCESS);
    EXPECT(gemm(TRANSPOSED, 2, 2, 3, 2, 2, 2), INVALID_VALUE);
    EXPECT(gemm(AS_IT_IS, 2, 1, 3, 2, 2, 2), INVALID_VALUE);
    EXPECT(gemm(AS_IT_IS, 2, 2, 2, 2, 2, 2), INVALID_VALUE);
    EXPECT(gemm(AS_IT_IS, 2, 2, 3, 1, 2, 2), INVALID_VALUE);
    EXPECT(gemm(AS_IT_IS, 2, 2, 3, 2, 1, 2), INVALID_VALUE);
    EXPECT(gemm(AS_IT_IS, -1, 2, 3, 2, 2, 2), INVALID_VALUE);
    EXPECT(faults([] {}), false);
    EXPECT(faults([&] { gemm(AS_IT_IS, 2, 2, 3, 2, 2, 3); }), true);
    EXPECT(faults([&] { gemm(AS_IT_IS, 2, 2, 3, 2, 2, 1, memory + 16); }), false);
    EXPECT(faults([&] { gemm(AS_IT_IS, 2, 2, 3, 2, 2, 1, memory + 8); }), true);

    printf("checks of the stand-in itself: %d held, %d did not\n", passed, failed);
    return failed != 0;
}
