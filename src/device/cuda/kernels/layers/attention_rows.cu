// Attention with a block for each query, or for each key. It serves decoding, where a tile would be nearly empty. It
// also never touches what is hidden, so tiles leave to it the rows that came out infinite or NaN.

INLINE F32 dot(const Matrix<T>& a, Index a_row, const Matrix<T>& b, Index b_row, Index width) {
    F32 sum = 0;
#pragma unroll 4
    for (Index col = 0; col < width; col += LANES) {
        const Pack<T> x = a.pack(a_row, col, width), y = b.pack(b_row, col, width);
        EACH_LANE(j) if (col + j < width) sum = fma(cast<F32>(x.lane[j]), cast<F32>(y.lane[j]), sum);
    }
    return sum;
}

// A weighted sum of rows. Neighbouring threads take the packs of one row.
struct Mixture {
    static constexpr U32 PACKS = (WIDTH == 96 ? 128 : WIDTH) / LANES;
    F32 sums[LANES] = {};

    // Each thread gives the weight of the row `first + threadIdx.x`. An infinity counts however small its weight is.
    INLINE void add(F32 weight, bool counts, const Matrix<T>& rows, Index first, Index end, Index width) {
        __shared__ F32 weights[THREADS];
        __shared__ bool counted[THREADS];
        weights[threadIdx.x] = weight, counted[threadIdx.x] = counts;
        __syncthreads();
        const Index col = threadIdx.x % PACKS * LANES, count = end - first < blockDim.x ? end - first : blockDim.x;
#pragma unroll 4
        for (Index i = threadIdx.x / PACKS; i < count && col < width; i += blockDim.x / PACKS) {
            const Pack<T> pack = rows.pack(first + i, col, width);
            EACH_LANE(j) {
                const F32 x = counted[i] ? cast<F32>(pack.lane[j]) : 0;
                sums[j] = fma(is_finite(x) ? weights[i] : 1, x, sums[j]);
            }
        }
        __syncthreads();
    }

    INLINE void fade(F32 factor) { EACH_LANE(j) sums[j] *= is_finite(sums[j]) ? factor : 1; }

    INLINE void write(T* to, Index width, F32 factor) {
        __shared__ F32 of_warps[THREADS / 32][PACKS * LANES];
        EACH_LANE(j) {
            const F32 sum = across<Sum<F32>>(sums[j], 32 - PACKS);
            if (threadIdx.x % 32 < PACKS) of_warps[threadIdx.x / 32][threadIdx.x % 32 * LANES + j] = sum;
        }
        __syncthreads();
        if (threadIdx.x < width) {
            F32 sum = 0;
            for (U32 warp = 0; warp < blockDim.x / 32; warp++) sum += of_warps[warp][threadIdx.x];
            to[threadIdx.x] = cast<T>(sum * factor);
        }
        __syncthreads();
    }
};

INLINE F32 score(const Head& head, Index query, Index key, F32 addend) {
    return fma(dot(head.queries, query, head.keys, key, Index(head.args.width)), head.args.scale.value, addend);
}

// It is 1 at an infinite `top` too, which then takes all the weight.
INLINE F32 power_below(F32 score, F32 top) { return score >= top ? 1 : exp_of_gap(score - top); }

// The mixture is kept normalized, so that it overflows only if the result does.
INLINE void attend_from(const Head& head, Index query) {
    const AttentionArgs& args = head.args;
    const Index end = head.seen_by(query), at = head.numbered(query), width = Index(args.value_width);
    F32 top = lowest<F32>(), total = 0, factor = 0;
    Mixture mixture;
    for (Index first = 0; first < end; first += blockDim.x) {
        const Index key = first + threadIdx.x;
        F32 addend;
        const bool sees = head.sees(query, key, addend);
        const F32 own = sees ? score(head, query, key, addend) : lowest<F32>(), old_top = top;
        top = Maximum(top, across<Max<F32>>(own, blockDim.x - 1));
        const F32 power = sees ? power_below(own, top) : 0, earlier = total * power_below(old_top, top);
        total = earlier + across<Sum<F32>>(power, blockDim.x - 1);
        factor = total == 0 ? 0 : 1 / total;
        mixture.fade(earlier * factor);
        mixture.add(power * factor * head.dropout(query, key), sees, head.values, first, end, width);
    }
    // With several scores of `inf`, or with only `-inf`, there is no limit: NaN.
    const F32 flaw = total != 0 && (top < 0 || total != 1) ? top - top : 0;
    mixture.write(args.mixed + at * width, width, 1 + flaw);
    if (threadIdx.x == 0) args.softmax[2 * at] = total == 0 ? 0 : top, args.softmax[2 * at + 1] = factor + flaw;
}

// The gradient of the query `own`, or those of the key `own` and its value.
INLINE void gradients_of(const Head& head, Index own) {
    const AttentionArgs& args = head.args;
    const Index width = Index(args.width), value_width = Index(args.value_width), cols = Index(args.cols);
    const bool of_keys = PASS == OF_KEYS;
    const Index end = of_keys ? Index(args.rows) : head.seen_by(own);
    Mixture of_own, of_value;
    for (Index first = of_keys ? head.first_to_see(own) : 0; first < end; first += blockDim.x) {
        const Index query = of_keys ? first + threadIdx.x : own, key = of_keys ? own : first + threadIdx.x;
        F32 addend, weight = 0, of_score = 0;
        const bool sees = head.sees(query, key, addend);
        if (sees) {
            const Query known = args.known[head.numbered(query)];
            const F32 kept = head.dropout(query, key);
            weight = power_below(score(head, query, key, addend), known.top) * known.factor;
            of_score = weight * (dot(head.gradient, query, head.values, key, value_width) * kept - known.mean);
            weight *= kept;
            if (EXTRAS && !of_keys && args.of_scores) args.of_scores[head.numbered(query) * cols + key] = of_score;
        }
        of_own.add(of_score, sees, of_keys ? head.queries : head.keys, first, end, width);
        if (of_keys) of_value.add(weight, sees, head.gradient, first, end, value_width);
    }
    const Index at = of_keys ? head.batch * cols + own : head.numbered(own);
    of_own.write((of_keys ? args.of_keys : args.of_queries) + at * width, width, args.scale.value);
    if (of_keys) of_value.write(args.of_values + at * value_width, value_width, 1);
}

INLINE Index own_rows(const AttentionArgs& args) { return Index(PASS == OF_KEYS ? args.cols : args.rows); }

INLINE void one_row(const Head& head, Index own) {
    if (PASS == FORWARD) attend_from(head, own);
    else gradients_of(head, own);
}

KERNEL by_rows(ARGS(AttentionArgs)) {
    const Head head = {args, blockIdx.x / own_rows(args)};
    const Index own = blockIdx.x % own_rows(args);
    if (PASS == OF_QUERIES) {
        if (threadIdx.x == 0) head.learn(own);
        __syncthreads();
    }
    one_row(head, own);
}
