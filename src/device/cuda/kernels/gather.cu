// It only moves bytes, so one kernel serves every type. An element is `width` bytes, perhaps several of the user's.
struct GatherArgs {
    Picks picks;
    const void* table;
    void* out;
    Word width;
};

struct alignas(16) Sixteen { U64 low, high; };

template <class T> INLINE void move(const GatherArgs& args, Index from, Index to) {
    static_cast<T*>(args.out)[to] = static_cast<const T*>(args.table)[from];
}

KERNEL gather(ARGS(GatherArgs)) {
    EACH(i, args.picks.outer * args.picks.count * args.picks.inner) {
        const Index from = args.picks.in_table(i);
        switch (args.width) {
            case 1: move<U8>(args, from, i); break;
            case 2: move<U16>(args, from, i); break;
            case 4: move<U32>(args, from, i); break;
            case 8: move<U64>(args, from, i); break;
            default: move<Sixteen>(args, from, i);
        }
    }
}
