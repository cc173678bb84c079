"""Writes fixtures/formats.safetensors: the bytes of small image files, and Pillow's pixels for each."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save_file

random = np.random.default_rng(0)


def picture(channels):
    return Image.fromarray(random.integers(0, 256, (4, 5, channels), np.uint8)).resize((19, 17))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def without_huffman_tables(jpeg):
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


rgb, rgba, later = picture(3), picture(4), {"save_all": True, "append_images": [picture(3)]}
sideways = Image.Exif()
sideways[0x112] = 6
jpeg = saved(rgb, "JPEG", restart_marker_blocks=1)
files = {
    "jpeg": jpeg,
    "jpeg_progressive": saved(rgb, "JPEG", progressive=True, subsampling=1),
    "jpeg_cmyk": saved(picture(4).convert("CMYK"), "JPEG"),
    "jpeg_zeros_before_restart": jpeg.replace(b"\xff\xd1", b"\0\0\xff\xd1"),
    "jpeg_zeros_before_scan": jpeg.replace(b"\xff\xda", b"\0\0\xff\xda"),
    "jpeg_of_a_film": without_huffman_tables(saved(rgb, "JPEG")),
    "bmp": saved(rgb, "BMP"),
    "bmp_palette": saved(rgb.quantize(9), "BMP"),
    "gif": saved(rgb.quantize(9), "GIF"),
    "gif_transparent": saved(rgb.quantize(9), "GIF", transparency=2),
    "gif_animated": saved(rgb.quantize(9), "GIF", save_all=True, append_images=[picture(3).quantize(9)]),
    "webp": saved(rgb, "WEBP"),
    "webp_alpha": saved(rgba, "WEBP", lossless=True),
    "webp_sideways": saved(rgb, "WEBP", exif=sideways),
    "webp_animated": saved(rgb, "WEBP", **later),
}
tensors = {}
for name, file in files.items():
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    tensors[name] = np.frombuffer(file, np.uint8)
    tensors[name + ".pixels"] = np.array(on_white).transpose(2, 0, 1)[None].copy()
save_file(tensors, Path(__file__).parent / "fixtures/formats.safetensors")
