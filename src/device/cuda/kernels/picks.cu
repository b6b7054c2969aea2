// Positions along the middle axis of a table `[outer, len, inner]`, for an array `[outer, count, inner]`.
struct Picks {
    // `[count]` if `shared`, or else one per element of the array.
    const I64* index;
    Word shared, outer, len, count, inner;

    // Where element `i` of the array lies in the table.
    INLINE Index in_table(Index i) const {
        const Index row = i / Index(inner), block = row / Index(count);
        const Index picked = Index(index[shared ? row - block * Index(count) : i]);
        return (block * Index(len) + picked) * Index(inner) + (i - row * Index(inner));
    }
};
