import json
import os
import random
import unittest

from program import ProgramTest, run

CIFAR10 = os.environ["CIFAR10"]
FILES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]


class Cifar10Test(ProgramTest):
    def train(self, *flags):
        noise = random.Random(0)
        for label, name in enumerate(FILES):
            (self.folder / name).write_bytes(bytes([label]) + noise.randbytes(3072))
        output = self.output_of(run(CIFAR10, "--data", self.folder, "--json", *flags))
        self.assertIn("5 training and 1 test samples", output)
        result = json.loads(output.splitlines()[-1])
        self.assertGreater(result["test_loss"], 0)
        return [result[key] for key in ["model", "epochs", "batch"]]

    def test_flags_override_the_recipe_of_the_model(self):
        files = ["--checkpoint", self.folder / "run", "--report", self.folder / "page"]
        self.assertEqual(self.train("--epochs", 1, *files), ["resnet9", 1, 512])
        self.assertIn(b"augmenter/samples_seen", (self.folder / "run").read_bytes())
        self.assertIn("frog", (self.folder / "page").read_text())
        self.assertEqual(self.train("--model", "resnet20", "--batch", 5), ["resnet20", 40, 5])

    def test_the_speedrun_learns_and_repeats_with_new_seeds(self):
        noise = random.Random(0)

        def record(label):
            # The class is the brightest channel.
            return bytes([label, *(noise.randrange(128) + 100 * (at // 1024 == label) for at in range(3072))])

        for name in FILES:
            (self.folder / name).write_bytes(b"".join(map(record, [0, 1, 2, 0])))
        flags = ["--model", "speedrun", "--batch", 10, "--runs", 2, "--seed", 5, "--json"]
        output = self.output_of(run(CIFAR10, "--data", self.folder, *flags))
        lines = [json.loads(line) for line in output.splitlines()]
        self.assertEqual([(x["seed"], x["test_accuracy"]) for x in lines], [(5, 1), (6, 1)])
        self.assertGreater(lines[0]["record_s"], 0)

    def test_bad_input_gives_one_line(self):
        self.assert_one_line_error(run(CIFAR10, "--data", self.folder), self.folder, "data_batch_1.bin")
        self.assert_one_line_error(run(CIFAR10, "--epochs", 0), "--epochs")
        self.assert_one_line_error(run(CIFAR10, "--runs", 2), "speedrun")
        self.assert_one_line_error(run(CIFAR10, "--model", "speedrun", "--report", "x"), "--report")


if __name__ == "__main__":
    unittest.main()
