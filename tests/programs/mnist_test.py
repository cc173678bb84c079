import contextlib
import gzip
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import unittest

from program import NO_GPU, ROOT, ProgramTest, run, signalled

MNIST = os.environ["MNIST"]
SAMPLE = ROOT / "data/mnist-sample"
QUICK = ["--data", SAMPLE, "--model", "mlp", "--epochs", 1]


class MnistTest(ProgramTest):
    def train(self, *flags, env=None):
        return json.loads(self.output_of(run(MNIST, *flags, "--json", env=env)).splitlines()[-1])

    def few_digits(self, count):
        """A folder with the first `count` digits of each of the sample's files, not gzipped."""
        for file in SAMPLE.glob("*.gz"):
            data = gzip.decompress(file.read_bytes())
            header, each = (16, 784) if "images" in file.name else (8, 1)
            kept = data[:4] + count.to_bytes(4, "big") + data[8 : header + count * each]
            (self.folder / file.stem).write_bytes(kept)
        return self.folder

    def test_lenet_learns_the_sample_by_default(self):
        result = self.train("--data", SAMPLE)
        self.assertEqual([result[key] for key in ["model", "epochs", "batch"]], ["lenet", 5, 128])
        self.assertGreater(result["test_accuracy"], 0.94)
        self.assertGreater(result["train_s"], 0)

    def test_the_doctor_says_why_it_chose_the_cpu(self):
        report = self.output_of(run(MNIST, "--doctor", env={**NO_GPU, "LAMINA_CPU": ""}))
        self.assertRegex(report, r"(?m)^processor +\w+ kernels, the best")
        self.assertRegex(report, r"(?m)^device +cpu, because no GPU can be used: ")

    def test_an_unknown_level_of_the_processor_is_refused(self):
        wrong = {**NO_GPU, "LAMINA_CPU": "mmx"}
        self.assert_one_line_error(run(MNIST, *QUICK, env=wrong), "LAMINA_CPU", "mmx")
        self.assertIn("LAMINA_CPU", self.output_of(run(MNIST, "--doctor", env=wrong)))

    def test_older_processors_train_with_their_own_level(self):
        if "sse2, avx2" not in self.output_of(run(MNIST, "--doctor")) or not shutil.which("qemu-x86_64"):
            self.skipTest("needs a portable build for x86-64, and qemu-user")
        flags = ["--data", self.few_digits(8), "--epochs", 1, "--batch", 4, "--json"]
        expected = self.train(*flags, env=NO_GPU)["test_loss"]
        for processor, level in [("core2duo", "sse2"), ("SandyBridge", "sse2"), ("Haswell", "avx2")]:
            emulated = ["env", "LAMINA_CPU=", "qemu-x86_64", "-cpu", processor, MNIST]
            self.assertIn(f" {level} kernels", self.output_of(run(*emulated, "--doctor", env=NO_GPU)))
            result = json.loads(self.output_of(run(*emulated, *flags, env=NO_GPU)).splitlines()[-1])
            self.assertAlmostEqual(result["test_loss"], expected, 3)

    def test_without_a_gpu_it_uses_the_cpu_in_f32(self):
        result = self.train(*QUICK, env=NO_GPU)
        self.assertEqual([result["device"], result["precision"]], ["cpu", "f32"])

    def test_it_names_its_data_and_device_and_ends_with_the_accuracy(self):
        output = self.output_of(
            run(MNIST, "--model", "mlp", "--epochs", 1, "--device", "cpu", cwd=self.folder)
        )
        downloaded = (ROOT / "data/downloads/mnist").exists()
        self.assertIn("data/downloads/mnist (60000 " if downloaded else "data/mnist-sample (4000 ", output)
        self.assertIn("device: cpu", output)
        self.assertRegex(output.splitlines()[-1], r"^test accuracy: [89]\d\.\d\d%")

    def test_it_takes_a_thread_for_each_core_that_it_may_use(self):
        cores = sorted(os.sched_getaffinity(0))
        for own in [cores[:1], cores[:2]]:
            result = run("taskset", "-c", ",".join(map(str, own)), MNIST, *QUICK, "--device", "cpu")
            self.assertIn(f"CPU, {len(own)} thread(s)", self.output_of(result))

    def test_the_bar_is_only_for_terminals(self):
        command = [str(word) for word in [MNIST, *QUICK]]
        self.assertNotRegex(subprocess.check_output(command), b"[\r\x1b]")
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        shown = b""
        with subprocess.Popen(command, stdout=terminal), contextlib.suppress(OSError):
            os.close(terminal)
            while more := os.read(screen, 4096):
                shown += more
        self.assertRegex(shown, b"\r[^\n]")

    def test_one_seed_gives_the_same_bits(self):
        def weights(seed):
            self.train(*QUICK, "--seed", seed, "--save", self.folder / "weights")
            return (self.folder / "weights").read_bytes()

        first = weights(7)
        self.assertTrue(first == weights(7))
        self.assertFalse(first == weights(8))

    def test_signals_and_kills_leave_the_bits_of_an_unbroken_run(self):
        checkpoint, weights = self.folder / "run", self.folder / "weights"
        flags = [*QUICK, "--data", self.few_digits(200), "--batch", 2, "--epochs", 12, "--save", weights]
        self.train(*flags)
        unbroken = weights.read_bytes()
        weights.unlink()

        # On a GPU this run is short, and may end before a signal comes.
        flags += ["--checkpoint", checkpoint]
        moments = random.Random(0)
        for number in [signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
            result = signalled(number, "epoch", MNIST, *flags, delay=moments.uniform(0, 0.02))
            self.assertIn(result.returncode, [0, 128 + number, -number], result.stderr)
        self.assertIn(f"resumed from {checkpoint}", self.output_of(run(MNIST, *flags)))
        self.assertTrue(weights.read_bytes() == unbroken)
        self.assert_one_line_error(run(MNIST, *flags, "--batch", 3), checkpoint, "batch_size")

    def test_ctrl_c_saves_and_says_so(self):
        checkpoint, weights = self.folder / "run", self.folder / "weights"
        flags = [*QUICK, "--data", self.few_digits(50), "--epochs", 10**6, "--save", weights]
        for number in [signal.SIGINT, signal.SIGTERM]:
            result = signalled(number, "epoch", MNIST, *flags, "--checkpoint", checkpoint)
            self.assertEqual(result.returncode, 128 + number)
            self.assertEqual(len(result.stderr.splitlines()), 1)
            self.assertIn(f"resumes from {checkpoint}", result.stderr)
        self.assertEqual([checkpoint.exists(), weights.exists()], [True, False])
        self.assertEqual(signalled(signal.SIGTERM, "epoch", MNIST, *flags).returncode, -signal.SIGTERM)

    def test_the_report_is_a_page_with_pictures(self):
        self.train(*QUICK, "--data", self.few_digits(50), "--report", self.folder / "report.html")
        page = (self.folder / "report.html").read_text()
        self.assertIn("mlp on MNIST", page)
        self.assertIn("data:image/png;base64,", page)

    def test_every_model_and_precision_trains_and_saves(self):
        flags = [
            "--data",
            self.few_digits(50),
            "--epochs",
            1,
            "--batch",
            16,
            "--save",
            self.folder / "weights",
        ]
        for model, precision, key, dtype, shape in [
            ("mlp", "f64", "1.weight", "F64", [256, 784]),
            ("mlp", "tf32", "5.bias", "F32", [10]),
            ("lenet", "bf16", "3.weight", "F32", [16, 6, 5, 5]),
            ("mnist-cnn", "f32", "7.weight", "F32", [128, 9216]),
        ]:
            with self.subTest(model=model, precision=precision):
                result = self.train(*flags, "--model", model, "--precision", precision)
                self.assertEqual([result["model"], result["precision"]], [model, precision])
                self.assertLess(result["test_loss"], 3)
                saved = (self.folder / "weights").read_bytes()
                entry = json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])[key]
                self.assertEqual([entry["dtype"], entry["shape"]], [dtype, shape])

    def test_any_batch_size_works(self):
        for batch in [1, 49, 2**31 - 1]:
            with self.subTest(batch=batch):
                result = self.train(*QUICK, "--data", self.few_digits(50), "--batch", batch, "--epochs", 2)
                self.assertEqual(result["batch"], batch)
                self.assertLess(result["test_loss"], 3)

    def test_help_lists_the_flags(self):
        output = self.output_of(run(MNIST, "--help"))
        for flag in ["data", "model", "device", "precision", "epochs", "batch", "seed", "save", "json"]:
            self.assertIn(f"--{flag}", output)

    def test_a_bad_flag_is_one_line(self):
        for flags in [
            ["--model", "vgg"], ["--device", "tpu"], ["--precision", "f8"], ["--epochs", "0"],
            ["--epochs", "2147483648"], ["--batch", "1.5"], ["--seed", "-1"], ["--seed", "9" * 20],
            ["--data", ""], ["--epochs"], ["--colour"],
        ]:  # fmt: skip
            with self.subTest(flags=flags):
                self.assert_one_line_error(run(MNIST, *flags), *flags)

    def test_a_missing_gpu_is_one_line(self):
        self.assert_one_line_error(run(MNIST, *QUICK, "--device", "cuda", env=NO_GPU), "GPU")

    def test_an_unwritable_file_fails_before_training(self):
        for flag in ["--save", "--report", "--checkpoint"]:
            for path in [self.folder, self.folder / "missing/weights"]:
                result = run(MNIST, *QUICK, flag, path)
                self.assert_one_line_error(result, path)
                self.assertEqual(result.stdout, "")

    def test_bad_data_is_one_line_that_names_the_file(self):
        self.assert_one_line_error(run(MNIST, "--data", self.folder / "none"), self.folder / "none")
        self.assert_one_line_error(run(MNIST, "--data", self.folder), "train-images.idx3-ubyte.gz")
        shutil.copytree(SAMPLE, self.folder, dirs_exist_ok=True)
        labels = self.folder / "train-labels-idx1-ubyte.gz"
        good = labels.read_bytes()
        for contents, cause in [
            (good[:-4], "truncated"),
            ((SAMPLE / "t10k-labels-idx1-ubyte.gz").read_bytes(), "1000 labels"),
            (gzip.decompress(good)[:-1] + b"\x0a", "label 10"),
        ]:
            labels.write_bytes(contents)
            self.assert_one_line_error(run(MNIST, "--data", self.folder), labels, cause)


if __name__ == "__main__":
    unittest.main()
