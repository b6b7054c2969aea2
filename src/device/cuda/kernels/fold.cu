// A formula reduced to one output. The order of a sum follows from the launch alone, so it is the same every time.
struct FoldArgs {
    Operands operands;
    Walk kept, folded;
    // The lanes lie along a folded axis or a kept one. Neighbouring threads do too, `near` of them.
    Word lanes_fold, near;
    // If not null, each row of the grid leaves its results here, `out_len` apart, for a second launch to fold.
    C* parts;
    Word out_len;
};

KERNEL fold(ARGS(FoldArgs)) {
    const bool lanes_fold = args.lanes_fold;
    const U32 near = U32(args.near), far = blockDim.x / near, low = threadIdx.x % near, high = threadIdx.x / near;
    const Index width = lanes_fold ? far : near, depth = lanes_fold ? near : far;
    const U32 team = lanes_fold ? near - 1 : blockDim.x - near;

    for (Index first = blockIdx.x * width; first < Index(args.kept.count); first += gridDim.x * width) {
        const Index kept = first + (lanes_fold ? high : low);
        Fold<C> totals[LANES];
        Offset base[OPERANDS] = {};
        int kept_live = 0;
        if (kept < Index(args.kept.count)) {
            kept_live = locate(args.kept, kept, base);
#pragma unroll 1
            for (Index i = blockIdx.y * depth + (lanes_fold ? low : high); i < Index(args.folded.count); i += gridDim.y * depth) {
                Offset at[OPERANDS];
                EACH_OPERAND(k) at[k] = base[k];
                const int folded_live = locate(args.folded, i, at), live = lanes_fold ? folded_live : kept_live;
                Pack<C> values;
                evaluate(args.operands, at, live, &values);
                EACH_LANE(j) if (j < live) totals[j].add(values.lane[j]);
            }
        }

        Pack<C> results;
        EACH_LANE(j) results.lane[j] = totals[j].value();
        if (lanes_fold) {
            EACH_LANE(j) if (j > 0) results.lane[0] = Fold<C>::combine(results.lane[0], results.lane[j]);
        }
        // Lanes take turns in front: an index that varies would push them out of registers.
#pragma unroll 1
        for (int j = 0; j < (lanes_fold ? 1 : LANES); j++) {
            const C result = across<Fold<C>>(results.lane[0], team);
            EACH_LANE(next) if (next > 0) results.lane[next - 1] = results.lane[next];
            if (j >= kept_live || (threadIdx.x & team) != 0) continue;
            const Offset at = base[ARRAYS] + j * Offset(args.operands.array[ARRAYS].step);
            if (args.parts) args.parts[blockIdx.y * args.out_len + at] = result;
            else static_cast<Out*>(args.operands.array[ARRAYS].address)[at] = cast<Out>(result);
        }
    }
}
