"""The examples under mpirun."""

import array
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from program import ROOT, ProgramTest, run

MPIRUN = os.environ["MPIRUN"]
MNIST = [os.environ["MNIST"], "--data", ROOT / "data/mnist-sample", "--device", "cpu", "--precision", "f64"]
MLP = [*MNIST, "--model", "mlp"]


def weights_in(path):
    data = path.read_bytes()
    return array.array("d", data[8 + int.from_bytes(data[:8], "little") :])


def run_two(command, first, second):
    """Two ranks with more flags each. Debian 13's mpirun crashes on its own way to say that, a colon."""
    both = [shlex.join(str(word) for word in [*command, *flags]) for flags in [first, second]]
    choice = f'if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then exec {both[0]}; else exec {both[1]}; fi'
    return run(MPIRUN, "-n", 2, "sh", "-c", choice)


class DistributedTest(ProgramTest):
    def train(self, ranks, *command, launcher=(MPIRUN,)):
        """The output and the weights, from a plain process if there are no ranks."""
        saved = self.folder / "weights"
        command = [*launcher, "-n", ranks, *command, "--distributed"] if ranks else command
        return self.output_of(run(*command, "--save", saved, "--json")), weights_in(saved)

    def assert_same_run(self, found, expected):
        self.assertLess(max(abs(a - b) for a, b in zip(found[1], expected[1], strict=True)), 1e-8)
        ours, theirs = (json.loads(output.splitlines()[-1]) for output, _ in [found, expected])
        self.assertEqual(ours["test_accuracy"], theirs["test_accuracy"])
        self.assertAlmostEqual(ours["test_loss"], theirs["test_loss"], 8)

    def start(self, ranks, *command):
        """A job that has written a checkpoint, and the process ids of its ranks."""
        words = [str(word) for word in [MPIRUN, "-n", ranks, *command, "--distributed"]]
        job = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.addCleanup(job.terminate)
        epochs = (line for line in job.stdout if line.startswith("epoch "))
        next(epochs), next(epochs)
        tasks = Path(f"/proc/{job.pid}/task").iterdir()
        return job, sorted(int(pid) for task in tasks for pid in (task / "children").read_text().split())

    def test_two_and_three_ranks_train_as_one_process_does(self):
        # The last batch of the 4,000 samples has two, which leaves a third rank empty.
        flags = [*MNIST, "--epochs", 2, "--batch", 1999]
        alone = self.train(0, *flags)
        for ranks in [2, 3]:
            together = self.train(ranks, *flags)
            self.assert_same_run(together, alone)
            self.assertEqual(together[0].count("epoch 1/2"), 1)
            self.assertEqual(together[0].count("test accuracy"), 1)

    def test_cifar10_takes_the_flag(self):
        noise = random.Random(0)
        for label, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]):
            (self.folder / name).write_bytes(bytes([label]) + noise.randbytes(3072))
        flags = ["--data", self.folder, "--model", "resnet20", "--epochs", 1, "--json", "--distributed"]
        output = self.output_of(run(MPIRUN, "-n", 2, os.environ["CIFAR10"], *flags))
        self.assertGreater(json.loads(output.splitlines()[-1])["test_loss"], 0)

    def test_a_killed_rank_ends_the_job_and_other_ranks_resume_it(self):
        flags = [*MLP, "--epochs", 24, "--batch", 500]
        resumable = [*flags, "--checkpoint", self.folder / "run"]
        job, ranks = self.start(2, *resumable)
        os.kill(ranks[-1], signal.SIGKILL)
        _, errors = job.communicate(timeout=30)
        self.assertNotEqual(job.returncode, 0)
        self.assertRegex(errors, "(?s)rank [01].*signal 9")

        job, ranks = self.start(3, *resumable)
        os.kill(ranks[-1], signal.SIGTERM)
        output, errors = job.communicate(timeout=30)
        self.assertIn("stopped after step", output)
        self.assertIn("interrupted", errors)

        resumed = self.train(0, *resumable)
        self.assertIn("resumed from", resumed[0])
        self.assert_same_run(resumed, self.train(0, *flags))

    def test_a_rank_that_throws_ends_the_job_with_the_cause(self):
        result = run_two(
            [*MLP, "--epochs", 1000000, "--distributed"], [], ["--data", self.folder / "nowhere"]
        )
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("nowhere", result.stderr)

    def test_ranks_that_go_different_ways_are_told_so(self):
        result = run_two([*MLP, "--distributed", "--epochs"], [1], [2])
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("every rank must run the same program", result.stderr)

    def test_a_checkpoint_that_only_some_see_is_refused(self):
        one = [*MLP, "--distributed", "--epochs", 1, "--checkpoint"]
        self.output_of(run(MPIRUN, "-n", 1, *one, self.folder / "here"))
        result = run_two(one, [self.folder / "here"], [self.folder / "elsewhere"])
        self.assertIn("for some ranks only", result.stderr)

    def test_two_hosts_train_over_tcp(self):
        near, far = (f"lamina-{os.getpid()}-{side}" for side in ["near", "far"])
        if not shutil.which("ip") or run("ip", "netns", "add", near).returncode != 0:
            self.skipTest("can't make network namespaces")
        self.addCleanup(run, "ip", "netns", "delete", near)
        self.output_of(run("ip", "netns", "add", far))
        self.addCleanup(run, "ip", "netns", "delete", far)
        self.output_of(
            run("ip", "-n", near, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", far)
        )
        for host, address in [(near, "192.0.2.1/24"), (far, "192.0.2.2/24")]:
            for words in [
                ["address", "add", address, "dev", "wire"],
                *(["link", "set", link, "up"] for link in ["wire", "lo"]),
            ]:
                self.output_of(run("ip", "-n", host, *words))
        # In place of ssh. Its name has no space, which Open MPI would split at.
        login = f'#!/bin/sh\nshift\nexec ip netns exec {far} unshare --uts sh -c "hostname far; $*"\n'
        self.write("login", login, executable=True)
        launcher = ["env", f"PATH={self.folder}:{os.environ['PATH']}", "ip", "netns", "exec", near, MPIRUN]
        launcher += ["--host", "192.0.2.1,192.0.2.2", "--map-by", "node", "--mca", "plm_rsh_agent", "login"]
        launcher += ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]

        flags = [*MLP, "--epochs", 1, "--batch", 500]
        self.assert_same_run(self.train(2, *flags, launcher=launcher), self.train(0, *flags))
        wire = json.loads(self.output_of(run("ip", "-n", far, "-s", "-j", "link", "show", "wire")))[0]
        self.assertGreater(wire["stats64"]["tx"]["bytes"], 8 * 235146 * 8, "eight steps' gradients")


if __name__ == "__main__":
    unittest.main()
