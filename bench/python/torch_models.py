"""Training steps in PyTorch, and GPT-2 in transformers."""

import itertools
import os

import numpy as np
import torch
from case import Case, numbers
from case import centered as centered_array
from torch import Tensor, nn


def centered(shape: tuple[int, ...], salt: int) -> Tensor:
    return torch.from_numpy(centered_array(shape, salt))


def training(model: nn.Module, x: Tensor) -> Case:
    """Steps on one batch whose labels keep changing, so that the model never fits it."""
    with torch.no_grad():
        for salt, parameter in enumerate(model.parameters(), start=1):
            parameter.copy_(centered(tuple(parameter.shape), salt) * 0.125)
    labels = itertools.cycle(torch.from_numpy((numbers(len(x), k) * 1000).astype(np.int64) % 10) for k in range(64))
    adam = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)

    def step() -> Tensor:
        adam.zero_grad()
        logits: Tensor = model(x)
        torch.autograd.backward(nn.functional.cross_entropy(logits, next(labels)))
        adam.step()
        return logits.detach()

    step()
    return Case(step, Tensor.numpy)


def token(folder: str) -> Case:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).train(False)
    with torch.inference_mode():
        cache = model(torch.arange(1000, 1032)[None], use_cache=True).cache
    ids = torch.tensor([[262]])

    def run() -> Tensor:
        with torch.inference_mode():
            logits: Tensor = model(ids, cache=cache, use_cache=True).logits
            cache.crop(-1)
        return logits

    return Case(run, Tensor.numpy)


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if workload == "mlp_step":
        return training(nn.Sequential(nn.Linear(784, 256), nn.ReLU(True), nn.Linear(256, 10)), centered((128, 784), 0))
    if workload == "cnn_step":
        stages = [(nn.Conv2d(i, o, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)) for i, o in [(1, 16), (16, 32)]]
        head = [nn.Flatten(), nn.Linear(1568, 128), nn.ReLU(True), nn.Linear(128, 10)]
        model = nn.Sequential(*stages[0], *stages[1], *head)
        # The layout that PyTorch's tuning guide advises for convolutions.
        for parameter in model.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return training(model, centered((64, 1, 28, 28), 0).to(memory_format=torch.channels_last))
    if workload == "gpt2_token":
        return token(os.environ["BENCH_GPT2"])
    return None
