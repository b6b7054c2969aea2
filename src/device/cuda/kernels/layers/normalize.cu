// Normalizing each set of a dense `[runs, sets, len]` of `T`, with parameters of `P`. A team of a warp or a whole block
// takes one part of a set. Where a set has several parts, a first launch leaves their sums in `partial`.

// Takes an element to its deviation over the spread. `unit` is a power of two that keeps both within range.
struct alignas(16) Standardizer {
    F32 unit, rough, rest, inverse;

    INLINE F32 operator()(T x) const { return (fma(cast<F32>(x), unit, -rough) - rest) * inverse; }
};

struct NormalizeArgs {
    const T *x, *gradient;
    const P *weight, *bias;
    T* out;
    // `[2, sets]`, and `[sets, parts, 2]`.
    F64 *moments, *partial;
    // What `backward` leaves of each set for `parameter_sums`, and the `[row parts, 2, parameters]` of either.
    Standardizer* standardizers;
    F32* sums;
    // A part has `span` packs.
    Word runs, sets, len, parts, span, team, centered, per_set, is_first_launch, row_parts;
    F64 eps, inverse_count;
};

struct Moments { F64 mean, squares; };

INLINE bool is_moderate(F64 variance) { return variance > 0x1p-90 && variance < 0x1p90; }

INLINE Standardizer standardizer(const NormalizeArgs& args, Moments moments) {
    const F64 variance = fma(moments.squares, args.inverse_count, args.eps);
    F32 unit = 1, inverse;
    if (is_moderate(variance)) inverse = 1 / sqrt(F32(variance));
    else {
        unit = variance > 1 ? 0x1p-64f : fabs(moments.mean) < 0x1p30 ? 0x1p64f : 1;
        inverse = F32(1 / (sqrt(variance) * unit));
    }
    const F64 mean = moments.mean * unit;
    return {unit, F32(mean), F32(mean - F32(mean)), inverse};
}

struct Part {
    const NormalizeArgs& args;
    const U32 team = U32(args.team), member = threadIdx.x & (team - 1);
    const Index task = team == 32 ? blockIdx.x * Index(blockDim.x / 32) + threadIdx.x / 32 : blockIdx.x;
    const Index set = task / Index(args.parts), number = task - set * Index(args.parts);
    const Index len = Index(args.len), per_run = (len + LANES - 1) / LANES;

    INLINE Index first_pack(Index part) const {
        const Index pack = part * Index(args.span), all = Index(args.runs) * per_run;
        return pack < all ? pack : all;
    }

    INLINE Index run_of(Index pack) const { return args.runs == 1 ? 0 : pack / per_run; }
    INLINE Index start_of(Index run) const { return (run * Index(args.sets) + set) * len; }

    INLINE Index elements(Index part) const {
        if (args.parts == 1) return Index(args.runs) * len;
        const auto before = [&](Index pack) { return pack / per_run * len + pack % per_run * LANES; };
        return before(first_pack(part + 1)) - before(first_pack(part));
    }

    // Calls `use(at, col, live)` for this thread's packs.
    template <class Use> INLINE void each_pack(Use use) const {
        const Index end = first_pack(number + 1);
#pragma unroll 2
        for (Index pack = first_pack(number) + member; pack < end; pack += team) {
            const Index run = run_of(pack), col = (pack - run * per_run) * LANES;
            use(start_of(run) + col, col, len - col < LANES ? int(len - col) : LANES);
        }
    }

    template <class W> INLINE W sum(W own) const { return across<Sum<W>>(own, team - 1); }

    // A weight or a bias, for the pack at `col`.
    INLINE Pack<F32> parameter(const P* all, F32 absent, Index col, int live) const {
        Pack<F32> values;
        if (all && !args.per_set) {
            const Pack<P> pack = load(all + col, 1, live);
            EACH_LANE(j) values.lane[j] = cast<F32>(pack.lane[j]);
        } else {
            const F32 value = all ? cast<F32>(all[set]) : absent;
            EACH_LANE(j) values.lane[j] = value;
        }
        return values;
    }

    // With sums in `W`. Deviations are first measured from an element, and again from the mean if that one was far out.
    template <class W> INLINE Moments moments() const {
        const Index first = first_pack(number), run = run_of(first);
        W shift = args.centered ? cast<W>(args.x[start_of(run) + (first - run * per_run) * LANES]) : 0;
        const W count = W(elements(number));
#pragma unroll 1
        for (bool again = false;; again = true) {
            W gaps = 0, squares = 0;
            each_pack([&](Index at, Index, int live) {
                const Pack<T> x = load(args.x + at, 1, live);
                W of_pack = 0, squares_of_pack = 0;
                EACH_LANE(j) {
                    const W gap = j < live ? cast<W>(x.lane[j]) - shift : 0;
                    of_pack += gap, squares_of_pack = fma(gap, gap, squares_of_pack);
                }
                gaps += of_pack, squares += squares_of_pack;
            });
            squares = sum(squares);
            if (!args.centered) return {0, squares};
            gaps = sum(gaps);
            const W rest = gaps / count, centered = squares - gaps * rest;
            if (again || !(8 * centered < squares)) return {F64(shift) + rest, centered < 0 ? 0 : centered};
            shift += rest;
        }
    }

    // This thread's share of what the first launch left.
    INLINE F64 left(int which) const { return member < args.parts ? args.partial[2 * (set * args.parts + member) + which] : 0; }

    INLINE void leave(F64 first, F64 second) const {
        if (member == 0) args.partial[2 * task] = first, args.partial[2 * task + 1] = second;
    }
};

KERNEL forward(ARGS(NormalizeArgs)) {
    const Part part = {args};
    if (part.set >= Index(args.sets)) return;
    Moments moments;
    if (args.parts == 1 || args.is_first_launch) {
        moments = part.moments<F32>();
        // The squares of `f32` cannot leave the range of `f64`.
        if (!is_moderate(fma(moments.squares, args.inverse_count, args.eps))) moments = part.moments<F64>();
        if (args.is_first_launch) return part.leave(moments.mean, moments.squares);
    } else {
        const F64 count = part.member < args.parts ? part.elements(part.member) : 0, mean = part.left(0);
        // From one of the means, so that equal ones give that very number.
        const F64 first = args.partial[2 * part.set * args.parts];
        moments.mean = first + part.sum(count * (mean - first)) * args.inverse_count;
        moments.squares = part.sum(part.left(1) + count * (mean - moments.mean) * (mean - moments.mean));
    }
    if (part.number == 0 && part.member == 0) args.moments[part.set] = moments.mean, args.moments[args.sets + part.set] = moments.squares;
    if (!args.out) return;
    const Standardizer standardized = standardizer(args, moments);
    part.each_pack([&](Index at, Index col, int live) {
        Pack<T> x = load(args.x + at, 1, live);
        const Pack<F32> weight = part.parameter(args.weight, 1, col, live), bias = part.parameter(args.bias, -0.0f, col, live);
        EACH_LANE(j) x.lane[j] = cast<T>(fma(standardized(x.lane[j]), weight.lane[j], bias.lane[j]));
        store(args.out + at, 1, live, x);
    });
}

KERNEL backward(ARGS(NormalizeArgs)) {
    const Part part = {args};
    if (part.set >= Index(args.sets)) return;
    const Standardizer standardized = standardizer(args, {args.moments[part.set], args.moments[args.sets + part.set]});
    // A weight for the whole set stays out of the sums, which are then the gradients of the parameters too.
    const P* weights = args.per_set ? nullptr : args.weight;
    F32 plain = 0, along = 0;
    if (args.parts == 1 || args.is_first_launch) {
        part.each_pack([&](Index at, Index col, int live) {
            const Pack<T> x = load(args.x + at, 1, live), gradient = load(args.gradient + at, 1, live);
            const Pack<F32> weight = part.parameter(weights, 1, col, live);
            EACH_LANE(j) if (j < live) {
                const F32 slope = cast<F32>(gradient.lane[j]) * weight.lane[j];
                plain += slope, along = fma(slope, standardized(x.lane[j]), along);
            }
        });
        plain = part.sum(plain), along = part.sum(along);
        if (args.is_first_launch) return part.leave(plain, along);
    } else plain = F32(part.sum(part.left(0))), along = F32(part.sum(part.left(1)));

    if (part.number == 0 && part.member == 0) {
        if (args.per_set) args.sums[part.set] = along, args.sums[args.sets + part.set] = plain;
        else args.standardizers[part.set] = standardized;
    }
    const F32 factor = standardized.inverse * (args.per_set && args.weight ? cast<F32>(args.weight[part.set]) : 1);
    plain = args.centered ? plain * F32(args.inverse_count) : 0, along *= F32(args.inverse_count);
    part.each_pack([&](Index at, Index col, int live) {
        Pack<T> x = load(args.x + at, 1, live);
        const Pack<T> gradient = load(args.gradient + at, 1, live);
        const Pack<F32> weight = part.parameter(weights, 1, col, live);
        EACH_LANE(j) {
            const F32 slope = cast<F32>(gradient.lane[j]) * weight.lane[j] - plain;
            x.lane[j] = cast<T>(fma(-standardized(x.lane[j]), along, slope) * factor * standardized.unit);
        }
        store(args.out + at, 1, live, x);
    });
}

// The gradients of parameters per element. A thread sums a pack of columns over one part of the rows.
KERNEL parameter_sums(ARGS(NormalizeArgs)) {
    const Index len = Index(args.len), packs = (len + LANES - 1) / LANES, sets = Index(args.sets);
    const Index span = (sets + Index(args.row_parts) - 1) / Index(args.row_parts);
    EACH(i, args.row_parts * packs) {
        const Index part = i / packs, col = i % packs * LANES, end = (part + 1) * span < sets ? (part + 1) * span : sets;
        const int live = len - col < LANES ? int(len - col) : LANES;
        Pack<F32> of_weight = {}, of_bias = {};
#pragma unroll 4
        for (Index row = part * span; row < end; row++) {
            const Pack<T> x = load(args.x + row * len + col, 1, live), gradient = load(args.gradient + row * len + col, 1, live);
            const Standardizer standardized = args.standardizers[row];
            EACH_LANE(j) {
                const F32 slope = cast<F32>(gradient.lane[j]);
                of_weight.lane[j] = fma(slope, standardized(x.lane[j]), of_weight.lane[j]);
                of_bias.lane[j] += slope;
            }
        }
        store(args.sums + 2 * part * len + col, 1, live, of_weight);
        store(args.sums + (2 * part + 1) * len + col, 1, live, of_bias);
    }
}
