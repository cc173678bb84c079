"""The variational autoencoder, the GAN, the transformer and the reader of digit strings."""

import math
import os
import re
import signal
import struct
import unittest
import zlib

from program import ROOT, ProgramTest, run, signalled

VAE, GAN, TRANSFORMER = (os.environ[name] for name in ["VAE", "GAN", "TRANSFORMER"])
DIGITS = ["--data", ROOT / "data/mnist-sample"]
VERSE = "Größe, naïve, 日本語 😀\n"


def numbers_after(label, text):
    return [float(number) for number in re.findall(label + r" (\S+?),?\s", text)]


class DigitsTest(ProgramTest):
    def train(self, program, *flags):
        """What it printed, and its picture."""
        path = self.folder / "grid.png"
        output = self.output_of(run(program, *DIGITS, "--output", path, *flags))
        png = path.read_bytes()
        self.assertEqual(png[:8], b"\x89PNG\r\n\x1a\n")
        self.assertEqual(struct.unpack(">IIBB", png[16:26]), (280, 280, 8, 0))
        rows = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
        self.assertEqual(len(rows), 280 * 281)
        return output, png

    def test_the_vae_beats_the_average_digit(self):
        output, _ = self.train(VAE, "--steps", 300, "--batch", 64)
        # Each pixel's own frequency of ink costs about 205 nats an image.
        self.assertLess(numbers_after("test loss:", output)[0], 190)

    def test_the_gan_learns_to_judge_and_its_seed_fixes_the_picture(self):
        def train(seed):
            return self.train(GAN, "--steps", 5, "--batch", 4, "--seed", seed)

        output, picture = train(1)
        losses = numbers_after("discriminator loss", output)
        self.assertEqual(len(losses), 5)
        self.assertLess(min(losses[1:]), losses[0])
        self.assertTrue(picture == train(1)[1])
        self.assertFalse(picture == train(2)[1])

    def test_an_interrupted_run_draws_the_same_picture(self):
        for program, steps in [(VAE, 20), (GAN, 5)]:
            flags = ["--steps", steps, "--batch", 4]
            _, unbroken = self.train(program, *flags)
            flags += ["--checkpoint", self.folder / f"run{steps}"]
            signalled(signal.SIGINT, "step", program, *DIGITS, "--output", self.folder / "cut.png", *flags)
            output, resumed = self.train(program, *flags)
            self.assertIn("resumed from", output)
            self.assertTrue(resumed == unbroken)

    def test_bad_paths_fail_before_training(self):
        missing = self.folder / "missing/name"
        for program in [VAE, GAN]:
            for flags in [[*DIGITS, "--output", missing], ["--data", missing]]:
                result = run(program, *flags, cwd=self.folder)
                self.assert_one_line_error(result, missing)
                self.assertEqual(result.stdout, "")


class TransformerTest(ProgramTest):
    def run_on(self, contents, steps=1):
        path = self.folder / "text"
        path.write_bytes(contents)
        return run(TRANSFORMER, "--data", path, "--steps", steps, "--batch", 1, "--length", 10)

    def test_it_learns_and_writes_whole_characters(self):
        report, sample = self.output_of(self.run_on((VERSE * 40).encode(), steps=10)).split("sample:\n")
        self.assertIn(f"{40 * len(VERSE)} characters of {len(set(VERSE))} kinds", report)
        self.assertLess(numbers_after("held-out loss", report)[-1], 0.8 * math.log(len(set(VERSE))))
        self.assertEqual(len(sample), 11)
        self.assertLessEqual(set(sample), set(VERSE))

    def test_an_interrupted_run_writes_the_same_text(self):
        unbroken = self.output_of(self.run_on((VERSE * 40).encode(), steps=4))
        flags = ["--data", self.folder / "text", "--steps", 4, "--batch", 1, "--length", 10]
        flags += ["--checkpoint", self.folder / "run"]
        signalled(signal.SIGINT, "step", TRANSFORMER, *flags)
        resumed = self.output_of(run(TRANSFORMER, *flags))
        self.assertIn("resumed from", resumed)
        self.assertEqual(resumed.split("sample:")[1], unbroken.split("sample:")[1])

    def test_a_byte_order_mark_and_crlf_change_nothing(self):
        def after_the_time(contents):
            return self.output_of(self.run_on(contents)).split(" s): ")[1]

        text = VERSE * 40
        saved = text.replace("\n", "\r\n").encode("utf-8-sig")
        self.assertEqual(after_the_time(saved), after_the_time(text.encode()))

    def test_a_file_that_wont_do_is_one_line(self):
        path = self.folder / "text"
        self.assert_one_line_error(run(TRANSFORMER), "--data")
        self.assert_one_line_error(run(TRANSFORMER, "--data", path), path)
        self.assert_one_line_error(run(TRANSFORMER, "--data", self.folder), self.folder)
        self.assert_one_line_error(self.run_on(b""), path, "0 characters")
        self.assert_one_line_error(self.run_on(b"short"), path, "5 characters")
        self.assert_one_line_error(self.run_on((VERSE * 40).encode("utf-16")), path, "UTF-16")


class CtcTest(ProgramTest):
    def test_it_learns_to_read_strings(self):
        output = self.output_of(run(os.environ["CTC"], *DIGITS, "--epochs", 3))
        self.assertGreater(float(re.findall(r"right: (\S+)%", output)[-1]), 50)  # guessing reads 2%


if __name__ == "__main__":
    unittest.main()
