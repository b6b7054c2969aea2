"""Sorting, searching, more ways to move elements, and more elementwise functions."""

import math
from functools import partial

import numpy as np

from . import everyday_elementwise
from .everyday_ops import add_case
from .movement import DTYPE_MIX, Call, Make
from .sampling import FLOAT_MIX, SIMD_LENGTHS, cycle, resized
from .suite import Suite
from .tensor import FLOATS, HALVES, INTS, Json, Shape, Tensor
from .tolerance import Grade

NUMERIC_MIX = ("f32", "f64", "i32", "f16", "u8", "bf16", "i64")


def _long_axis(s: Suite, shape: Shape) -> int:
    return s.pick([a for a, size in enumerate(shape) if size > 1] or [0])


def _sorting(s: Suite, op: str) -> None:
    def case(tag: str, x: Tensor, size: int, axis: int, down: int) -> None:
        """`size` is that of the sorted axis."""
        attrs: Json = {"axis": axis, "descending": bool(down)}
        if op == "topk":
            k = s.integer(min(size, max(1, size // 2)), size)
            attrs = {"k": k, "axis": axis, "largest": bool(down)}
        special = tag == "special"
        grad = not special and size < 18
        add_case(s, op, tag, [x], attrs, grad=grad, signed_zero=special)

    for i, dtype in enumerate(NUMERIC_MIX[:4] if op == "argsort" else NUMERIC_MIX[:6]):
        shape = s.shape(1 + i % 4, 18)
        axis = _long_axis(s, shape)
        x = s.viewed(dtype, shape) if i in (1, 2) else s.tensor(dtype, shape)
        case("view" if x.view else "plain", x, shape[axis], axis, i % 2)
    for down in range(2):
        # Short rows would hide an unstable sort behind its insertion sort.
        length = s.pick(SIMD_LENGTHS[4:])
        case("ties", s.tied(s.pick(NUMERIC_MIX), (length,)), length, 0, down)
        if op != "argsort":
            case("ties", s.tied("f32", (6, 2)), 6, 0, down)
        dtype = s.pick(FLOATS)
        values = s.shuffled([*s.specials(dtype), math.nan, 0.0, -0.0])
        case("special", Tensor(dtype, values), len(values), 0, down)
    case("full_range", s.extreme("i64", (7,)), 7, 0, 1)
    case("empty", s.tensor("f32", (2, 0)), 0, 1, 0)
    x = s.tensor("f32", (2, 3))
    if op == "topk":
        add_case(s, op, "empty", [x], {"k": 0, "axis": 1, "largest": True})
        s.error(op, "shape", [x], k=4, axis=1, largest=True)
        s.error(op, "axis", [x], k=1, axis=2, largest=True)
    else:
        s.error(op, "axis", [x], axis=2, descending=False)


def _quantiles(s: Suite, op: str) -> None:
    def attrs(axis: int | None, q: float | None = None) -> Json:
        if op == "median":
            return {"axis": axis}
        return {"q": s.real(0.02, 0.98) if q is None else q, "axis": axis}

    def case(tag: str, x: Tensor, attrs: Json, grad: bool = True) -> None:
        add_case(s, op, tag, [x], attrs, grade=Grade.COMPOSITE, grad=grad, slack=2.0)

    for i, dtype in enumerate(FLOAT_MIX[:6]):
        shape = s.shape(1 + i % 3, 18) if i > 1 else (2 * s.integer(2, 4) + i,)
        x = s.distinct(dtype, shape)
        x = s.scrambled(dtype, x.data) if i == 2 else x
        axis = None if i == 4 else _long_axis(s, shape)
        case("view" if x.view else "plain", x, attrs(axis))
    if op == "quantile":
        for q in (0.0, 0.25, 1.0):
            case("on_element", s.distinct("f32", (2, 5)), attrs(1, q))
    case("single", s.tensor("f32", (3, 1)), attrs(1))
    case("ties", s.tied("f32", (2, 8)), attrs(1), grad=False)
    data = s.values("f32", (3, 7))
    data[0, s.integer(0, 6)] = math.nan
    data[1, s.subset(range(7), 2)] = math.inf, -math.inf
    case("special", Tensor("f32", data), attrs(1, 0.4), grad=False)
    s.error(op, "shape", [s.tensor("f32", (2, 0))], **attrs(1))
    s.error(op, "axis", [s.tensor("f32", (2, 3))], **attrs(2))


def _searching(s: Suite) -> None:
    for i, side in enumerate(("left", "right")):
        case, attrs = partial(add_case, s, "searchsorted"), {"side": side}
        for rank, dtype in enumerate(("f32", s.pick(INTS), s.pick(FLOATS))):
            sequence = np.sort(s.rng.integers(1, 8, s.integer(5, 12)))
            values = s.rng.integers(0, 9, s.shape((rank + 1 + i) % 4, 12))
            case("plain", [Tensor(dtype, sequence), Tensor(dtype, values)], attrs)
        dtype = ("f32", "f64")[i]
        sequence = np.sort([*s.specials(dtype), math.nan])
        inputs = [Tensor(dtype, sequence), Tensor(dtype, s.specials(dtype))]
        case("special", inputs, attrs)
    case("empty", [s.tensor("f32", (0,)), s.tensor("f32", (3,))], attrs)
    sequence = s.scrambled("f32", np.sort(s.values("f32", (7,))))
    case("view", [sequence, s.viewed("f32", (2, 3))], attrs)
    inputs = [Tensor("f32", [[1, 2], [3, 4]]), s.tensor("f32", (3,))]
    s.error("searchsorted", "shape", inputs, side="left")

    case = partial(add_case, s, "unique", grad=False)
    for rank, dtype in enumerate(("f64", "i64", "f32", s.pick(HALVES), "u8")):
        case("plain", [Tensor(dtype, s.rng.integers(0, 7, s.shape(rank)) * 3)])
    case("view", [s.viewed("i32", s.shape(2))])
    case("special", [Tensor("f32", s.shuffled(s.specials("f32") * 2))])
    case("beyond_f64", [Tensor("i64", 2**53 + s.rng.integers(0, 4, 8))])
    case("empty", [s.tensor("f32", (0, 2))])

    for length, least in ((9, 0), (33, 0), (6, 3), (5, 12), (0, 0), (0, 3)):
        tag, x = "plain" if length else "empty", s.indices((length,), 8)
        add_case(s, "bincount", tag, [x], {"min_length": least})
    s.error("bincount", "index", [Tensor("i64", [2, -1])], min_length=0)
    s.error("bincount", "shape", [s.indices((2, 2), 3)], min_length=0)

    case = partial(add_case, s, "nonzero")
    for i, dtype in enumerate(("bool", "f32", "i32", s.pick(HALVES))):
        shape = s.shape(1 + i)
        data = s.values(dtype, shape) * s.values("bool", shape)
        make = s.scrambled if i == 1 else Tensor
        case("view" if i == 1 else "plain", [make(dtype, data)])
    case("special", [Tensor("f32", np.reshape(s.specials("f32"), (3, 3)))])
    case("none", [Tensor("f32", np.zeros((2, 3)))])
    case("empty", [s.tensor("f32", s.empty_shape(3))])

    for rank in range(4):
        classes = s.integer(2, 5)
        index = s.indices(s.shape(rank, 8), classes)
        add_case(s, "one_hot", "plain", [index], {"classes": classes})
    add_case(s, "one_hot", "empty", [s.indices((0,), 3)], {"classes": 3})
    for bad in (3, -1):
        s.error("one_hot", "index", [Tensor("i64", [0, bad])], classes=3)


def _products(s: Suite) -> None:
    case = partial(add_case, s, "cumprod", grade=Grade.ACCUMULATED)
    for i, dtype in enumerate(("f32", "f64", "f16", "bf16")):
        shape = s.shape(1 + i % 3, 12)
        x = (s.viewed if i == 1 else s.tensor)(dtype, shape, (-0.7, 0.7), gap=0.7)
        case("view" if x.view else "plain", [x], {"axis": _long_axis(s, shape)})
    for axis, dtype in enumerate(("f32", "f64")):
        data = s.values(dtype, (4, 5), (-0.7, 0.7), gap=0.7)
        data[0, 0] = data[1, s.integer(1, 4)] = data[2, s.subset(range(5), 2)] = 0
        case("zeros", [Tensor(dtype, data if axis else data.T)], {"axis": axis})
    case("integer", [s.tensor("u8", (2, 5), gap=1)], {"axis": 1})
    case("full_range", [s.extreme("i32", (5,))], {"axis": 0})
    rows = [[s.real(1, 2), math.inf, -1, 0], [0, math.nan, 1, 2]]
    case("special", [Tensor("f32", rows)], {"axis": 1}, grad=False)
    case("empty", [s.tensor("f32", (2, 0))], {"axis": 1})
    s.error("cumprod", "axis", [s.tensor("f32", (2, 3))], axis=2)

    case = partial(add_case, s, "cross", grade=Grade.COMPOSITE, slack=3.0)
    for i, dtype in enumerate(("f32", "f64", "f32", s.pick(HALVES), "i32")):
        batches = s.broadcast_pair(s.shape(i % 3, 6))
        case("plain", [s.operand(dtype, (*batch, 3)) for batch in batches])
    case("empty", [s.tensor("f32", (0, 3)), s.tensor("f32", (3,))])
    for shapes in (((4,), (4,)), ((2, 3), (3, 3))):
        s.error("cross", "shape", [s.tensor("f32", shape) for shape in shapes])


def _call(s: Suite, op: str, make: Make, shape: Shape) -> Call:
    """Valid inputs and attributes for an operation that moves elements."""
    rank, axis = len(shape), _long_axis(s, shape)
    size = shape[axis]
    match op:
        case "mask_select":
            mask = s.values("bool", shape if s.chance(0.6) else s.narrowed(shape))
            mask.flat[:1] = True
            return [make(shape), Tensor("bool", mask)], {}
        case "assign_slice":
            starts = [s.integer(0, max(n - 1, 0) // 2) for n in shape]
            ranges = [
                [start, s.integer(max(min(start + 1, n), n - 1), n), s.integer(1, 2)]
                for start, n in zip(starts, shape, strict=True)
            ]
            part = tuple(len(range(*bounds)) for bounds in ranges)
            source = make(s.narrowed(part) if s.chance(0.5) else part)
            return [make(shape), source], {"ranges": ranges}
        case "scatter":
            orders = s.rng.random(shape).argsort(axis)
            index = orders.take(range(s.integer(min(size, 1), size)), axis)
            inputs = [make(shape), Tensor("i64", index), make(index.shape)]
            return inputs, {"axis": axis}
        case "scatter_max" | "index_add":
            part = resized(shape, axis, s.integer(2, 4) if size else 0)
            index = s.indices((part[axis],) if op == "index_add" else part, size or 1)
            return [make(shape), index, make(part)], {"axis": axis}
        case "roll":
            shift = s.pick((1, -1, 2, size + 1, -2 * size - 1))
            return [make(shape)], {"shift": shift, "axis": axis}
        case "tile":
            reps = s.shuffled([s.integer(2, 3), s.integer(1, 2), 1, 1][:rank])
            return [make(shape)], {"reps": reps}
        case "repeat":
            return [make(shape)], {"repeats": s.integer(2, 3), "axis": axis}
        case "diagonal":
            return [make(shape)], {"offset": s.pick((0, 1, -1))}
        case "split":
            cuts = sorted(s.integer(0, size) for _ in range(s.integer(1, 3)))
            sizes = np.diff([0, *cuts, size]).tolist()
            return [make(shape)], {"sizes": sizes, "axis": axis}
    return [make(shape)], {}


def _moving(s: Suite, op: str) -> None:
    adds = op in ("index_add", "trace")
    # The sign of the greater of two zeros is left open.
    signed = not adds and op != "scatter_max"
    others = [d for d in INTS if d != "u8" or not adds] + ["bool"] * signed

    def case(tag: str, dtype: str, shape: Shape) -> None:
        def make(shape: Shape) -> Tensor:
            if tag == "special":
                return Tensor(dtype, np.resize(s.specials(dtype), shape))
            return (s.viewed if tag == "view" else s.tensor)(dtype, shape)

        add_case(
            s,
            op,
            tag,
            *_call(s, op, make, shape),
            grade=Grade.COMPOSITE if adds else Grade.EXACT,
            grad=tag != "special",
            slack=2.0 if adds else 0.0,
            signed_zero=tag == "special" and signed,
        )

    def shape(rank: int) -> Shape:
        if op in ("diagonal", "trace"):
            return (*s.shape(max(rank - 2, 0), 2), s.integer(2, 4), s.integer(2, 4))
        return s.shape(rank, 6 if op in ("tile", "repeat", "diag_embed") else 16)

    for i, dtype in enumerate(("f32", "f64", s.pick(HALVES), s.pick(others))):
        case("plain", dtype, shape((2, 1, 3, s.integer(2, 4))[i]))
    case("view", "f32", shape(s.integer(2, 3)))
    case("special", s.pick(FLOATS), (3, 3))
    case("empty", "f32", s.empty_shape(2))


def _padding(s: Suite) -> None:
    for j, mode in enumerate(("reflect", "edge", "wrap")):
        for i in range(3):
            shape = s.shape(1 + i, 9)
            pads = [[0, 0] for _ in shape]
            for axis in s.subset(range(len(shape)), 2):
                most = max(1, min(shape[axis] - 1, 3 - i))
                pads[axis] = s.shuffled([most, s.integer(0, most)])
            x = s.operand(cycle(DTYPE_MIX, 3 * i + j), shape)
            add_case(s, "pad_mode", mode, [x], {"pads": pads, "mode": mode})
        attrs = {"pads": [[s.integer(4, 8), s.integer(4, 8)]], "mode": mode}
        add_case(s, "pad_mode", "wide", [s.tensor("f32", (3,))], attrs)
    attrs = {"pads": [[0, 0], [1, 2]], "mode": "reflect"}
    add_case(s, "pad_mode", "empty", [s.tensor("f32", (0, 3))], attrs)
    s.error("pad_mode", "shape", [s.tensor("f32", (2, 0))], **attrs)
    s.error("pad_mode", "shape", [s.tensor("f32", (3,))], **attrs)


def _moving_edges(s: Suite) -> None:
    m, n = s.integer(2, 3), s.integer(4, 5)
    x, row, two = (s.tensor("f32", shape) for shape in ((m, n), (n,), (2,)))
    for dtype in ("f32", "f64"):
        base, source = (Tensor(dtype, s.rng.integers(0, 2, (2, k))) for k in (3, 6))
        inputs = [base, s.indices((2, 6), 3), source]
        add_case(s, "scatter_max", "ties", inputs, {"axis": 1})
    add_case(s, "mask_select", "none", [x, Tensor("bool", np.zeros((m, n)))])
    ranges = [[0, m, 1], [2, 2, 1]]
    add_case(s, "assign_slice", "no_elements", [x, Tensor("f32", 1)], {"ranges": ranges})
    ranges = [[0, m, 1], [1, n, 2]]
    add_case(s, "assign_slice", "broadcast", [x, two], {"ranges": ranges})
    add_case(s, "tile", "zero", [x], {"reps": [2, 0]})
    add_case(s, "repeat", "zero", [x], {"repeats": 0, "axis": 1})
    add_case(s, "diagonal", "outside", [x], {"offset": s.pick((n, n + 2, -m, -m - 2))})
    attrs = {"sizes": [1, 2, n - 3], "axis": 1}
    add_case(s, "split", "unused", [x], attrs, unseeded=[s.integer(0, 2)])

    s.error("mask_select", "shape", [x, s.tensor("bool", (m,))])
    for bounds in ([0, n + 1, 1], [3, 2, 1], [0, n, 0]):
        s.error("assign_slice", "index", [row, Tensor("f32", 1)], ranges=[bounds])
    s.error("assign_slice", "shape", [row, two], ranges=[[0, 3, 1]])
    s.error("assign_slice", "shape", [row, two], ranges=[[0, 2, 1]] * 2)
    for op in ("scatter", "scatter_max", "index_add"):
        index = Tensor("i64", [0, s.pick((n, -1))])
        s.error(op, "index", [row, index, two], axis=0)
        s.error(op, "shape", [row, Tensor("i64", [0, 1, 2]), two], axis=0)
        s.error(op, "axis", [row, Tensor("i64", [0, 1]), two], axis=1)
    s.error("roll", "axis", [x], shift=1, axis=2)
    s.error("tile", "shape", [x], reps=[2])
    s.error("repeat", "axis", [x], repeats=2, axis=2)
    s.error("diagonal", "shape", [row], offset=0)
    s.error("trace", "shape", [row])
    s.error("diag_embed", "shape", [s.tensor("f32", ())])
    for sizes in ([1, n - 2], [2, n - 1]):
        s.error("split", "shape", [x], sizes=sizes, axis=1)
    s.error("split", "axis", [x], sizes=[1, 1], axis=2)


def build(s: Suite) -> None:
    for op in ("sort", "argsort", "topk"):
        _sorting(s, op)
    for op in ("median", "quantile"):
        _quantiles(s, op)
    _searching(s)
    _products(s)
    for op in (
        *("mask_select", "assign_slice", "scatter", "scatter_max", "index_add"),
        *("roll", "tile", "repeat", "diagonal", "diag_embed", "trace", "split"),
    ):
        _moving(s, op)
    _padding(s)
    _moving_edges(s)
    everyday_elementwise.build(s)
