// Steps of a bitonic sort, in the form whose every comparison puts the earlier element first, so any length will do.
struct Network {
    // `rows` of `len` keys. Positions are counted as if each row had `1 << bits`.
    Word rows, len, bits;
    // The first step is that of `distance`, within the merge into runs of `run`. Several steps may share a launch only
    // if none reaches beyond a CHUNK of positions.
    Word run, distance, steps;

    INLINE Index positions() const { return Index(rows) << bits; }
    INLINE Index row(Index at) const { return at >> bits; }
    INLINE Index col(Index at) const { return at & ((Index(1) << bits) - 1); }
    INLINE Index stored(Index at) const { return row(at) * Index(len) + col(at); }
};

// The two positions that a step compares.
struct Pair {
    Index low, high;

    INLINE Pair(Index pair, Index run, Index distance)
        : low(2 * pair - (pair & (distance - 1))), high(low ^ (2 * distance == run ? run - 1 : distance)) {}
};

// No key has all bits set, so that stands for the positions past the end of a row.
constexpr U64 NO_KEY = ~0ull;

// `is_after(row, a, b)` says whether `a` belongs after `b`.
template <class Order> INLINE void run_steps(const Network& network, U64* keys, Order is_after) {
    const auto order = [&](Index row, U64& low, U64& high) {
        const U64 a = low, b = high;
        if (is_after(row, a, b)) low = b, high = a;
    };
    if (network.distance >= CHUNK) {
        EACH(i, network.positions() / 2) {
            const Pair pair(i, Index(network.run), Index(network.distance));
            if (network.col(pair.high) < Index(network.len)) {
                order(network.row(pair.low), keys[network.stored(pair.low)], keys[network.stored(pair.high)]);
            }
        }
        return;
    }
    __shared__ U64 chunk[CHUNK];
    for (Index first = blockIdx.x * Index(CHUNK); first < network.positions(); first += gridDim.x * Index(CHUNK)) {
        const U32 count = network.positions() - first < CHUNK ? U32(network.positions() - first) : CHUNK;
        const auto exists = [&](U32 i) { return network.col(first + i) < Index(network.len); };
        for (U32 i = threadIdx.x; i < count; i += blockDim.x) chunk[i] = exists(i) ? keys[network.stored(first + i)] : NO_KEY;
        Index run = Index(network.run), distance = Index(network.distance);
        for (int step = 0; step < int(network.steps); step++) {
            __syncthreads();
#pragma unroll 4
            for (U32 i = threadIdx.x; i < count / 2; i += blockDim.x) {
                const Pair pair(i, run, distance);
                order(network.row(first + pair.low), chunk[pair.low], chunk[pair.high]);
            }
            distance = distance > 1 ? distance / 2 : (run *= 2) / 2;
        }
        __syncthreads();
        for (U32 i = threadIdx.x; i < count; i += blockDim.x) {
            if (exists(i)) keys[network.stored(first + i)] = chunk[i];
        }
    }
}
