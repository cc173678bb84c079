import os
import re
import unittest

from program import NO_GPU, ROOT, ProgramTest, run

GRADCHECK = os.environ["GRADCHECK"]


def built_in_names():
    """The functions that make a layer, a combinator or a loss."""
    text = "".join(path.read_text() for path in (ROOT / "include/lamina/layers").glob("*.hpp"))
    names = re.findall(r"^(?:constexpr (?:detail::)?(?!Shape )[A-Z][^(\n]*|Loss) (\w+)\(", text, re.MULTILINE)
    return set(names) - {"intersection_over_union"}  # a metric, without a gradient


class GradcheckTest(ProgramTest):
    def test_every_built_in_layer_and_loss_has_a_row_that_passes(self):
        rows = self.output_of(run(GRADCHECK, "--device", "cpu")).splitlines()[2:-1]
        for row in rows:
            self.assertRegex(row, r" ok +(\d+)/\1 ")
        self.assertGreater(len(built_in_names()), 10)
        listed = {word for row in rows for word in re.findall(r"\w+", row.split(" ok ")[0])}
        self.assertEqual(built_in_names() - listed, set())

    def test_it_holds_bf16_against_double(self):
        rows = self.output_of(run(GRADCHECK, "--device", "cpu", "--precision", "bf16")).splitlines()
        linear = next(row.split() for row in rows if row.startswith("linear "))
        self.assertGreater(float(linear[3]), 1e-4)

    def test_it_says_why_it_cannot_use_the_gpu(self):
        self.assert_one_line_error(run(GRADCHECK, "--device", "cuda", env=NO_GPU), "GPU")


if __name__ == "__main__":
    unittest.main()
