"""Losses and similarity."""

import itertools
import math

import numpy as np

from .layers_record import mismatch, record
from .sampling import FLOAT_MIX, SIMD_LENGTHS, WIDE_MIX, cycle
from .suite import Suite, array, load
from .tensor import Json, SameAs, Shape, Tensor

REDUCTIONS = ("mean", "sum", "none")


def _attrs(reduction: str = "mean", ignore_index: int | None = None, smoothing: float = 0.0) -> Json:
    return {
        "ignore_index": ignore_index,
        "label_smoothing": smoothing,
        "reduction": reduction,
    }


def _cross_entropy(s: Suite) -> None:
    op = "cross_entropy"

    def case(
        tag: str,
        logits: Tensor,
        classes: Tensor,
        weight: Tensor | None,
        attrs: Json,
        floor: float = 4,
    ) -> None:
        inputs = [logits, classes, weight]
        record(s, op, tag, inputs, attrs, constant=(2,), floor=floor, slack=2)

    options = itertools.product(*[(False, True)] * 3, REDUCTIONS)
    for i, (ignoring, smoothed, weighted, reduction) in enumerate(options):
        dtype, count = cycle(FLOAT_MIX, i), s.integer(3, 5)
        rows = s.pick([(3,), (4,), (2, 2), (2, 3), (2, 1, 2)])
        classes, ignore_index = s.rng.integers(0, count, rows), None
        if ignoring:
            ignore_index = cycle((-100, 0, 255, count - 1), i)
            kept, dropped = s.shuffled(range(classes.size))[:2]
            classes.flat[[kept, dropped]] = 1, ignore_index
        names = ("ignored", "smoothed", "weighted")
        case(
            "_".join(itertools.compress(names, (ignoring, smoothed, weighted))) or "plain",
            s.operand(dtype, (*rows, count)),
            Tensor("i64", classes),
            s.operand(dtype, (count,), (0.3, 2)) if weighted else None,
            _attrs(reduction, ignore_index, s.real(0.05, 0.4) if smoothed else 0.0),
        )
    for i, reduction in enumerate(REDUCTIONS):
        dtype = cycle(("f32", "f64", "f16"), i)
        data, classes = s.values(dtype, (3, 4)), s.rng.integers(0, 4, 3)
        for row, hidden in enumerate((1, 3, 2)):
            others = [j for j in range(4) if j != classes[row]]
            data[row, s.subset(others, hidden)] = -math.inf
        classes[2] = -100
        attrs = _attrs(reduction, -100)
        case("masked", Tensor(dtype, data), Tensor("i64", classes), None, attrs)
    for reduction, smoothing in (("mean", 0.0), ("mean", 0.1), ("none", 0.0)):
        weight = s.tensor("f32", (3,), (0.3, 2)) if smoothing else None
        logits, classes = s.tensor("f32", (2, 3)), Tensor("i64", [-100, -100])
        case("all_ignored", logits, classes, weight, _attrs(reduction, -100, smoothing))
    for dtype, tag, span, attrs in (
        ("f32", "large", (-300, 300), _attrs("none")),
        ("f64", "large", (-900, 900), _attrs(smoothing=0.1)),
        ("f32", "offset", (998, 1002), _attrs(smoothing=0.1)),
    ):
        logits = s.tensor(dtype, (3, 3), span)
        case(tag, logits, s.indices((3,), 3), None, attrs, floor=span[1] / 10)
    count = s.pick(SIMD_LENGTHS[3:])
    logits, classes = s.tensor("f32", (count,)), s.indices((), count)
    case("one_row", logits, classes, None, _attrs("none", smoothing=0.1))
    case("empty", s.tensor("f32", (0, 3)), s.indices((0,), 3), None, _attrs("sum"))
    logits = s.tensor("f32", (2, 3))
    for bad, ignore_index in ((3, None), (-1, -100), (-100, None)):
        inputs = [logits, Tensor("i64", [0, bad]), None]
        s.error(op, "index", inputs, **_attrs(ignore_index=ignore_index))
    s.error(op, "shape", [logits, s.indices((3,), 3), None], **_attrs())
    weight = s.tensor("f32", (2,), (0.3, 2))
    s.error(op, "shape", [logits, s.indices((2,), 2), weight], **_attrs())


def _probabilities(s: Suite, shape: Shape, zeros: bool = False) -> np.ndarray:
    """Rows of multiples of 1/64, which sum to exactly 1 in every dtype."""
    count = shape[-1]
    rows = np.zeros((math.prod(shape[:-1]), count))
    for row in rows:
        used = s.subset(range(count), s.integer(1, count - 1) if zeros else count)
        row[used] = np.diff([0, *s.subset(range(1, 64), len(used) - 1), 64]) / 64
    return rows.reshape(shape)


def _distributions(s: Suite) -> None:
    def shapes() -> list[tuple[str, Shape]]:
        return [
            (dtype, (*s.shape((i + 1) % 3, 6), 17 if i == 2 else s.integer(2, 4)))
            for i, dtype in enumerate(FLOAT_MIX[:6])
        ]

    op = "soft_cross_entropy"
    for i, (dtype, shape) in enumerate(shapes()):
        target = Tensor(dtype, _probabilities(s, shape, zeros=i % 4 == 0))
        record(s, op, "plain", [s.operand(dtype, shape), target], slack=1.5)
    for tag, span in (("large", (-300, 300)), ("offset", (998, 1002))):
        target = Tensor("f32", _probabilities(s, (2, 3)))
        record(s, op, tag, [s.tensor("f32", (2, 3), span), target], floor=span[1] / 10)

    def logs(shape: Shape) -> np.ndarray:
        return np.round(np.log(_probabilities(s, shape)), 2)

    op = "kl_div"
    for dtype, shape in shapes():
        inputs = [Tensor(dtype, logs(shape)), Tensor(dtype, _probabilities(s, shape))]
        record(s, op, "plain", inputs, slack=2)
    for i, dtype in enumerate(WIDE_MIX):
        data, target = logs((2, 4)), _probabilities(s, (2, 4), zeros=True)
        if i == 2:
            data[target == 0] = -math.inf
        inputs = [Tensor(dtype, data), Tensor(dtype, target)]
        record(s, op, "masked" if i == 2 else "zeros", inputs, constant=(1,))


def _distances(s: Suite) -> None:
    for op in ("l1", "huber"):
        for i, dtype in enumerate(FLOAT_MIX[:6]):
            shape = (s.pick(SIMD_LENGTHS[:4]),) if i == 4 else s.shape((i + 2) % 5, 12)
            attrs = {"delta": cycle((1.0, 0.5, 1.7), i)} if op == "huber" else {}
            inputs = [s.operand(dtype, shape), s.operand(dtype, shape)]
            record(s, op, "plain", inputs, attrs, slack=0.2)
        target = s.rng.integers(-8, 9, 6) / 4
        gaps = s.shuffled([0, 0, 0.5, -0.5, 0.25, -3])
        inputs = [Tensor("f32", target + gaps), Tensor("f32", target)]
        record(s, op, "at_bounds", inputs, {"delta": 0.5} if op == "huber" else {})
    # The square of the first difference overflows, though the loss does not.
    inputs = [
        Tensor("f32", [s.real(2, 9) * 1e20, s.real(-1, 1)]),
        Tensor("f32", [0, 0]),
    ]
    record(s, "huber", "large", inputs, {"delta": 1.0})


def _long_rows(s: Suite, dtype: str, shape: Shape) -> Tensor:
    """Vectors far enough from zero for their directions to be well conditioned."""
    while True:
        x = s.operand(dtype, shape)
        if np.linalg.norm(array(load(x)[1]), axis=-1).min() > 0.8:
            return x


def _cosine(s: Suite) -> None:
    op, usual = "cosine_similarity", {"eps": 1e-8}
    for i, dtype in enumerate(FLOAT_MIX):
        shape = (*s.shape(i % 3, 4), 17 if i == 6 else s.integer(2, 4))
        inputs = [_long_rows(s, dtype, shape) for _ in range(2)]
        record(s, op, "plain", inputs, {"eps": 0.25} if i % 3 == 2 else usual, slack=1)
    record(s, op, "self", [_long_rows(s, "f32", (2, 3)), SameAs(0)], usual)
    a, b = (s.values("f32", (3, 3), gap=0.5) for _ in range(2))
    first, both = np.array([[0], [1], [0]]), np.array([[1], [0], [0]])
    inputs = [Tensor("f32", a * first), Tensor("f32", b * both)]
    record(s, op, "zeros", inputs, {"eps": 0.1})
    # One norm is below eps, or both are: each is raised to eps by itself.
    inputs = [Tensor("f32", np.round(data * np.maximum(keep, 0.01), 4)) for data, keep in ((a, first), (b, both))]
    record(s, op, "short", inputs, {"eps": 0.1}, grad=False)
    inputs = [s.tensor("f16", (2, 4), (-600, 600), gap=260) for _ in range(2)]
    record(s, op, "half_overflow", inputs, usual, grad=False)


def build(s: Suite) -> None:
    _cross_entropy(s)
    _distributions(s)
    _distances(s)
    _cosine(s)
    for op, attrs in (
        ("soft_cross_entropy", {}),
        ("kl_div", {}),
        ("l1", {}),
        ("huber", {"delta": 1.0}),
        ("cosine_similarity", {"eps": 1e-8}),
    ):
        mismatch(s, op, [(2, 3), (3, 2)], attrs)
