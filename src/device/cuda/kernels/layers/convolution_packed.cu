// A convolution whose terms are packs, so that each is gathered by one copy, which runs beside the arithmetic.
constexpr int ROW = PITCH<TERMS * LANES>;

struct Scratch {
    // While one stage is used, the other is filled.
    struct Stage { T left[BLOCK_ROWS * ROW], right[COLS * ROW]; } stage[2];
    Place rows[BLOCK_ROWS], cols[COLS];
};

static_assert(sizeof(Scratch) <= SHARED_BYTES && WARPS == 4 && TERMS == 8);

TILED by_tiles(ARGS(ConvolutionArgs)) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(shared_scratch);
    const Tile tile = {args, scratch.rows, scratch.cols};
    tile.note_places();
    __syncthreads();

    // A thread copies one term of every 16th row, and one of every 16th column. Neighbours read neighbours in memory.
    const U32 dense_term = threadIdx.x % 8, own_col = threadIdx.x / 8;
    const U32 own_term = args.along_terms ? dense_term : own_col % 8, own_row = args.along_terms ? own_col : threadIdx.x / 64 * 8 + dense_term;
    Place rows[BLOCK_ROWS / 16], cols[COLS / 16];
    UNROLLED(i, BLOCK_ROWS / 16) rows[i] = scratch.rows[own_row + 16 * i];
    UNROLLED(i, COLS / 16) cols[i] = scratch.cols[own_col + 16 * i];
    const Index begin = args.first_term(), end = args.end_term();
    const auto copy = [](T* to, const T* all, Index at, bool exists) {
        start_cached_copy(to, reinterpret_cast<const Pack<T>*>(all) + (exists ? at : 0), exists);
    };
    const auto fill = [&](Scratch::Stage& stage, Index first) {
        const Place term = args.terms.at(first + own_term, end), of_dense = args.along_terms ? term : args.terms.at(first + dense_term, end);
        UNROLLED(i, BLOCK_ROWS / 16) {
            copy(stage.left + (own_row + 16 * i) * ROW + own_term * LANES, args.gathered, rows[i].gathered + term.gathered, args.is_inside(rows[i], term));
        }
        UNROLLED(i, COLS / 16) {
            copy(stage.right + (own_col + 16 * i) * ROW + dense_term * LANES, args.dense, cols[i].dense + of_dense.dense, (cols[i].y | (first + dense_term >= end)) == 0);
        }
    };

    Sums<COLS> sums;
    if (begin < end) fill(scratch.stage[0], begin);
    for (Index first = begin, turn = 0; first < end; first += TERMS, turn ^= 1) {
        await_copies();
        if (first + TERMS < end) fill(scratch.stage[turn ^ 1], first + TERMS);
        if (tile.has_rows) add_dot_products<TERMS * LANES>(sums, scratch.stage[turn].left + warp_row() * ROW, scratch.stage[turn].right);
    }
    tile.write(sums);
}

// From `[outer, count, inner]` to `[outer, packs, inner]` of packs along the middle axis, the last filled with zeros.
struct RepackArgs {
    const T* x;
    Pack<T>* out;
    Word len, count, packs, inner;
};

KERNEL repack(ARGS(RepackArgs)) {
    const Index inner = Index(args.inner), count = Index(args.count);
    EACH(i, args.len) {
        const Index row = i / inner, outer = row / Index(args.packs), first = (row - outer * Index(args.packs)) * LANES;
        const T* from = args.x + (outer * count + first) * inner + (i - row * inner);
        Pack<T> pack;
        EACH_LANE(j) pack.lane[j] = first + j < count ? from[j * inner] : T();
        args.out[i] = pack;
    }
}
