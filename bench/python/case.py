"""What every library's workloads share. src/case.rs has the same inputs and the same summary."""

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
