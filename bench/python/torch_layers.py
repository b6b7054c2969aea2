"""Single layers in PyTorch, eager or compiled, and exported to ONNX Runtime."""

from collections.abc import Callable
from functools import partial

import torch
from case import Case, fastest
from layers import Layer, describe
from torch import Tensor, nn
from torch.nn import functional
from torch_dense import DEVICE
from torch_runtimes import inference

OPS: dict[str, Callable[..., Tensor]] = {
    "matmul": torch.matmul,
    "linear": functional.linear,
    "conv": functional.conv2d,
    "attention": partial(functional.scaled_dot_product_attention, is_causal=True),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "gelu": functional.gelu,
    "var": partial(torch.var, dim=1),
    "cumsum": partial(torch.cumsum, dim=1),
    "sort": lambda x: x.sort().values,
    "topk": lambda x: x.topk(50).values,
}


class Wrapped(nn.Module):
    def __init__(self, layer: Layer, weights: list[Tensor]) -> None:
        super().__init__()
        self.op = partial(OPS[layer.op], **layer.attributes)
        self.weights = nn.ParameterList(weights)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.op(*inputs, *self.weights)


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    layer = describe(workload, rows, cols)
    # ONNX Runtime has no gradients, and no products of bf16 on the CPU.
    if not layer or (library == "onnxruntime" and (layer.bf16 or layer.cotangent is not None)):
        return None
    inputs, weights = (
        [torch.from_numpy(x).to(DEVICE, copy=True) for x in arrays] for arrays in (layer.inputs, layer.weights)
    )
    if layer.bf16:
        inputs, weights = ([x.bfloat16() for x in tensors] for tensors in (inputs, weights))
    module = Wrapped(layer, weights)
    if layer.cotangent is not None:
        leaves = [*(x.requires_grad_() for x in inputs), *module.weights]
        cotangent = torch.from_numpy(layer.cotangent).to(DEVICE)
        forward = torch.compile(module, dynamic=False) if library == "torch.compile" else module
        return Case(
            lambda: torch.autograd.grad(forward(*inputs), leaves, cotangent),
            lambda gradients: torch.cat([gradient.ravel() for gradient in gradients]).cpu(),
        )
    forms = [inference(library, module, inputs)]
    if layer.op == "conv" and library != "onnxruntime":
        x, weight = (x.to(memory_format=torch.channels_last) for x in (inputs[0], weights[0]))
        forms.append(inference(library, Wrapped(layer, [weight, weights[1]]), [x]))
    return fastest(forms)
