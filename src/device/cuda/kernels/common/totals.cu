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

// N sums of as many terms each. Runs of up to 9 terms, a 3 x 3 window, are summed plainly, and only the runs by `Sum`.
template <class C, int N> struct Tally {
    Sum<C> earlier[N];
    C run[N] = {};
    int terms = 0;

    // Call it before adding a term to each `run`.
    INLINE void next_term() {
        if (terms++ < 9) return;
        terms = 1;
#pragma unroll
        for (int n = 0; n < N; n++) earlier[n].add(run[n]), run[n] = 0;
    }

    INLINE C value(int n) const { return Add(earlier[n].sum, Add(earlier[n].lost, run[n])); }
};

// +0 is above -0, so that the order of a reduction does not show.
#define EXTREME(Name, start, Prim, of_zeros) \
    template <class C> struct Name { \
        C best = start<C>(); \
        INLINE static C combine(C a, C b) { return FLOAT<C> && a == 0 && b == 0 ? of_zeros : Prim(a, b); } \
        INLINE void add(C x) { best = combine(best, x); } \
        INLINE C value() const { return best; } \
    };
EXTREME(Max, lowest, Maximum, Add(a, b))
EXTREME(Min, highest, Minimum, Neg(Sub(Neg(a), b)))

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
