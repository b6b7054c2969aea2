// Steps of a bitonic sort, in the form whose every comparison puts the earlier element first, so any length will do.
struct Network {
    // `rows` of `len`, each with `per_row` pairs, a power of two. `pairs` covers them all, in a whole number of blocks.
    Word rows, len, per_row, pairs;
    // The first step is that of `distance`, within the merge into runs of `run`. Several steps may share a launch only
    // if none reaches beyond the pairs of one block.
    Word run, distance, steps;
};

// `is_after(row, a, b)` says whether `a` belongs after `b`.
template <class T, class Order> INLINE void run_steps(const Network& network, T* all, Order is_after) {
    EACH(i, network.pairs) {
        const Index row = i / Index(network.per_row), pair = i % Index(network.per_row), len = Index(network.len);
        Index run = Index(network.run), distance = Index(network.distance);
        for (int step = 0; step < int(network.steps); step++) {
            const Index low = 2 * pair - (pair & (distance - 1)), high = low ^ (2 * distance == run ? run - 1 : distance);
            if (row < Index(network.rows) && high < len) {
                T* own = all + row * len;
                const T a = own[low], b = own[high];
                if (is_after(row, a, b)) {
                    own[low] = b;
                    own[high] = a;
                }
            }
            __syncthreads();
            distance = distance > 1 ? distance / 2 : (run *= 2) / 2;
        }
    }
}
