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
from torch_networks import build
from workloads import EXAMPLES, WORKLOADS, Workload


def measure_prediction(name: str, mode: str) -> dict:
    """One image on the CPU, in float."""
    sample = torch.randn(1, *WORKLOADS[name].input)
    net = build(WORKLOADS[name].layers, torch.randn(2, *sample.shape[1:]))[0].eval()
    with torch.inference_mode():
        predict: Callable = torch.compile(net) if mode == "compiled" else net
        times = timeit.repeat(lambda: predict(sample), number=1, repeat=201)
    return {"peer": f"torch-{mode}", "workload": name, "predict_us": round(statistics.median(times) * 1e6, 1)}


def feed(work: Workload, output: torch.Size, device: str) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
    """Gives each step's input and target. `output` is the shape of one sample's."""
    layout = torch.channels_last if len(work.input) == 3 else torch.contiguous_format
    if work.fixed_classes is not None:
        shape, targets = (work.batch, *work.input), (work.batch, *output)
        x = torch.randint(work.vocabulary, shape) if work.vocabulary else 4 * torch.rand(shape) - 2
        y = torch.randint(work.fixed_classes, targets[:-1]) if work.fixed_classes else torch.randn(targets)
        batch = x.to(device, memory_format=layout), y.to(device)
        return lambda: batch
    shape = (work.samples, *work.input)
    samples = torch.randint(work.vocabulary or 256, shape, dtype=torch.uint8, device=device)
    samples = samples.contiguous(memory_format=layout)
    labels = torch.randint(work.vocabulary or 10, (work.samples, *output[:-1]), device=device)
    order = torch.randperm(work.samples, device=device)
    cursor = torch.arange(work.batch, device=device)

    def next_batch() -> tuple[torch.Tensor, torch.Tensor]:
        rows = order[cursor]
        cursor.copy_((cursor + work.batch) % work.samples)
        x = samples[rows].long() if work.vocabulary else samples[rows] / 64.0 - 2.0
        return x.contiguous(memory_format=layout), labels[rows]

    return next_batch


def measure(
    name: str, mode: str, device: str, precision: str, take_turns: bool, batch: int | None
) -> Iterator[dict]:
    work, cuda = WORKLOADS[name], device == "cuda"
    work = work._replace(batch=batch or work.batch)
    started = time.perf_counter()
    zeros = torch.zeros(2, *work.input, dtype=torch.int64 if work.vocabulary else None)
    net, output = build(work.layers, zeros)
    net = net.to(device, memory_format=torch.channels_last)
    next_batch = feed(work, output.shape[1:], device)
    if work.optimizer == "sgd":
        optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    elif work.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=True, capturable=cuda)
    else:
        optimizer = torch.optim.AdamW(net.parameters(), 1e-4, fused=True, capturable=cuda)

    half = torch.float16 if precision == "f16" else torch.bfloat16
    scaler = torch.amp.GradScaler(device, enabled=precision == "f16")

    def loss_of_next_batch() -> torch.Tensor:
        x, y = next_batch()
        with torch.autocast(device, half, precision.endswith("16"), cache_enabled=False):
            if y.is_floating_point():
                return nn.functional.mse_loss(net(x).float(), y)
            return nn.functional.cross_entropy(net(x).flatten(0, -2), y.flatten())

    # An LSTM is left to cuDNN or oneDNN.
    compiles = mode == "compiled" and not any(isinstance(module, nn.LSTM) for module in net.modules())
    loss_fn = torch.compile(loss_of_next_batch) if compiles else loss_of_next_batch
    last = {}

    def step() -> None:
        optimizer.zero_grad()
        loss = loss_fn()
        scaler.scale(loss).backward()
        if work.clip_norm:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(net.parameters(), work.clip_norm)
        scaler.step(optimizer)
        scaler.update()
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
    parser.add_argument("--workloads", nargs="+", default=EXAMPLES, choices=WORKLOADS)
    parser.add_argument("--modes", nargs="+", default=["eager", "graph", "compiled"])
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="bf16", choices=["f32", "tf32", "bf16", "f16"])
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
