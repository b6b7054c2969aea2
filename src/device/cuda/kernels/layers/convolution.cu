// A convolution or either of its gradients, as a matrix product whose left factor is gathered from planes as it is
// needed: `out[row, col]` is the sum over terms of `gathered[row, term] * dense[col, term]`. No patches are stored.
// A term of either factor is DEPTH neighbouring numbers: one, or a pack if the factors went through `repack`.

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

    INLINE T gather(const Place& row, const Place& term, int j = 0) const {
        return is_inside(row, term) ? gathered[(row.gathered + term.gathered) * DEPTH + j] : T();
    }

    INLINE Index first_term() const { return blockIdx.y * Index(span); }
    INLINE Index end_term() const { return first_term() + Index(span) < Index(terms.count) ? first_term() + Index(span) : Index(terms.count); }

    INLINE C product(const Place& row, const Place& col, const Place& term) const {
        C sum = 0;
        UNROLLED(j, DEPTH) sum += cast<C>(gather(row, term, j)) * cast<C>(dense[(col.dense + term.dense) * DEPTH + j]);
        return skips_outside && !is_inside(row, term) ? 0 : sum;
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

// A block's part of the product.
struct Tile {
    const ConvolutionArgs& args;
    Place *const rows, *const cols;
    const Index down = (Index(args.rows.count) + BLOCK_ROWS - 1) / BLOCK_ROWS, wide = (Index(args.cols.count) + COLS - 1) / COLS;
    const Index group = blockIdx.x / wide / down, first_row = blockIdx.x / wide % down * BLOCK_ROWS, first_col = blockIdx.x % wide * COLS;
    const bool has_rows = first_row + warp_row() < Index(args.rows.count);

    INLINE void note_places() const {
        for (U32 row = threadIdx.x; row < BLOCK_ROWS; row += 32 * WARPS) rows[row] = args.row(group, first_row + row);
        if (threadIdx.x < COLS) cols[threadIdx.x] = args.col(group, first_col + threadIdx.x);
    }

    INLINE void write(const Sums<COLS>& sums) const {
        UNROLLED(r, THREAD_ROWS) {
            const Index row = first_row + warp_row() + row_of(r);
            if (row >= Index(args.rows.count)) continue;
            const Place place = rows[warp_row() + row_of(r)];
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
};
