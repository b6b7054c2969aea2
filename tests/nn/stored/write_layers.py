"""Writes pytorch-layers.safetensors: the weights of some of PyTorch's layers, their inputs and their outputs."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

torch.manual_seed(0)
block = {"dim_feedforward": 6, "batch_first": True}
layers = nn.ModuleDict(
    {
        "lstm": nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True),
        "gru": nn.GRU(4, 3, num_layers=2, bias=False, batch_first=True),
        "encoder": nn.TransformerEncoderLayer(4, 2, activation="gelu", norm_first=True, **block),
        "decoder": nn.TransformerDecoderLayer(4, 2, **block),
        "norm": nn.GroupNorm(5, 5),
        "prelu": nn.PReLU(5),
    }
).eval()
x, memory, h, c = torch.randn(2, 5, 4), torch.randn(2, 3, 4), torch.randn(4, 2, 3), torch.randn(4, 2, 3)
causal = nn.Transformer.generate_square_subsequent_mask(5)
with torch.no_grad():
    for parameter in layers.parameters():
        parameter.uniform_(-1, 1)
    lstm, (last_h, last_c) = layers["lstm"](x, (h, c))
    data = {
        "x": x,
        "memory": memory,
        "h": h,
        "c": c,
        "lstm": lstm,
        "last_h": last_h,
        "last_c": last_c,
        "gru": layers["gru"](x)[0],
        "encoder": layers["encoder"](x, causal),
        "decoder": layers["decoder"](x, memory, causal),
        "norm": layers["prelu"](layers["norm"](x)),
        "adaptive_max": functional.adaptive_max_pool2d(x[None], (3, 3)),
        "trilinear": functional.interpolate(x[None, None], (3, 4, 7), mode="trilinear"),
    }
tensors = layers.state_dict() | {f"data.{name}": tensor.contiguous() for name, tensor in data.items()}
save_file(tensors, Path(__file__).with_name("pytorch-layers.safetensors"))
