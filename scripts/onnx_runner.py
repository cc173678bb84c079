"""Runs an ONNX file in Lamina, through the program that the tests build, and in ONNX Runtime."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

PROGRAM = os.environ.get("ONNX_RUN", str(Path(__file__).resolve().parents[1] / "build/bin/onnx_run"))
Arrays = Sequence[np.ndarray[Any, Any]]


class Refused(Exception):
    """Lamina threw an error."""


def in_lamina(model: Path, inputs: Arrays, export: Path | None = None) -> Arrays:
    """The outputs. With `export`, the imported model is also written there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, x in enumerate(inputs):
            np.save(folder / f"input_{index}.npy", x)
        command = [PROGRAM, model, folder, *([export] if export else [])]
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=600)
        if result.returncode == 1:
            raise Refused(result.stderr.replace(f"{model}: ", "").strip())
        result.check_returncode()
        return [
            np.load(folder / f"output_{index}.npy") for index in range(len(list(folder.glob("output_*"))))
        ]


def in_onnx_runtime(model: Path, inputs: Arrays) -> Arrays:
    """The outputs, once the file has passed onnx's checker."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    loaded = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    declared = zip(loaded.get_inputs(), inputs, strict=True)
    return list(
        loaded.run(None, {info.name: x.astype(types.get(info.type, x.dtype)) for info, x in declared})
    )


def largest_difference(actual: Arrays, expected: Arrays) -> float:
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return float("inf")
    return float(np.max([np.abs(a - b.astype(float)).max() for a, b in zip(actual, expected, strict=True)]))
