"""Times one PyTorch training step of each workload; prints a JSON line per workload and mode.

eager: channels-last, cuDNN autotuning, fused optimizer. graph: that step replayed as one CUDA
graph. compiled: torch.compile as well, which is the fastest that PyTorch gets.
"""

import argparse
import json
import resource
import statistics
import time
import timeit
from collections.abc import Callable, Iterator

import torch
import turns
from torch import nn
from workloads import WORKLOADS


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


class Embedding(nn.Embedding):
    def __init__(self, count: int, width: int, context: int) -> None:
        super().__init__(count, width)
        self.positions = nn.Parameter(torch.randn(context, width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return super().forward(tokens) + self.positions


class Transformer(nn.Module):
    """A causal nn.TransformerEncoderLayer with norm_first, written out to spare its transposed copies."""

    def __init__(self, width: int, heads: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(dropout),
            nn.Linear(4 * width, width), nn.Dropout(dropout),
        )  # fmt: skip

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        packed = self.before(x).unflatten(2, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in packed.unbind(2))
        seen = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        x = x + self.after(seen.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def build(layers: list[tuple], x: torch.Tensor) -> nn.Sequential:
    net = nn.Sequential()
    for layer in layers:
        match layer:
            case ("conv", out, kernel, stride, padding, bias):
                module = nn.Conv2d(x.shape[1], out, kernel, stride, padding, bias=bias)
            case ("linear", out):
                module = nn.Linear(x.shape[-1], out)
            case ("depthwise", stride):
                module = nn.Conv2d(x.shape[1], x.shape[1], 3, stride, 1, groups=x.shape[1], bias=False)
            case ("embedding", count, width):
                module = Embedding(count, width, x.shape[1])
            case ("transformer", heads):
                module = Transformer(x.shape[-1], heads)
            case ("layer_norm",):
                module = nn.LayerNorm(x.shape[-1])
            case ("batch_norm",):
                module = nn.BatchNorm2d(x.shape[1])
            case ("relu",):
                module = nn.ReLU(inplace=True)
            case ("max_pool", size, stride, padding):
                module = nn.MaxPool2d(size, stride, padding)
            case ("global_avg_pool",):
                module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
            case ("dropout", rate):
                module = nn.Dropout(rate)
            case ("flatten",):
                module = nn.Flatten()
            case ("residual", body, shortcut):
                module = Residual(build(body, x), build(shortcut, x))
        with torch.no_grad():
            x = module(x)
        net.append(module)
    return net


def measure_prediction(name: str, mode: str) -> dict:
    """One image on the CPU, in float."""
    sample = torch.randn(1, *WORKLOADS[name].input)
    net = build(WORKLOADS[name].layers, torch.randn(2, *sample.shape[1:])).eval()
    with torch.inference_mode():
        predict: Callable = torch.compile(net) if mode == "compiled" else net
        times = timeit.repeat(lambda: predict(sample), number=1, repeat=201)
    return {"peer": f"torch-{mode}", "workload": name, "predict_us": round(statistics.median(times) * 1e6, 1)}


def measure(
    name: str, mode: str, device: str, precision: str, take_turns: bool, batch: int | None
) -> Iterator[dict]:
    work, cuda = WORKLOADS[name], device == "cuda"
    work = work._replace(batch=batch or work.batch)
    started = time.perf_counter()
    net = build(work.layers, torch.zeros(2, *work.input, dtype=torch.int64 if work.vocabulary else None))
    net = net.to(device, memory_format=torch.channels_last)
    layout = torch.contiguous_format if work.vocabulary else torch.channels_last
    shape = (work.samples, *work.input)
    samples = torch.randint(work.vocabulary or 256, shape, dtype=torch.uint8, device=device)
    samples = samples.contiguous(memory_format=layout)
    labels = torch.randint(work.vocabulary or 10, shape if work.vocabulary else shape[:1], device=device)
    order = torch.randperm(work.samples, device=device)
    cursor = torch.arange(work.batch, device=device)
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True, capturable=cuda)
    else:
        optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True, fused=True)

    def loss_of_next_batch() -> torch.Tensor:
        rows = order[cursor]
        cursor.copy_((cursor + work.batch) % work.samples)
        x = samples[rows].long() if work.vocabulary else samples[rows] / 64.0 - 2.0
        x = x.contiguous(memory_format=layout)
        with torch.autocast(device, torch.bfloat16, precision == "bf16", cache_enabled=False):
            return nn.functional.cross_entropy(net(x).flatten(0, -2), labels[rows].flatten())

    loss_fn = torch.compile(loss_of_next_batch) if mode == "compiled" else loss_of_next_batch
    last = {}

    def step() -> None:
        optimizer.zero_grad()
        loss = loss_fn()
        loss.backward()
        optimizer.step()
        last["loss"] = loss.detach()

    wait = torch.cuda.synchronize if cuda else lambda: None
    run = step
    if cuda and mode != "eager":
        with torch.cuda.stream(torch.cuda.Stream()):
            wait()
            for _ in range(3):
                step()
        wait()
        torch.cuda.reset_peak_memory_stats()  # autotuning's trials don't count
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        run = graph.replay
    for _ in range(3):
        run()
    wait()
    ready = time.perf_counter() - started
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak_mb = round((torch.cuda.max_memory_allocated() if cuda else resident) / 1e6)

    def seconds_per_step(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            run()
        wait()
        return (time.perf_counter() - start) / steps

    for _ in turns.turns(take_turns):
        steps = max(1, int(0.15 / seconds_per_step(5 if cuda else 1)))
        times = [seconds_per_step(steps) * 1e6 for _ in range(5)]
        yield {
            "peer": f"torch-{mode}", "workload": name, "device": device, "precision": precision,
            "step_us": round(statistics.median(times), 1), "min_us": round(min(times), 1),
            "max_us": round(max(times), 1), "ready_s": round(ready, 1),
            "parameters": sum(p.numel() for p in net.parameters()),
            "loss": round(last["loss"].item(), 3), "peak_mb": peak_mb,
        }  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS), choices=WORKLOADS)
    parser.add_argument("--modes", nargs="+", default=["eager", "graph", "compiled"])
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="bf16", choices=["f32", "tf32", "bf16"])
    parser.add_argument("--batch", type=int, help="in place of each workload's own")
    parser.add_argument("--predict", action="store_true", help="time one sample's prediction on the CPU")
    parser.add_argument("--wait", action="store_true", help=turns.HELP)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = args.precision != "f32"
    torch.backends.cuda.matmul.allow_tf32 = args.precision != "f32"
    for workload in args.workloads:
        for how in args.modes:
            torch.compiler.reset()
            if args.predict:
                print(json.dumps(measure_prediction(workload, how)), flush=True)
                continue
            for result in measure(workload, how, args.device, args.precision, args.wait, args.batch):
                print(json.dumps(result), flush=True)
