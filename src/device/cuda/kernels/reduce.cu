// A formula reduced to one output. The order of a sum follows from the launch alone, so it is the same every time.
struct ReduceArgs {
    Operands operands;
    Walk kept, reduced;
    // The lanes lie along a reduced axis or a kept one. Neighbouring threads do too, `near` of them.
    Word lanes_reduce, near;
    // If not null, each row of the grid leaves its results here, `out_len` apart, for a second launch to reduce.
    C* parts;
    Word out_len;
};

KERNEL reduce(ARGS(ReduceArgs)) {
    const bool lanes_reduce = args.lanes_reduce;
    const U32 near = U32(args.near), far = blockDim.x / near, low = threadIdx.x % near, high = threadIdx.x / near;
    const Index width = lanes_reduce ? far : near, depth = lanes_reduce ? near : far;
    const U32 team = lanes_reduce ? near - 1 : blockDim.x - near;

    for (Index first = blockIdx.x * width; first < Index(args.kept.count); first += gridDim.x * width) {
        const Index kept = first + (lanes_reduce ? high : low);
        Reducer<C> totals[LANES];
        Offset base[OPERANDS] = {};
        int kept_live = 0;
        if (kept < Index(args.kept.count)) {
            kept_live = locate(args.kept, kept, base);
#pragma unroll 1
            for (Index i = blockIdx.y * depth + (lanes_reduce ? low : high); i < Index(args.reduced.count); i += gridDim.y * depth) {
                Offset at[OPERANDS];
                EACH_OPERAND(k) at[k] = base[k];
                const int reduced_live = locate(args.reduced, i, at), live = lanes_reduce ? reduced_live : kept_live;
                Pack<C> values;
                evaluate(args.operands, at, live, &values);
                EACH_LANE(j) if (j < live) totals[j].add(values.lane[j]);
            }
        }

        Pack<C> results;
        EACH_LANE(j) results.lane[j] = totals[j].value();
        if (lanes_reduce) {
            EACH_LANE(j) if (j > 0) results.lane[0] = Reducer<C>::combine(results.lane[0], results.lane[j]);
        }
        // Lanes take turns in front: an index that varies would push them out of registers.
#pragma unroll 1
        for (int j = 0; j < (lanes_reduce ? 1 : LANES); j++) {
            const C result = across<Reducer<C>>(results.lane[0], team);
            EACH_LANE(next) if (next > 0) results.lane[next - 1] = results.lane[next];
            if (j >= kept_live || (threadIdx.x & team) != 0) continue;
            const Offset at = base[ARRAYS] + j * Offset(args.operands.array[ARRAYS].step);
            if (args.parts) args.parts[blockIdx.y * args.out_len + at] = result;
            else static_cast<Out*>(args.operands.array[ARRAYS].address)[at] = cast<Out>(result);
        }
    }
}
