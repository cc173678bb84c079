"""Writes fixtures/resized.safetensors: Pillow's results for torchvision's Resize and CenterCrop."""

from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

# The picture's height and width, the crop's side, and the percentage that it keeps.
CASES = [
    (23, 37, 8, 100),
    (41, 19, 7, 87),
    (3, 5, 9, 100),
    (12, 12, 12, 100),
    (1, 30, 4, 95),
    (9, 14, 9, 100),
]

random = np.random.default_rng(0)
tensors = {"cases": np.array(CASES, np.int32)}
for index, (height, width, side, percent) in enumerate(CASES):
    pixels = tensors[f"{index}.pixels"] = random.integers(0, 256, (height, width, 3), np.uint8)
    short = int(side / (percent / 100))
    size = [int(short * length / min(height, width)) for length in (width, height)]
    left, top = (round((length - side) / 2) for length in size)
    for name, mode, method in [
        ("bilinear", "RGB", Image.BILINEAR),
        ("bicubic", "RGB", Image.BICUBIC),
        ("grey", "L", Image.BILINEAR),
    ]:
        # Across and then down: Pillow 13 swaps the two for tall pictures, and so rounds them otherwise.
        image = Image.fromarray(pixels).convert(mode).resize((size[0], height), method).resize(size, method)
        image = image.crop((left, top, left + side, top + side))
        tensors[f"{index}.{name}"] = np.atleast_3d(image).transpose(2, 0, 1)[None].copy()
save_file(tensors, Path(__file__).parent / "fixtures/resized.safetensors")
