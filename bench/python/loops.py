"""Loops under JAX's compiler. src/ours/loops.rs has the same programs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from case import Case, centered, whole

jax.config.update("jax_enable_x64", True)


def kalman(f: Any, q: Any, h: Any, r: Any, x: Any, p: Any, sightings: Any) -> Any:
    def step(belief: Any, z: Any) -> Any:
        x, p = f @ belief[0], f @ belief[1] @ f.T + q
        shared = h @ p
        gain = shared.T @ jnp.linalg.inv(shared @ h.T + r)
        x = x + gain @ (z - h @ x)
        return (x, p - gain @ shared), x

    return jax.lax.scan(step, (x, p), sightings)[1]


def rollout(gains: Any, start: Any, drives: Any) -> Any:
    dt = 0.005

    def step(state: Any, drive: Any) -> Any:
        (a, b, u, v), torques = state, gains @ state
        sin, cos = jnp.sin(a - b), jnp.cos(a - b)
        first = torques[0] + drive - v * v * sin - jnp.sin(a) * 19.62 - u * 0.5
        second = torques[1] + u * u * sin - jnp.sin(b) * 9.81 - v * 0.5
        determinant = 2.0 - cos * cos
        u = u + (first - cos * second) / determinant * dt
        v = v + (second * 2.0 - cos * first) / determinant * dt
        state = jnp.stack([a + u * dt, b + v * dt, u, v])
        return state, jnp.square(state).sum()

    return jax.lax.scan(step, start, drives)[1].mean()


def recurrence(w: Any, u: Any, b: Any, inputs: Any) -> Any:
    def step(h: Any, x: Any) -> Any:
        h = jnp.tanh(w @ h + u @ x + b)
        return h, h

    return jnp.square(jax.lax.scan(step, jnp.zeros_like(b), inputs)[1]).mean()


def leapfrog(x: Any, counts: Any, position: Any, momentum: Any) -> Any:
    size = 0.002

    def log_density(beta: Any) -> Any:
        rates = x @ beta
        return (counts * rates - jnp.exp(rates)).sum() - jnp.square(beta).sum() * 0.5

    def step(point: Any, _: None) -> Any:
        halfway = point[0] + point[1] * (size / 2)
        momentum = point[1] + jax.grad(log_density)(halfway) * size
        return (halfway + momentum * (size / 2), momentum), None

    return jax.lax.scan(step, (position, momentum), length=400)[0]


def wave(start: Any) -> Any:
    def step(grids: Any, _: None) -> Any:
        before, now = grids
        curvature = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - now[1:-1, 1:-1] * 4.0
        return (now, jnp.pad(now[1:-1, 1:-1] * 2.0 - before[1:-1, 1:-1] + curvature * 0.2, 1)), None

    return jax.lax.scan(step, (start, start), length=100)[0][1]


def compiled(function: Any, *arrays: Any) -> Case:
    arguments = [jnp.asarray(array) for array in arrays]
    run = jax.jit(function).lower(*arguments).compile()
    return Case(
        lambda: jax.block_until_ready(run(*arguments)),
        lambda result: np.concatenate([np.asarray(x).ravel() for x in jax.tree.leaves(result)]),
    )


def setup(library: str, workload: str, rows: int, cols: int) -> Case | None:
    match workload:
        case "scan_kalman":
            shapes = [(6, 6), (3, 6), (6,), (1000, 3)]
            f, h, x, sightings = (centered(shape, salt).astype(np.float64) for salt, shape in enumerate(shapes))
            return compiled(kalman, f, np.eye(6), h, np.eye(3), x, np.eye(6), sightings)
        case "scan_rollout_grad":
            return compiled(jax.grad(rollout), centered((2, 4), 0) * 0.4, centered((4,), 1), centered((2000,), 2) * 8)
        case "scan_rnn_grad":
            weights = centered((24, 24), 0) * 0.5, centered((24, 24), 1) * 0.5, centered((24,), 2)
            return compiled(jax.grad(recurrence, (0, 1, 2)), *weights, centered((300, 24), 3))
        case "scan_leapfrog":
            data = centered((2000, 12), 0), whole((2000,), 4, 1).astype(np.float32)
            return compiled(leapfrog, *data, centered((12,), 2), centered((12,), 3))
        case "scan_wave":
            return compiled(wave, centered((384, 384), 0))
    return None
