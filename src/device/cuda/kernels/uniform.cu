// The stream of `Pcg64Mcg`. Each draw multiplies its state by one constant, so a thread can jump to any of them.
struct U128 { U64 low, high; };

INLINE U128 operator*(U128 a, U128 b) {
    return {a.low * b.low, __umul64hi(a.low, b.low) + a.low * b.high + a.high * b.low};
}

struct UniformArgs {
    Out* out;
    Word len, digits;
    // The factors of one draw, and of one draw for each thread of the grid.
    U128 state, one_draw, one_round;
};

KERNEL uniform(ARGS(UniformArgs)) {
    U128 state = args.state, factor = args.one_draw;
    for (U32 draws = blockIdx.x * blockDim.x + threadIdx.x + 1; draws; draws >>= 1, factor = factor * factor) {
        if (draws & 1) state = state * factor;
    }
    const C unit = 1 / C(1ull << args.digits);
    EACH(i, args.len) {
        const U64 mixed = state.high ^ state.low, turn = state.high >> 58, bits = mixed >> turn | mixed << ((64 - turn) & 63);
        args.out[i] = cast<Out>(C(bits >> (64 - args.digits)) * unit);
        state = state * args.one_round;
    }
}
