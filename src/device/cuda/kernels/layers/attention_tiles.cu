// Attention by tiles, with a running softmax. A block keeps BLOCK_ROWS queries, or keys, in shared memory, and the
// others stream past, STREAMED at a time. Every result has one writer, so the backward pass is two launches.
constexpr int ROW = PITCH<WIDTH>, BLOCK = 32 * WARPS;

struct Scratch {
    T own[PASS == FORWARD ? 1 : 2][BLOCK_ROWS * ROW];
    // While one stage is used, the other is filled.
    struct Stage {
        T first[STREAMED * ROW], second[STREAMED * ROW];
        Query known[STREAMED];
    } stage[2];
};

static_assert(sizeof(Scratch) == SHARED_BYTES);

// Starts to fill a tile with ROWS rows from `first`. It has zeros where the matrix ends.
template <int ROWS> INLINE void fetch(T* tile, const Matrix<T>& from, Index first, Word rows, Word width) {
    constexpr int PACKS = WIDTH / LANES;
    if (from.stack.packed && width == WIDTH && first + ROWS <= Index(rows)) {
        UNROLLED(round, (ROWS * PACKS + BLOCK - 1) / BLOCK) {
            const U32 i = round * BLOCK + threadIdx.x, row = i / PACKS, col = i % PACKS * LANES;
            if (ROWS * PACKS % BLOCK == 0 || row < ROWS) start_copy(tile + row * ROW + col, from.at(first + row, 0) + col);
        }
        return;
    }
#pragma unroll 1
    for (U32 i = threadIdx.x; i < ROWS * PACKS; i += BLOCK) {
        const U32 row = i / PACKS, col = i % PACKS * LANES, live = first + row < Index(rows) ? U32(width) : 0;
        T* to = tile + row * ROW + col;
        if (from.stack.packed && col + LANES <= live) start_copy(to, from.at(first + row, col));
        else EACH_LANE(j) to[j] = col + j < live ? *from.at(first + row, col + j) : T();
    }
}

// A block's rows: queries, or in the pass OF_KEYS keys.
struct Tile {
    const Head& head;
    const Index first;
    Scratch& scratch;

    INLINE Index row(int r) const { return first + warp_row() + row_of(r); }
    INLINE const T* own(int which) const { return scratch.own[which] + warp_row() * ROW; }

    // Calls `use(stage, start, whole)` for the streamed rows from each `start` that the warp has to do with. In a
    // `whole` tile nothing is hidden, biased or dropped.
    template <class Use> INLINE void stream(Use use) const {
        const AttentionArgs& args = head.args;
        const bool of_keys = PASS == OF_KEYS;
        const Index begin = of_keys ? head.first_to_see(first) : 0, least = first + warp_row(), most = least + WARP_ROWS - 1;
        const Index end = of_keys ? Index(args.rows) : head.seen_by(first + BLOCK_ROWS - 1);
        const Index shown_from = of_keys ? head.first_to_see(least) : 0, shown_to = of_keys ? end : head.seen_by(most);
        Index whole_from = of_keys ? head.first_to_see(most) : 0, whole_to = of_keys ? end : head.seen_by(least);
        const auto fill = [&](Scratch::Stage& stage, Index start) {
            fetch<STREAMED>(stage.first, of_keys ? head.queries : head.keys, start, end, args.width);
            fetch<STREAMED>(stage.second, of_keys ? head.gradient : head.values, start, end, args.value_width);
            if (!of_keys || threadIdx.x >= STREAMED) return;
            if (start + threadIdx.x < end) start_copy(&stage.known[threadIdx.x], &args.known[head.numbered(start + threadIdx.x)]);
            else stage.known[threadIdx.x] = {};
        };
        fill(scratch.stage[0], begin);
        await_copies();
        for (Index start = begin, turn = 0; start < end; start += STREAMED, turn ^= 1) {
            if (start + STREAMED < end) fill(scratch.stage[turn ^ 1], start + STREAMED);
            if (least < own_rows(args) && start < shown_to && start + STREAMED > shown_from) {
                use(scratch.stage[turn], start, !EXTRAS && start >= whole_from && start + STREAMED <= whole_to);
            }
            await_copies();
        }
    }

    // The scores, with `-inf` for what is hidden. One that is `-inf` by itself becomes NaN, for `one_row` to judge.
    INLINE Sums<STREAMED> scores(const Scratch::Stage& stage, Index start, bool whole) const {
        const F32 scale = head.args.scale.value;
        Sums<STREAMED> all;
        add_dot_products<WIDTH>(all, own(0), stage.first);
        if (whole) {
            UNROLLED(r, THREAD_ROWS) UNROLLED(c, STREAMED / 4) all.at[r][c] *= scale;
            return all;
        }
        UNROLLED(r, THREAD_ROWS) UNROLLED(c, STREAMED / 4) {
            F32 addend;
            const bool sees = head.sees(query(r, start, c), key(r, start, c), addend);
            const F32 score = fma(all.at[r][c], scale, addend);
            all.at[r][c] = sees ? fma(score, 0.0f, score) : lowest<F32>();
        }
        return all;
    }

    INLINE Index query(int r, Index start, int c) const { return PASS == OF_KEYS ? start + col_of(c) : row(r); }
    INLINE Index key(int r, Index start, int c) const { return PASS == OF_KEYS ? row(r) : start + col_of(c); }

    // Writes row `r` of `sums` times `factor` to the dense `all`, and gives whether that was finite.
    INLINE bool write(T* all, Word width, const Sums<WIDTH>& sums, int r, F32 factor) const {
        struct alignas(2 * sizeof(T)) Pair { T low, high; };
        if (row(r) >= own_rows(head.args)) return true;
        T* to = all + (head.batch * own_rows(head.args) + row(r)) * Index(width);
        F32 flaw = 0;
        UNROLLED(pair, WIDTH / 8) {
            const F32 low = sums.at[r][2 * pair] * factor, high = sums.at[r][2 * pair + 1] * factor;
            const int col = mixed_col_of(2 * pair);
            flaw = fma(low, 0.0f, fma(high, 0.0f, flaw));
            if (col >= int(width)) continue;
            if (width % 2 == 0) *reinterpret_cast<Pair*>(to + col) = {cast<T>(low), cast<T>(high)};
            else {
                to[col] = cast<T>(low);
                if (col + 1 < int(width)) to[col + 1] = cast<T>(high);
            }
        }
        return flaw == 0;
    }
};

// Both passes give a bit for each of the warp's rows that this thread doubts.
INLINE U32 forward(const Tile& tile) {
    const AttentionArgs& args = tile.head.args;
    fetch<BLOCK_ROWS>(tile.scratch.own[0], tile.head.queries, tile.first, args.rows, args.width);
    F32 top[THREAD_ROWS], total[THREAD_ROWS];
    UNROLLED(r, THREAD_ROWS) top[r] = lowest<F32>(), total[r] = 0;
    Sums<WIDTH> mixed;
    bool sees_keys = false;
    tile.stream([&](const Scratch::Stage& stage, Index start, bool whole) {
        Sums<STREAMED> weights = tile.scores(stage, start, whole);
        sees_keys |= whole;
        UNROLLED(r, THREAD_ROWS) {
            const F32 old_top = top[r];
            UNROLLED(c, STREAMED / 4) top[r] = fmax(top[r], weights.at[r][c]);
            UNROLLED(bit, 2) top[r] = fmax(top[r], exchange(top[r], 1 << bit));
            const F32 shift = top[r] == lowest<F32>() ? 0 : top[r], fade = exp_of_gap(old_top - shift);
            total[r] *= fade;
            UNROLLED(c, WIDTH / 4) mixed.at[r][c] *= fade;
            UNROLLED(c, STREAMED / 4) {
                const F32 power = exp_of_gap(weights.at[r][c] - shift);
                total[r] += power;
                weights.at[r][c] = power * tile.head.dropout(tile.row(r), start + col_of(c));
            }
        }
        add_mixture(mixed, weights, stage.second);
    });
    U32 doubts = 0;
    UNROLLED(r, THREAD_ROWS) {
        UNROLLED(bit, 2) total[r] += exchange(total[r], 1 << bit);
        const F32 factor = total[r] == 0 ? 0 : 1 / total[r];
        if (tile.row(r) >= Index(args.rows)) continue;
        if (!tile.write(args.mixed, args.value_width, mixed, r, factor) || (total[r] == 0 && sees_keys)) doubts |= 1u << row_of(r);
        F32* softmax = args.softmax + 2 * tile.head.numbered(tile.row(r));
        if (lane() % 4 == 0) softmax[0] = total[r] == 0 ? 0 : top[r], softmax[1] = factor;
    }
    return doubts;
}

INLINE U32 backward(const Tile& tile) {
    const Head& head = tile.head;
    const AttentionArgs& args = head.args;
    constexpr bool of_keys = PASS == OF_KEYS;
    constexpr int SECOND = PASS == FORWARD ? 0 : 1;
    fetch<BLOCK_ROWS>(tile.scratch.own[0], of_keys ? head.keys : head.queries, tile.first, own_rows(args), args.width);
    fetch<BLOCK_ROWS>(tile.scratch.own[SECOND], of_keys ? head.values : head.gradient, tile.first, own_rows(args), args.value_width);
    Query own[THREAD_ROWS] = {};
    if (!of_keys) {
        if (threadIdx.x < BLOCK_ROWS && tile.first + threadIdx.x < Index(args.rows)) head.learn(tile.first + threadIdx.x);
        __syncthreads();
        UNROLLED(r, THREAD_ROWS) if (tile.row(r) < Index(args.rows)) own[r] = args.known[head.numbered(tile.row(r))];
    }
    Sums<WIDTH> of_own, of_values;
    tile.stream([&](const Scratch::Stage& stage, Index start, bool whole) {
        Sums<STREAMED> weights = tile.scores(stage, start, whole), of_scores;
        add_dot_products<WIDTH>(of_scores, tile.own(SECOND), stage.second);
        UNROLLED(c, STREAMED / 4) UNROLLED(r, THREAD_ROWS) {
            const Query known = of_keys ? stage.known[col_of(c)] : own[r];
            const Index query = tile.query(r, start, c), key = tile.key(r, start, c);
            const F32 score = weights.at[r][c], kept = head.dropout(query, key);
            // A score is above the top only by rounding. NaN must stay NaN.
            const F32 weight = exp_of_gap((score > known.top ? known.top : score) - known.top) * known.factor;
            weights.at[r][c] = weight * kept;
            of_scores.at[r][c] = weight * (of_scores.at[r][c] * kept - known.mean);
            if (EXTRAS && !of_keys && args.of_scores && score != lowest<F32>()) {
                args.of_scores[head.numbered(query) * Index(args.cols) + key] = of_scores.at[r][c];
            }
        }
        add_mixture(of_own, of_scores, stage.first);
        if (of_keys) add_mixture(of_values, weights, stage.second);
    });
    U32 doubts = 0;
    UNROLLED(r, THREAD_ROWS) {
        bool is_sound = tile.write(of_keys ? args.of_keys : args.of_queries, args.width, of_own, r, args.scale.value);
        if (of_keys) is_sound &= tile.write(args.of_values, args.value_width, of_values, r, 1);
        if (!is_sound) doubts |= 1u << row_of(r);
    }
    return doubts;
}

// Not inlined, so that it takes no registers from the tiles.
__device__ __noinline__ void redo(const AttentionArgs& args, Index batch, Index own) { one_row({args, batch}, own); }

TILED by_tiles(ARGS(AttentionArgs)) {
    const Index tiles = (own_rows(args) + BLOCK_ROWS - 1) / BLOCK_ROWS, batch = blockIdx.x / tiles, turn = blockIdx.x % tiles;
    // Under a causal rule late queries and early keys have the most to do, so they start first.
    const Index first = (PASS == OF_KEYS ? turn : tiles - 1 - turn) * BLOCK_ROWS;
    const Head head = {args, batch};
    const Tile tile = {head, first, *reinterpret_cast<Scratch*>(shared_scratch)};
    U32 doubts = PASS == FORWARD ? forward(tile) : backward(tile);

    __shared__ U32 doubts_of[WARPS];
    UNROLLED(bit, 5) doubts |= exchange(doubts, 1 << bit);
    if (lane() == 0) doubts_of[threadIdx.x / 32] = doubts;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < WARPS; warp++) {
        for (U32 rest = doubts_of[warp], row = 0; rest; rest >>= 1, row++) {
            if (rest & 1) redo(args, batch, first + warp * WARP_ROWS + row);
        }
    }
}
