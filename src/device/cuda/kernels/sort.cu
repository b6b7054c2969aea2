// Steps of a bitonic sort, in the form whose every comparison puts the smaller key first, so any length will do.
struct SortArgs {
    U64* keys;
    // The first step is that of `distance`, within the merge into runs of `run`. `pairs` is a whole number of blocks.
    Word len, pairs, run, distance, steps;
};

// Several steps may share a launch only if none reaches beyond the keys of one block.
KERNEL sort(ARGS(SortArgs)) {
    EACH(pair, args.pairs) {
        Index run = Index(args.run), distance = Index(args.distance);
        for (int step = 0; step < int(args.steps); step++) {
            const Index low = 2 * pair - (pair & (distance - 1)), high = low ^ (2 * distance == run ? run - 1 : distance);
            if (high < Index(args.len)) {
                const U64 a = args.keys[low], b = args.keys[high];
                if (a > b) {
                    args.keys[low] = b;
                    args.keys[high] = a;
                }
            }
            __syncthreads();
            distance = distance > 1 ? distance / 2 : (run *= 2) / 2;
        }
    }
}
