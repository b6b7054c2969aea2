// A team of neighbouring threads takes each row. Its second and third readings of the row come from the cache.
struct SoftmaxArgs {
    const C* x;
    C* out;
    Word rows, len, team, logarithm;
};

// Runs the statements for this thread's packs of the row: `x`, from position `i`, with `live` lanes.
#define EACH_PACK(...) \
    _Pragma("unroll 1") for (Index i = threadIdx.x % team * LANES; i < len; i += team * LANES) { \
        const int live = len - i < LANES ? int(len - i) : LANES; \
        Pack<C> x = load(args.x + start + i, 1, live); \
        __VA_ARGS__ \
    }

KERNEL softmax(ARGS(SoftmaxArgs)) {
    const U32 team = U32(args.team), teams = blockDim.x / team;
    for (Index first = blockIdx.x * Index(teams); first < Index(args.rows); first += gridDim.x * Index(teams)) {
        const Index row = first + threadIdx.x / team, start = row * Index(args.len);
        // A team with no row still joins the others in `across`.
        const Index len = row < Index(args.rows) ? Index(args.len) : 0;

        Max<C> largest;
        EACH_PACK(EACH_LANE(j) largest.add(x.lane[j]);)
        const C top = across<Max<C>>(largest.value(), team - 1);

        // Each maximum has a power of 1, beside which the others could round away. So maxima are counted apart.
        Sum<C> below, maxima;
        EACH_PACK(
            C sum = 0, count = 0;
            EACH_LANE(j) if (j < live) {
                if (x.lane[j] == top) count += 1;
                else sum += exp(x.lane[j] - top);
            }
            below.add(sum);
            if (count > 0) maxima.add(count);
        )
        const C ties = across<Sum<C>>(maxima.value(), team - 1) - 1;
        C rest = across<Sum<C>>(below.value(), team - 1) + ties;
        // A single `inf` takes all the probability. With several, or with only `-inf`, there is no limit: NaN.
        if (ties > 0 || top < 0) rest += top - top;
        const C norm = args.logarithm ? log1p(rest) : 1 / (1 + rest);

        EACH_PACK(
            EACH_LANE(j) {
                const C gap = x.lane[j] == top ? 0 : x.lane[j] - top;
                x.lane[j] = args.logarithm ? gap - norm : exp(gap) * norm;
            }
            store(args.out + start + i, 1, live, x);
        )
    }
}
