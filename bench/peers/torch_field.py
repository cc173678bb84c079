"""Times the training step of examples/field.cpp in PyTorch; prints a JSON line for each mode."""

import argparse
import json

import torch
from torch import nn
from torch_ops import microseconds

LEVELS, ENTRIES, SIDE = 16, 1 << 15, 512


class Field(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(LEVELS * ENTRIES, 2).uniform_(-1e-4, 1e-4))
        hidden = [nn.Linear(2 * LEVELS, 64, False), nn.ReLU(), nn.Linear(64, 64, False), nn.ReLU()]
        self.network = nn.Sequential(*hidden, nn.Linear(64, 3, False))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        level = torch.arange(LEVELS, device=points.device)
        corner = torch.arange(4, device=points.device)[:, None]
        place = points[:, :, None, None] * (16 * 1.5**level + 0.01).floor()
        further = torch.stack([corner & 1, corner >> 1])
        x, y = (place.long() + further).unbind(1)
        across, down = torch.where(further > 0, place.frac(), 1 - place.frac()).unbind(1)
        found = self.table.index_select(0, (level * ENTRIES + ((x ^ y * 31_153) & (ENTRIES - 1))).flatten())
        return self.network((found.view(-1, 4, LEVELS, 2) * (across * down)[..., None]).sum(1).flatten(1))


def measure(compiled: bool, batch: int, on_gpu: bool) -> float:
    field, photo = Field(), torch.rand(SIDE * SIDE, 3)
    adam = torch.optim.Adam(field.parameters(), 1e-2, (0.9, 0.99), 1e-15, fused=True, capturable=on_gpu)

    def loss_of(pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, on_gpu):
            colours = field((torch.stack([pixels % SIDE, pixels // SIDE], 1) + 0.5) / SIDE)
        return nn.functional.mse_loss(colours.float(), photo[pixels])

    loss = torch.compile(loss_of) if compiled else loss_of

    def step() -> None:
        adam.zero_grad()
        loss(torch.randint(SIDE * SIDE, (batch,))).backward()
        adam.step()

    return microseconds(step, on_gpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=1 << 14)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_default_device(args.device)
    for mode in ["eager", "compiled"]:
        us = measure(mode == "compiled", args.batch, args.device == "cuda")
        print(json.dumps({"peer": f"torch-{mode}", "device": args.device, "step_us": round(us, 1)}))
