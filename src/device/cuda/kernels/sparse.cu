// Compressed sparse rows times a dense matrix. A team takes a strip of `width` columns of one row of the result,
// and goes through that row's entries `depth` at a time.
struct SparseArgs {
    const I64 *starts, *columns;
    const C *values, *x;
    C* out;
    Word tasks, n, width, depth;
};

KERNEL sparse(ARGS(SparseArgs)) {
    const U32 width = U32(args.width), depth = U32(args.depth), team = width * depth, teams = blockDim.x / team;
    const Index n = Index(args.n), strips = (n + width - 1) / width, level = threadIdx.x % team / width;
    for (Index first = blockIdx.x * Index(teams); first < Index(args.tasks); first += gridDim.x * Index(teams)) {
        const Index task = first + threadIdx.x / team, row = task / strips, col = task % strips * width + threadIdx.x % width;
        const bool live = task < Index(args.tasks) && col < n;
        Sum<C> total;
        if (live) {
            for (Index entry = Index(args.starts[row]) + level, end = Index(args.starts[row + 1]); entry < end; entry += depth) {
                total.add(Mul(args.values[entry], args.x[Index(args.columns[entry]) * n + col]));
            }
        }
        const C sum = across<Sum<C>>(total.value(), team - width);
        if (live && level == 0) args.out[row * n + col] = sum;
    }
}
