// The first extreme, or first NaN, of each row. Each row of the grid looks at a share of it and gives one position.
struct PositionArgs {
    const C* x;
    // If not null, the `count` positions of each row to look at: what an earlier launch gave.
    const I64* among;
    I64* out;
    Word rows, len, count, team, largest;
};

constexpr Index NOWHERE = ~Index(0);

// Ordered so that the larger key wins, whichever extreme is sought.
struct Found {
    C key;
    Index at;

    INLINE static Found combine(Found a, Found b) {
        if (a.at == NOWHERE || b.at == NOWHERE) return a.at == NOWHERE ? b : a;
        const bool a_nan = a.key != a.key, b_nan = b.key != b.key;
        if (a.key == b.key || (a_nan && b_nan)) return a.at < b.at ? a : b;
        return a_nan || a.key > b.key ? a : b;
    }
};

INLINE Found exchange(Found x, U32 bit) { return {exchange(x.key, bit), exchange(x.at, bit)}; }

template <class T> INLINE T reversed(T x) {
    if constexpr (FLOAT<T>) return -x;
    else return T(~x);
}

KERNEL position(ARGS(PositionArgs)) {
    const U32 team = U32(args.team), teams = blockDim.x / team, member = threadIdx.x % team;
    for (Index first = blockIdx.x * Index(teams); first < Index(args.rows); first += gridDim.x * Index(teams)) {
        const Index row = first + threadIdx.x / team, count = row < Index(args.rows) ? Index(args.count) : 0;
        Found best = {0, NOWHERE};
        for (Index i = blockIdx.y * team + member; i < count; i += gridDim.y * team) {
            const Index at = args.among ? Index(args.among[row * count + i]) : i;
            const C x = args.x[row * Index(args.len) + at];
            best = Found::combine(best, {args.largest ? x : reversed(x), at});
        }
        best = across<Found>(best, team - 1);
        if (count > 0 && member == 0) args.out[row * gridDim.y + blockIdx.y] = best.at;
    }
}
