"""The labelled workload in metatensor-operations, on NumPy arrays."""

import os

import metatensor
import numpy as np
from case import Case
from numpy.typing import ArrayLike


def flattened(result: metatensor.TensorMap) -> ArrayLike:
    """Each block's values, and then its gradients in the order of their names."""
    arrays = []
    for block in result:
        arrays += [block.values, *(block.gradient(name).values for name in sorted(block.gradients_list()))]
    return np.concatenate([np.ravel(array) for array in arrays])


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if workload != "labelled_divide" or "BENCH_MTS" not in os.environ:
        return None
    a, b = (metatensor.load(os.environ["BENCH_MTS"]) for _ in range(2))
    b = metatensor.add(metatensor.multiply(b, b), 1.0)
    return Case(lambda: metatensor.divide(a, b), flattened)
