// Sorts the positions of each row by their elements, and equal elements by their positions.
struct ArgsortArgs {
    Network network;
    I64* positions;
    const C* x;
    Word descending;
};

struct ByElement {
    const C* x;
    Index len;
    bool descending;

    INLINE static bool is_less(C a, C b) { return a < b || (a == a && b != b); }

    INLINE bool operator()(Index row, I64 a, I64 b) const {
        const C low = x[row * len + Index(descending ? b : a)], high = x[row * len + Index(descending ? a : b)];
        return is_less(high, low) || (!is_less(low, high) && a > b);
    }
};

KERNEL argsort(ARGS(ArgsortArgs)) {
    run_steps(args.network, args.positions, ByElement{args.x, Index(args.network.len), args.descending != 0});
}

// The first `count` of each row of `len`. With no source, they are the positions in their own order.
struct CopyArgs {
    const I64* from;
    I64* to;
    Word rows, len, count;
};

KERNEL copy_positions(ARGS(CopyArgs)) {
    EACH(i, args.rows * args.count) {
        const Index row = i / Index(args.count), col = i % Index(args.count);
        args.to[i] = args.from ? args.from[row * Index(args.len) + col] : I64(col);
    }
}
