"""The workloads of src/ours/large.rs, in eager PyTorch on a GPU."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from case import Case, centered, whole
from torch import Tensor, nn
from torch.nn import functional

WORDS, TIME, WIDTH, PROMPT = 50304, 1024, 768, 512

torch.backends.cudnn.benchmark = True
# By default its f32 convolutions round their operands to 10 bits, which is another computation than ours.
torch.backends.cudnn.allow_tf32 = False


def filled(shape: tuple[int, ...], salt: int, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(centered(shape, salt)).to("cuda", dtype)


def on_host(result: Tensor) -> Tensor:
    return result.detach().float().cpu()


def both_passes(layer: Callable[..., Tensor], shapes: list[tuple[int, ...]], dtype: torch.dtype) -> Case:
    inputs = [filled(shape, salt, dtype).requires_grad_() for salt, shape in enumerate(shapes)]
    seed = filled(tuple(layer(*inputs).shape), 3, dtype)
    return Case(lambda: torch.autograd.grad(layer(*inputs), inputs, seed)[0], on_host)


def seed_parameters(model: nn.Module, dtype: torch.dtype) -> None:
    model.to("cuda", dtype)
    with torch.no_grad():
        for salt, (_, parameter) in enumerate(sorted(model.named_parameters()), start=1):
            parameter.copy_(filled(tuple(parameter.shape), salt, torch.float32) * 0.125)


def training(optimizer: torch.optim.Optimizer, loss: Callable[[int], Tensor]) -> Case:
    steps = itertools.count()

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(next(steps))
        torch.autograd.backward(value)
        optimizer.step()
        return value

    step()
    return Case(step, on_host)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 12)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        projected = functional.linear(self.norm(x), self.attention.in_proj_weight, self.attention.in_proj_bias)
        heads = projected.unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads
        if cache is not None:
            end = start + x.shape[1]
            cache[..., start:end, :] = heads[1:]
            keys, values = cache[..., :end, :]
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=start == 0)
        x = x + self.attention.out_proj(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class Gpt2(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(TIME, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(12))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False))
        seed_parameters(self, dtype)

    def forward(self, tokens: Tensor, caches: list[Tensor] | None = None, start: int = 0) -> Tensor:
        x = self.words(tokens) + self.positions.weight[start : start + tokens.shape[1]]
        for i, block in enumerate(self.blocks):
            x = block(x, caches[i] if caches else None, start)
        logits: Tensor = self.head(x[:, -1] if caches else x)
        return logits.flatten(0, -2)


def gpt2_step(dtype: torch.dtype) -> Case:
    model, texts = Gpt2(dtype), [torch.from_numpy(whole((8, TIME), WORDS, salt)).cuda() for salt in range(8)]
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)
    return training(adamw, lambda i: functional.cross_entropy(model(texts[i % 8]), texts[(i + 1) % 8].flatten()))


def gpt2_token(dtype: torch.dtype) -> Case:
    model, caches = Gpt2(dtype), [torch.zeros(2, 1, 12, TIME, 64, dtype=dtype, device="cuda") for _ in range(12)]

    def read(start: int, tokens: list[int]) -> Tensor:
        with torch.inference_mode():
            logits: Tensor = model(torch.tensor([tokens], device="cuda"), caches, start)
            logits.argmax().item()
        return logits

    read(0, list(range(1000, 1000 + PROMPT)))
    return Case(partial(read, PROMPT, [262]), on_host)


def unit(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = unit(inputs, outputs, 3, outputs // inputs), unit(outputs, outputs, 3, 1)
        self.shortcut = unit(inputs, outputs, 1, 2) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.second(self.first(x).relu_()) + self.shortcut(x)
        return result.relu_()


def resnet18_step(dtype: torch.dtype, layout: torch.memory_format) -> Case:
    stem = nn.Sequential(unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    blocks = nn.Sequential(*itertools.starmap(Residual, itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512])))
    head = nn.Linear(512, 1000)
    model = nn.ModuleDict({"stem": stem, "blocks": blocks, "head": head})
    seed_parameters(model, dtype)
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    images = filled((128, 3, 224, 224), 0, dtype).to(memory_format=layout)
    labels = [torch.from_numpy(whole((128,), 1000, salt)).cuda() for salt in range(8)]
    sgd = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    return training(sgd, lambda i: functional.cross_entropy(head(blocks(stem(images)).mean((2, 3))), labels[i % 8]))


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if not workload.startswith("large_"):
        return None
    name, _, suffix = workload.removeprefix("large_").rpartition("_")
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[suffix]
    layers: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
        "attention": (partial(functional.scaled_dot_product_attention, is_causal=True), [(8, 12, 1024, 64)] * 3),
        "layer_norm": (lambda x, *more: functional.layer_norm(x, [1024], *more), [(16384, 1024), (1024,), (1024,)]),
        "conv": (partial(functional.conv2d, padding=1), [(128, 128, 28, 28), (128, 128, 3, 3)]),
        "depthwise": (partial(functional.conv2d, padding=1, groups=96), [(64, 96, 56, 56), (96, 1, 3, 3)]),
        "max_pool": (partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1), [(32, 64, 112, 112)]),
    }
    if name in layers:
        return both_passes(*layers[name], dtype)
    if name == "resnet18_step":
        # cuDNN's kernels for tensor cores want the channels last.
        return resnet18_step(dtype, torch.channels_last if suffix == "bf16" else torch.contiguous_format)
    return {"gpt2_step": gpt2_step, "gpt2_token": gpt2_token}[name](dtype)
