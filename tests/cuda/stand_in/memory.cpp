// Device memory, and a check of every load and store that a kernel makes.
#include "stand_in.h"

#include <cstring>
#include <map>
#include <sys/mman.h>

namespace {
// The driver promises 256 bytes of alignment, and an allocation here gets no more than that.
constexpr size_t ARENA = size_t(1) << 40, PAGE = 4096, ALIGNMENT = 256;
const CUdeviceptr arena =
    CUdeviceptr(mmap(nullptr, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
size_t used = size_t(1) << 34;

struct Allocation {
    size_t bytes;
    int gpu;
};
auto& living = *new std::map<CUdeviceptr, Allocation, std::greater<>>;

size_t footprint(size_t bytes) { return (bytes + 2 * ALIGNMENT + PAGE - 1) / PAGE * PAGE; }

// A kernel also reaches its stack, its arguments and shared memory, which lie outside the arena.
void touch(CUdeviceptr address, size_t bytes, size_t alignment) {
    if (address - arena < ARENA) check_access(address, bytes, alignment);
    const size_t in_shared = address - CUdeviceptr(shared_scratch);
    if (in_shared >= MAX_SHARED_BYTES) return;
    if (in_shared + bytes > running_shared_bytes || address % alignment) fault("a bad access to dynamic shared memory");
}
}  // namespace

int running_gpu;
size_t running_shared_bytes;
alignas(16) unsigned char shared_scratch[MAX_SHARED_BYTES];

CUdeviceptr reserve(size_t bytes) {
    if (arena == CUdeviceptr(MAP_FAILED) || used + footprint(bytes) > ARENA) fault("no address space is left");
    used += footprint(bytes);
    return arena + used - footprint(bytes) + ALIGNMENT;
}

void begin_life(CUdeviceptr address, size_t bytes) {
    // NaN in every float type, so that an element which nothing wrote shows.
    memset(reinterpret_cast<void*>(address), 0xff, bytes);
    living[address] = {bytes, running_gpu};
}

void end_life(CUdeviceptr address) {
    madvise(reinterpret_cast<void*>(address - ALIGNMENT), footprint(living.at(address).bytes), MADV_DONTNEED);
    living.erase(address);
}

void check_access(CUdeviceptr address, size_t bytes, size_t alignment) {
    const auto found = living.lower_bound(address);
    if (found == living.end() || address + bytes > found->first + found->second.bytes) fault("an access outside any allocation");
    if (found->second.gpu != running_gpu) fault("an access to the memory of another GPU");
    if (address % alignment) fault("a misaligned access");
}

// Kernels are built with -fsanitize=kernel-address, which calls these. It takes an access to be of a fixed size only
// where the type's alignment is that size, just as a GPU does.
#define HOOKS(access) \
    void __asan_##access##1_noabort(CUdeviceptr address) { touch(address, 1, 1); } \
    void __asan_##access##2_noabort(CUdeviceptr address) { touch(address, 2, 2); } \
    void __asan_##access##4_noabort(CUdeviceptr address) { touch(address, 4, 4); } \
    void __asan_##access##8_noabort(CUdeviceptr address) { touch(address, 8, 8); } \
    void __asan_##access##16_noabort(CUdeviceptr address) { touch(address, 16, 16); } \
    void __asan_##access##N_noabort(CUdeviceptr address, size_t bytes) { touch(address, bytes, 1); }

extern "C" {
HOOKS(load)
HOOKS(store)
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
}
