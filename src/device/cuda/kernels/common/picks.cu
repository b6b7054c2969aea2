// Positions along the middle axis of a table `[outer, len, inner]`, for an array `[outer, count, inner]`.
struct Picks {
    // `[count]` if `shared`, or else one per element of the array.
    const I64* index;
    Word shared, outer, len, count, inner;

    // The host has checked it. Even if that were wrong, no access would leave the table.
    INLINE Index picked(Index entry) const { return U64(index[entry]) < U64(len) ? Index(index[entry]) : 0; }

    // Where element `i` of the array lies in the table.
    INLINE Index in_table(Index i) const {
        const Index row = i / Index(inner), block = row / Index(count);
        return (block * Index(len) + picked(shared ? row - block * Index(count) : i)) * Index(inner) + (i - row * Index(inner));
    }
};
