import os
import random
import struct
import unittest
import zlib

from program import ROOT, ProgramTest, run

IMAGES = os.environ["IMAGES"]
COLOURS = {"blue": (0, 0, 200), "green": (0, 200, 0), "red": (200, 0, 0)}


def png(colour, noise):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    width, height = noise.randint(8, 30), noise.randint(8, 30)
    rows = b"".join(
        b"\0" + bytes(level + noise.randrange(56) for level in colour * width) for _ in range(height)
    )
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 8, 2)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


class ImagesTest(ProgramTest):
    def paint(self, name, classes):
        noise = random.Random(0)
        for colour in classes:
            for number in range(10):
                self.write(f"{name}/{colour}/{number}.png", "").write_bytes(png(COLOURS[colour], noise))
        return self.folder / name

    def train(self, data, *flags, epochs=10):
        return self.output_of(run(IMAGES, "--data", data, "--epochs", epochs, "--batch", 4, *flags))

    def classify(self, model, data, classes):
        photos = [data / colour / "0.png" for colour in classes]
        lines = self.output_of(run(IMAGES, "--load", model, "--classify", *photos)).splitlines()
        self.assertEqual([line.split()[-2] for line in lines], classes)

    def test_trains_classifies_and_fine_tunes(self):
        first, second, page, checkpoint = (self.folder / name for name in ["first", "second", "page", "run"])
        data = self.paint("two", ["blue", "red"])
        flags = ["--size", 16, "--checkpoint", checkpoint, "--save", first]
        self.assertIn("16 training and 4 test samples", self.train(data, *flags, "--report", page))
        self.assertIn("blue", page.read_text())
        self.classify(first, data, ["red", "blue"])
        weights = first.read_bytes()
        self.assertIn("resumed", self.train(data, *flags))
        self.assertEqual(first.read_bytes(), weights)
        self.train(data, "--size", 16, "--memory", 0, "--save", second)
        self.assertEqual(second.read_bytes(), weights)

        data = self.paint("three", COLOURS)
        self.write("three/red/bad.jpg", "text")
        self.assertIn("skipped 1", self.train(data, "--from", first, "--save", second, "--skip-unreadable"))
        self.classify(second, data, ["green", "red", "blue"])

    def test_fine_tunes_onnx_files(self):
        first, second, weights = (self.folder / name for name in ["first.onnx", "second.onnx", "weights"])
        data = self.paint("two", ["blue", "red"])
        self.train(data, "--from", ROOT / "tests/fixtures/classifier.onnx", "--onnx", first, epochs=100)
        self.classify(first, data, ["red", "blue"])

        data = self.paint("three", COLOURS)
        self.train(data, "--from", first, "--onnx", second, "--save", weights, epochs=100)
        self.classify(second, data, ["green", "red", "blue"])
        self.assert_one_line_error(run(IMAGES, "--load", weights, "--classify", data / "red/0.png"), "--onnx")
        self.assert_one_line_error(run(IMAGES, "--data", data, "--from", first, "--cut", "none"), "'none'")

    def test_bad_input_gives_one_line(self):
        data = self.paint("one", ["red"])
        self.assert_one_line_error(run(IMAGES), "--data")
        self.assert_one_line_error(run(IMAGES, "--data", data), "two classes")
        self.assert_one_line_error(run(IMAGES, "--classify", data / "red/0.png"), "--load")
        bad = self.write("one/blue/bad.jpg", "text")
        self.assert_one_line_error(run(IMAGES, "--data", data), bad)
        self.assert_one_line_error(run(IMAGES, "--load", bad, "--classify", bad), bad)


if __name__ == "__main__":
    unittest.main()
