"""Single layers, as inputs and attributes that every Python peer reads. src/ours/layers.rs has the same."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from case import centered, numbers
from numpy.typing import NDArray

# Channels, side, outputs, kernel, stride and groups.
CONVOLUTIONS = {
    "conv_3x3": (128, 28, 128, 3, 1, 1),
    "conv_3x3_deep": (256, 14, 512, 3, 2, 1),
    "conv_1x1": (512, 28, 128, 1, 1, 1),
    "conv_depthwise": (96, 112, 96, 3, 1, 96),
}


@dataclass
class Layer:
    op: str
    inputs: list[NDArray[Any]]
    # A peer may prepare these ahead.
    weights: list[NDArray[Any]] = field(default_factory=list)
    attributes: dict[str, int] = field(default_factory=dict)
    # If there is one, the result is the gradient of every input and weight.
    cotangent: NDArray[Any] | None = None
    bf16: bool = False


def parameters(*shape: int) -> list[NDArray[Any]]:
    return [centered(shape, 1) * np.float32(0.125), centered(shape[:1], 2) * np.float32(0.125)]


def describe(workload: str, rows: int, cols: int) -> Layer | None:
    def with_gradient(layer: Layer) -> Layer:
        layer.cotangent = centered(layer.inputs[0].shape, 3) if workload.endswith("_grad") else None
        return layer

    match workload.removesuffix("_grad"):
        case "matmul":
            return Layer(
                "matmul", [numbers(rows * cols, 0).reshape(rows, cols), numbers(rows * cols, 1).reshape(cols, rows)]
            )
        case "linear_bf16":
            return Layer("linear", [centered((1, 768), 0)], parameters(32000, 768), bf16=True)
        case name if name.startswith("linear_"):
            return Layer("linear", [centered((int(name.removeprefix("linear_")), 1024), 0)], parameters(4096, 1024))
        case "matmul_f64":
            return Layer("matmul", [centered((768, 768), salt).astype(np.float64) for salt in range(2)])
        case "matmul_tiny":
            return Layer("matmul", [centered((20_000, 3, 3), salt) for salt in range(2)])
        case name if name in CONVOLUTIONS:
            channels, side, outputs, kernel, stride, groups = CONVOLUTIONS[name]
            weights = parameters(outputs, channels // groups, kernel, kernel)
            attributes = {"stride": stride, "padding": kernel // 2, "groups": groups}
            return Layer("conv", [centered((1, channels, side, side), 0)], weights, attributes)
        case "attention":
            return with_gradient(Layer("attention", [centered((1, 8, 1536, 64), salt) for salt in range(3)]))
        case "layer_norm":
            return with_gradient(
                Layer("layer_norm", [centered((4096, 512), 0)], [centered((512,), salt) for salt in (1, 2)])
            )
        case "lstm_step":
            shapes = [(1024, 256), (1024, 256), (1024,), (1024,)]
            weights = [centered(shape, salt) * np.float32(0.125) for salt, shape in enumerate(shapes, 1)]
            return Layer("lstm", [centered((32, 100, 256), 0)], weights, cotangent=centered((32, 100, 256), 3))
        case "gelu":
            return Layer("gelu", [centered((rows, cols), 0) * np.float32(8)])
        case "topk":
            return Layer("topk", [centered((64, 50_000), 0)])
        case "var_axis1" | "cumsum_axis1" | "sort":
            return Layer(workload.removesuffix("_axis1"), [centered((rows, cols), 0)])
    return None
