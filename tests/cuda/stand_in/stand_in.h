// A stand-in for the CUDA driver, NVRTC and cuBLAS, which runs kernels on the CPU. It is test equipment: it checks
// indexing, launch geometry, lifetimes and values, and says nothing of speed.
//
//   STAND_IN_GPUS     how many GPUs there are (2)
//   STAND_IN_DRIVER   what cuDriverGetVersion gives (13000)
//   STAND_IN_NVRTC    ten times the version that NVRTC reports (130)
//   STAND_IN_SM       their architecture (90)
//   STAND_IN_TRACE    a file that gets a line for each compile, launch, gemm, upload, wait, alloc and free,
//                     the last two with their bytes
//   STAND_IN_SOURCES  a folder that gets the source of each kernel that is loaded
#pragma once
#include "device.h"
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

// What the stand-in for NVRTC gives as a cubin: this, the source, and then a shared library.
struct Image {
    char magic[8] = {'s', 't', 'a', 'n', 'd', '-', 'i', 'n'};
    size_t architecture, source_bytes, library_bytes;
};

// That library has one for each kernel, named `stand_in_` and then the kernel's name.
struct Entry {
    void (*run)(const void* args);
    size_t args_bytes, max_threads;
};

inline int setting(const char* name, int otherwise) {
    const char* text = getenv(name);
    return text ? atoi(text) : otherwise;
}

inline void trace(const std::string& event) {
    const char* path = getenv("STAND_IN_TRACE");
    if (FILE* file = path ? fopen(path, "a") : nullptr) {
        fprintf(file, "%s\n", event.c_str());
        fclose(file);
    }
}

// Ends the process, for what on a GPU would be a fault or undefined.
[[noreturn]] void fault(const std::string& what);

// threads.cpp
void run_grid(const Entry& entry, const void* args, Coordinates grid, Coordinates block, size_t shared_bytes);

// memory.cpp. An address is never used twice, so any use after a free is caught.
extern int running_gpu;
// What sm_90 gives a block, and how much of `shared_scratch` the running kernel has.
constexpr size_t MAX_SHARED_BYTES = 227 << 10;
extern size_t running_shared_bytes;
CUdeviceptr reserve(size_t bytes);
void begin_life(CUdeviceptr address, size_t bytes);
void end_life(CUdeviceptr address);
// Faults unless the bytes are aligned and lie within one living allocation of the running GPU.
void check_access(CUdeviceptr address, size_t bytes, size_t alignment);

// driver.cpp. `work` runs only when the host waits for it, as late as it ever could on a GPU.
CUresult enqueue(CUstream stream, std::function<void()> work);
