// A few rows of `A` times weights of `T`, read once and as they are stored. A team takes the weights of one output.
struct SkinnyArgs {
    const A* x;
    const T* weights;
    // For 8-bit weights, one for each GROUP of them.
    const F32* scales;
    const Out* bias;
    Out* out;
    Word rows, terms, cols, x_row, weights_row, team;
};

KERNEL skinny(ARGS(SkinnyArgs)) {
    const U32 team = U32(args.team), member = threadIdx.x & (team - 1);
    const Index col = blockIdx.x * Index(blockDim.x / team) + threadIdx.x / team;
    // A team with no output still joins the others in `across`.
    const Index terms = col < Index(args.cols) ? Index(args.terms) : 0;
    F32 sums[MAX_ROWS] = {};
#pragma unroll 2
    for (Index term = member * LANES; term < terms; term += team * LANES) {
        const int live = terms - term < LANES ? int(terms - term) : LANES;
        const Pack<T> weights = load(args.weights + Offset(col) * Offset(args.weights_row) + term, 1, live);
        const F32 scale = SAME<T, I8> ? args.scales[col * ((terms + GROUP - 1) / GROUP) + term / GROUP] : 1;
#pragma unroll
        for (int row = 0; row < MAX_ROWS; row++) {
            if (row >= int(args.rows)) break;
            const Pack<A> x = load(args.x + row * Offset(args.x_row) + term, 1, live);
            F32 sum = 0;
            // The weights are scaled first, since a sum of unscaled terms can overflow where the result does not.
            EACH_LANE(j) if (j < live) sum = fma(cast<F32>(x.lane[j]), cast<F32>(weights.lane[j]) * scale, sum);
            sums[row] += sum;
        }
    }
#pragma unroll
    for (int row = 0; row < MAX_ROWS; row++) {
        if (row >= int(args.rows)) break;
        const F32 sum = across<Sum<F32>>(sums[row], team - 1);
        if (terms > 0 && member == 0) args.out[row * args.cols + col] = cast<Out>(args.bias ? sum + cast<F32>(args.bias[col]) : sum);
    }
}
