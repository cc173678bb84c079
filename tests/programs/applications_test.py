"""The examples of control, physics, segmentation, a neural field and tuning."""

import array
import json
import os
import re
import shutil
import struct
import unittest

from program import ROOT, ProgramTest, json_lines, run

PPO, PINN, SEGMENT, FIELD, FINETUNE = (os.environ[x] for x in ["PPO", "PINN", "SEGMENT", "FIELD", "FINETUNE"])
MODELS = ROOT / "tests/fixtures/language_models"


def numbers_after(label, text):
    return [float(number) for number in re.findall(label + r" ([-+.e\d]+)", text)]


def size_of(png):
    return struct.unpack(">II", png.read_bytes()[16:24])


def header_of(path):
    contents = path.read_bytes()
    return json.loads(contents[8 : 8 + struct.unpack("<Q", contents[:8])[0]])


class ApplicationsTest(ProgramTest):
    def scenes(self, count):
        self.output_of(run(SEGMENT, "--write-scenes", self.folder, "--scenes", count))
        return ["--images", self.folder / "images", "--masks", self.folder / "masks"]

    def test_each_explains_itself(self):
        for program in [PPO, PINN, SEGMENT, FIELD, FINETUNE]:
            self.assertIn("--seed", self.output_of(run(program, "--help")))

    def test_ppo_solves_cartpole(self):
        self.assertIn("solved after", self.output_of(run(PPO)))
        self.assert_one_line_error(run(PPO, "--rollouts", 1), "not solved")

    def test_pinn_improves_under_lbfgs(self):
        output = self.output_of(run(PINN, "--steps", 100, "--batch", 512, "--iterations", 500))
        losses = numbers_after("loss", output)
        self.assertLess(losses[-1], losses[9] / 3)
        self.assertEqual(len(numbers_after("L2 error", output)), 2)

    def test_segment_learns_and_writes_masks_of_any_size(self):
        model = self.folder / "unet"
        flags = [*self.scenes(40), "--width", 4, "--epochs", 15, "--batch", 4, "--size", 32, "--save", model]
        losses = numbers_after(": loss", self.output_of(run(SEGMENT, *flags)))
        self.assertLess(losses[-1], 0.7 * losses[0])
        odd = self.folder / "odd.bmp"
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + 7 * 40, 54, 40, 13, 7, 1, 24)
        odd.write_bytes(header + bytes(7 * 40))
        self.output_of(run(SEGMENT, "--load", model, "--output", self.folder / "out", odd))
        self.assertEqual(size_of(self.folder / "out/odd_mask.png"), (13, 7))
        (self.folder / "masks/7.png").unlink()
        self.assert_one_line_error(run(SEGMENT, *flags), "7.png", "mask")

    def test_field_fits_a_picture_and_repeats(self):
        self.scenes(1)
        pictures = [self.folder / name for name in ["a.png", "b.png"]]
        for picture in pictures:
            flags = ["--data", self.folder / "images/0.png", "--batch", 1024, "--steps", 100]
            printed = self.output_of(run(FIELD, *flags, "--output", picture))
            self.assertGreater(numbers_after("PSNR", printed)[-1], 25)
        self.assertEqual(size_of(pictures[0]), (64, 64))
        self.assertEqual(pictures[0].read_bytes(), pictures[1].read_bytes())


class FinetuneTest(ProgramTest):
    def continued(self, model, text, *flags):
        """The prompt's ids, the greedy tokens, and the last logits."""
        path = self.folder / "logits.npy"
        flags += ("--temperature", 0, "--length", 8, "--tokens", "--logits", path, "--precision", "f32")
        lines = self.output_of(run(FINETUNE, "--model", model, "--prompt", text, *flags)).splitlines()
        return *json_lines("\n".join(lines[-2:])), array.array("f", path.read_bytes()[-4 * 64 :])

    def test_it_matches_transformers_and_tokenizers(self):
        for name in ["gpt2", "llama"]:
            expected = json.loads((MODELS / name / "expected.json").read_text())
            prompt, written, logits = self.continued(MODELS / name, expected["text"])
            self.assertEqual((prompt, written), (expected["prompt"], expected["written"]))
            for found, wanted in zip(logits, expected["logits"], strict=True):
                self.assertAlmostEqual(found, wanted, delta=1e-4)

    def test_it_learns_a_text_and_saves_the_model_or_the_adapters(self):
        text = self.write("text.txt", "the x, it's 20! " * 40)
        tuning = ["--data", text, "--context", 16, "--steps", 150, "--rate", 0.03]
        tuning += ["--save", self.folder / "out"]
        for name in ["gpt2", "llama"]:
            tuned = self.continued(MODELS / name, " the x,", *tuning)
            self.assertEqual(tuned, self.continued(self.folder / "out", " the x,"))
            flags = ["--model", self.folder / "out", "--prompt", " the x,", "--temperature", 0]
            self.assertIn("the x, it's 20! the", self.output_of(run(FINETUNE, *flags, "--length", 20)))
        printed = self.output_of(run(FINETUNE, "--model", MODELS / "gpt2", *tuning, "--rank", 2))
        losses = numbers_after("loss", printed)
        self.assertLess(losses[-1], losses[0])
        adapters = header_of(self.folder / "out/adapter_model.safetensors")
        name = "base_model.model.transformer.h.1.attn.c_attn.lora_B.weight"
        self.assertEqual(adapters[name]["shape"], [24, 2])

    def test_it_refuses_what_it_would_get_wrong(self):
        for file, old, new, cause in [
            ("config.json", "gelu_new", "relu", "activation_function"),
            ("config.json", '"n_layer": 2', '"n_layer": 3', "transformer.h.2"),
            ("config.json", '"n_layer": 2', '"n_layer": 4294967298', "n_layer must be a whole number"),
            ("config.json", '"n_layer": 2', '"n_layer": 2.5', "n_layer must be a whole number"),
            ("config.json", '"n_head": 2', '"n_head": 0', "n_head must be a whole number"),
            ("tokenizer.json", '"id":0', '"id":1e30', "id must be a whole number"),
            ("tokenizer.json", '"add_prefix_space":false', '"add_prefix_space":true', "byte-level"),
        ]:
            shutil.copytree(MODELS / "gpt2", self.folder, dirs_exist_ok=True)
            self.write(file, (self.folder / file).read_text().replace(old, new))
            self.assert_one_line_error(run(FINETUNE, "--model", self.folder, "--rank", 1), cause)


if __name__ == "__main__":
    unittest.main()
