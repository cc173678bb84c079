"""Times ONNX Runtime's dynamic int8 prediction of a workload, as `bench --predict --int8` does ours."""

import argparse
import importlib
import json
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import torch
from torch_networks import build
from workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="wide-mlp", choices=["mlp", "wide-mlp"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    runtime = importlib.import_module("onnxruntime")
    quantization = importlib.import_module("onnxruntime.quantization")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = args.threads
    work = WORKLOADS[args.workload]
    for batch in args.batches:
        x = torch.randn(batch, *work.input)
        with tempfile.TemporaryDirectory() as folder:
            real, int8 = Path(folder, "real.onnx"), Path(folder, "int8.onnx")
            torch.onnx.export(build(work.layers, x)[0].eval(), (x,), real, input_names=["x"], dynamo=False)
            quantization.quantize_dynamic(real, int8, per_channel=True)
            model = runtime.InferenceSession(int8, options)
        times = timeit.repeat(partial(model.run, None, {"x": x.numpy()}), number=1, repeat=201)
        row = {"peer": "onnxruntime", "workload": args.workload, "batch": batch}
        print(json.dumps({**row, "predict_us": round(statistics.median(times) * 1e6, 1)}), flush=True)


if __name__ == "__main__":
    main()
