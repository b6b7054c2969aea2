// The kernels that read the factors of a convolution as they are stored.
struct Scratch {
    T left[BLOCK_ROWS * PITCH<TERMS>], right[COLS * PITCH<TERMS>];
    Place rows[BLOCK_ROWS], cols[COLS], terms[TERMS];
};

static_assert(sizeof(Scratch) <= SHARED_BYTES && BLOCK_ROWS == 32 * WARPS && TERMS == 32);

TILED by_tiles(ARGS(ConvolutionArgs)) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(shared_scratch);
    const Tile tile = {args, scratch.rows, scratch.cols};
    const Index end = args.end_term();
    tile.note_places();
    const Place own_row = scratch.rows[threadIdx.x];
    if (threadIdx.x < TERMS) scratch.terms[threadIdx.x] = args.terms.at(args.first_term() + threadIdx.x, end);

    Sums<COLS> sums;
    for (Index first = args.first_term(); first < end; first += TERMS) {
        __syncthreads();
        // Neighbouring threads read neighbours in memory. All loads come before the stores, so that they overlap.
        const Place own_term = scratch.terms[lane()];
        const int own_cols = threadIdx.x / 32 * (COLS / WARPS);
        T left[TERMS], right[COLS / WARPS];
        UNROLLED(i, COLS / WARPS) {
            const Place& col = scratch.cols[own_cols + i];
            right[i] = col.y != NO_PLANE && first + lane() < end ? args.dense[col.dense + own_term.dense] : T();
        }
        if (tile.has_rows && args.along_terms) {
            UNROLLED(i, 32) left[i] = args.gather(scratch.rows[warp_row() + i], own_term);
            UNROLLED(i, 32) scratch.left[(warp_row() + i) * PITCH<TERMS> + lane()] = left[i];
        } else if (tile.has_rows) {
            UNROLLED(i, TERMS) left[i] = args.gather(own_row, scratch.terms[i]);
            UNROLLED(i, TERMS / LANES) {
                Pack<T> pack;
                EACH_LANE(j) pack.lane[j] = left[i * LANES + j];
                *reinterpret_cast<Pack<T>*>(scratch.left + threadIdx.x * PITCH<TERMS> + i * LANES) = pack;
            }
        }
        UNROLLED(i, COLS / WARPS) scratch.right[(own_cols + i) * PITCH<TERMS> + lane()] = right[i];
        __syncthreads();
        if (threadIdx.x < TERMS) scratch.terms[threadIdx.x] = args.terms.at(first + TERMS + threadIdx.x, end);
        if (tile.has_rows) add_dot_products<TERMS>(sums, scratch.left + warp_row() * PITCH<TERMS>, scratch.right);
    }
    __syncthreads();
    tile.write(sums);
}

// For groups of so few columns that a tile would be nearly empty, as in a depthwise convolution. A thread has the same
// result in IMAGES images, which share its weights and the places of its terms.
KERNEL by_threads(ARGS(ConvolutionArgs)) {
    const Space &rows = args.rows, &terms = args.terms;
    const Index pixels = Index(rows.axis[0].size * rows.axis[1].size), images = Index(rows.axis[2].size);
    const Index channels = Index(args.groups * args.cols.count);
    EACH(i, (images + IMAGES - 1) / IMAGES * channels * pixels) {
        const Index plane = i / pixels, first = plane / channels * IMAGES, channel = plane % channels;
        const Index group = channel / Index(args.cols.count), col = channel % Index(args.cols.count);
        Place of_row = args.row(group, first * pixels + i - plane * pixels), outer = {};
        const Place of_col = args.col(group, col);
        Index starts[IMAGES];
        UNROLLED(n, IMAGES) starts[n] = of_row.gathered + (first + n < images ? n : 0) * Index(rows.axis[2].gathered);
        Tally<C, IMAGES> sums;
        for (Index c = 0; c < Index(terms.axis[2].size); c++, terms.step(outer, 2, 1)) {
            Place middle = outer;
            for (Index y = 0; y < Index(terms.axis[1].size); y++, terms.step(middle, 1, 1)) {
                Place term = middle;
#pragma unroll 1
                for (Index x = 0; x < Index(terms.axis[0].size); x++, terms.step(term, 0, 1)) {
                    const bool is_inside = args.is_inside(of_row, term);
                    const C weight = is_inside || !args.skips_outside ? cast<C>(args.dense[of_col.dense + term.dense]) : 0;
                    sums.next_term();
                    UNROLLED(n, IMAGES) sums.run[n] = fma(is_inside ? cast<C>(args.gathered[starts[n] + term.gathered]) : 0, weight, sums.run[n]);
                }
            }
        }
        UNROLLED(n, IMAGES) {
            if (first + n < images) args.write(group, of_row, col, sums.value(n));
            rows.step(of_row, 2, 1);
        }
    }
}

// The gradient of such filters, whose sums are long: a block for each TAPS results, which share the places of their terms.
KERNEL by_blocks(ARGS(ConvolutionArgs)) {
    const Index down = (Index(args.rows.count) + TAPS - 1) / TAPS, plane = blockIdx.x / down, first_row = blockIdx.x % down * TAPS;
    const Index group = plane / Index(args.cols.count), col = plane % Index(args.cols.count), end = args.end_term();
    const Place of_col = args.col(group, col);
    Place rows[TAPS];
    UNROLLED(r, TAPS) rows[r] = args.row(group, first_row + r);
    C sums[TAPS] = {};
    for (Index i = args.first_term() + threadIdx.x; i < end; i += blockDim.x) {
        const Place term = args.terms.at(i, end);
        const C weight = cast<C>(args.dense[of_col.dense + term.dense]);
        UNROLLED(r, TAPS) sums[r] = fma(cast<C>(args.gather(rows[r], term)), weight, sums[r]);
    }
    UNROLLED(r, TAPS) {
        const C sum = across<Sum<C>>(sums[r], blockDim.x - 1);
        if (threadIdx.x == 0 && first_row + r < Index(args.rows.count)) args.write(group, rows[r], col, sum);
    }
}
