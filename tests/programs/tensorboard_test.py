"""Reads the event files that a test of the library writes, with TensorBoard's own reader."""

import io
import os
import unittest

from PIL import Image
from program import ROOT, ProgramTest, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


class TensorBoardTest(ProgramTest):
    def events(self, name):
        tests = os.environ.get("TESTS", ROOT / "build/bin/tests")
        kept = {"LAMINA_TENSORBOARD": str(self.folder)}
        self.output_of(run(tests, "--gtest_filter=TensorBoard.*", env=kept))
        return EventAccumulator(str(self.folder / name)).Reload()

    def test_scalars_and_images_arrive(self):
        events = self.events("loop")
        self.assertEqual([(x.step, x.value) for x in events.Scalars("größe/<b>")], [(-3, 0.25), (2**40, 2)])
        (image,) = events.Images("picture")
        self.assertEqual((image.step, image.width, image.height), (7, 2, 1))
        pixels = Image.open(io.BytesIO(image.encoded_image_string)).tobytes()
        self.assertEqual(list(pixels), [0, 128, 0, 255, 255, 51])

    def test_a_resumed_fit_has_each_step_once(self):
        events = self.events("fit")
        self.assertEqual([(x.step, x.value) for x in events.Scalars("target/train")], [(3, 2.5), (6, 2.5)])
        self.assertEqual([x.value for x in events.Scalars("target/validation")], [2, 2])
        self.assertEqual([x.step for x in events.Scalars("loss/running")], [1, 2, 3, 4, 5, 6])
        self.assertNotIn("accuracy/train", events.Tags()["scalars"])


if __name__ == "__main__":
    unittest.main()
