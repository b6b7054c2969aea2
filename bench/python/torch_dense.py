"""The dense workloads in PyTorch."""

import os
from collections.abc import Callable
from functools import partial

import torch
from case import Case, numbers
from torch import Tensor

DEVICE = os.environ.get("BENCH_DEVICE", "cpu")


def chain(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return (a * b + c) / d


def eager_chain(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.addcmul(c, a, b).div_(d)


def sizes(workload: str, rows: int, cols: int) -> tuple[int, int]:
    others = {"mul_4k": (1, rows * cols // 256), "mul_64k": (1, rows * cols // 16), "mul_16m": (4 * rows, 4 * cols)}
    return (1, 16) if workload.endswith("_16") else others.get(workload, (rows, cols))


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    rows, cols = sizes(workload, rows, cols)

    def matrix(salt: int, shape: tuple[int, int] = (rows, cols)) -> Tensor:
        # Copied, so that it has PyTorch's own alignment.
        return torch.from_numpy(numbers(shape[0] * shape[1], salt)).reshape(shape).to(DEVICE, copy=True)

    def case(op: Callable[..., Tensor], *inputs: Tensor) -> Case:
        return Case(partial(op, *inputs), lambda result: result.float().cpu().numpy())

    if workload.startswith("chain"):
        formula: Callable[..., Tensor] = chain
        if library == "torch.compile":
            formula = torch.compile(chain, dynamic=False)
        elif workload == "chain_fused":
            formula = eager_chain
        elif workload == "chain_grad":
            formula = lambda a, b, c, d: torch.addcmul(c, a, b) / d
        inputs = [matrix(salt).requires_grad_("grad" in workload) for salt in range(4)]
        if "grad" not in workload:
            return case(formula, *inputs)
        return Case(lambda: torch.autograd.grad(formula(*inputs).sum(), inputs), lambda all: torch.stack(all).cpu())
    if library == "torch.compile":
        return None

    match workload:
        case "mul_16" | "mul_4k" | "mul_64k" | "mul_1m" | "mul_16m":
            return case(torch.mul, matrix(0), matrix(1))
        case "div_1m":
            return case(torch.div, matrix(0), matrix(1))
        case "mul_row":
            return case(torch.mul, matrix(0), matrix(1, (1, cols)))
        case "div_col":
            return case(torch.div, matrix(0), matrix(1, (rows, 1)))
        case "mul_transposed":
            return case(torch.mul, matrix(0), matrix(1, (cols, rows)).t())
        case "mul_f16":
            return case(torch.mul, matrix(0).half(), matrix(1).half())
        case "exp" | "tanh":
            return case(getattr(torch, workload), matrix(0))
        case "softmax":
            return case(partial(torch.softmax, dim=1), matrix(0))
        case "sum_axis0" | "sum_axis1":
            return case(partial(torch.sum, dim=int(workload[-1])), matrix(0))
        case "matmul":
            return case(torch.mm, matrix(0), matrix(1, (cols, rows)))
    return None
