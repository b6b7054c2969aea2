"""Recurrent layers, rotary position embedding and attention."""

import itertools
import math

import numpy as np

from .layers_record import mismatch, record
from .sampling import FLOAT_MIX, SIMD_LENGTHS, WIDE_MIX, cycle
from .suite import Suite
from .tensor import Json, Operand, SameAs, Shape, Tensor


def _recurrent_shapes(op: str, batch: int, length: int, features: int, hidden: int) -> list[Shape]:
    states, rows = (2, 4 * hidden) if op == "lstm" else (1, 3 * hidden)
    weights = [(rows, features), (rows, hidden), (rows,), (rows,)]
    return [(batch, length, features), *[(batch, hidden)] * states, *weights]


def _recurrent(s: Suite, op: str) -> None:
    def operands(dtype: str, *sizes: int) -> list[Operand]:
        x, *rest = _recurrent_shapes(op, *sizes)
        # Small weights keep rounding errors from growing from step to step.
        return [s.operand(dtype, x), *(s.operand(dtype, y, (-0.8, 0.8)) for y in rest)]

    def case(tag: str, inputs: list[Operand], reverse: bool, **options: object) -> None:
        record(s, op, tag, inputs, {"reverse": reverse}, slack=1.5, **options)

    def sizes() -> tuple[int, ...]:
        return s.integer(1, 3), s.integer(2, 4), s.integer(1, 3), s.integer(2, 3)

    for i, dtype in enumerate((*FLOAT_MIX, "f64")):
        case("plain", operands(dtype, *sizes()), i % 2 == 0)
    results = range(3 if op == "lstm" else 2)
    for seeded in results:
        others = [i for i in results if i != seeded]
        case("one_seed", operands("f32", *sizes()), s.chance(0.5), unseeded=others)
    case("one_step", operands("f32", 2, 1, 2, 2), s.chance(0.5))
    case("long", operands("f32", 1, s.integer(17, 24), 1, 2), s.chance(0.5), floor=4)
    case("wide", operands("f32", 1, 2, 2, 9), s.chance(0.5), grad=False)
    inputs = operands("f32", 2, 3, 2, 3)
    # The first unit saturates in every gate, far enough for `exp` to overflow.
    bias = s.values("f32", _recurrent_shapes(op, 2, 3, 2, 3)[-2], (-1, 1))
    bias[0::3] = s.values("f32", bias[0::3].shape, (-50, 50), gap=100)
    inputs[-2] = Tensor("f32", bias)
    case("saturated", inputs, False)
    good = _recurrent_shapes(op, 2, 2, 3, 2)
    for index, bad in ((0, (2, 2, 2)), (len(good) - 5, (3, 2)), (len(good) - 1, (2,))):
        mismatch(s, op, [*good[:index], bad, *good[index + 1 :]], {"reverse": False})


def _rope(s: Suite) -> None:
    def case(tag: str, x: Tensor, length: int, offset: int, interleaved: bool) -> None:
        base = s.pick((100.0, 10000.0, 10000.0, 500000.0))
        attrs = {"base": base, "offset": offset, "interleaved": interleaved}
        # An angle, which can be as large as the position, is rounded before its sine is taken.
        record(s, "rope", tag, [x], attrs, floor=2 + (offset + length) / 2, slack=1)

    for i in range(12):
        length, depth = s.integer(2, 4), 2 if i == 11 else s.pick((4, 6, 8))
        x = s.operand(cycle(FLOAT_MIX, i), (*s.shape(i % 3, 3), length, depth))
        case("plain", x, length, s.integer(1, 20) if i % 4 > 1 else 0, i % 2 == 0)
    for i, dtype in enumerate(("f32", "f64", "f16", "bf16")):
        case("far", s.tensor(dtype, (2, 8)), 2, s.integer(2100, 4000), i % 2 == 0)
    for interleaved in (False, True):
        x = s.tensor("f32", (1, 2 * s.pick(SIMD_LENGTHS[:3])))
        case("simd", x, 1, s.integer(3, 20), interleaved)
    case("empty", s.tensor("f32", (2, 0, 4)), 0, 1, False)
    for shape in ((2, 3), (4,)):
        attrs = {"base": 10000.0, "offset": 0, "interleaved": False}
        mismatch(s, "rope", [shape], attrs)


def _attrs(offset: int | None = None, scale: float | None = None) -> Json:
    """Causal if there is an offset."""
    return {"causal": offset is not None, "offset": offset or 0, "scale": scale}


def _projections(s: Suite, dtype: str, scores: Shape, shared: int, depth: int, width: int) -> list[Operand]:
    """Queries, and `shared` heads of keys and values, for scores of the shape `scores`."""
    batch, heads, queries, keys = scores
    shapes = (
        (batch, heads, queries, depth),
        (batch, shared, keys, depth),
        (batch, shared, keys, width),
    )
    make = s.operand if max(scores) < 70 else s.tensor
    return [make(dtype, shape, (-1.5, 1.5)) for shape in shapes]


def _short_attention(s: Suite) -> None:
    tags = ("plain", "causal", "mask", "bias", "combined", "unseen")
    groupings = ((2, 2), (4, 2), (2, 1), (1, 1), (6, 2))
    for i, (tag, (heads, shared)) in enumerate(itertools.product(tags, groupings)):
        dtype = cycle(FLOAT_MIX, i)
        batch = 2 if heads < 4 and s.chance(0.7) else 1
        queries, keys = s.integer(2, 4 if heads < 4 else 2), s.integer(3, 4)
        scores = (batch, heads, queries, keys)
        inputs = _projections(s, dtype, scores, shared, s.integer(2, 3), s.integer(1, 3))
        offset = mask = bias = None
        if tag == "causal":
            offset = cycle((0, 1, keys - queries, keys, 0), i)
        if tag in ("mask", "combined"):
            allowed = s.rng.random((*s.narrowed(scores[:3]), keys)) < 0.7
            allowed[..., 0] |= ~allowed.any(axis=-1)
            mask = Tensor("bool", allowed)
            if i % 5 == 3:
                mask = s.viewed("bool", scores[2:])
        if tag in ("bias", "combined"):
            shapes = (scores, (heads, 1, keys), scores[2:], (batch, 1, 1, keys))
            bias = s.operand(dtype, cycle((*shapes, scores[1:]), i))
        if tag == "combined":
            offset = s.integer(1, 2)
        if tag == "unseen":
            hidden = s.rng.random(scores[1:]) < 0.2
            hidden[s.integer(0, heads - 1), s.integer(0, queries - 1)] = True
            if i % 5 == 0:
                offset = -1
            elif i % 5 == 1:  # Neither rule hides all the keys of query 0 by itself.
                offset, mask = 0, Tensor("bool", np.arange(keys) > 0)
            elif i % 5 == 2:
                data = s.values(dtype, hidden.shape)
                bias = Tensor(dtype, np.where(hidden, -math.inf, data))
            else:
                mask = Tensor("bool", ~hidden)
                bias = s.tensor(dtype, scores[2:]) if i % 5 == 3 else None
        attrs = _attrs(offset, s.real(0.2, 1) if s.chance(0.3) else None)
        record(s, "attention", tag, [*inputs, mask, bias], attrs, slack=1)


def _long_attention(s: Suite) -> None:
    """More keys than one block of a blocked softmax holds."""

    def case(
        tag: str,
        dtype: str,
        scores: Shape,
        offset: int | None = None,
        mask: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> None:
        inputs = [*_projections(s, dtype, scores, 1, 2, 1), mask, bias]
        floor = 2 if bias is None else 8
        record(s, "attention", tag, inputs, _attrs(offset), floor=floor, slack=1)

    def length() -> int:
        return s.integer(130, 150)

    case("long", "f32", (1, 1, s.integer(70, 90), length()))
    queries = length()
    case("long_causal", "f32", (1, 1, queries, queries), 0)
    queries, cached = s.integer(70, 80), s.integer(5, 40)
    case("long_causal", "f64", (1, 1, queries, queries + cached), cached)
    keys = s.integer(70, 80)
    case("long_causal", "f32", (1, 1, keys + 66, keys), -66)
    for dtype in ("f32", s.pick(("f16", "bf16"))):
        keys = length()
        case("long_decode", dtype, (1, 2, 1, keys), keys - 1)
    # Whole blocks are hidden: the first ones, the last ones, and all of them.
    keys = length()
    position = np.arange(keys)
    rows = [position >= s.integer(128, keys - 2), position < s.integer(2, 30)]
    mask = Tensor("bool", [*rows, position < 0])
    case("long_mask", "f32", (1, 1, 3, keys), mask=mask)
    # The running maximum grows in every block for one head and in none for the other.
    keys = length()
    ramp = np.round(np.linspace(-6, 6, keys), 1)
    case("long_bias", "f32", (1, 2, 2, keys), bias=Tensor("f32", [[ramp], [-ramp]]))


def _attention(s: Suite) -> None:
    op = "attention"
    _short_attention(s)
    _long_attention(s)
    x = s.tensor("f32", (1, 2, 3, 2), (-1.5, 1.5))
    record(s, op, "self", [x, SameAs(0), SameAs(0), None, None], _attrs(0))
    inputs = _projections(s, "f32", (1, 1, 2, 3), 1, *s.subset(SIMD_LENGTHS[:3], 2))
    record(s, op, "simd", [*inputs, None, None], _attrs(), floor=4)
    for dtype in WIDE_MIX[:2]:
        # Scores near 800 for one query and -800 for the other, a few units apart.
        q, k, v = (s.values(dtype, (1, 1, n, 2)) for n in (2, 3, 3))
        q[..., 0], k[..., 0] = (40, -40), 20
        inputs = [Tensor(dtype, data) for data in (q, k, v)]
        record(s, op, "large", [*inputs, None, None], _attrs(scale=1.0), floor=2000)
    for scores in ((1, 2, 0, 3), (1, 2, 2, 0)):
        q, k = (1, 2, scores[2], 2), (1, 1, scores[3], 2)
        inputs = [s.tensor("f32", shape) for shape in (q, k, k)]
        record(s, op, "empty", [*inputs, None, None], _attrs())
    q, k = (1, 2, 2, 2), (1, 2, 3, 2)
    for shapes in (
        [(1, 3, 2, 2), k, k, None, None],
        [(1, 2, 2, 3), k, k, None, None],
        [q, k, q, None, None],
        [q, k, k, None, (3, 2)],
    ):
        mismatch(s, op, shapes, _attrs())
    inputs = [s.tensor("f32", shape) for shape in (q, k, k)]
    s.error(op, "shape", [*inputs, Tensor("bool", np.ones((2, 2))), None], **_attrs())


def build(s: Suite) -> None:
    _recurrent(s, "lstm")
    _recurrent(s, "gru")
    _rope(s)
    _attention(s)
