// Runs a grid: block after block, with a fiber for each thread, so that barriers and shuffles work.
#undef _FORTIFY_SOURCE  // It refuses a longjmp to another stack.
#include "stand_in.h"

#include <algorithm>
#include <csetjmp>
#include <cstring>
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
    // For an instruction of the whole warp. They take turns, since a lane may reach the next before another has read.
    unsigned operands[2][6], turn;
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

// Shows `count` operands to the warp and waits for its other lanes. Gives a function from a lane to its operands.
auto meet(const unsigned* operands, size_t count) {
    const unsigned turn = current->turn ^= 1;
    std::copy_n(operands, count, current->operands[turn]);
    stand_in_shuffle(0xffffffff, 0, 0);
    return [turn, warp = current - (current - fibers) % 32](unsigned lane) { return warp[lane].operands[turn]; };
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

unsigned short stand_in_narrow_bf16(float x) {
    const unsigned bits = __builtin_bit_cast(unsigned, x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The layouts are those of the PTX manual, "Matrix Fragments for mma.m16n8k16" and "ldmatrix".
void stand_in_ldmatrix(bool transposed, unsigned address, unsigned* results) {
    if (address % 16 || address + 16 > running_shared_bytes) fault("a bad row for ldmatrix");
    const auto shown = meet(&address, 1);
    const unsigned lane = (current - fibers) % 32;
    for (unsigned matrix = 0; matrix < 4; matrix++) {
        unsigned short pair[2];
        for (unsigned i = 0; i < 2; i++) {
            const unsigned row = lane / 4, col = lane % 4 * 2 + i;
            memcpy(&pair[i], shared_scratch + *shown(8 * matrix + (transposed ? col : row)) + 2 * (transposed ? row : col), 2);
        }
        memcpy(&results[matrix], pair, 4);
    }
}

void stand_in_mma(bool bf16, float* sums, const unsigned* factors) {
    const auto shown = meet(factors, 6);
    const unsigned lane = (current - fibers) % 32;
    const auto element = [&](unsigned line, unsigned term, unsigned operand) {
        const unsigned short bits = shown(4 * line + term % 8 / 2)[operand] >> 16 * (term % 2);
        return bf16 ? __builtin_bit_cast(float, unsigned(bits) << 16) : stand_in_widen(bits);
    };
    for (unsigned i = 0; i < 4; i++) {
        for (unsigned term = 0; term < 16; term++) {
            sums[i] += element(lane / 4, term, i / 2 + term / 8 * 2) * element(lane % 4 * 2 + i % 2, term, 4 + term / 8);
        }
    }
}

void run_grid(const Entry& entry, const void* args, Coordinates grid, Coordinates block, size_t shared_bytes) {
    kernel = &entry, kernel_args = args, gridDim = grid, blockDim = block, backwards = !backwards;
    running_shared_bytes = shared_bytes;
    const size_t blocks = size_t(grid.x) * grid.y * grid.z;
    for (size_t i = 0; i < blocks; i++) {
        const size_t at = in_turn(i, blocks);
        blockIdx = {unsigned(at % grid.x), unsigned(at / grid.x % grid.y), unsigned(at / grid.x / grid.y)};
        memset(shared_scratch, 0xff, shared_bytes);
        run_block(block.x * block.y * block.z);
    }
}
