"""Functions of plain operators under JAX's and PyTorch's compilers, and per-sample gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from case import Case, centered, fastest, whole

SIZES = [(256, 784), (256,), (10, 256), (10,)]


def gelu(xp: Any, x: Any) -> Any:
    return x * 0.5 * (xp.tanh((x + x * x * x * 0.044715) * 0.7978845608) + 1.0)


def stencil(xp: Any, u: Any) -> Any:
    sides = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return sides * 4.0 + (u[:-2, :-2] + u[:-2, 2:] + u[2:, :-2] + u[2:, 2:]) - u[1:-1, 1:-1] * 20.0


def energy(xp: Any, points: Any) -> Any:
    distances = xp.sqrt(xp.square(points[:, None] - points[None]).sum(2) + 1e-6)
    return xp.square(1.0 - xp.exp((distances - 1.2) * -1.5)).sum()


def logits(weights: list[Any], x: Any) -> Any:
    return weights[2] @ (weights[0] @ x + weights[1]).clip(0) + weights[3]


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if not workload.startswith(("compiled_", "per_sample_")):
        return None
    xp: Any
    transforms: Any
    compiler: Callable[[Any], Any]
    if library == "jax":
        import jax

        xp, transforms, compiler, ready = jax.numpy, jax, jax.jit, jax.block_until_ready
    else:
        import torch

        xp, transforms, compiler, ready = torch, torch.func, torch.compile, lambda result: result

    def case(function: Any, *arguments: Any) -> Case:
        def read(result: Any) -> Any:
            return np.concatenate([np.asarray(x).ravel() for x in (result if isinstance(result, list) else [result])])

        return Case(lambda: ready(function(*arguments)), read)

    def loss(weights: list[Any], x: Any, label: Any) -> Any:
        if library == "jax":
            return -jax.nn.log_softmax(logits(weights, x))[label]
        return torch.nn.functional.cross_entropy(logits(weights, x), label)

    match workload:
        case "compiled_gelu":
            return case(compiler(lambda x: gelu(xp, x)), xp.asarray(centered((rows, cols), 0) * 6))
        case "compiled_stencil":
            return case(compiler(lambda u: stencil(xp, u)), xp.asarray(centered((rows, cols), 0)))
        case "compiled_forces":
            forces = transforms.grad(lambda points: energy(xp, points))
            return case(compiler(forces), xp.asarray(centered((1500, 3), 0) * 12))
        case "per_sample_grads":
            weights = [xp.asarray(centered(size, salt) * 0.125) for salt, size in enumerate(SIZES, start=1)]
            arguments = weights, xp.asarray(centered((64, 784), 0)), xp.asarray(whole((64,), 10, 0))
            per_sample = transforms.vmap(transforms.grad(loss), (None, 0, 0))
            return fastest([case(form, *arguments) for form in (per_sample, compiler(per_sample))])
    return None
