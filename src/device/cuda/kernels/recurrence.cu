// `out[i] = factors[i] * out[i - 1] + terms[i]` along the middle axis of `[outer, len, inner]`. A thread walks a whole
// column: products of parts could overflow where the running one does not.
struct RecurrenceArgs {
    const C* factors;
    const C* terms;
    C* out;
    Word columns, len, inner;
};

KERNEL recurrence(ARGS(RecurrenceArgs)) {
    const Index len = Index(args.len), inner = Index(args.inner);
    EACH(column, args.columns) {
        Index at = column / inner * len * inner + column % inner;
        C last = args.out[at] = args.terms[at];
        for (Index i = 1; i < len; i++) {
            at += inner;
            last = args.out[at] = Add(Mul(last, args.factors[at]), args.terms[at]);
        }
    }
}
