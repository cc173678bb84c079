"""Runs the node cases of ONNX's backend suite, which is in onnx 1.17.0. Usage: [--verbose] [PATTERN]

A case passes, or Lamina refuses it with an error. The script fails if a result is wrong, if Lamina
crashes, or if an op that docs/onnx.md lists has no case that passes.
"""

import collections
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter
from onnx_runner import Arrays, Refused, in_lamina, in_onnx_runtime

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
MANUAL = Path(__file__).resolve().parents[1] / "docs/onnx.md"
# Its expected averages count what hangs over the padding, as neither PyTorch nor ONNX Runtime does.
MISTAKEN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def arrays(case: Path, kind: str, count: int) -> Arrays:
    files = (case / f"test_data_set_0/{kind}_{index}.pb" for index in range(count))
    return [numpy_helper.to_array(onnx.load_tensor(str(file))) for file in files]


def with_batch_axis(original: onnx.ModelProto, case: Path, fed: int) -> onnx.ModelProto:
    """The first `fed` inputs get a batch axis, as a model needs, and the others become initialisers."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    del graph.input[:], graph.node[:]
    graph.initializer.append(numpy_helper.from_array(np.array(0), "first_sample"))
    for index, info in enumerate(original.graph.input):
        tensor = onnx.load_tensor(str(case / f"test_data_set_0/input_{index}.pb"))
        if index < fed:
            name = f"batch_of_{info.name}"
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, ["n", *tensor.dims]))
            graph.node.append(helper.make_node("Gather", [name, "first_sample"], [info.name]))
        else:
            tensor.name = info.name
            graph.initializer.append(tensor)
    graph.node.extend(original.graph.node)
    return model


def outcome(case: Path, file: Path) -> tuple[str, str]:
    model = onnx.load(case / "model.onnx")
    if not all(info.type.HasField("tensor_type") for info in [*model.graph.input, *model.graph.output]):
        return "refused", "it has sequences or optionals"
    if case.name.startswith("test_training_dropout"):
        return "refused", "it expects NumPy's random numbers, whatever the model's mode"
    if any(entry.domain == "" and entry.version < 13 for entry in model.opset_import):
        try:
            model = version_converter.convert_version(model, 13)
        except RuntimeError:
            return "refused", "its opset is too old"
    inputs = arrays(case, "input", len(model.graph.input))
    expected = arrays(case, "output", len(model.graph.output))
    if case.name == MISTAKEN:
        expected = in_onnx_runtime(case / "model.onnx", inputs)
    # Shapes and the like must be constants, so it feeds as many inputs as it can.
    for fed in range(len(inputs), -1, -1):
        if any(x.dtype.kind not in "biuf" or x.dtype.names for x in inputs[:fed]):
            continue
        onnx.save(with_batch_axis(model, case, fed), file)
        try:
            actual = in_lamina(file, [x[None] for x in inputs[:fed]])
        except Refused as error:
            reason = str(error)
            if "ops are not supported" in reason:
                break
            continue
        for ours, theirs in zip(actual, expected, strict=True):
            if theirs.dtype.names or (theirs.dtype == np.uint16 and "BFLOAT16" in case.name):
                return "refused", "the suite holds its reals as integers"
            is_real = theirs.dtype.kind == "f"
            if ours.shape != theirs.shape or not (
                ours.dtype.kind == "f" if is_real else ours.dtype == theirs.dtype
            ):
                return "wrong", f"{ours.dtype} {ours.shape} instead of {theirs.dtype} {theirs.shape}"
            # The suite's own tolerances.
            if not (np.allclose(ours, theirs, 1e-3, 1e-7, True) if is_real else np.array_equal(ours, theirs)):
                return "wrong", f"off by {np.abs(ours - theirs.astype(float)).max():.3g}"
        return "equal to ONNX Runtime instead" if case.name == MISTAKEN else "passed", ""
    return "refused", reason


def main() -> int:
    words = [word for word in sys.argv[1:] if word != "--verbose"]
    section = MANUAL.read_text().partition("\n## Ops\n")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([A-Z]\w*)`", section)) & {
        schema.name for schema in onnx.defs.get_all_schemas()
    }
    counts: collections.Counter[str] = collections.Counter()
    untried = set() if words else set(listed)
    cases = sorted(case for case in SUITE.iterdir() if not words or re.search(words[0], case.name))
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            ops = {node.op_type for node in onnx.load(case / "model.onnx").graph.node}
            result, reason = outcome(case, Path(folder) / "model.onnx")
            if result == "passed":
                untried -= ops
            elif result == "refused" and not ops <= listed:
                result = "with other ops"
            counts[result] += 1
            if result == "wrong" or (result == "refused" and "--verbose" in sys.argv):
                print(f"{case.name}: {result}: {reason}", flush=True)
    print(
        f"{len(listed)} ops, {len(cases)} cases:",
        ", ".join(f"{n} {what}" for what, n in counts.most_common()),
    )
    if untried:
        print("No case passes for", ", ".join(sorted(untried)))
    return 1 if counts["wrong"] or untried or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
