// Products of tiles in shared memory, by one warp: on tensor cores for a half type `T`, and else by multiply-adds.
// A warp has BANDS bands of 16 rows. A thread's sums are laid out as the instruction `mma` has them.
extern __shared__ __align__(16) U8 shared_scratch[];

constexpr int WARPS = 4, WARP_ROWS = 16 * BANDS, BLOCK_ROWS = WARPS * WARP_ROWS;

// Left to itself, the compiler spills sums to memory in order to fit more than RESIDENT blocks on a processor.
#define TILED extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT)

// A row of a tile is padded by one pack, so that neighbouring rows start in different banks.
template <int WIDTH> constexpr int PITCH = WIDTH + LANES;

// For each 8 columns, a thread has 2 neighbours in each of its rows. The 4 threads of a quad share those rows.
constexpr int THREAD_ROWS = 2 * BANDS;
template <int COLS> struct Sums { C at[THREAD_ROWS][COLS / 4] = {}; };

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp_row() { return threadIdx.x / 32 * WARP_ROWS; }

// Where `at[r][c]` lies among the warp's rows, and among the columns of a product.
INLINE int row_of(int r) { return 8 * r + lane() / 4; }
INLINE int col_of(int c) { return c / 2 * 8 + lane() % 4 * 2 + c % 2; }

// Copies a pack to shared memory, where it may be read after `await_copies`.
INLINE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(U32(__cvta_generic_to_shared(to))), "l"(from) : "memory");
#else
    *static_cast<Pack<T>*>(to) = *static_cast<const Pack<T>*>(from);
#endif
}

// By way of the processor's cache, for what is read again soon. It writes zeros unless `exists`.
INLINE void start_cached_copy(void* to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" :: "r"(U32(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
#else
    *static_cast<Pack<T>*>(to) = exists ? *static_cast<const Pack<T>*>(from) : Pack<T>();
#endif
}

INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

#if TENSOR_CORES
struct Fragment { U32 a, b, c, d; };

INLINE U32 in_shared(const void* address) { return U32(__cvta_generic_to_shared(address)); }

// Four 8 x 8 matrices, of which each lane names one row.
INLINE Fragment fragment(const T* row) {
    Fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f.a), "=r"(f.b), "=r"(f.c), "=r"(f.d) : "r"(in_shared(row)) : "memory");
    return f;
}

INLINE Fragment transposed_fragment(const T* row) {
    Fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(f.a), "=r"(f.b), "=r"(f.c), "=r"(f.d) : "r"(in_shared(row)) : "memory");
    return f;
}

// Adds 16 x 16 times 16 x 8 to two columns of the rows `upper` and `lower`.
template <class Half = T> INLINE void mma(F32* upper, F32* lower, const Fragment& left, U32 first, U32 second) {
    if constexpr (SAME<Half, F16>) {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(left.a), "r"(left.b), "r"(left.c), "r"(left.d), "r"(first), "r"(second));
    } else {
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(left.a), "r"(left.b), "r"(left.c), "r"(left.d), "r"(first), "r"(second));
    }
}

template <class Half = T> INLINE U32 rounded_pair(const F32* pair) {
    U32 both;
    if constexpr (SAME<Half, F16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(pair[1]), "f"(pair[0]));
    } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(pair[1]), "f"(pair[0]));
    }
    return both;
}

// Adds every band of `left` times 16 x 16 of `right` to the 16 columns from `16 * block`.
template <int COLS> INLINE void mma_bands(Sums<COLS>& sums, int block, const Fragment* left, const Fragment& right) {
    UNROLLED(band, BANDS) {
        F32 *upper = &sums.at[2 * band][4 * block], *lower = &sums.at[2 * band + 1][4 * block];
        mma(upper, lower, left[band], right.a, right.b);
        mma(upper + 2, lower + 2, left[band], right.c, right.d);
    }
}

// Adds the products of the warp's `rows` with the COLS rows of `others`, all of TERMS elements.
template <int TERMS, int COLS> INLINE void add_dot_products(Sums<COLS>& sums, const T* rows, const T* others) {
    rows += lane() % 16 * PITCH<TERMS> + lane() / 16 * 8;
    others += (lane() % 8 + lane() / 16 * 8) * PITCH<TERMS> + lane() / 8 % 2 * 8;
    UNROLLED(step, TERMS / 16) {
        Fragment left[BANDS];
        UNROLLED(band, BANDS) left[band] = fragment(rows + 16 * band * PITCH<TERMS> + 16 * step);
        UNROLLED(block, COLS / 16) mma_bands(sums, block, left, fragment(others + 16 * block * PITCH<TERMS> + 16 * step));
    }
}

// The column of `at[r][c]` in the result of `add_mixture`.
INLINE int mixed_col_of(int c) { return col_of(c); }

// Adds `weights`, rounded to `T`, times the TERMS `rows` of COLS elements.
template <int TERMS, int COLS> INLINE void add_mixture(Sums<COLS>& sums, const Sums<TERMS>& weights, const T* rows) {
    rows += lane() % 16 * PITCH<COLS> + lane() / 16 * 8;
    UNROLLED(step, TERMS / 16) {
        Fragment left[BANDS];
        UNROLLED(band, BANDS) {
            const F32 *upper = &weights.at[2 * band][4 * step], *lower = &weights.at[2 * band + 1][4 * step];
            left[band] = {rounded_pair(upper), rounded_pair(lower), rounded_pair(upper + 2), rounded_pair(lower + 2)};
        }
        UNROLLED(block, COLS / 16) mma_bands(sums, block, left, transposed_fragment(rows + 16 * step * PITCH<COLS> + 16 * block));
    }
}
#else
INLINE Pack<T> pack_at(const T* first) { return *reinterpret_cast<const Pack<T>*>(first); }

template <int TERMS, int COLS> INLINE void add_dot_products(Sums<COLS>& sums, const T* rows, const T* others) {
    rows += row_of(0) * PITCH<TERMS>;
    others += col_of(0) * PITCH<TERMS>;
#pragma unroll 2
    for (int term = 0; term < TERMS; term += LANES) {
        Pack<T> left[THREAD_ROWS];
        UNROLLED(r, THREAD_ROWS) left[r] = pack_at(rows + 8 * r * PITCH<TERMS> + term);
        UNROLLED(c, COLS / 4) {
            const Pack<T> right = pack_at(others + (c / 2 * 8 + c % 2) * PITCH<TERMS> + term);
            EACH_LANE(j) UNROLLED(r, THREAD_ROWS) sums.at[r][c] = fma(left[r].lane[j], right.lane[j], sums.at[r][c]);
        }
    }
}

// Here a thread's columns are whole packs, each of which is one load.
INLINE int mixed_col_of(int c) { return (c / LANES * 4 + lane() % 4) * LANES + c % LANES; }

template <int TERMS, int COLS> INLINE void add_mixture(Sums<COLS>& sums, const Sums<TERMS>& weights, const T* rows) {
    rows += mixed_col_of(0);
#pragma unroll 1
    for (int holder = 0; holder < 4; holder++, rows += 2 * PITCH<COLS>) {
        UNROLLED(held, TERMS / 4) {
            C weight[THREAD_ROWS];
            UNROLLED(r, THREAD_ROWS) weight[r] = __shfl_sync(WHOLE_WARP, weights.at[r][held], lane() / 4 * 4 + holder);
            UNROLLED(pack, COLS / 4 / LANES) {
                const Pack<T> right = pack_at(rows + (held / 2 * 8 + held % 2) * PITCH<COLS> + 4 * LANES * pack);
                EACH_LANE(j) UNROLLED(r, THREAD_ROWS) {
                    sums.at[r][pack * LANES + j] = fma(weight[r], right.lane[j], sums.at[r][pack * LANES + j]);
                }
            }
        }
    }
}
#endif
