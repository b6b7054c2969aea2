"""The Llama workloads in llama.cpp, through llama_cpp.cpp. Its weights are converted to GGUF once."""

import ctypes
import json
import os
from pathlib import Path

import gguf
import numpy as np
from case import Case
from safetensors.torch import load_file

TARGET = Path(__file__).resolve().parent.parent / "target"
TYPES = {"llama_prefill": "F32", "llama_token_bf16": "BF16", "llama_token_int8": "Q8_0"}


def convert(folder: Path, type_name: str, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # It rotates neighbours, where transformers pairs the two halves of a head.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType[type_name if values.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(path)


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    if workload not in TYPES:
        return None
    folder = Path(os.environ["BENCH_LLAMA"])
    path = TARGET / f"{folder.name}-{TYPES[workload]}.gguf"
    if not path.exists():
        convert(folder, TYPES[workload], path)
    llama = ctypes.CDLL(str(TARGET / "llama.cpp/libbench.so"))
    llama.read_tokens.restype = ctypes.POINTER(ctypes.c_float)
    words = llama.open_model(bytes(path), int(os.environ["OMP_NUM_THREADS"]))
    llama.read_tokens(0, 1000, 128)
    arguments = (0, 1000, 128) if workload == "llama_prefill" else (128, 262, 1)
    return Case(lambda: llama.read_tokens(*arguments), lambda logits: np.ctypeslib.as_array(logits, (words,)))
