// A formula at every position.
struct MapArgs {
    Operands operands;
    Walk walk;
};

KERNEL map(ARGS(MapArgs)) {
    EACH(i, args.walk.count) {
        Offset at[OPERANDS] = {};
        const int live = locate(args.walk, i, at);
        Pack<C> results[OUTPUTS];
        evaluate(args.operands, at, live, results);
        write_all(args.operands, at, live, results);
    }
}
