"""scripts/mnist and scripts/test, with stand-ins for the package manager and CMake."""

import os
import unittest

from program import ProgramTest, run

RECORD = '#!/bin/sh\necho "$(basename "$0") $*" >>"$CALLS"\n'


class SetupTest(ProgramTest):
    def calls_of(self, script, *arguments, missing="nothing"):
        self.copy("scripts/mnist", "scripts/test", "scripts/setup.sh")
        for name in ["tools/apt-get", "tools/cmake", "tools/ctest", "build/bin/mnist"]:
            self.write(name, RECORD, executable=True)
        self.write("tools/sudo", '#!/bin/sh\nexec "$@"\n', executable=True)
        query = f'#!/bin/sh\ncase "$*" in *{missing}) exit 1;; *) printf installed;; esac\n'
        self.write("tools/dpkg-query", query, executable=True)
        calls = self.write("calls", "")
        env = {"PATH": f"{self.folder}/tools:{os.environ['PATH']}", "CALLS": str(calls)}
        self.assertEqual(self.output_of(run(self.folder / "scripts" / script, *arguments, env=env)), "")
        return calls.read_text().replace(str(self.folder), ".").splitlines()

    def test_mnist_installs_only_what_is_missing_and_builds_only_itself(self):
        calls = self.calls_of("mnist", "--epochs", 1, missing="libfmt-dev")
        self.assertEqual(len(calls), 5, calls)
        self.assertEqual(calls[1], "apt-get install -y --no-install-recommends libfmt-dev")
        self.assertEqual(calls[2], "cmake -S . -B ./build")
        self.assertIn("--target mnist ", calls[3])
        self.assertEqual(calls[4], "mnist --epochs 1")

    def test_a_second_run_neither_installs_nor_configures(self):
        self.write("build/build.ninja", "")
        self.assertEqual(
            [call.split()[:2] for call in self.calls_of("mnist")], [["cmake", "--build"], ["mnist"]]
        )

    def test_test_shares_its_arguments_between_cmake_and_ctest(self):
        configure, _build, test = self.calls_of("test", "-R", "mnist", "-DLAMINA_CUDA=OFF")
        self.assertTrue(configure.endswith(" -DLAMINA_CUDA=OFF"), configure)
        self.assertRegex(test, "^ctest .* -R mnist$")


if __name__ == "__main__":
    unittest.main()
