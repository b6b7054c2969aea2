// Combining many values: within a thread, and then across threads.

// A sum that keeps its rounding errors (Knuth's two-sum), so its error does not grow with its length.
template <class C> struct Sum {
    C sum = 0, lost = 0;

    INLINE static C combine(C a, C b) { return Add(a, b); }

    INLINE void add(C x) {
        if constexpr (FLOAT<C>) {
            // Taking the old error in with each term keeps it small, or it would round in its turn.
            const C term = x + lost, next = sum + term, of_term = next - sum;
            const C error = ((sum - (next - of_term)) + (term - of_term)) + (lost - (term - x));
            // After an overflow the error is NaN, and means nothing.
            lost = fabs(error) < highest<C>() ? error : 0;
            sum = next;
        } else sum = Add(sum, x);
    }

    INLINE C value() const { return Add(sum, lost); }
};

#define EXTREME(Name, start, Prim) \
    template <class C> struct Name { \
        C best = start<C>(); \
        INLINE static C combine(C a, C b) { return Prim(a, b); } \
        INLINE void add(C x) { best = Prim(best, x); } \
        INLINE C value() const { return best; } \
    };
EXTREME(Max, lowest, Maximum)
EXTREME(Min, highest, Minimum)

#define WHOLE_WARP 0xffffffff

template <class T> INLINE T exchange(T x, U32 bit) { return T(__shfl_xor_sync(WHOLE_WARP, x, bit)); }

// Combines `x` over the threads whose numbers differ only in the bits of `mask`, and gives each the result.
// Every thread of the block must call it.
template <class Reducer, class T> INLINE T across(T x, U32 mask) {
    __shared__ T shown[THREADS];
#pragma unroll 1
    for (; mask; mask &= mask - 1) {
        const U32 bit = mask & (0 - mask);
        T other;
        if (bit < 32) other = exchange(x, bit);
        else {
            shown[threadIdx.x] = x;
            __syncthreads();
            other = shown[threadIdx.x ^ bit];
            __syncthreads();
        }
        x = Reducer::combine(x, other);
    }
    return x;
}
