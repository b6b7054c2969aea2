"""What every library's workloads share. src/case.rs has the same inputs and the same summary."""

import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def numbers(length: int, salt: int) -> NDArray[np.float32]:
    """Numbers from 0.5 to 1.5, different for each `salt`."""
    hashes = (np.arange(length, dtype=np.uint32) + np.uint32(salt * 40_503)) * np.uint32(2_654_435_761)
    values: NDArray[np.float32] = (0.5 + ((hashes ^ hashes << 13) >> 9) / 2**23).astype(np.float32)
    return values


@dataclass
class Case:
    """`run` is timed. `read` turns its result into numbers, and is not."""

    run: Callable[[], Any]
    read: Callable[[Any], ArrayLike]

    def summary(self) -> str:
        """The length, the mean size, and 61 evenly spaced elements."""
        result = np.asarray(self.read(self.run()), dtype=np.float64).ravel()
        spaced = [result[i * (result.size - 1) // 60] for i in range(61)]
        return " ".join(map(str, [result.size, np.abs(result).mean(), *spaced]))


def centered(shape: tuple[int, ...], salt: int) -> NDArray[np.float32]:
    """Numbers from -0.5 to 0.5."""
    return numbers(math.prod(shape), salt).reshape(shape) - np.float32(1)


def whole(shape: tuple[int, ...], limit: int, salt: int) -> NDArray[np.int64]:
    """Whole numbers below `limit`."""
    return (numbers(math.prod(shape), salt).astype(np.float64) * 1e6).astype(np.int64).reshape(shape) % limit


def fastest(cases: list[Case]) -> Case:
    """The quickest of several ordinary ways to write one workload."""

    def best_time(case: Case) -> float:
        case.run()
        return min(timeit.repeat(case.run, number=1, repeat=5))

    return min(cases, key=best_time)
