"""Times the ops of bench/ops.cpp in PyTorch; prints a JSON line for each.

The CPU takes each call. A GPU replays a CUDA graph of 16 calls, as Lamina does.
"""

import argparse
import importlib
import json
import statistics
import time
from collections.abc import Callable

import torch

Work = Callable[[], object]


def top(shape: tuple[int, int], count: int) -> Work:
    x = torch.randn(shape)
    return lambda: x.topk(count)


def index_gradient(count: int, rows: int, width: int) -> Work:
    """What autograd runs for index_select."""
    indices, upstream = torch.randint(rows, (count,)), torch.randn(count, width)
    return lambda: torch.zeros(rows, width).index_add_(0, indices, upstream)


def product(left: tuple[int, ...], right: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Work:
    a, b = torch.randn(left, dtype=dtype), torch.randn(right, dtype=dtype)
    return lambda: a @ b


def scores(dtype: torch.dtype) -> Work:
    q, k = torch.randn(2, 32, 128, 8, 64, dtype=dtype)
    return lambda: (q.transpose(1, 2) @ k.permute(0, 2, 3, 1)).mul_(0.125)


def stack(gradient: bool) -> Work:
    x, upstream = torch.randn(16, 800, 64, requires_grad=gradient), torch.randn(16, 800, 64)

    def work() -> object:
        # unbind is far faster than 800 selects, above all in the backward pass.
        y = torch.stack(x.unbind(1)[::-1], 1)
        return torch.autograd.grad(y, x, upstream) if gradient else y

    return work


def scatter_row() -> Work:
    buffer, row = torch.zeros(1_000_000, 8), torch.randn(1, 8)
    index = torch.randint(1_000_000, (1, 1)).expand(1, 8)
    return lambda: buffer.scatter_(0, index, row)


def assess() -> Work:
    """The parts of an assessment that run on the device."""
    layer = torch.nn.Linear(16, 100_000).requires_grad_(False)
    x, labels = torch.randn(64, 16), torch.randint(100_000, (64,))

    def work() -> object:
        logits = layer(x)
        logarithms = logits.log_softmax(1)
        return logits.topk(5), logarithms.gather(1, labels[:, None]), logarithms.amax(1)

    return work


def row_out_in() -> Work:
    x, weight = torch.randn(1, 768), torch.randn(3072, 768)
    return lambda: torch.nn.functional.linear(x, weight)


def training(
    shape: tuple[int, int, int], kind: Callable[..., torch.nn.Module], both_ways: bool = False
) -> Work:
    """Two recurrent layers as wide as their input, in bf16 on a GPU."""
    x = torch.randn(shape)
    layers = kind(shape[2], shape[2], 2, batch_first=True, bidirectional=both_ways)
    sgd = torch.optim.SGD(layers.parameters(), 1e-3, fused=True)

    def work() -> object:
        sgd.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=x.is_cuda):
            loss = layers(x)[0].square().mean()
        loss.backward()
        return sgd.step()

    return work


def prediction() -> Work:
    x, layers = torch.randn(1, 100, 64), torch.nn.LSTM(64, 64, 2, batch_first=True, bidirectional=True).eval()
    return torch.inference_mode()(lambda: layers(x))


def causal(with_gradients: bool) -> Work:
    dtype = torch.bfloat16 if torch.get_default_device().type == "cuda" else torch.float32
    parts = [torch.randn(1, 12, 2048, 64, dtype=dtype, requires_grad=with_gradients) for _ in range(3)]

    def work() -> object:
        output = torch.nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        return torch.autograd.grad(output, parts, parts[0]) if with_gradients else output

    return work


def decoding() -> Work:
    """On the CPU only. It needs transformers."""
    transformers = importlib.import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval().requires_grad_(False)
    cache = model(torch.zeros(1, 480, dtype=torch.long)).past_key_values

    @torch.inference_mode()
    def work() -> object:
        token = torch.zeros(1, 1, dtype=torch.long)
        for _ in range(64):
            best = model(token, past_key_values=cache).logits[0].topk(50)
            token = best.indices.gather(1, best.values.softmax(1).multinomial(1))
        return cache.crop(-64)

    return work


OPS: dict[str, Callable[[], Work]] = {
    "assess": assess,
    "batched": lambda: product((64, 128, 64), (64, 64, 128)),
    "batched-bf16": lambda: product((64, 128, 64), (64, 64, 128), torch.bfloat16),
    "batched-large-bf16": lambda: product((16, 512, 512), (16, 512, 512), torch.bfloat16),
    "causal": lambda: causal(False),
    "causal-gradient": lambda: causal(True),
    "decode-64": decoding,
    "embedding-gradient": lambda: index_gradient(16_384, 50_257, 256),
    "gru-wide": lambda: training((64, 128, 256), torch.nn.GRU),
    "index-gradient": lambda: index_gradient(16_384, 16_384, 2),
    "lstm-100": lambda: training((16, 100, 64), torch.nn.LSTM, both_ways=True),
    "lstm-1000": lambda: training((16, 1000, 64), torch.nn.LSTM, both_ways=True),
    "lstm-predict": prediction,
    "lstm-wide": lambda: training((64, 128, 256), torch.nn.LSTM),
    "row-in-out": lambda: product((1, 768), (768, 3072)),
    "row-out-in": row_out_in,
    "scatter-row": scatter_row,
    "scores": lambda: scores(torch.float32),
    "scores-bf16": lambda: scores(torch.bfloat16),
    "stack": lambda: stack(False),
    "stack-gradient": lambda: stack(True),
    "topk": lambda: top((1, 50_257), 50),
    "topk-rows": lambda: top((64, 100_000), 5),
}


def microseconds(work: Work, on_gpu: bool) -> float:
    calls = 1
    if on_gpu:
        calls, graph, stream = 16, torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            work()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            for _ in range(calls):
                work()
        work = graph.replay

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            work()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    seconds_each(2)
    count = max(1, int(0.05 / seconds_each(3)))
    return statistics.median(seconds_each(count) for _ in range(5)) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--deterministic", action="store_true", help="forbid floating-point atomics")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_default_device(options.device)
    torch.use_deterministic_algorithms(options.deterministic)
    for name in options.ops:
        us = round(microseconds(OPS[name](), options.device == "cuda"), 1)
        print(json.dumps({"peer": "torch", "op": name, "device": options.device, "us": us}), flush=True)


if __name__ == "__main__":
    main()
