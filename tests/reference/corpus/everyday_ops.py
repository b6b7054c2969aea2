"""What each op of the family `everyday` computes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from .ops import Op
from .suite import Suite, array
from .tensor import Json, Operand
from .tolerance import Grade


def _sorted(x: torch.Tensor, axis: int, descending: bool) -> tuple[torch.Tensor, torch.Tensor]:
    return tuple(x.sort(dim=axis, descending=descending, stable=True))


def _topk(x: torch.Tensor, k: int, axis: int, largest: bool) -> tuple[torch.Tensor, ...]:
    """Through a stable sort, because `torch.topk` leaves the order of ties open."""
    return tuple(part.narrow(axis, 0, k) for part in _sorted(x, axis, largest))


def _quantile(x: torch.Tensor, q: float, axis: int | None) -> torch.Tensor:
    rows = (x.flatten() if axis is None else x.movedim(axis, -1)).sort().values
    position = q * (rows.shape[-1] - 1)
    low, high = rows[..., math.floor(position)], rows[..., math.ceil(position)]
    return torch.where(rows[..., -1].isnan(), math.nan, low.lerp(high, position % 1))


def _searchsorted(sequence: torch.Tensor, values: torch.Tensor, side: str) -> torch.Tensor:
    return torch.tensor(np.searchsorted(array(sequence), array(values), side))


def _unique(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    values, inverse, counts = np.unique(array(x), return_inverse=True, return_counts=True)
    return tuple(map(torch.tensor, (values, inverse.reshape(x.shape), counts)))


def _assign_slice(x: torch.Tensor, source: torch.Tensor, ranges: list[list[int]]) -> torch.Tensor:
    out = x.clone()
    out[tuple(slice(*bounds) for bounds in ranges)] = source
    return out


def _pad_mode(x: torch.Tensor, pads: list[list[int]], mode: str) -> torch.Tensor:
    for axis, pair in enumerate(pads):
        positions = np.pad(np.arange(x.shape[axis]), pair, mode)
        x = x.index_select(axis, torch.tensor(positions))
    return x


def _valued_by(exact: Callable[..., np.ndarray], differentiable: Op) -> Op:
    """NumPy's values with PyTorch's gradients, for functions whose edges PyTorch misses."""

    def function(*operands: torch.Tensor) -> torch.Tensor:
        values = torch.tensor(exact(*map(array, operands)))
        if not values.is_floating_point():
            return values
        out = differentiable(*operands)
        out.detach().copy_(values)
        return out

    return function


def nan_to_num(x: torch.Tensor, nan: float, posinf: float | None, neginf: float | None, largest: float) -> torch.Tensor:
    return x.nan_to_num(nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)


OPS: dict[str, Op] = {
    **{
        name: getattr(torch, name)
        for name in (
            *("tan", "asin", "acos", "atan", "asinh", "acosh", "atanh", "exp2"),
            *("log2", "log10", "trunc", "erfc", "lgamma", "atan2", "hypot"),
            *("logaddexp", "nonzero", "diag_embed"),
        )
    },
    "sinh": _valued_by(np.sinh, torch.sinh),
    "cosh": _valued_by(np.cosh, torch.cosh),
    "is_inf": torch.isinf,
    "nan_to_num": nan_to_num,
    "rem": _valued_by(np.remainder, torch.remainder),
    "floor_div": _valued_by(np.floor_divide, partial(torch.div, rounding_mode="floor")),
    "bit_and": torch.bitwise_and,
    "bit_or": torch.bitwise_or,
    "bit_xor": torch.bitwise_xor,
    "sort": lambda x, **attrs: _sorted(x, **attrs)[0],
    "argsort": lambda x, **attrs: _sorted(x, **attrs)[1],
    "topk": _topk,
    "median": partial(_quantile, q=0.5),
    "quantile": _quantile,
    "searchsorted": _searchsorted,
    "unique": _unique,
    "bincount": lambda x, min_length: x.bincount(minlength=min_length),
    "cumprod": lambda x, axis: x.cumprod(axis),
    "mask_select": torch.masked_select,
    "assign_slice": _assign_slice,
    "scatter": lambda x, index, source, axis: x.scatter(axis, index, source),
    "scatter_max": lambda x, index, source, axis: x.scatter_reduce(axis, index, source, "amax"),
    "index_add": lambda x, index, source, axis: x.index_add(axis, index, source),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "tile": lambda x, reps: x.tile(reps),
    "repeat": lambda x, repeats, axis: x.repeat_interleave(repeats, axis),
    "diagonal": lambda x, offset: x.diagonal(offset, -2, -1),
    "trace": lambda x: x.diagonal(0, -2, -1).sum(-1),
    "one_hot": lambda index, classes: functional.one_hot(index, classes),
    "split": lambda x, sizes, axis: tuple(x.split(sizes, axis)),
    "pad_mode": _pad_mode,
    "cross": lambda a, b: torch.linalg.cross(*torch.broadcast_tensors(a, b)),
}


def add_case(s: Suite, op: str, tag: str, inputs: list[Operand], attrs: Json | None = None, **options: object) -> None:
    options = {"grade": Grade.EXACT, "function": OPS[op]} | options
    s.case(op, tag, inputs, attrs, **options)
