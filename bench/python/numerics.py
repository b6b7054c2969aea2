"""Solves, factorizations and transforms in NumPy, SciPy, PyTorch and JAX. src/ours/numerics.rs has the same."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from case import Case, centered
from numpy.typing import NDArray


def operands(workload: str) -> list[NDArray[Any]]:
    if workload == "solve":
        a = centered((1000, 1000), 0) + np.roll(np.eye(1000), 333, axis=0) * 20
        return [a, centered((1000, 10), 1).astype(np.float64)]
    if workload == "cholesky_tiny":
        root = centered((10_000, 6, 6), 0).astype(np.float64)
        return [root @ root.mT + np.eye(6)]
    return [centered((256, 4096), 0)]


def read(result: Any) -> NDArray[Any]:
    values = np.asarray(result)
    return np.stack([values.real, values.imag]) if np.iscomplexobj(values) else values


def in_jax(function: Callable[..., Any], inputs: list[NDArray[Any]]) -> Case:
    import jax

    with jax.enable_x64():
        arrays = [jax.numpy.asarray(x) for x in inputs]
        compiled = jax.jit(function).lower(*arrays).compile()

    def run() -> Any:
        with jax.enable_x64():
            return compiled(*arrays).block_until_ready()

    return Case(run, read)


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if workload not in ("solve", "cholesky_tiny", "rfft"):
        return None
    inputs: list[Any] = operands(workload)
    functions: list[Callable[..., Any]] = [np.linalg.solve, np.linalg.cholesky, np.fft.rfft]
    if library == "scipy":
        from scipy import fft, linalg

        threads = int(os.environ["OMP_NUM_THREADS"])
        functions = [linalg.solve, partial(linalg.cholesky, lower=True), partial(fft.rfft, workers=threads)]
    elif library == "pytorch":
        import torch

        functions, inputs = [torch.linalg.solve, torch.linalg.cholesky, torch.fft.rfft], list(map(torch.tensor, inputs))
    elif library == "jax":
        import jax.numpy as jnp

        functions = [jnp.linalg.solve, jnp.linalg.cholesky, jnp.fft.rfft]
    function = dict(zip(["solve", "cholesky_tiny", "rfft"], functions, strict=True))[workload]
    return in_jax(function, inputs) if library == "jax" else Case(partial(function, *inputs), read)
