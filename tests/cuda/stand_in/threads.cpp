// Runs a grid: block after block, with a fiber for each thread, so that barriers and shuffles work.
#undef _FORTIFY_SOURCE  // It refuses a longjmp to another stack.
#include "stand_in.h"

#include <algorithm>
#include <csetjmp>
#include <ucontext.h>

Coordinates threadIdx, blockIdx, blockDim, gridDim;

namespace {
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf resume;
    bool started;
    State state;
    unsigned long long shown, received;
    unsigned source;
};

constexpr size_t STACK = 512 << 10;
Fiber fibers[1024], *current;
jmp_buf scheduler;
const Entry* kernel;
const void* kernel_args;
// Every other launch runs its blocks and threads backwards, so that a result which depends on their order shows.
bool backwards;

// `swapcontext` makes a system call, so it only starts a fiber.
void pause(State state) {
    current->state = state;
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        kernel->run(kernel_args);
        pause(DONE);
    }
}

__attribute__((noinline)) void resume(unsigned thread) {
    current = &fibers[thread];
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    if (_setjmp(scheduler)) return;
    if (current->started) _longjmp(current->resume, 1);
    current->started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK), 0, STACK};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

size_t in_turn(size_t i, size_t count) { return backwards ? count - 1 - i : i; }

size_t how_many(State state, unsigned first, unsigned count) {
    return std::count_if(fibers + first, fibers + first + count, [&](const Fiber& f) { return f.state == state; });
}

// Until each of its threads has ended or reached a barrier.
void run_warp(unsigned first, unsigned lanes) {
    for (;;) {
        for (unsigned i = 0; i < lanes; i++) resume(first + in_turn(i, lanes));
        const size_t shuffling = how_many(AT_SHUFFLE, first, lanes);
        if (shuffling == 0) return;
        if (shuffling != 32) fault("a shuffle that some lanes of its mask do not reach");
        for (unsigned i = first; i < first + 32; i++) fibers[i].received = fibers[first + fibers[i].source].shown;
    }
}

void run_block(unsigned threads) {
    const unsigned warps = (threads + 31) / 32;
    for (;;) {
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = 32 * in_turn(i, warps);
            run_warp(first, std::min(32u, threads - first));
        }
        const size_t waiting = how_many(AT_BARRIER, 0, threads);
        if (waiting == 0) return;
        if (waiting != threads) fault("a barrier that some threads of the block do not reach");
    }
}
}  // namespace

void fault(const std::string& what) {
    fprintf(stderr, "stand-in: %s (last in block %u, %u, thread %u)\n", what.c_str(), blockIdx.x, blockIdx.y, threadIdx.x);
    abort();
}

void __syncthreads() { pause(AT_BARRIER); }

unsigned long long stand_in_shuffle(unsigned mask, unsigned long long bits, unsigned source) {
    if (mask != 0xffffffff) fault("only shuffles of a whole warp are modelled");
    current->shown = bits;
    current->source = source;
    pause(AT_SHUFFLE);
    return current->received;
}

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif
unsigned short stand_in_narrow(float x) { return __builtin_bit_cast(unsigned short, Half(x)); }
float stand_in_widen(unsigned short bits) { return __builtin_bit_cast(Half, bits); }

void run_grid(const Entry& entry, const void* args, Coordinates grid, Coordinates block) {
    kernel = &entry, kernel_args = args, gridDim = grid, blockDim = block, backwards = !backwards;
    const size_t blocks = size_t(grid.x) * grid.y * grid.z;
    for (size_t i = 0; i < blocks; i++) {
        const size_t at = in_turn(i, blocks);
        blockIdx = {unsigned(at % grid.x), unsigned(at / grid.x % grid.y), unsigned(at / grid.x / grid.y)};
        run_block(block.x * block.y * block.z);
    }
}
