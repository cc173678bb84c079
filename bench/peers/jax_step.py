"""Times one JAX training step of each workload; prints a JSON line per workload.

Several steps are compiled into one call, so that Python's dispatch does not count.
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import turns
from jax import lax
from workloads import WORKLOADS


def forward(layers: list[tuple], x: jax.Array, state: dict, key: jax.Array, path: str = "") -> jax.Array:
    """Runs `layers`; `state` holds "weights" and "stats" by path, and gains the missing ones."""

    def weight(name: str, shape: tuple[int, ...], fan_in: int = 0, fill: float = 0.0) -> Any:
        if name not in state["weights"]:
            values = np.random.uniform(-1, 1, shape) / fan_in**0.5 if fan_in else np.full(shape, fill)
            state["weights"][name] = values.astype(np.float32)
        return state["weights"][name]

    for index, layer in enumerate(layers):
        at, width, dtype = f"{path}{index}", x.shape[-1], x.dtype
        match layer:
            case ("conv", out, kernel, stride, padding, bias):
                w = weight(f"{at}.w", (out, kernel, kernel, width), kernel * kernel * width)
                x = lax.conv_general_dilated(
                    x, jnp.asarray(w, dtype), (stride,) * 2, [(padding,) * 2] * 2,
                    dimension_numbers=("NHWC", "OHWI", "NHWC"))  # fmt: skip
                if bias:
                    x = x + jnp.asarray(weight(f"{at}.b", (out,)), dtype)
            case ("linear", out):
                x = x @ jnp.asarray(weight(f"{at}.w", (width, out), width), dtype)
                x = x + jnp.asarray(weight(f"{at}.b", (out,)), dtype)
            case ("batch_norm",):
                x = x.astype(jnp.float32)
                mean = x.mean((0, 1, 2))
                variance = jnp.maximum((x * x).mean((0, 1, 2)) - mean * mean, 0)
                running = state["stats"].get(at, 0.0)
                state["stats"][at] = 0.9 * running + 0.1 * jnp.stack([mean, variance])
                scale = weight(f"{at}.w", (width,), fill=1.0) * lax.rsqrt(variance + 1e-5)
                x = ((x - mean) * scale + weight(f"{at}.b", (width,))).astype(dtype)
            case ("relu",):
                x = jax.nn.relu(x)
            case ("max_pool", size, stride, padding):
                window = (1, size, size, 1)
                border = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
                x = lax.reduce_window(x, -jnp.inf, lax.max, window, (1, stride, stride, 1), border)
            case ("global_avg_pool",):
                x = x.mean((1, 2))
            case ("dropout", rate):
                keep = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - rate, x.shape)
                x = jnp.where(keep, x / (1 - rate), 0)
            case ("flatten",):
                x = x.reshape(len(x), -1)
            case ("residual", body, shortcut):
                x = forward(body, x, state, key, f"{at}.body.") + forward(
                    shortcut, x, state, key, f"{at}.shortcut."
                )
    return x


def measure(name: str, precision: str, steps_per_call: int, unroll: int, take_turns: bool) -> Iterator[dict]:
    work, dtype = WORKLOADS[name], jnp.bfloat16 if precision == "bf16" else jnp.float32
    started, key = time.perf_counter(), jax.random.key(0)
    shape = (*work.input[1:], work.input[0])
    first: dict[str, dict] = {"weights": {}, "stats": {}}
    jax.eval_shape(lambda x: forward(work.layers, x, first, key), jnp.zeros((2, *shape), dtype))
    weights = jax.tree.map(jnp.asarray, first["weights"])
    stats = {at: jnp.zeros(traced.shape) for at, traced in first["stats"].items()}
    data = jax.device_put((
        np.random.randint(256, size=(work.samples, *shape), dtype=np.uint8),
        np.random.randint(10, size=work.samples), np.random.permutation(work.samples)))  # fmt: skip

    def loss_fn(weights: dict, stats: dict, x: jax.Array, y: jax.Array, key: jax.Array) -> tuple:
        state = {"weights": weights, "stats": dict(stats)}
        logits = forward(work.layers, x, state, key).astype(jnp.float32)
        chosen = jax.nn.one_hot(y, logits.shape[1])
        return -(jax.nn.log_softmax(logits) * chosen).sum(1).mean(), state["stats"]

    def step(data: tuple, carry: tuple) -> tuple:
        (images, labels, order), (weights, stats, m, v, t) = data, carry
        rows = lax.dynamic_slice_in_dim(order, t * work.batch % work.samples, work.batch)
        x, t = images[rows].astype(dtype) / 64 - 2, t + 1
        (loss, stats), grads = jax.value_and_grad(loss_fn, has_aux=True)(
            weights, stats, x, labels[rows], jax.random.fold_in(key, t)
        )
        each = jax.tree.map
        if work.optimizer == "adam":
            m = each(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
            v = each(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
            rate, unbias = 1e-3 / (1 - 0.9**t), 1 / (1 - 0.999**t)
            weights = each(lambda w, m, v: w - rate * m / ((v * unbias) ** 0.5 + 1e-8), weights, m, v)
        else:
            grads = each(lambda g, w: g + 5e-4 * w, grads, weights)
            m = each(lambda m, g: 0.9 * m + g, m, grads)
            weights = each(lambda w, m, g: w - 0.01 * (g + 0.9 * m), weights, m, grads)
        return (weights, stats, m, v, t), loss

    def steps(data: tuple, carry: tuple) -> tuple:
        return lax.scan(lambda c, _: step(data, c), carry, length=steps_per_call, unroll=unroll)

    run = jax.jit(steps, donate_argnums=1)
    zeros = lambda: jax.tree.map(jnp.zeros_like, weights)  # noqa: E731
    carry = (weights, stats, zeros(), zeros() if work.optimizer == "adam" else {}, jnp.int32(0))
    carry, losses = jax.block_until_ready(run(data, carry))
    ready = time.perf_counter() - started

    def seconds_per_step(calls: int) -> float:
        nonlocal carry, losses
        start = time.perf_counter()
        for _ in range(calls):
            carry, losses = run(data, carry)
        jax.block_until_ready(carry)
        return (time.perf_counter() - start) / calls / steps_per_call

    for _ in turns.turns(take_turns):
        calls = max(1, int(0.15 / steps_per_call / seconds_per_step(1)))
        times = [seconds_per_step(calls) * 1e6 for _ in range(5)]
        yield {
            "peer": "jax", "workload": name, "device": jax.default_backend(), "precision": precision,
            "steps_per_call": steps_per_call, "unroll": unroll,
            "step_us": round(statistics.median(times), 1), "min_us": round(min(times), 1),
            "max_us": round(max(times), 1), "ready_s": round(ready, 1),
            "parameters": sum(w.size for w in carry[0].values()), "loss": round(float(losses[-1]), 3),
        }  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    twins = [name for name, work in WORKLOADS.items() if not work.vocabulary and name != "mobilenet"]
    parser.add_argument("--workloads", nargs="+", default=twins, choices=twins)
    parser.add_argument("--precision", default="bf16", choices=["f32", "bf16"])
    parser.add_argument("--steps-per-call", type=int, default=16)
    parser.add_argument("--unroll", type=int, default=1)
    parser.add_argument("--wait", action="store_true", help=turns.HELP)
    args = parser.parse_args()
    for workload in args.workloads:
        for row in measure(workload, args.precision, args.steps_per_call, args.unroll, args.wait):
            print(json.dumps(row), flush=True)
