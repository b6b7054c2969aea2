"""The elementwise functions of the family `everyday`."""

import math
from functools import partial

import numpy as np

from .everyday_ops import add_case, nan_to_num
from .sampling import SIMD_LENGTHS, Range
from .suite import Suite
from .tensor import FLOATS, FORMATS, HALVES, INTS, STORAGE, Tensor
from .tolerance import Grade

# Where the usual formula of the derivative is well conditioned.
DOMAINS: dict[str, Range] = {
    "tan": (-1.4, 1.4),
    **dict.fromkeys(("asin", "acos", "atanh"), (-0.9, 0.9)),
    **dict.fromkeys(("atan", "sinh", "cosh", "asinh", "exp2", "trunc"), (-3.5, 3.5)),
    "acosh": (1.2, 9),
    **dict.fromkeys(("log2", "log10"), (0.1, 9)),
    "erfc": (-2.5, 2.5),
    "lgamma": (0.2, 9),
}
ODD = ("tan", "asin", "atan", "sinh", "asinh", "atanh", "trunc")


def _ends(s: Suite, op: str, dtype: str) -> list[float]:
    """Arguments near the ends of the domain, or near overflow and underflow of the result."""
    form = FORMATS[dtype]
    small = [s.real(1, 9) * 10.0**-power for power in (3, 6, 18)]
    huge = [s.real(1, 9) * 1e4, s.real(1, 9) * 1e20, form.largest * s.real(0.6, 0.9)]
    near = [form.eps * s.integer(1, 9), s.real(1, 9) * 1e-4]
    top = math.log(form.largest)
    match op:
        case "tan":
            values = [*small, math.pi / 2, math.pi, s.real(4, 9), s.real(100, 9000)]
        case "asin" | "acos" | "atanh":
            values = [*small, *(1 - d for d in near), 1.0, 1 + near[0]]
        case "sinh" | "cosh":  # e^x alone overflows just before these do.
            values = [*small, s.real(20, 80), top + s.real(0.1, 0.6), top + 1]
        case "acosh":
            return [*(1 + d for d in near), 1.0, 1 - near[0], *huge]
        case "log2" | "log10":
            powers = [2.0 ** s.integer(-99, 99), 10.0 ** s.integer(1, 9)]
            return [*small, *huge, *powers, 1 + near[0], 1 - near[1]]
        case "exp2":
            high, low = form.max_exp, form.min_exp
            inside = [high + s.real(0.1, 0.9), low + s.real(1, 5), s.integer(-99, 99)]
            return [*small, *inside, high + 1, low - 60]
        case "erfc":
            last = 9 if dtype == "f32" else 26
            return [*small, s.real(4, 6), s.real(last - 2, last), 30, -s.real(4, 30)]
        case "lgamma":
            return [*small, *huge[:2], form.largest, 1, 2, s.real(30, 200), -2, -7]
        case "trunc":
            values = [1 - form.eps / 2, s.integer(2, 99) + 0.5, 1 / form.eps + 1, *huge]
        case _:
            values = [*small, *huge]
    return [sign * value for value in values for sign in (1, -1)]


def _unary(s: Suite, op: str) -> None:
    span = DOMAINS[op]
    # The error is absolute near the zeros of lgamma, and in both of these derivatives.
    slack = {"lgamma": 3.0, "erfc": 1.5}.get(op, 0.0)
    grades = {"lgamma": Grade.ACCUMULATED, "trunc": Grade.EXACT}

    def case(tag: str, x: Tensor, grad: bool = True) -> None:
        add_case(
            s,
            op,
            tag,
            [x],
            grade=grades.get(op, Grade.ELEMENTARY),
            grad=grad,
            slack=slack,
            pointwise=True,
            signed_zero=op in ODD,
        )

    case("simd", s.tensor("f32", (s.pick(SIMD_LENGTHS[2:5]),), span))
    case("view", s.scrambled("f64", s.values("f64", s.shape(2, 8), span)))
    case("plain", s.tensor(s.pick(HALVES), s.shape(s.integer(0, 4), 8), span))
    for dtype in ("f32", "f64"):
        case("ends", Tensor(dtype, _ends(s, op, dtype)), grad=False)
    for dtype in ("f32", s.pick(("f64", *HALVES))):
        values = np.resize([*s.specials(dtype), 1.0, -1.0], 17)
        case("special", Tensor(dtype, values), grad=False)
    if op == "lgamma":
        for dtype in ("f32", "f64"):
            poles = s.rng.integers(1, 5, 6)
            case("negative", Tensor(dtype, s.values(dtype, (6,), (0.3, 0.7)) - poles))


def _non_finite(s: Suite) -> None:
    for i, dtype in enumerate(FLOATS):
        largest = FORMATS[dtype].largest
        x = Tensor(dtype, np.resize([*s.specials(dtype), largest, -largest], 17))
        add_case(s, "is_inf", "special", [x])
        given = {"nan": 0.5, "posinf": s.integer(1, 40) / 4, "neginf": -8.0}
        default = {"nan": 0.0, "posinf": None, "neginf": None}
        for attrs in (default, given)[: 1 + i % 2]:
            add_case(
                s,
                "nan_to_num",
                "special",
                [x],
                attrs,
                function=partial(nan_to_num, largest=largest),
                pointwise=True,
                signed_zero=True,
            )


def _binary(s: Suite, op: str, grade: Grade) -> None:
    divides = op in ("rem", "floor_div")
    slack = 1.0 if op == "logaddexp" else 0.0
    case = partial(add_case, s, op, grade=grade, slack=slack)
    for i, dtype in enumerate(("f32", "f64", "f16", "bf16")):
        first, second = s.broadcast_pair(s.shape(1 + i, 12))
        span = (-9, 9) if divides else (-2, 2)
        inputs = [s.operand(dtype, first, span, 0.1), s.operand(dtype, second, gap=0.4)]
        case("broadcast", inputs)
    length = s.pick(SIMD_LENGTHS[:3])
    case("simd", [s.tensor("f32", (length,), gap=0.3) for _ in range(2)])
    for dtype in ("f32", s.pick(("f64", *HALVES))):
        values = [0.0, -0.0, math.inf, -math.inf, math.nan]
        column, row = (s.shuffled([*values, s.real(1.1, 3), -s.real(0.1, 0.9)]) for _ in range(2))
        inputs = [Tensor(dtype, np.reshape(column, (-1, 1))), Tensor(dtype, row)]
        case("special", inputs, grad=False, signed_zero=op != "logaddexp")
    for dtype in ("f32", "f64"):
        a, b = (s.values(dtype, (6,), gap=0.3) for _ in range(2))
        if divides:
            # The rounded quotient is whole, while the exact one may fall short of it.
            b = np.array([0.1, 0.3, 0.7, -0.1, -0.3, 0.25, -0.5, 2])
            a = np.round(b * s.rng.integers(3, 40, 8) * s.rng.choice([-1, 1], 8), 2)
            inputs = [Tensor(dtype, a), Tensor(dtype, b)]
            case("multiples", inputs, grad=False, signed_zero=True)
        elif op == "logaddexp":  # The gradient inherits the rounding of the result.
            shifts = [1000, -1000, 1000, -1000, 0, 0], [1000, -1000, 0, 0, 100, -100]
            inputs = [Tensor(dtype, a + shifts[0]), Tensor(dtype, b + shifts[1])]
            case("large", inputs, pointwise=True, slack=60.0)
        else:  # The squares overflow or underflow.
            big = 1e30 if dtype == "f32" else 1e250
            both = [big, big, 1 / big, 1 / big]
            sizes = [*both, big, 1], [*both, 1, big]
            inputs = [Tensor(dtype, a * sizes[0]), Tensor(dtype, b * sizes[1])]
            case("large", inputs, grad=False)
    s.error(op, "shape", [s.tensor("f32", (2, 3)), s.tensor("f32", (2,), gap=1)])


def _integers(s: Suite) -> None:
    for op in ("rem", "floor_div"):
        for dtype in INTS:
            shapes = s.broadcast_pair(s.shape(2))
            inputs = [s.extreme(dtype, shapes[0]), s.operand(dtype, shapes[1], gap=1)]
            add_case(s, op, "integer", inputs)
            info, k = np.iinfo(STORAGE[dtype]), s.integer(2, 9)
            values = [info.max, 0, 1, k, 3 * k + 1]
            values += [] if dtype == "u8" else [info.min, -1, -k]
            divisors = Tensor(dtype, [value for value in values if value])
            inputs = [Tensor(dtype, np.reshape(values, (-1, 1))), divisors]
            add_case(s, op, "integer_edges", inputs)
    for op in ("bit_and", "bit_or", "bit_xor"):
        for dtype in INTS:
            shapes = s.broadcast_pair(s.shape(s.integer(1, 3)))
            add_case(s, op, "full_range", [s.extreme(dtype, shape) for shape in shapes])
        shape = (2, s.pick(SIMD_LENGTHS[:3]))
        add_case(s, op, "view", [s.viewed("i32", shape), s.tensor("i32", shape[1:])])
        s.error(op, "shape", [s.tensor("i32", (2, 3)), s.tensor("i32", (2,))])


def build(s: Suite) -> None:
    for op in DOMAINS:
        _unary(s, op)
    _non_finite(s)
    for op, grade in (
        ("atan2", Grade.ELEMENTARY),
        ("hypot", Grade.ELEMENTARY),
        ("logaddexp", Grade.ACCUMULATED),
        ("rem", Grade.ROUNDED),
        ("floor_div", Grade.EXACT),
    ):
        _binary(s, op, grade)
    _integers(s)
