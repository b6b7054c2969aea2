"""Published models in transformers and timm, and a transformer's training step."""

import itertools
import os
from collections.abc import Callable

import torch
from case import Case, centered, fastest, whole
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch_runtimes import inference


def llama(workload: str) -> Case:
    from transformers import AutoModelForCausalLM

    dtype = torch.bfloat16 if workload.endswith("bf16") else torch.float32
    model = AutoModelForCausalLM.from_pretrained(os.environ["BENCH_LLAMA"], dtype=dtype).train(False)
    prompt, token = torch.arange(1000, 1128)[None], torch.tensor([[262]])
    with torch.inference_mode():
        cache = model(prompt, use_cache=True).cache

    def run() -> Tensor:
        with torch.inference_mode():
            if workload == "llama_prefill":
                logits: Tensor = model(prompt, use_cache=True, logits_to_keep=1).logits
            else:
                logits = model(token, cache=cache, use_cache=True).logits
                cache.crop(-1)
        return logits

    return Case(run, lambda logits: logits.float().numpy())


def resnet(count: int, channels_last: bool) -> tuple[nn.Module, Tensor]:
    import timm

    model = timm.create_model("resnet18")
    model.load_state_dict(load_file(os.environ["BENCH_RESNET"] + "/model.safetensors"))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return model.to(memory_format=layout), torch.from_numpy(centered((count, 3, 224, 224), 0)).to(memory_format=layout)


class Sentences(nn.Module):
    def __init__(self) -> None:
        from transformers import AutoModel

        super().__init__()
        self.bert = AutoModel.from_pretrained(os.environ["BENCH_MINILM"], add_pooling_layer=False)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.bert(tokens, attention_mask=mask).last_hidden_state
        return functional.normalize((states * mask[..., None]).sum(1))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(192)
        self.attention = nn.MultiheadAttention(192, 6)
        self.mlp = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 768), nn.GELU(), nn.Linear(768, 192))

    def forward(self, x: Tensor) -> Tensor:
        projected = functional.linear(self.norm(x), self.attention.in_proj_weight, self.attention.in_proj_bias)
        queries, keys, values = projected.unflatten(-1, (3, 6, 32)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.attention.out_proj(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(2048, 192), nn.Embedding(128, 192)
        self.blocks = nn.Sequential(*(Block() for _ in range(6)))
        self.head = nn.Sequential(nn.LayerNorm(192), nn.Linear(192, 2048))
        with torch.no_grad():
            for salt, (_, parameter) in enumerate(sorted(self.named_parameters()), start=1):
                parameter.copy_(torch.from_numpy(centered(tuple(parameter.shape), salt)) * 0.125)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.words(tokens) + self.positions.weight))
        return logits.flatten(0, 1)


def training(
    library: str, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Callable[[int], tuple[Tensor, Tensor]]
) -> Case:
    def loss_of(x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(x), labels)

    forward = torch.compile(loss_of, dynamic=False) if library == "torch.compile" else loss_of
    batches = itertools.cycle([batch(salt) for salt in range(64)])

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = forward(*next(batches))
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    step()
    return Case(step, Tensor.numpy)


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    def numbers(shape: tuple[int, ...], limit: int, salt: int) -> Tensor:
        return torch.from_numpy(whole(shape, limit, salt % 64))

    match workload:
        case "llama_prefill" | "llama_token_bf16" if library == "pytorch":
            return llama(workload)
        case "resnet18" | "compiled_resnet18" if (library, workload) != ("torch.compile", "resnet18"):
            forms = [
                resnet(1, channels_last) for channels_last in ([False] if library == "onnxruntime" else [False, True])
            ]
            return fastest([inference(library, model, [image]) for model, image in forms])
        case "minilm" | "compiled_minilm":
            tokens = numbers((32, 64), 30_000, 0)
            return inference(library, Sentences(), [tokens, torch.ones_like(tokens)])
        case "resnet18_step" if library != "onnxruntime":
            model, images = resnet(8, channels_last=True)
            sgd = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
            return training(library, model, sgd, lambda salt: (images, numbers((8,), 1000, salt)))
        case "gpt_step" if library != "onnxruntime":
            model = Transformer()
            adamw = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)
            return training(
                library, model, adamw, lambda salt: (numbers((8, 128), 2048, salt), numbers((1024,), 2048, salt + 1))
            )
    return None
