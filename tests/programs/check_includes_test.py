import sys
import unittest

from program import ROOT, ProgramTest, run

CHECK = [sys.executable, ROOT / ".ci/check_includes.py"]


class CheckIncludesTest(ProgramTest):
    def setUp(self):
        super().setUp()
        for part in ["core", "graph", "plan", "files", "training", "layers"]:
            self.write(f"include/lamina/{part}/a.hpp", "")
        for folder in ["framework/core", "framework/plan", "cpu", "cuda", "tests"]:
            self.write(f"{folder}/b.hpp", "")
        self.write("include/lamina/lamina.hpp", "#include <lamina/layers/a.hpp>\n")
        self.write("backends.cpp", '#include "cpu/b.hpp"\n#include "cuda/b.hpp"\n')
        self.write(
            "data/c.cpp", "#include <lamina/training/a.hpp>\n#include <cuda/b.hpp>\n#include <vector>\n"
        )

    def test_the_repository_passes(self):
        self.output_of(run(*CHECK))

    def test_a_clean_tree_passes(self):
        self.output_of(run(*CHECK, self.folder))

    def test_each_planted_violation_is_found(self):
        for source, included in [
            ("framework/core/x.cpp", "<lamina/graph/a.hpp>"),
            ("include/lamina/graph/x.hpp", "<lamina/plan/a.hpp>"),
            ("framework/graph/x.cpp", '"../plan/b.hpp"'),
            ("framework/plan/x.cpp", '"lamina/files/a.hpp"'),
            ("framework/files/x.cpp", "<lamina/training/a.hpp>"),
            ("framework/training/x.cpp", "<lamina/layers/a.hpp>"),
            ("framework/training/x.cpp", "<lamina/lamina.hpp>"),
            ("framework/training/x.cpp", '"cpu/b.hpp"'),
            ("layers/x.cpp", '"framework/plan/b.hpp"'),
            ("data/x.cpp", '"cuda/b.hpp"'),
            ("data/x.cpp", '"tests/b.hpp"'),
            ("cpu/x.cpp", '"cuda/b.hpp"'),
            ("cpu/x.cpp", "<lamina/files/a.hpp>"),
            ("cuda/kernels/x.cuh", '"cpu/b.hpp"'),
            ("include/lamina/graph/x.hpp", '"framework/core/b.hpp"'),
        ]:
            with self.subTest(source=source, included=included):
                planted = self.write(source, f"// first line\n#include {included}\n")
                result = run(*CHECK, self.folder)
                planted.unlink()
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stdout, f"^{source}:2: .* may not include .*\n$")

    def test_a_new_part_must_be_given_a_place(self):
        self.write("framework/extra/x.cpp", "")
        result = run(*CHECK, self.folder)
        self.assertEqual(result.returncode, 1)
        self.assertIn("extra has no place", result.stdout)


if __name__ == "__main__":
    unittest.main()
