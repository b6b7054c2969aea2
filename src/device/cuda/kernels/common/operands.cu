// Where the operands of a formula lie: its arrays, and then its outputs. `plan.rs` fills these in.
constexpr int OPERANDS = ARRAYS + OUTPUTS;

struct Operands {
    // `step` leads from one lane to the next.
    struct { void* address; Word step; } array[OPERANDS];
    // One more than is used, since no array may be empty.
    struct alignas(8) { C value; } number[NUMBERS + 1];
};

// Positions along some axes, fastest first. Along the lanes' axis a position is a pack, the last of `last_live` lanes.
struct Walk {
    Word count, last_live, rank;
    struct { Word size, stride[OPERANDS]; } axis[MAX_RANK];
};

#define EACH_OPERAND(k) _Pragma("unroll") for (int k = 0; k < OPERANDS; k++)

// Moves `at` to position `i`, and gives the number of live lanes there. A single axis needs no division.
INLINE int locate(const Walk& walk, Index i, Offset* at) {
    int live = LANES;
#pragma unroll 1
    for (int a = 0; a < int(walk.rank); a++) {
        const Index size = Index(walk.axis[a].size);
        Index here = i;
        if (a + 1 < int(walk.rank)) {
            i /= size;
            here -= i * size;
        }
        if (a == 0 && here + 1 == size) live = int(walk.last_live);
        EACH_OPERAND(k) at[k] += Offset(here) * Offset(walk.axis[a].stride[k]);
    }
    return live;
}

template <class T> INLINE Pack<T> read(const Operands& all, int k, const Offset* at, int live) {
    return load(static_cast<const T*>(all.array[k].address) + at[k], Offset(all.array[k].step), live);
}

template <class T> INLINE void write(const Operands& all, int k, const Offset* at, int live, const Pack<C>& values) {
    Pack<T> pack;
    EACH_LANE(j) pack.lane[j] = cast<T>(values.lane[j]);
    store(static_cast<T*>(all.array[k].address) + at[k], Offset(all.array[k].step), live, pack);
}
