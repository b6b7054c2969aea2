"""Convolution, pooling and resizing over one to three spatial axes."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from .layers_ops import LAYERS
from .layers_record import mismatch, record
from .sampling import FLOAT_MIX, SIMD_LENGTHS, WIDE_MIX, cycle
from .suite import Suite
from .tensor import Json, Shape, Tensor
from .tolerance import Grade

LONGEST = {1: 9, 2: 6, 3: 4}  # The longest spatial axis, by the number of them.


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis of `size` elements."""

    size: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    output_padding: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def room(self) -> int:
        """How far the window can move within the padded input."""
        return self.size + 2 * self.padding - self.span

    @property
    def transposed_size(self) -> int:
        full = (self.size - 1) * self.stride + self.span
        return full - 2 * self.padding + self.output_padding

    def starts(self, ceil_mode: bool = False) -> range:
        """The first position of each window, counted from the start of the input."""
        stop = self.room - self.padding + 1
        if ceil_mode:
            stop = min(stop + self.stride - 1, self.size)
        return range(-self.padding, stop, self.stride)


def _each(axes: list[Axis], name: str) -> list[int]:
    return [getattr(axis, name) for axis in axes]


def _conv_attrs(op: str, axes: list[Axis], groups: int = 1) -> Json:
    extra = ("output_padding",) if op == "conv_transpose" else ()
    names = ("stride", "padding", "dilation", *extra)
    return {name: _each(axes, name) for name in names} | {"groups": groups}


def _conv_shapes(op: str, axes: list[Axis], batch: int, groups: int, c_in: int, c_out: int) -> list[Shape]:
    """Those of the input, weight and result, given the channels of one group."""
    if op == "conv":
        weight, out = (groups * c_out, c_in), [len(axis.starts()) for axis in axes]
    else:
        weight, out = (groups * c_in, c_out), _each(axes, "transposed_size")
    return [
        (batch, groups * c_in, *_each(axes, "size")),
        (*weight, *_each(axes, "kernel")),
        (batch, groups * c_out, *out),
    ]


def _conv_axis(s: Suite, op: str, tag: str, rank: int) -> Axis:
    while True:
        size = s.integer(2, LONGEST[rank] - (op == "conv_transpose"))
        if tag == "1x1":
            return Axis(size, 1, s.pick((1, 1, 2)))
        kernel = s.integer(2, 4) if rank == 1 else s.pick((1, 2, 2, 3))
        choices = ((1, 1, 2, 2, 3), (0, 0, 1, 1, 2), (1, 1, 2))
        axis = Axis(size, kernel, *(s.pick(options) for options in choices))
        if op == "conv":
            if axis.room == 0 if tag == "whole" else axis.room >= 0:
                return axis
        else:
            extra = s.integer(0, max(axis.stride, axis.dilation) - 1)
            axis = replace(axis, size=1 if tag == "whole" else size, output_padding=extra)
            if axis.transposed_size > extra:
                return axis


def _conv_channels(s: Suite, tag: str) -> tuple[int, int, int]:
    """The number of groups, and the input and output channels of each."""
    if tag == "depthwise":
        return s.integer(2, 3), 1, s.integer(1, 2)
    if tag == "grouped":
        return 2, *s.pick([(2, 2), (2, 3), (3, 2)])
    return 1, *s.pick([(1, 2), (2, 1), (2, 2), (2, 3), (3, 2)])


def _conv(s: Suite, op: str) -> None:
    tags = ("plain",) * 4 + ("grouped", "depthwise") * 2 + ("1x1", "whole")
    for i, (tag, rank) in enumerate(itertools.product(tags, (1, 2, 3))):
        groups, c_in, c_out = _conv_channels(s, tag)
        while True:
            axes = [_conv_axis(s, op, tag, rank) for _ in range(rank)]
            shapes = _conv_shapes(op, axes, s.integer(1, 2), groups, c_in, c_out)
            taps, positions = (math.prod(shape[2:]) for shape in shapes[1:])
            if (
                sum(map(math.prod, shapes)) <= 60 + 60 * rank
                and (taps >= rank or tag == "1x1")
                and (positions > rank or tag == "whole")
            ):
                break
        dtype = cycle(FLOAT_MIX, i)
        inputs = [s.operand(dtype, shape) for shape in shapes[:2]]
        bias = s.operand(dtype, shapes[2][1:2]) if s.chance(0.6) else None
        record(s, op, tag, [*inputs, bias], _conv_attrs(op, axes, groups), floor=4)
    length = s.pick(SIMD_LENGTHS[:3])
    for tag, axes, batch, *channels in (
        ("simd", [Axis(s.pick(SIMD_LENGTHS[3:5]), 3, padding=1)], 1, 2, 1, 1),
        ("simd", [Axis(3, 3, padding=1), Axis(length, 3, padding=1)], 1, 1, 2, 1),
        ("channels", [Axis(2, 1), Axis(2, 1)], 1, 1, 17, 9),
        ("empty", [Axis(s.integer(3, 5), 2)], 0, 1, 1, 2),
    ):
        shapes = _conv_shapes(op, axes, batch, *channels)
        inputs = [Tensor("f32", s.rng.integers(-3, 4, shape)) for shape in (*shapes[:2], shapes[2][1:2])]
        record(s, op, tag, inputs, _conv_attrs(op, axes, channels[0]))


def _conv_errors(s: Suite) -> None:
    line = Axis(3, 1)
    for op, axes, groups, shapes in (
        ("conv", [line], 1, [(1, 2, 3), (2, 3, 1), None]),
        ("conv", [line], 2, [(1, 2, 3), (3, 1, 1), None]),
        ("conv", [line], 1, [(1, 2, 3), (2, 2, 1), (3,)]),
        ("conv", [Axis(4, 3, dilation=2)], 1, [(1, 1, 4), (1, 1, 3), None]),
        ("conv", [line, line], 1, [(1, 1, 3, 3), (1, 1, 1), None]),
        ("conv_transpose", [line], 1, [(1, 2, 3), (3, 2, 1), None]),
        ("conv_transpose", [line], 2, [(1, 3, 3), (3, 1, 1), None]),
        ("conv_transpose", [line], 1, [(1, 2, 3), (2, 3, 1), (2,)]),
        ("conv_transpose", [Axis(2, 2, padding=2)], 1, [(1, 1, 2), (1, 1, 2), None]),
        (
            "conv_transpose",
            [Axis(3, 2, stride=2, output_padding=2)],
            1,
            [(1, 1, 3), (1, 1, 2), None],
        ),
    ):
        mismatch(s, op, shapes, _conv_attrs(op, axes, groups))


def _pool_attrs(op: str, axes: list[Axis], ceil_mode: bool, count: bool = True) -> Json:
    attrs = {name: _each(axes, name) for name in ("kernel", "stride", "padding")}
    if op == "max_pool":
        return attrs | {"dilation": _each(axes, "dilation"), "ceil_mode": ceil_mode}
    return attrs | {"ceil_mode": ceil_mode, "count_padding": count}


def _pool_axis(s: Suite, op: str, rank: int, ceil_mode: bool) -> Axis:
    """An axis on which every window holds an element of the input."""
    while True:
        kernel = s.integer(2, 4) if rank == 1 else s.pick((1, 2, 2, 3, 3))
        axis = Axis(
            s.integer(max(kernel, 2), LONGEST[rank]),
            kernel,
            s.integer(1, 3),
            s.integer(0, kernel // 2),
            s.pick((1, 1, 2)) if op == "max_pool" else 1,
        )
        if axis.room >= 0 and all(
            any(0 <= start + j * axis.dilation < axis.size for j in range(kernel)) for start in axis.starts(ceil_mode)
        ):
            return axis


def _shows(tag: str, axis: Axis) -> bool:
    """Whether `axis` has the feature that `tag` names."""
    added = len(axis.starts(True)) > len(axis.starts())
    return {
        "plain": axis.kernel > 1 and len(axis.starts()) > 1,
        "padded": axis.padding > 0,
        "dilated": axis.span > axis.kernel,
        "ceil": added,
        "ceil_padded": added and axis.padding > 0,
        "ceil_dropped": not added and axis.room % axis.stride > 0,
    }[tag]


def _pool(s: Suite, op: str) -> None:
    grade = Grade.EXACT if op == "max_pool" else Grade.COMPOSITE
    own = ("dilated",) * 2 if op == "max_pool" else ("padded", "ceil_padded")
    tags = ("plain", "padded", *own, "ceil_padded", "ceil", "ceil_dropped")
    for i, (tag, rank) in enumerate(itertools.product(tags, (1, 2, 3))):
        ceil_mode = tag.startswith("ceil") or (tag == "dilated" and i % 2 == 0)
        while True:
            axes = [_pool_axis(s, op, rank, ceil_mode) for _ in range(rank)]
            shape = (s.integer(1, 2), s.integer(1, 2), *_each(axes, "size"))
            if math.prod(shape) <= 72 and any(_shows(tag, axis) for axis in axes):
                break
        dtype = cycle(FLOAT_MIX, i)
        x = s.viewed(dtype, shape) if i % 4 == 3 else s.distinct(dtype, shape)
        record(s, op, tag, [x], _pool_attrs(op, axes, ceil_mode, i % 2 == 0), grade=grade)

    def case(tag: str, x: Tensor, axes: list[Axis], grad: bool = True) -> None:
        record(s, op, tag, [x], _pool_attrs(op, axes, False), grade=grade, grad=grad)

    if op == "max_pool":
        for rank, size in ((1, 9), (2, 4), (3, 3)):
            x = s.tied("f32", (1, 1, *[size] * rank))
            case("ties", x, [Axis(size, 2, padding=rank % 2)] * rank)
        below = Tensor("f32", s.distinct("f32", (1, 2, 5)).data - 3)
        case("negative", below, [Axis(5, 3, 2, 1)])
    length = s.pick(SIMD_LENGTHS[3:5])
    case("simd", s.tensor("f32", (1, 1, length)), [Axis(length, 3, 1, 1)])
    data = s.values("f32", (1, 1, 10))
    data[0, 0, [s.integer(0, 1), s.integer(2, 3)]] = math.nan, math.inf
    data[0, 0, 4:7] = -math.inf
    case("special", Tensor("f32", data), [Axis(10, 2, 2)], grad=False)
    case("empty", s.tensor("f32", (0, 2, 4)), [Axis(4, 2, 2)])
    for axes in ([Axis(3, 2), Axis(2, 3)], [Axis(4, 3, padding=2)]):
        mismatch(s, op, [(1, 1, *_each(axes, "size"))], _pool_attrs(op, axes, False))


def _adaptive_pool(s: Suite) -> None:
    op = "adaptive_avg_pool"
    tags = ("uneven", "uneven", "up", "global")
    for i, (tag, rank) in enumerate(itertools.product(tags, (1, 2, 3))):
        while True:
            sizes = [s.integer(2, LONGEST[rank]) for _ in range(rank)]
            out = [s.integer(1, n + 2 * (tag == "up")) for n in sizes]
            if tag == "global":
                out = [1] * rank
            shape = (s.integer(1, 2), s.integer(1, 2), *sizes)
            if max(math.prod(shape), math.prod(shape[:2]) * math.prod(out)) <= 60 and any(
                {"uneven": n % m > 0, "up": m > n, "global": True}[tag] for n, m in zip(sizes, out, strict=True)
            ):
                break
        record(s, op, tag, [s.operand(cycle(FLOAT_MIX, i), shape)], {"size": out})
    record(s, op, "empty", [s.tensor("f32", (0, 2, 5))], {"size": [3]})
    mismatch(s, op, [(1, 2, 3)], {"size": [2, 2, 2]})


def _nearest_is_exact(size: int, out: int) -> bool:
    """Whether PyTorch's rounded source positions are `floor(i * size / out)`."""
    exact = [i * size // out for i in range(out)]
    ramps = (torch.arange(size, dtype=kind) for kind in (torch.float32, torch.float64))
    return all(LAYERS["resize"](ramp[None, None], [out], "nearest", False)[0, 0].tolist() == exact for ramp in ramps)


def _resized_axis(s: Suite, tag: str, mode: str, longest: int) -> tuple[int, int]:
    """The size of an axis before and after."""
    while True:
        short = s.integer(2, longest - 1)
        long = s.integer(short + 1, longest)
        size, out = {
            "up": (short, long),
            "down": (long, short),
            "same": (short, short),
            "double": (short, 2 * short),
            "to_one": (long, 1),
            "from_one": (1, short),
        }[tag]
        if mode != "nearest" or _nearest_is_exact(size, out):
            return size, out


def _resize(s: Suite) -> None:
    lines = [("up", ["up"]), ("down", ["down"])]
    planes = [
        ("up", ["up", "up"]),
        ("down", ["down", "down"]),
        ("mixed", ["up", "down"]),
        ("double", ["double", "same"]),
        ("single", ["to_one", "from_one"]),
    ]
    kinds = [("nearest", False), *itertools.product(("linear", "cubic"), (False, True))]
    for i, (mode, align_corners) in enumerate(kinds):
        for j, (tag, moves) in enumerate(planes if mode == "cubic" else lines + planes):
            longest = 13 if len(moves) == 1 else 6
            pairs = [_resized_axis(s, move, mode, longest) for move in s.shuffled(moves)]
            sizes, out = zip(*pairs, strict=True)
            shape = (*s.pick([(1, 2), (2, 1)]), *sizes)
            attrs = {"size": list(out), "mode": mode, "align_corners": align_corners}
            record(
                s,
                "resize",
                f"{mode}_{tag}",
                [s.operand(cycle(FLOAT_MIX, 2 * i + j), shape)],
                attrs,
                grade=Grade.EXACT if mode == "nearest" else Grade.COMPOSITE,
                floor=max(4, *sizes),  # A source position is rounded at this size.
                slack=1,
            )
    for dtype, mode in zip(WIDE_MIX, ("nearest", "nearest", "linear"), strict=True):
        size, out = _resized_axis(s, s.pick(("up", "down")), mode, 40)
        record(
            s,
            "resize",
            f"{mode}_long",
            [s.distinct(dtype, (1, 1, size))],
            {"size": [out], "mode": mode, "align_corners": False},
            grade=Grade.EXACT if mode == "nearest" else Grade.COMPOSITE,
            floor=max(4, size),
        )
    attrs = {"size": [3], "mode": "linear", "align_corners": False}
    record(s, "resize", "empty", [Tensor("f32", np.zeros((0, 2, 2)))], attrs)
    mismatch(s, "resize", [(1, 2, 3)], attrs | {"size": [2, 2]})
    mismatch(s, "resize", [(1, 2, 0)], attrs)


def build(s: Suite) -> None:
    _conv(s, "conv")
    _conv(s, "conv_transpose")
    _conv_errors(s)
    _pool(s, "max_pool")
    _pool(s, "avg_pool")
    _adaptive_pool(s)
    _resize(s)
