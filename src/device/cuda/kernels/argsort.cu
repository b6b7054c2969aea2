// Sorts the positions of each row by their elements, and equal elements by their positions.
// A key holds a position and, above it, an element of 32 bits. A wider element is looked up.
constexpr bool HOLDS_ELEMENT = sizeof(C) == 4;

// From rows of `len` to rows of `count`.
struct KeysArgs {
    const void* from;
    U64* to;
    Word rows, len, count, descending, as_positions;
};

// A number that grows with `x`. The zeros are equal, and so are all NaNs, which are the largest.
INLINE U32 rank(C x) {
    if (!FLOAT<C>) return U32(x) ^ 0x80000000;
    const U32 bits = __float_as_uint(F32(x));
    return x != x ? 0xffffffff : x < 0 ? ~bits : bits | 0x80000000;
}

KERNEL make_keys(ARGS(KeysArgs)) {
    EACH(i, args.rows * args.count) {
        const Index row = i / Index(args.count), col = i - row * Index(args.count);
        if (col >= Index(args.len)) args.to[i] = NO_KEY;
        else if (!HOLDS_ELEMENT) args.to[i] = col;
        else {
            const U32 rising = rank(static_cast<const C*>(args.from)[row * Index(args.len) + col]);
            args.to[i] = U64(args.descending ? ~rising : rising) << 32 | col;
        }
    }
}

struct ArgsortArgs {
    Network network;
    U64* keys;
    const C* x;
    Word descending;
};

struct ByElement {
    const C* x;
    Index len;
    bool descending;

    INLINE static bool is_less(C a, C b) { return a < b || (a == a && b != b); }

    INLINE bool operator()(Index row, U64 a, U64 b) const {
        if (HOLDS_ELEMENT || a == NO_KEY || b == NO_KEY) return a > b;
        const C low = x[row * len + Index(descending ? b : a)], high = x[row * len + Index(descending ? a : b)];
        return is_less(high, low) || (!is_less(low, high) && a > b);
    }
};

KERNEL argsort(ARGS(ArgsortArgs)) {
    run_steps(args.network, args.keys, ByElement{args.x, Index(args.network.len), args.descending != 0});
}

KERNEL first_keys(ARGS(KeysArgs)) {
    EACH(i, args.rows * args.count) {
        const Index row = i / Index(args.count), col = i - row * Index(args.count);
        const U64 key = static_cast<const U64*>(args.from)[row * Index(args.len) + col];
        args.to[i] = HOLDS_ELEMENT && args.as_positions ? U32(key) : key;
    }
}
