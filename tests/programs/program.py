"""What the tests of programs share."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def run(*command, env=None, stdin="", cwd=None, timeout=300):
    return subprocess.run(
        [str(word) for word in command], env={**os.environ, **(env or {})}, input=stdin, cwd=cwd,
        capture_output=True, text=True, timeout=timeout,
    )  # fmt: skip


def signalled(number, marker, *command, delay=0.0):
    """Sends a signal `delay` seconds after the program has printed a line that starts with `marker`."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next((line for line in process.stdout if line.startswith(marker)), None)
        time.sleep(delay)
        process.send_signal(number)
        output, errors = process.communicate(timeout=300)
    return subprocess.CompletedProcess(words, process.returncode, output, errors)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class ProgramTest(unittest.TestCase):
    """Each test has an empty `folder` of its own."""

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lamina test "))
        self.addCleanup(shutil.rmtree, self.folder)

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if executable else 0o644)
        return path

    def copy(self, *names):
        """Copies files of the repository to the same places in `folder`."""
        for name in names:
            self.write(name, (ROOT / name).read_text(), executable=True)

    def output_of(self, result):
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def assert_one_line_error(self, result, *parts):
        self.assertIn(result.returncode, [1, 2], result.stderr)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        for part in parts:
            self.assertIn(str(part), result.stderr)
