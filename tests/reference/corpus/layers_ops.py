"""The operations of the `layers` family in PyTorch, in the calling convention of `ops`."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from .ops import Op

Layer = Callable[..., Tensor | tuple[Tensor, ...]]


def _spatial(name: str, x: Tensor) -> Op:
    """The variant of a PyTorch function for the number of spatial axes of `x`."""
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _conv(x: Tensor, *parameters: Tensor | None, **attrs: object) -> Tensor:
    return _spatial("conv", x)(x, *parameters, **attrs)


def _conv_transpose(x: Tensor, *parameters: Tensor | None, **attrs: object) -> Tensor:
    return _spatial("conv_transpose", x)(x, *parameters, **attrs)


def _max_pool(x: Tensor, kernel: list[int], **attrs: object) -> Tensor:
    return _spatial("max_pool", x)(x, kernel, **attrs)


def _avg_pool(x: Tensor, kernel: list[int], count_padding: bool, **attrs: object) -> Tensor:
    return _spatial("avg_pool", x)(x, kernel, count_include_pad=count_padding, **attrs)


LAYERS: dict[str, Layer] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
}
