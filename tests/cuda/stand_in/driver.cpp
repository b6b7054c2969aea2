// The driver API, as far as the crate uses it. The real cuda.h checks each signature.
#include "stand_in.h"

#include <cstring>
#include <deque>
#include <dlfcn.h>
#include <elf.h>
#include <fstream>
#include <map>
#include <mutex>
#include <unistd.h>
#include <vector>

struct CUctx_st {
    int gpu;
    size_t allocated;
};
struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> queue;
    size_t finished;
};
struct CUevent_st {
    CUcontext context;
    CUstream stream;
    size_t after;
};
struct CUmemPoolHandle_st {
    int gpu;
};
struct CUmod_st {
    CUcontext context;
    // Null for a real cubin, which loads and cannot run.
    void* library;
};
struct CUfunc_st {
    CUcontext context;
    const Entry* entry;
    size_t max_shared_bytes = 48 << 10;
};

namespace {
constexpr size_t MEMORY = size_t(6) << 30;
// Few, so that small tests already outgrow a grid and need its loop.
constexpr int PROCESSORS = 2;

std::mutex lock;
bool initialized;
CUctx_st contexts[8];
thread_local CUcontext stack[16];
thread_local int depth;
auto& allocations = *new std::map<CUdeviceptr, std::pair<size_t, CUcontext>>;
auto& pinned = *new std::map<const char*, size_t, std::greater<>>;

CUcontext current() { return depth ? stack[depth - 1] : nullptr; }
bool exists(CUdevice gpu) { return gpu >= 0 && gpu < setting("STAND_IN_GPUS", 2); }

bool is_pinned(const void* address, size_t bytes) {
    const auto found = pinned.lower_bound(static_cast<const char*>(address));
    return found != pinned.end() && static_cast<const char*>(address) + bytes <= found->first + found->second;
}

bool is_allocated(CUdeviceptr address, size_t bytes) {
    auto found = allocations.upper_bound(address);
    return found != allocations.begin() && (--found, address + bytes <= found->first + found->second.first);
}

void wait(CUstream stream, size_t until) {
    if (stream->finished < until) trace("wait");
    running_gpu = stream->context->gpu;
    for (; stream->finished < until; stream->finished++, stream->queue.pop_front()) stream->queue.front()();
}

size_t end_of(CUstream stream) { return stream->finished + stream->queue.size(); }

// The driver may wait for the stream before it copies from or to pageable memory, so this one always does.
CUresult copy(void* to, const void* from, size_t bytes, CUdeviceptr device, const void* host, CUstream stream) {
    if (!is_allocated(device, bytes)) return CUDA_ERROR_INVALID_VALUE;
    stream->queue.push_back([=] {
        check_access(device, bytes, 1);
        memcpy(to, from, bytes);
    });
    if (!is_pinned(host, bytes)) wait(stream, end_of(stream));
    return CUDA_SUCCESS;
}

void* open_library(const char* bytes, size_t size) {
    // Kernels call back into this library, which the crate opened for its own use alone.
    static const bool shared = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    static int serial;
    const char* folder = getenv("TMPDIR");
    std::string path = std::string(folder ? folder : "/tmp") + "/stand-in-" + std::to_string(serial++) + "-XXXXXX";
    const int file = mkstemp(path.data());
    if (!shared || file < 0 || write(file, bytes, size) != ssize_t(size) || close(file)) fault("cannot write " + path);
    void* library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    if (!library) fault(dlerror());
    return library;
}
}  // namespace

#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define AFTER_INIT const std::lock_guard guard(lock); REQUIRE(initialized, NOT_INITIALIZED)
#define IN_CONTEXT AFTER_INIT; REQUIRE(current(), INVALID_CONTEXT)
// The default stream is not modelled: the crate must never use it.
#define ON(stream) IN_CONTEXT; REQUIRE(stream && stream->context == current(), INVALID_HANDLE)

CUresult enqueue(CUstream stream, std::function<void()> work) {
    ON(stream);
    stream->queue.push_back(std::move(work));
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused by the stand-in", CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = setting("STAND_IN_DRIVER", 13000), CUDA_SUCCESS; }

// The real NVRTC asks the driver for its private tables, to share its cache, and does without them.
CUresult cuGetExportTable(const void** table, const CUuuid*) { return *table = nullptr, CUDA_ERROR_NOT_FOUND; }

CUresult cuInit(unsigned flags) {
    const std::lock_guard guard(lock);
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(exists(0), NO_DEVICE);
    return initialized = true, CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    AFTER_INIT;
    return *count = setting("STAND_IN_GPUS", 2), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    AFTER_INIT;
    REQUIRE(exists(ordinal), INVALID_DEVICE);
    return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
    AFTER_INIT;
    REQUIRE(exists(device), INVALID_DEVICE);
    return snprintf(name, room, "stand-in"), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    AFTER_INIT;
    REQUIRE(exists(device), INVALID_DEVICE);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = setting("STAND_IN_SM", 90) / 10, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = setting("STAND_IN_SM", 90) % 10, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = 1, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = PROCESSORS, CUDA_SUCCESS;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = MAX_SHARED_BYTES, CUDA_SUCCESS;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    AFTER_INIT;
    REQUIRE(exists(device), INVALID_DEVICE);
    contexts[device].gpu = device;
    return *context = &contexts[device], CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    AFTER_INIT;
    REQUIRE(context && depth < 16, INVALID_VALUE);
    return stack[depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    IN_CONTEXT;
    return *context = stack[--depth], CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    AFTER_INIT;
    return *context = current(), CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    return *stream = new CUstream_st{current(), {}, 0}, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ON(stream);
    return wait(stream, end_of(stream)), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), INVALID_VALUE);
    return *event = new CUevent_st{current(), nullptr, 0}, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON(stream);
    REQUIRE(event && event->context == stream->context, INVALID_HANDLE);
    return event->stream = stream, event->after = end_of(stream), CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    AFTER_INIT;
    REQUIRE(event, INVALID_HANDLE);
    return event->stream && event->stream->finished < event->after ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    AFTER_INIT;
    REQUIRE(event, INVALID_HANDLE);
    if (event->stream) wait(event->stream, event->after);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
    AFTER_INIT;
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && exists(properties->location.id), INVALID_VALUE);
    for (const unsigned char byte : properties->reserved) REQUIRE(byte == 0, INVALID_VALUE);
    return *pool = new CUmemPoolHandle_st{properties->location.id}, CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    AFTER_INIT;
    return pool && value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
    AFTER_INIT;
    return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* result, size_t bytes, CUmemoryPool pool, CUstream stream) {
    ON(stream);
    REQUIRE(bytes > 0 && pool && pool->gpu == current()->gpu, INVALID_VALUE);
    REQUIRE(bytes <= MEMORY - current()->allocated, OUT_OF_MEMORY);
    trace("alloc " + std::to_string(bytes));
    const CUdeviceptr address = *result = reserve(bytes);
    current()->allocated += bytes;
    allocations[address] = {bytes, current()};
    return stream->queue.push_back([=] { begin_life(address, bytes); }), CUDA_SUCCESS;
}

// This and the copy within a GPU are for the benchmark.
CUresult cuMemAllocAsync(CUdeviceptr* result, size_t bytes, CUstream stream) {
    CUmemPoolHandle_st pool = {stream ? stream->context->gpu : 0};
    return cuMemAllocFromPoolAsync(result, bytes, &pool, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ON(stream);
    REQUIRE(is_allocated(to, bytes) && is_allocated(from, bytes), INVALID_VALUE);
    stream->queue.push_back([=] { memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ON(stream);
    const auto found = allocations.find(address);
    REQUIRE(found != allocations.end() && found->second.second == current(), INVALID_VALUE);
    trace("free " + std::to_string(found->second.first));
    current()->allocated -= found->second.first;
    allocations.erase(found);
    return stream->queue.push_back([=] { end_life(address); }), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(bytes > 0 && flags < 8, INVALID_VALUE);
    REQUIRE(posix_memalign(address, 4096, bytes) == 0, OUT_OF_MEMORY);
    return pinned[static_cast<char*>(*address)] = bytes, CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    ON(stream);
    trace("upload");
    return copy(reinterpret_cast<void*>(to), from, bytes, to, from, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ON(stream);
    return copy(to, reinterpret_cast<void*>(from), bytes, from, to, stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* bytes) {
    IN_CONTEXT;
    if (!memcmp(bytes, ELFMAG, SELFMAG) && static_cast<const Elf64_Ehdr*>(bytes)->e_machine == EM_CUDA) {
        return *module = new CUmod_st{current(), nullptr}, CUDA_SUCCESS;
    }
    Image image;
    REQUIRE(!memcmp(bytes, image.magic, sizeof image.magic), INVALID_IMAGE);
    memcpy(&image, bytes, sizeof image);
    REQUIRE(image.architecture == size_t(setting("STAND_IN_SM", 90)), NO_BINARY_FOR_GPU);
    const std::string_view source(static_cast<const char*>(bytes) + sizeof image, image.source_bytes);
    if (const char* folder = getenv("STAND_IN_SOURCES")) {
        std::ofstream(folder + ("/" + std::to_string(std::hash<std::string_view>()(source))) + ".cu") << source;
    }
    return *module = new CUmod_st{current(), open_library(source.end(), image.library_bytes)}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    REQUIRE(module && module->context == current(), INVALID_HANDLE);
    const void* entry = module->library ? dlsym(module->library, ("stand_in_" + std::string(name)).c_str()) : nullptr;
    REQUIRE(entry || !module->library, NOT_FOUND);
    return *function = new CUfunc_st{current(), static_cast<const Entry*>(entry)}, CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
    IN_CONTEXT;
    REQUIRE(function && function->context == current(), INVALID_HANDLE);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && size_t(bytes) <= MAX_SHARED_BYTES, INVALID_VALUE);
    return function->max_shared_bytes = bytes, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
    ON(stream);
    REQUIRE(function && function->context == current(), INVALID_HANDLE);
    REQUIRE(gx >= 1 && gx <= 0x7fffffff && gy >= 1 && gy <= 65535 && gz >= 1 && gz <= 65535, INVALID_VALUE);
    REQUIRE(bx >= 1 && bx <= 1024 && by >= 1 && by <= 1024 && bz >= 1 && bz <= 64 && bx * by * bz <= 1024, INVALID_VALUE);
    REQUIRE(shared_bytes <= function->max_shared_bytes && !parameters != !extra, INVALID_VALUE);
    const Entry* entry = function->entry;
    REQUIRE(entry, NOT_SUPPORTED);
    REQUIRE(bx * by * bz <= entry->max_threads, INVALID_VALUE);

    const char* bytes = parameters ? static_cast<char*>(parameters[0]) : nullptr;
    size_t size = parameters ? entry->args_bytes : 0;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) bytes = static_cast<char*>(extra[1]);
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
        else return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(bytes && size == entry->args_bytes && size <= 32764, INVALID_VALUE);
    trace("launch");
    stream->queue.push_back([=, args = std::vector(bytes, bytes + size)] { run_grid(*entry, args.data(), {gx, gy, gz}, {bx, by, bz}, shared_bytes); });
    return CUDA_SUCCESS;
}
