"""Writes the two PyTorch files beside it: a model's weights, and an input with its output."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(2, 4, (3, 2), padding=(1, 0), groups=2),
    nn.BatchNorm2d(4),
    nn.Linear(3, 6),
    nn.LayerNorm(6),
    nn.RMSNorm(6),
    nn.MultiheadAttention(6, 2, batch_first=True),
)
with torch.no_grad():
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) / 4)
    x = torch.randn(3, 2, 5, 4)
    model[:5](x)
    sequences = model.eval()[:5](x).flatten(0, 1)
    y = model[5](sequences, sequences, sequences)[0].unflatten(0, (3, 4))
save_file(model.state_dict(), Path(__file__).with_name("pytorch-model.safetensors"))
save_file({"x": x, "y": y.contiguous()}, Path(__file__).with_name("pytorch-run.safetensors"))
