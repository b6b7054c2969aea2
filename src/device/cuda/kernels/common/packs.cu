// A thread works on LANES neighbours at once. They move as one access where they are contiguous and aligned.
template <class T> struct alignas(sizeof(T) * LANES) Pack { T lane[LANES]; };

#define EACH_LANE(j) _Pragma("unroll") for (int j = 0; j < LANES; j++)

template <class T> INLINE bool is_pack(const T* first, Offset step, int live) {
    return step == 1 && live == LANES && U64(first) % sizeof(Pack<T>) == 0;
}

// Lanes from `live` on repeat the first.
template <class T> INLINE Pack<T> load(const T* first, Offset step, int live) {
    if (is_pack(first, step, live)) return *reinterpret_cast<const Pack<T>*>(first);
    Pack<T> pack;
    EACH_LANE(j) pack.lane[j] = first[(j < live ? j : 0) * step];
    return pack;
}

template <class T> INLINE void store(T* first, Offset step, int live, const Pack<T>& pack) {
    if (is_pack(first, step, live)) *reinterpret_cast<Pack<T>*>(first) = pack;
    else {
        EACH_LANE(j) if (j < live) first[j * step] = pack.lane[j];
    }
}
