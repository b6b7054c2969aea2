"""The family `layers`, which the README specifies.

Normalisation, activations and the optimizer are here; the rest is in the `layers_*` modules.
"""

import itertools
import math

import numpy as np

from . import layers_losses, layers_sequence, layers_spatial
from .layers_record import mismatch, record
from .sampling import FLOAT_MIX, SIMD_LENGTHS, cycle
from .suite import Suite, array, load
from .tensor import FLOATS, HALVES, Shape, Tensor
from .tolerance import Grade


def _spread(s: Suite, dtype: str, shape: Shape, groups: int) -> Tensor:
    """Values whose variance in each group is large enough for normalising to be well conditioned."""
    while True:
        x = s.operand(dtype, shape)
        if array(load(x)[1]).reshape(shape[0], groups, -1).var(axis=-1).min() > 0.3:
            return x


def _group_norm(s: Suite) -> None:
    op = "group_norm"
    # The groups, the channels in each, and the spatial axes.
    layouts = (
        (2, 2, (3,)),
        (1, 3, (2, 2)),
        (3, 1, (4,)),
        (2, 3, ()),
        (3, 2, (1, 2)),
        (2, 2, (2, 1, 2)),
    )
    for i, (groups, width, spatial) in enumerate(layouts * 2):
        dtype, channels = cycle(FLOAT_MIX, i), groups * width
        x = _spread(s, dtype, (s.integer(1, 2), channels, *spatial), groups)
        given = cycle(((1, 1), (1, 1), (0, 0), (1, 0), (0, 1)), i)
        affine = [s.operand(dtype, (channels,)) if there else None for there in given]
        attrs = {"groups": groups, "eps": s.pick((1e-5, 1e-5, 0.1))}
        record(s, op, "plain", [x, *affine], attrs, floor=4, slack=2)
    attrs = {"groups": 2, "eps": 1e-5}
    affine = [s.tensor("f32", (2,)) for _ in range(2)]
    record(s, op, "zeros", [Tensor("f32", np.zeros((1, 2, 3))), *affine], attrs)
    for tag, x, floor in (
        ("simd", s.tensor("f32", (1, 2, s.pick(SIMD_LENGTHS[3:5]))), 2),
        ("half_overflow", s.tensor("f16", (1, 2, 6), (-900, 900)), 2),
        ("large_mean", Tensor("f32", s.distinct("f32", (1, 2, 12)).data + 1000), 150),
    ):
        record(s, op, tag, [x, None, None], attrs, grad=False, floor=floor)
    mismatch(s, op, [(2, 3, 2), None, None], attrs)
    mismatch(s, op, [(1, 4, 2), (2,), None], attrs)


def _activation(s: Suite, op: str) -> None:
    def case(tag: str, x: Tensor, grad: bool = True) -> None:
        record(
            s,
            op,
            tag,
            [x],
            grade=Grade.ELEMENTARY if op == "elu" else Grade.COMPOSITE,
            grad=grad,
            slack=1.5 if x.dtype in HALVES else 3,
            pointwise=all(step["op"] != "broadcast_to" for step in x.view),
        )

    span = (-4.5, 4.5)
    for dtype, rank in zip(FLOATS, s.subset(range(1, 7), 4), strict=True):
        case("plain", s.tensor(dtype, s.shape(rank, 8), span))
    case("view", s.viewed("f32", s.shape(s.integer(2, 3), 8), span))
    case("simd", s.tensor("f32", (s.pick(SIMD_LENGTHS[3:]),), (-8, 8)))
    case("at_bounds", Tensor("f32", s.shuffled([0.0, -0.0, 3.0, -3.0])))
    for dtype in ("f32", s.pick(("f64", "f16", "bf16"))):
        tops = (12, 25, 60, 130, 1e3, 3e4)
        sizes = [float(f"{top * s.real(0.8, 1):.3g}") for top in tops]
        case("large", Tensor(dtype, np.outer(sizes, (1, -1)).ravel()))
    values = s.specials("f32")
    if op == "elu":
        small = [float(f"-{s.real(1, 9)}e-{power}") for power in (2, 4, 6, 9, 18)]
        case("small", Tensor("f32", small))
    else:
        values.remove(-math.inf)  # The limit is 0 but the formula gives NaN.
    case("special", Tensor("f32", np.resize(values, 33)), grad=False)


def _prelu(s: Suite) -> None:
    def case(tag: str, x: Tensor, slopes: int) -> None:
        weight = s.operand(x.dtype, (slopes,), (-1.5, 1.5), gap=0.05)
        record(s, "prelu", tag, [x, weight], grade=Grade.ROUNDED)

    for i, dtype in enumerate(FLOAT_MIX[:6]):
        shape = (s.integer(1, 2), s.integer(2, 3), *s.shape(i % 3, 4))
        case("channels", s.operand(dtype, shape), shape[1])
    for rank in (1, 3):
        case("shared", s.operand("f32", s.shape(rank, 12)), 1)
    row = [0.0, -0.0, s.real(0.1, 2), -s.real(0.1, 2)]
    case("at_zero", Tensor("f32", [[s.shuffled(row), s.shuffled(row)]]), 2)
    mismatch(s, "prelu", [(2, 3, 2), (2,)])


def _glu(s: Suite) -> None:
    for i, dtype in enumerate(FLOAT_MIX):
        half = s.pick(SIMD_LENGTHS[:3]) if i == 0 else s.integer(1, 3)
        shape = (*s.shape(i % 4, 6), 2 * half)
        record(s, "glu", "plain", [s.operand(dtype, shape, (-3, 3))])
    gates = [sign * s.real(100, 900) for sign in (1, -1, 1, -1)]
    record(s, "glu", "large", [Tensor("f32", [*s.values("f32", (4,)), *gates])])
    mismatch(s, "glu", [(2, 3)])


def _rmsprop(s: Suite) -> None:
    def run(dtype: str, size: float = 1.0, **attrs: object) -> None:
        shape = s.shape(s.integer(1, 2), 4)
        # The gap keeps weight decay from cancelling a gradient, which is then divided by itself.
        gradients = [Tensor(dtype, np.round(s.values(dtype, shape, gap=0.5) * size, 10)) for _ in range(5)]
        inputs = [s.tensor(dtype, shape), *gradients]
        attrs = {"lr": s.real(0.01, 0.04), "alpha": s.pick((0.99, 0.9, 0.8)), **attrs}
        record(s, "rmsprop", "five_steps", inputs, attrs, grad=False)

    options = itertools.product((0.0, 0.9), (False, True), (0.0, 0.1))
    for i, (momentum, centered, decay) in enumerate(options):
        attrs = {"momentum": momentum, "centered": centered, "weight_decay": decay}
        run("f32", eps=cycle((1e-8, 1e-8, 0.1), i), **attrs)
        if decay:
            run("f64", eps=cycle((1e-8, 0.1, 0.1), i), **attrs)
        elif not momentum:
            # Gradients near eps show where eps enters the denominator.
            run("f32", 1e-6, eps=1e-6, **attrs)


def build(s: Suite) -> None:
    layers_spatial.build(s)
    _group_norm(s)
    _prelu(s)
    for op in ("elu", "hardswish", "mish"):
        _activation(s, op)
    _glu(s)
    layers_sequence.build(s)
    layers_losses.build(s)
    _rmsprop(s)
