struct SortArgs {
    Network network;
    U64* keys;
};

struct ByKey {
    INLINE bool operator()(Index, U64 a, U64 b) const { return a > b; }
};

KERNEL sort(ARGS(SortArgs)) { run_steps(args.network, args.keys, ByKey()); }
