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

        Sum<C> powers;
        EACH_PACK(
            C sum = 0;
            EACH_LANE(j) if (j < live) sum += exp(x.lane[j] - top);
            powers.add(sum);
        )
        const C total = across<Sum<C>>(powers.value(), team - 1), norm = args.logarithm ? log(total) : 1 / total;

        EACH_PACK(
            EACH_LANE(j) x.lane[j] = args.logarithm ? (x.lane[j] - top) - norm : exp(x.lane[j] - top) * norm;
            store(args.out + start + i, 1, live, x);
        )
    }
}
