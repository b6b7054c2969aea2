// A convolution or either of its gradients, as a matrix product whose left factor is gathered from planes as it is
// needed: `out[row, col]` is the sum over terms of `gathered[row, term] * dense[col, term]`. No patches are stored.

// What a row, a column or a term adds to the place in each array, and to the place within a plane of `gathered`.
// Steps may be negative, and wrap.
struct alignas(16) Place { Index gathered, y, x, dense, out; };

constexpr Index NO_PLANE = Index(1) << (8 * sizeof(Index) - 2);

// Three nested axes, fastest first.
struct Space {
    Word count;
    struct { Word size, gathered, y, x, dense, out; } axis[3];

    INLINE void step(Place& place, int a, Index times) const {
        place.gathered += times * Index(axis[a].gathered), place.dense += times * Index(axis[a].dense);
        place.y += times * Index(axis[a].y), place.x += times * Index(axis[a].x), place.out += times * Index(axis[a].out);
    }

    // From `end` on, it lies outside every plane.
    INLINE Place at(Index i, Index end) const {
        if (i >= end) return {0, NO_PLANE, 0, 0, 0};
        const Index outer = i / Index(axis[0].size), outermost = outer / Index(axis[1].size);
        Place place = {};
        step(place, 0, i - outer * Index(axis[0].size));
        step(place, 1, outer - outermost * Index(axis[1].size));
        step(place, 2, outermost);
        return place;
    }
};

struct ConvolutionArgs {
    const T *gathered, *dense, *bias;
    T* out;
    // If not null, each row of the grid takes `span` terms, and leaves its sums here, `out_len` apart.
    C* parts;
    Space rows, cols, terms;
    struct { Word gathered, y, x, dense, out; } origin, group;
    Word groups, height, width, span, out_len;
    // Whether `gathered` is contiguous along the terms, and whether a term outside its plane is none, rather than a 0.
    Word along_terms, skips_outside;

    INLINE Place row(Index g, Index i) const {
        Place place = rows.at(i, Index(rows.count));
        place.gathered += Index(origin.gathered) + g * Index(group.gathered), place.out += Index(origin.out) + g * Index(group.out);
        place.y += Index(origin.y), place.x += Index(origin.x);
        return place;
    }

    INLINE Place col(Index g, Index i) const {
        const Index dense = Index(origin.dense) + g * Index(group.dense) + i * Index(cols.axis[0].dense);
        return {0, i < Index(cols.count) ? 0 : NO_PLANE, 0, dense, i * Index(cols.axis[0].out)};
    }

    INLINE bool is_inside(const Place& row, const Place& term) const {
        return row.y + term.y < Index(height) && row.x + term.x < Index(width);
    }

    INLINE T gather(const Place& row, const Place& term) const { return is_inside(row, term) ? gathered[row.gathered + term.gathered] : T(); }

    INLINE Index first_term() const { return blockIdx.y * Index(span); }
    INLINE Index end_term() const { return first_term() + Index(span) < Index(terms.count) ? first_term() + Index(span) : Index(terms.count); }

    INLINE C product(const Place& row, const Place& col, const Place& term) const {
        const C value = cast<C>(gather(row, term)) * cast<C>(dense[col.dense + term.dense]);
        return skips_outside && !is_inside(row, term) ? 0 : value;
    }

    INLINE void write(Index g, const Place& row, Index col, C sum) const {
        if (bias && blockIdx.y == 0) sum += cast<C>(bias[g * Index(cols.count) + col]);
        const Index at = row.out + col * Index(cols.axis[0].out);
        if (parts) parts[blockIdx.y * out_len + at] = sum;
        else out[at] = cast<T>(sum);
    }
};

// For a sum that is NaN, which a 0 outside the plane times an infinite weight may have made so.
__device__ __noinline__ C term_by_term(const ConvolutionArgs& args, Index group, Index row, Index col) {
    const Place of_row = args.row(group, row), of_col = args.col(group, col);
    C sum = 0;
    for (Index i = args.first_term(); i < args.end_term() && sum == sum; i++) sum += args.product(of_row, of_col, args.terms.at(i, i + 1));
    return sum;
}

struct Room {
    T left[BLOCK_ROWS * PITCH<TERMS>], right[COLS * PITCH<TERMS>];
    Place rows[BLOCK_ROWS], cols[COLS], terms[TERMS];
};

static_assert(sizeof(Room) <= SHARED_BYTES && BLOCK_ROWS == 32 * WARPS && TERMS == 32);

TILED by_tiles(ARGS(ConvolutionArgs)) {
    Room& room = *reinterpret_cast<Room*>(shared_room);
    const Index down = (Index(args.rows.count) + BLOCK_ROWS - 1) / BLOCK_ROWS, wide = (Index(args.cols.count) + COLS - 1) / COLS;
    const Index group = blockIdx.x / wide / down, first_row = blockIdx.x / wide % down * BLOCK_ROWS, first_col = blockIdx.x % wide * COLS;
    const Index end = args.end_term();
    const bool has_rows = first_row + warp_row() < Index(args.rows.count);
    const Place own_row = room.rows[threadIdx.x] = args.row(group, first_row + threadIdx.x);
    if (threadIdx.x < COLS) room.cols[threadIdx.x] = args.col(group, first_col + threadIdx.x);
    if (threadIdx.x < TERMS) room.terms[threadIdx.x] = args.terms.at(args.first_term() + threadIdx.x, end);

    Sums<COLS> sums;
    for (Index first = args.first_term(); first < end; first += TERMS) {
        __syncthreads();
        // Neighbouring threads read neighbours in memory. All loads come before the stores, so that they overlap.
        const Place own_term = room.terms[lane()];
        const int own_cols = threadIdx.x / 32 * (COLS / WARPS);
        T left[TERMS], right[COLS / WARPS];
        UNROLLED(i, COLS / WARPS) {
            const Place& col = room.cols[own_cols + i];
            right[i] = col.y != NO_PLANE && first + lane() < end ? args.dense[col.dense + own_term.dense] : T();
        }
        if (has_rows && args.along_terms) {
            UNROLLED(i, 32) left[i] = args.gather(room.rows[warp_row() + i], own_term);
            UNROLLED(i, 32) room.left[(warp_row() + i) * PITCH<TERMS> + lane()] = left[i];
        } else if (has_rows) {
            UNROLLED(i, TERMS) left[i] = args.gather(own_row, room.terms[i]);
            UNROLLED(i, TERMS / LANES) {
                Pack<T> pack;
                EACH_LANE(j) pack.lane[j] = left[i * LANES + j];
                *reinterpret_cast<Pack<T>*>(room.left + threadIdx.x * PITCH<TERMS> + i * LANES) = pack;
            }
        }
        UNROLLED(i, COLS / WARPS) room.right[(own_cols + i) * PITCH<TERMS> + lane()] = right[i];
        __syncthreads();
        if (threadIdx.x < TERMS) room.terms[threadIdx.x] = args.terms.at(first + TERMS + threadIdx.x, end);
        if (has_rows) add_dot_products<TERMS>(sums, room.left + warp_row() * PITCH<TERMS>, room.right);
    }
    __syncthreads();

    UNROLLED(r, THREAD_ROWS) {
        const Index row = first_row + warp_row() + row_of(r);
        if (row >= Index(args.rows.count)) continue;
        const Place place = room.rows[warp_row() + row_of(r)];
        bool has_nan = false;
        UNROLLED(c, COLS / 4) {
            if (first_col + col_of(c) < Index(args.cols.count)) args.write(group, place, first_col + col_of(c), sums.at[r][c]);
            has_nan |= sums.at[r][c] != sums.at[r][c];
        }
#pragma unroll 1
        for (int c = 0; has_nan && args.skips_outside && c < COLS / 4; c++) {
            const Index col = first_col + col_of(c);
            if (col < Index(args.cols.count)) args.write(group, place, col, term_by_term(args, group, row, col));
        }
    }
}

// For groups of so few columns that a tile would be nearly empty, as in a depthwise convolution: a thread for each result.
KERNEL by_threads(ARGS(ConvolutionArgs)) {
    const Space& terms = args.terms;
    EACH(i, args.groups * args.cols.count * args.rows.count) {
        const Index plane = i / Index(args.rows.count), group = plane / Index(args.cols.count), col = plane % Index(args.cols.count);
        const Place of_row = args.row(group, i - plane * Index(args.rows.count)), of_col = args.col(group, col);
        C sum = 0;
        Place outer = {};
        for (Index c = 0; c < Index(terms.axis[2].size); c++, terms.step(outer, 2, 1)) {
            Place middle = outer;
            C of_plane = 0;
            for (Index y = 0; y < Index(terms.axis[1].size); y++, terms.step(middle, 1, 1)) {
                Place term = middle;
#pragma unroll 1
                for (Index x = 0; x < Index(terms.axis[0].size); x++, terms.step(term, 0, 1)) of_plane += args.product(of_row, of_col, term);
            }
            sum += of_plane;
        }
        args.write(group, of_row, col, sum);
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
