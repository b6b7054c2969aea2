// Products that cuBLAS does not take: integers, and sizes beyond 32 bits. A block computes a tile of the result.
struct Matrices {
    const C* address;
    Word batch, row, col;

    INLINE C at(Index b, Index r, Index c) const {
        return address[Offset(b) * Offset(batch) + Offset(r) * Offset(row) + Offset(c) * Offset(col)];
    }
};

struct MatmulArgs {
    Matrices a, b;
    C* out;
    Word batches, m, k, n;
};

constexpr int TILE = 16;
static_assert(TILE * TILE == THREADS);

KERNEL matmul(ARGS(MatmulArgs)) {
    __shared__ C a[TILE][TILE], b[TILE][TILE];
    const Index m = Index(args.m), k = Index(args.k), n = Index(args.n), y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    const Index down = (m + TILE - 1) / TILE, wide = (n + TILE - 1) / TILE;
    for (Index tile = blockIdx.x; tile < Index(args.batches) * down * wide; tile += gridDim.x) {
        const Index batch = tile / wide / down, row = tile / wide % down * TILE + y, col = tile % wide * TILE + x;
        Sum<C> total;
        for (Index first = 0; first < k; first += TILE) {
            a[y][x] = row < m && first + x < k ? args.a.at(batch, row, first + x) : 0;
            b[y][x] = col < n && first + y < k ? args.b.at(batch, first + y, col) : 0;
            __syncthreads();
            C sum = 0;
            for (int i = 0; i < TILE; i++) sum = Add(sum, Mul(a[y][i], b[i][x]));
            total.add(sum);
            __syncthreads();
        }
        if (row < m && col < n) args.out[(batch * m + row) * n + col] = total.value();
    }
}
