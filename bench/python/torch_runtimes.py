"""The three ways to run a PyTorch module for inference."""

import contextlib
import os
import sys

import torch
from case import Case
from torch import Tensor, nn


def inference(library: str, module: nn.Module, inputs: list[Tensor]) -> Case:
    module.train(False).requires_grad_(False)
    if library == "onnxruntime":
        return exported(module, inputs)
    # Freezing lets the compiler pack the weights ahead, and fold a batch norm.
    forward = torch.compile(module, dynamic=False, options={"freezing": True}) if library == "torch.compile" else module

    def run() -> Tensor:
        with torch.no_grad():
            result: Tensor = forward(*inputs)
        return result

    return Case(run, lambda result: result.float().cpu().numpy())


def exported(module: nn.Module, inputs: list[Tensor]) -> Case:
    import onnxruntime

    # Standard output belongs to the benchmark's protocol.
    with contextlib.redirect_stdout(sys.stderr):
        program = torch.onnx.export(module, tuple(inputs), dynamo=True, opset_version=23, verbose=False)
    assert program
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
    return Case(lambda: session.run(None, feed), lambda results: results[0])
