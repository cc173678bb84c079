"""What Lamina exports passes onnx's checker and matches in ONNX Runtime. scripts/test-onnx runs this."""

import gzip
import os
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("PROGRAMS", ROOT / "build/bin"))
sys.path.insert(0, str(ROOT / "scripts"))

from onnx_runner import in_lamina, in_onnx_runtime  # noqa: E402


def numbered(folder, prefix):
    return [np.load(folder / f"{prefix}{index}.npy") for index in range(len(list(folder.glob(f"{prefix}*"))))]


class RuntimeTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_program(self, name, *flags, **variables):
        command = [PROGRAMS / name, *map(str, flags)]
        result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def assert_near(self, actual, expected):
        for index, (ours, theirs) in enumerate(zip(expected, actual, strict=True)):
            self.assertEqual((ours.shape, ours.dtype), (theirs.shape, theirs.dtype), f"output {index}")
            bound = 2e-5 * np.abs(ours.astype(float)).max()
            self.assertLessEqual(np.abs(ours.astype(float) - theirs).max(), bound, f"output {index}")

    def test_layers_ops_and_the_examples_models(self):
        self.run_program(
            "tests", "--gtest_brief=1", "--gtest_filter=Onnx*-*/cuda", LAMINA_ONNX_CASES=str(self.folder)
        )
        cases = sorted(self.folder.iterdir())
        self.assertGreater(len(cases), 130)
        print(len(cases), "models")
        for case in cases:
            batches = [file.name.partition("_")[0] for file in case.glob("*_input_0.npy")]
            self.assertEqual(len(batches), 2)
            for batch in batches:
                with self.subTest(case.name, batch=batch):
                    actual = in_onnx_runtime(case / "model.onnx", numbered(case, f"{batch}_input_"))
                    self.assert_near(actual, numbered(case, f"{batch}_output_"))

    def test_mnist_writes_a_model_that_reads_digits(self):
        file, data = self.folder / "mnist.onnx", ROOT / "data/mnist-sample"
        self.run_program(
            "mnist", "--data", data, "--model", "mlp", "--epochs", 1, "--batch", 32, "--onnx", file
        )
        pixels, labels = (
            np.frombuffer(
                gzip.decompress((data / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset
            )
            for name, offset in [("images-idx3", 16), ("labels-idx1", 8)]
        )
        scores = in_onnx_runtime(file, [(pixels.reshape(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081])[0]
        self.assertGreater((scores.argmax(1) == labels).mean(), 0.8)

    def test_table_and_images_write_models_with_their_descriptions(self):
        file, table = self.folder / "model.onnx", self.folder / "table.csv"
        table.write_text("a,b,y\n" + "".join(f"{i % 11 / 3},{i % 7 / 3},{i * 1.5}\n" for i in range(50)))
        for name in ["dark", "light"]:
            (self.folder / name).mkdir()
            for index in range(5):
                (self.folder / name / f"{index}.bmp").write_bytes(one_pixel(200 * (name == "light") + index))
        for key, program, shape in [
            ("lamina.table", ["table", table, "--target", "y"], [2]),
            ("lamina.images", ["images", "--data", self.folder, "--size", 16], [3, 16, 16]),
        ]:
            self.run_program(*program, "--epochs", 1, "--device", "cpu", "--onnx", file)
            self.assertIn(key, [entry.key for entry in onnx.load(file).metadata_props])
            for batch in [1, 3]:
                inputs = [np.random.default_rng(0).uniform(0, 255, [batch, *shape]).astype(np.float32)]
                self.assert_near(in_onnx_runtime(file, inputs), in_lamina(file, inputs))


def one_pixel(level):
    return struct.pack("<2sI4xIIiiHH24x3Bx", b"BM", 58, 54, 40, 1, 1, 1, 24, level, level, level)


if __name__ == "__main__":
    unittest.main()
