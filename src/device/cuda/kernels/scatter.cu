// Each element of the table has one writer, whose `Reducer` takes its terms in order.
// Atomics would give a different sum each time.
struct ScatterArgs {
    Picks picks;
    const C* x;
    C* out;
    // One per entry of the index: its target, times `count`, plus its place along the axis.
    U64* keys;
};

// A thread walks the whole of one column. One of floats is short, so each target can look for all of its terms, and
// sum them as `scatter_runs` does.
KERNEL scatter_columns(ARGS(ScatterArgs)) {
    const Index count = Index(args.picks.count), inner = Index(args.picks.inner);
    EACH(column, args.picks.outer * args.picks.inner) {
        const Index first = column / inner * count * inner + column % inner;
        for (Index pick = 0; pick < count; pick++) {
            const Index to = args.picks.in_table(first + pick * inner);
            Index other = FLOAT<C> ? 0 : pick;
            while (args.picks.in_table(first + other * inner) != to) other++;
            if (other < pick) continue;
            Reducer<C> total = {args.out[to]};
            for (; other < (FLOAT<C> ? count : pick + 1); other++) {
                if (args.picks.in_table(first + other * inner) == to) total.add(args.x[first + other * inner]);
            }
            args.out[to] = total.value();
        }
    }
}

KERNEL scatter_keys(ARGS(ScatterArgs)) {
    const Picks& picks = args.picks;
    EACH(i, picks.shared ? picks.count : picks.outer * picks.count * picks.inner) {
        if (picks.shared) args.keys[i] = picks.picked(i) * U64(picks.count) + i;
        else args.keys[i] = picks.in_table(i) * U64(picks.count) + i / Index(picks.inner) % Index(picks.count);
    }
}

// Once the keys are sorted, the terms of a target are a run of them. The thread at its start adds them all.
KERNEL scatter_runs(ARGS(ScatterArgs)) {
    const Picks& picks = args.picks;
    const Index count = Index(picks.count), inner = Index(picks.inner), len = Index(picks.len);
    const Index all = Index(picks.outer) * count * inner, keys = picks.shared ? count : all;
    EACH(i, all) {
        Index key = picks.shared ? i / inner % count : i;
        const U64 target = args.keys[key] / count, least = target * count;
        if (key > 0 && args.keys[key - 1] >= least) continue;
        const Index to = picks.shared ? (i / inner / count * len + Index(target)) * inner + i % inner : Index(target);
        const Index column = to / inner / len * count * inner + to % inner;
        Reducer<C> total = {args.out[to]};
        for (; key < keys && args.keys[key] - least < count; key++) {
            total.add(args.x[column + Index(args.keys[key] - least) * inner]);
        }
        args.out[to] = total.value();
    }
}
