"""Single layers in JAX, compiled, each in the layout that JAX prefers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from case import Case
from jax import Array
from jax import numpy as jnp
from layers import describe

jax.config.update("jax_enable_x64", True)


def conv(x: Array, weight: Array, bias: Array, stride: int, padding: int, groups: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    sides = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(x, weight, (stride, stride), sides, None, None, layout, groups) + bias


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias


def lstm(x: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array) -> Array:
    def step(state: tuple[Array, Array], from_input: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(from_input + state[0] @ w_hh.T, 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((len(x), w_hh.shape[1]), x.dtype)
    return jax.lax.scan(step, (zeros, zeros), x.swapaxes(0, 1) @ w_ih.T + b_ih + b_hh)[1].swapaxes(0, 1)


OPS: dict[str, Callable[..., Array]] = {
    "matmul": jnp.matmul,
    "linear": lambda x, weight, bias: x @ weight + bias,
    "conv": conv,
    "attention": partial(jax.nn.dot_product_attention, is_causal=True),
    "layer_norm": layer_norm,
    "lstm": lstm,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "var": partial(jnp.var, axis=1, ddof=1),
    "cumsum": partial(jnp.cumsum, axis=1),
    "sort": jnp.sort,
    "topk": lambda x: jax.lax.top_k(x, 50)[0],
}
# From our order of axes to JAX's.
ACTIVATIONS = {"conv": (0, 2, 3, 1), "attention": (0, 2, 1, 3)}
WEIGHTS = {"conv": (2, 3, 1, 0), "linear": (1, 0)}


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    layer = describe(workload, rows, cols)
    if not layer:
        return None
    order = ACTIVATIONS.get(layer.op)

    def placed(x: Any, order: tuple[int, ...] | None) -> Array:
        return jnp.asarray(x.transpose(order) if order and x.ndim > 1 else x, jnp.bfloat16 if layer.bf16 else None)

    def read(results: list[Array]) -> Any:
        arrays = (np.asarray(x, np.float64) for x in results)
        return np.concatenate([(x.transpose(np.argsort(order)) if order else x).ravel() for x in arrays])

    op = partial(OPS[layer.op], **layer.attributes)
    arguments = [placed(x, order) for x in layer.inputs] + [placed(x, WEIGHTS.get(layer.op)) for x in layer.weights]
    if layer.cotangent is None:
        compiled = jax.jit(lambda *given: [op(*given)])
    else:
        compiled = jax.jit(lambda cotangent, *given: jax.vjp(op, *given)[1](cotangent))
        arguments.insert(0, placed(layer.cotangent, order))
    return Case(lambda: jax.block_until_ready(compiled(*arguments)), read)
