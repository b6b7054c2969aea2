"""The layers that NumPy has a function for. Its products are OpenBLAS's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from case import Case
from layers import describe

OPS: dict[str, Callable[..., Any]] = {
    "matmul": np.matmul,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "var": partial(np.var, axis=1, ddof=1),
    "cumsum": partial(np.cumsum, axis=1),
    "sort": np.sort,
    "topk": lambda x: np.sort(np.partition(x, -50)[:, -50:])[:, ::-1],
}


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    layer = describe(workload, rows, cols)
    if not layer or layer.op not in OPS or layer.bf16:
        return None
    return Case(partial(OPS[layer.op], *layer.inputs, *layer.weights), np.asarray)
