"""Trains a workload on real data in PyTorch on the GPU; prints test accuracy and times per seed.

This is the recipe that the examples follow: the rate rises linearly over the first fifth of the
steps and falls linearly to zero. CIFAR batches are padded by 4, cropped, flipped and cut out (8).
DATA is a folder of IDX files, of CIFAR-10 .bin files, or with train/CLASS/ and test/CLASS/ images.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch_step import build
from workloads import WORKLOADS

# workload: (epochs, peak rate)
RECIPES = {
    "mlp": (5, 3e-3), "lenet": (5, 5e-3), "mnist-cnn": (5, 3e-3),
    "resnet20": (40, 0.2), "resnet9": (24, 0.4),
}  # fmt: skip


def load(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    if (folder / split).is_dir():
        classes = sorted((folder / split).iterdir())
        files = [(file, label) for label, path in enumerate(classes) for file in path.iterdir()]
        images = np.stack([np.asarray(Image.open(file)) for file, _ in files])
        return images.transpose(0, 3, 1, 2), np.array([label for _, label in files])
    if batches := sorted(folder.glob("data_batch*.bin" if split == "train" else "test_batch.bin")):
        rows = np.concatenate([np.fromfile(file, np.uint8) for file in batches]).reshape(-1, 3073)
        return rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0]

    def idx(kind: str, header: int) -> np.ndarray:
        file = folder / f"{'train' if split == 'train' else 't10k'}-{kind}-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)

    return idx("images-idx3", 16).reshape(-1, 1, 28, 28), idx("labels-idx1", 8)


def augment(x: torch.Tensor) -> torch.Tensor:
    def per_image(high: int) -> torch.Tensor:
        return torch.randint(high, (len(x), 1, 1), device="cuda")

    at = torch.arange(32, device="cuda")
    rows, columns = at.view(1, 32, 1), at.view(1, 1, 32)
    source_columns = torch.where(per_image(2) == 1, 31 - columns, columns) + per_image(9)
    image = torch.arange(len(x), device="cuda").view(-1, 1, 1)
    padded = nn.functional.pad(x, (4,) * 4).permute(0, 2, 3, 1)
    x = padded[image, rows + per_image(9), source_columns]
    top, left = per_image(25), per_image(25)
    hole = (rows >= top) & (rows < top + 8) & (columns >= left) & (columns < left + 8)
    return x.masked_fill(hole[..., None], 0).permute(0, 3, 1, 2)


def train(name: str, data: list[torch.Tensor], seed: int, compiled: bool) -> dict:
    work, (epochs, peak) = WORKLOADS[name], RECIPES[name]
    images, labels, test_images, test_labels = data
    torch.manual_seed(seed)
    net, _ = build(work.layers, torch.randn(2, *work.input))
    net = net.to("cuda", memory_format=torch.channels_last)
    rate = torch.zeros((), device="cuda")
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), rate, fused=True, capturable=True)
    else:
        optimizer = torch.optim.SGD(net.parameters(), rate, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    rows = torch.arange(work.batch, device="cuda")
    logit_scale = 0.125 if name == "resnet9" else 1.0

    def batch_loss() -> torch.Tensor:
        x = augment(images[rows]) if work.input[0] == 3 else images[rows]
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return nn.functional.cross_entropy(net(x) * logit_scale, labels[rows])

    loss_fn = torch.compile(batch_loss) if compiled else batch_loss

    def step() -> None:
        optimizer.zero_grad()
        loss_fn().backward()
        optimizer.step()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):  # at rate zero
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    start, per_epoch = time.perf_counter(), len(images) // work.batch
    for epoch in range(epochs):
        order = torch.randperm(len(images), device="cuda")
        for index in range(per_epoch):
            done = (epoch * per_epoch + index + 1) / (epochs * per_epoch)
            rate.fill_(peak * min(done / 0.2, (1 - done) / 0.8))
            rows.copy_(order[index * work.batch : (index + 1) * work.batch])
            graph.replay()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    net.eval()
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        guesses = torch.cat([net(part).argmax(1) for part in test_images.split(1000)])
    accuracy = (guesses == test_labels).float().mean().item()
    return {"workload": name, "seed": seed, "epochs": epochs,
            "test_accuracy": round(accuracy, 4), "train_s": round(seconds, 2)}  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("workloads", nargs="+", choices=RECIPES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    arrays = [*load(args.data, "train"), *load(args.data, "test")]
    x, y, test_x, test_y = (torch.tensor(array, device="cuda") for array in arrays)
    std, mean = torch.std_mean(x.float(), (0, 2, 3), keepdim=True)
    tensors = [(x - mean) / std, y.long(), (test_x - mean) / std, test_y.long()]
    for workload in args.workloads:
        for run in range(args.seeds):
            torch.compiler.reset()
            row = train(workload, tensors, run, args.compile)
            print(json.dumps({"data": args.data.name, **row}), flush=True)
