"""The operations of the `layers` family in PyTorch, in the calling convention of `ops`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .ops import Op, _optimizer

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


def _resize(x: Tensor, size: list[int], mode: str, align_corners: bool) -> Tensor:
    if mode == "nearest":
        return functional.interpolate(x, size, mode=mode)
    name = mode if len(size) == 1 else f"bi{mode}"
    return functional.interpolate(x, size, mode=name, align_corners=align_corners)


def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float) -> Tensor:
    return functional.group_norm(x, groups, weight, bias, eps)


def _recurrent(layer: Layer) -> Layer:
    """One batch-first layer, whose states have no axis for layers and directions."""

    def run(x: Tensor, *rest: Tensor, reverse: bool) -> tuple[Tensor, ...]:
        states = [state[None] for state in rest[:-4]]
        outputs, *finals = layer(
            x.flip(1) if reverse else x,
            states if len(states) > 1 else states[0],
            rest[-4:],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=True,
            bidirectional=False,
            batch_first=True,
        )
        return outputs.flip(1) if reverse else outputs, *(final[0] for final in finals)

    return run


def _rope(x: Tensor, base: float, offset: int, interleaved: bool) -> Tensor:
    length, depth = x.shape[-2:]
    wide = torch.promote_types(x.dtype, torch.float32)
    rates = base ** (-torch.arange(0, depth, 2, dtype=wide) / depth)
    angles = torch.outer(torch.arange(offset, offset + length, dtype=wide), rates)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return torch.stack(turned, -1 if interleaved else -2).flatten(-2)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    causal: bool,
    offset: int,
    scale: float | None,
) -> Tensor:
    """PyTorch takes one mask, so the three kinds are merged into an additive one."""
    seen = torch.ones(*q.shape[:-1], k.shape[-2], dtype=torch.bool)
    if causal:
        seen = seen.tril(offset)
    if mask is not None:
        seen = seen & mask
    added = torch.where(seen, q.new_zeros(()) if bias is None else bias, -math.inf)
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, added.contiguous(), scale=scale, enable_gqa=True)


def _rows(x: Tensor) -> Tensor:
    """A matrix with the last axis of `x`, since PyTorch expects classes on axis 1."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _cross_entropy(
    logits: Tensor,
    classes: Tensor,
    weight: Tensor | None,
    ignore_index: int | None,
    label_smoothing: float,
    reduction: str,
) -> Tensor:
    ignored = torch.iinfo(torch.int64).min if ignore_index is None else ignore_index
    if reduction == "mean" and (classes == ignored).all():
        reduction = "sum"  # Zero, where PyTorch's mean is 0 / 0.
    loss = functional.cross_entropy(
        _rows(logits),
        classes.flatten(),
        None if weight is None else weight.detach(),
        ignore_index=ignored,
        label_smoothing=label_smoothing,
        reduction=reduction,
    )
    return loss.reshape(classes.shape) if reduction == "none" else loss


def _kl_div(log_probabilities: Tensor, target: Tensor) -> Tensor:
    """A zero target adds 0 even against `-inf`, where PyTorch gives NaN."""
    finite = torch.where(target == 0, 0.0, log_probabilities)
    return functional.kl_div(_rows(finite), _rows(target), reduction="batchmean")


LAYERS: dict[str, Layer] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": lambda x, size: _spatial("adaptive_avg_pool", x)(x, size),
    "resize": _resize,
    "group_norm": _group_norm,
    "prelu": functional.prelu,
    "elu": functional.elu,
    "hardswish": functional.hardswish,
    "mish": functional.mish,
    "glu": functional.glu,
    "lstm": _recurrent(torch.lstm),
    "gru": _recurrent(torch.gru),
    "rope": _rope,
    "attention": _attention,
    "cross_entropy": _cross_entropy,
    "soft_cross_entropy": lambda x, p: functional.cross_entropy(_rows(x), _rows(p)),
    "l1": functional.l1_loss,
    "huber": functional.huber_loss,
    "kl_div": _kl_div,
    "cosine_similarity": lambda a, b, eps: functional.cosine_similarity(a, b, -1, eps),
    "rmsprop": _optimizer(torch.optim.RMSprop),
}
