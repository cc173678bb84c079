"""Holds import_onnx against PyTorch, through both of its exporters. Usage: [--pretrained] [PATTERN]

Each model is exported at one batch size and run at two others. What Lamina imported is then exported again,
and run in ONNX Runtime. --pretrained takes ResNet-50, ViT-B/16 and all-MiniLM-L6-v2 from Hugging Face instead
of small models at several opsets.
"""

import contextlib
import io
import logging
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import transformers
from onnx_runner import Refused, in_lamina, in_onnx_runtime, largest_difference
from torch import nn

TOLERANCE = 1e-4
# PyTorch can't export attention and tril at opset 13.
NEED_OPSET_14 = {"vit", "bert", "llama", "transformer", "indexed"}
Inputs = Callable[[int], tuple[Any, ...]]
Case = tuple[str, Callable[[], Any], Inputs]


class Calling(nn.Module):
    def __init__(self, function: Callable[..., Any], *layers: Any):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: Any, mask: Any = None) -> Any:
        return self.function(*self.layers, x, *([] if mask is None else [mask]))


def reals(*shape: int) -> Inputs:
    return lambda batch: (torch.randn(batch, *shape),)


def tokens(batch: int) -> tuple[Any, ...]:
    return torch.randint(1, 90, (batch, 12)), (torch.arange(12) < torch.randint(4, 13, (batch, 1))).long()


def encoder(model: Any) -> Any:
    return Calling(
        lambda inner, ids, mask: inner(input_ids=ids, attention_mask=mask).last_hidden_state, model
    )


def pretrained() -> Iterator[Case]:
    yield "resnet50", lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), reals(3, 224, 224)
    vit = transformers.AutoModelForImageClassification.from_pretrained
    yield (
        "vit_b16",
        lambda: Calling(lambda m, x: m(x).logits, vit("google/vit-base-patch16-224")),
        reals(3, 224, 224),
    )
    text = transformers.AutoModel.from_pretrained
    yield "minilm", lambda: encoder(text("sentence-transformers/all-MiniLM-L6-v2")), tokens


def resampled(x: Any) -> Any:
    return (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(7, 4)),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=(9, 11), mode="bilinear", align_corners=True),
        F.interpolate(x, size=(8, 5), mode="bicubic"),
        F.pad(x, (1, 2, 2, 0), "reflect"),
        F.pixel_shuffle(x, 2),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
    )


def indexed(x: Any) -> Any:
    y = x.clone()
    y[:, 1] = x[:, 0] * 2
    best = x.topk(2, -1)
    return (
        y.flip(2).cumsum(1).tril(),
        x.gather(2, x.argmax(2, True)) + best.values,
        x.roll(1, 1).repeat(1, 2, 1)[:, ::3].clamp(-1.0, 0.5),
        F.normalize(x.flatten(1)) * x.var((1, 2))[:, None],
        torch.stack(x.chunk(2, 2), 1).masked_fill(x[:, None, :, :3] > 0, 3),
    )


def small() -> Iterator[Case]:
    for name in ["resnet10t", "mobilenetv3_small_050", "test_efficientnet", "test_convnext"]:
        yield name, lambda name=name: timm.create_model(name, num_classes=5), reals(3, 64, 64)  # type: ignore[misc]
    yield "vit", lambda: timm.create_model("test_vit", img_size=32, depth=2), reals(3, 32, 32)
    sizes = dict(
        vocab_size=99, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=24
    )
    yield "bert", lambda: encoder(transformers.BertModel(transformers.BertConfig(**sizes))), tokens
    llama = transformers.LlamaConfig(**sizes, num_key_value_heads=1, use_cache=False)
    yield "llama", lambda: encoder(transformers.LlamaModel(llama)), tokens
    yield (
        "transformer",
        lambda: nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
        reals(5, 8),
    )
    for kind in [nn.LSTM, nn.GRU, nn.RNN]:
        layer = kind(3, 4, 2, batch_first=True, bidirectional=True)
        yield kind.__name__.lower(), lambda layer=layer: Calling(lambda m, x: m(x)[0], layer), reals(5, 3)  # type: ignore[misc]
    parts = [
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1),
        nn.GroupNorm(2, 6),
        nn.PReLU(6),
        nn.InstanceNorm2d(6),
        nn.Mish(),
    ]
    yield "decoder", lambda: nn.Sequential(*parts, nn.Conv2d(6, 2, 2, padding="same")), reals(4, 5, 6)
    yield "resampled", lambda: Calling(resampled), reals(4, 6, 6)
    yield "indexed", lambda: Calling(indexed), reals(4, 6)


def export(model: Any, inputs: tuple[Any, ...], file: Path, dynamo: bool, opset: int) -> None:
    names = [f"input_{index}" for index in range(len(inputs))]
    free: dict[str, Any] = {"dynamic_axes": {name: {0: "batch"} for name in names}}
    if dynamo:
        free = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC} for _ in names]}
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, inputs, file, input_names=names, dynamo=dynamo, opset_version=opset, **free)


def differences(model: Any, inputs_of: Inputs, file: Path) -> Iterator[tuple[float, float]]:
    again = file.with_name("again.onnx")
    for batch in [1, 3]:
        inputs = inputs_of(batch)
        outputs = model(*inputs)
        expected = [y.detach().numpy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]
        arrays = [x.numpy() for x in inputs]
        ours = in_lamina(file, arrays, again)
        yield largest_difference(ours, expected), largest_difference(in_onnx_runtime(again, arrays), expected)


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    words = [word for word in sys.argv[1:] if word != "--pretrained"]
    is_large = "--pretrained" in sys.argv
    exporters = (
        [(False, 17), (True, 18)]
        if is_large
        else [(False, 13), (False, 17), (False, 20), (True, 18), (True, 21)]
    )
    failures = 0
    for name, build, inputs_of in pretrained() if is_large else small():
        for dynamo, opset in exporters:
            if name in NEED_OPSET_14:
                opset = max(opset, 14)
            label = f"{name}, {'dynamo' if dynamo else 'TorchScript'}, opset {opset}"
            if words and not re.search(words[0], label):
                continue
            torch.manual_seed(0)
            model = build().eval()
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder) / "model.onnx"
                export(model, inputs_of(2), file, dynamo, opset)
                try:
                    imported, exported = map(max, zip(*differences(model, inputs_of, file), strict=True))
                    is_right = imported <= TOLERANCE and exported <= TOLERANCE
                    verdict = f"off by {imported:.1e}, and by {exported:.1e} once exported again"
                except Refused as error:
                    is_right, verdict = False, str(error)
            print(f"{label}: {'' if is_right else 'FAILED: '}{verdict}", flush=True)
            failures += not is_right
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
