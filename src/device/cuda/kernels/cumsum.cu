// Running sums along the middle axis of `[outer, len, inner]`, which is cut into `parts` of `span` elements.
// A warp takes each part if it is contiguous; otherwise one thread does, beside those of the next columns.
struct CumsumArgs {
    const C* x;
    C* out;
    // If not null, the running sums of the parts' totals, `[outer, parts, inner]`.
    const C* before;
    // With `totals_only`, `out` gets just the total of each part.
    Word totals_only, tasks, len, inner, parts, span, team;
};

KERNEL cumsum(ARGS(CumsumArgs)) {
    const U32 team = U32(args.team), teams = blockDim.x / team, member = threadIdx.x % team;
    const Index len = Index(args.len), inner = Index(args.inner), parts = Index(args.parts), span = Index(args.span);
    for (Index task = blockIdx.x * Index(teams) + threadIdx.x / team; task < Index(args.tasks); task += gridDim.x * Index(teams)) {
        const Index part = task / inner % parts, column = task / inner / parts * len * inner + task % inner;
        const Index end = len - part * span < span ? len : (part + 1) * span;
        Sum<C> total;
        if (args.before && part > 0) total.add(args.before[task - inner]);
        for (Index first = part * span; first < end; first += team) {
            const Index i = first + member;
            C run = i < end ? args.x[column + i * inner] : 0;
            for (U32 back = 1; back < team; back *= 2) {
                const C earlier = C(__shfl_up_sync(WHOLE_WARP, run, back));
                if (member >= back) run = Add(earlier, run);
            }
            Sum<C> own = total;
            own.add(run);
            if (i < end && !args.totals_only) args.out[column + i * inner] = own.value();
            if (team == 1) total = own;
            else total.add(C(__shfl_sync(WHOLE_WARP, run, 31)));
        }
        if (args.totals_only && member == 0) args.out[task] = total.value();
    }
}
