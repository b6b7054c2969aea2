// What the kernels of attention share. `T` is the stored type, and both widths are at most WIDTH.
// One PASS is compiled at a time. Masks, biases and dropout are compiled only with EXTRAS.
constexpr int FORWARD = 0, OF_QUERIES = 1, OF_KEYS = 2;

struct Stack {
    const void* address;
    // `packed` says that every row is contiguous and aligned.
    Word row, col, packed, batch[MAX_RANK];
};

// What the backward pass knows of a query. `mean` is the weighted mean of the gradients of its weights.
struct alignas(16) Query { F32 top, factor, mean, unused; };

struct AttentionArgs {
    Stack queries, keys, values, mask, bias, gradient;
    T* mixed;
    // For each query its largest score, and what its powers are multiplied by.
    F32* softmax;
    Query* known;
    T *of_queries, *of_keys, *of_values;
    F32* of_scores;
    // Batch axes run fastest first. Query `i` sees keys `j <= i + diagonal`.
    Word batch_rank, batch_size[MAX_RANK], rows, cols, width, value_width, diagonal;
    // A weight is dropped if its hash is below `threshold`, and else multiplied by `kept`.
    Word seed, threshold;
    struct alignas(8) { F32 value; } scale, kept;
};

template <class E> struct Matrix {
    const E* address;
    const Stack& stack;

    INLINE const E* at(Index row, Index col) const {
        return address + (Offset(row) * Offset(stack.row) + Offset(col) * Offset(stack.col));
    }

    // The pack at `col` of a row of `width`. Lanes past its end hold anything.
    INLINE Pack<E> pack(Index row, Index col, Index width) const {
        return load(at(row, col), Offset(stack.col), width - col < LANES ? int(width - col) : LANES);
    }
};

// One batch.
struct Head {
    const AttentionArgs& args;
    const Index batch;
    const Matrix<T> queries = of<T>(args.queries), keys = of<T>(args.keys), values = of<T>(args.values);
    const Matrix<T> bias = of<T>(args.bias), gradient = of<T>(args.gradient);
    const Matrix<U8> mask = of<U8>(args.mask);

    template <class E> INLINE Matrix<E> of(const Stack& stack) const {
        Offset at = 0;
        Index rest = batch;
#pragma unroll 1
        for (int axis = 0; axis < int(args.batch_rank); rest /= Index(args.batch_size[axis++])) {
            at += Offset(rest % Index(args.batch_size[axis])) * Offset(stack.batch[axis]);
        }
        return {static_cast<const E*>(stack.address) + at, stack};
    }

    // The number of a query among those of all batches.
    INLINE Index numbered(Index query) const { return batch * Index(args.rows) + query; }

    // How many keys the causal rule shows to `query`, and the first query to which it shows `key`.
    INLINE Index seen_by(Index query) const { return clamped(Word(query) + 1 + args.diagonal, args.cols); }
    INLINE Index first_to_see(Index key) const { return clamped(Word(key) - args.diagonal, args.rows); }
    INLINE static Index clamped(Word x, Word most) { return Index(x < 0 ? 0 : x < most ? x : most); }

    // Whether both exist and the query sees the key. If so, `addend` is the bias of their score.
    INLINE bool sees(Index query, Index key, F32& addend) const {
        addend = 0;
        if (query >= Index(args.rows) || key >= seen_by(query)) return false;
        if (EXTRAS && args.mask.address && !*mask.at(query, key)) return false;
        if (EXTRAS && args.bias.address) addend = cast<F32>(*bias.at(query, key));
        return addend != lowest<F32>();
    }

    // What dropout multiplies a weight by. This is `Dropping` of layers.rs.
    INLINE F32 dropout(Index query, Index key) const {
        if (!EXTRAS) return 1;
        if (args.threshold == 0) return args.kept.value;
        U64 row = U64(args.seed) + U64(numbered(query)) * 0x9e3779b97f4a7c15;
        row = (row ^ row >> 30) * 0xbf58476d1ce4e5b9;
        U32 z = U32((row ^ row >> 27) * 0x94d049bb133111eb >> 32) ^ U32(key) * 0x9e3779b9;
        z = (z ^ z >> 16) * 0x85ebca6b;
        return (z ^ z >> 13) * 0xc2b2ae35 >> 8 >= U32(args.threshold) ? args.kept.value : 0;
    }

    // Notes what the backward pass knows of a query.
    INLINE void learn(Index query) const {
        const Index at = numbered(query), width = Index(args.value_width);
        F32 mean = 0;
        for (Index col = 0; col < width; col += LANES) {
            const int live = width - col < LANES ? int(width - col) : LANES;
            const Pack<T> a = gradient.pack(query, col, width), b = load(args.mixed + at * width + col, 1, live);
            EACH_LANE(j) if (j < live) mean = fma(cast<F32>(a.lane[j]), cast<F32>(b.lane[j]), mean);
        }
        args.known[at] = {args.softmax[2 * at], args.softmax[2 * at + 1], mean, 0};
    }
};

INLINE bool is_finite(F32 x) { return fabs(x) < highest<F32>(); }

INLINE F32 exp_of_gap(F32 gap) {
    const F32 exponent = gap * 1.4426950408889634f;
    F32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}
