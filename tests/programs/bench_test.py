import os
import sys
import unittest

from program import NO_GPU, ROOT, ProgramTest, json_lines, run

BENCH = os.environ["BENCH"]
ON_CPU = ["--device", "cpu", "--precision", "f32"]
KEYS = [
    "peer", "workload", "device", "precision", "step_us", "min_us", "max_us", "ready_s", "parameters", "loss",
    "peak_mb",
]  # fmt: skip


class BenchTest(ProgramTest):
    def test_it_prints_the_peers_json_line_for_each_workload(self):
        rows = json_lines(self.output_of(run(BENCH, "--workloads", "lenet", "mlp", *ON_CPU)))
        # As PyTorch counts them.
        self.assertEqual(
            [(row["workload"], row["parameters"]) for row in rows], [("lenet", 61706), ("mlp", 235146)]
        )
        for row in rows:
            self.assertEqual(list(row), KEYS)
            self.assertEqual([row["peer"], row["device"], row["precision"]], ["lamina", "cpu", "f32"])
            self.assertTrue(0 < row["min_us"] <= row["step_us"] <= row["max_us"], row)
            self.assertTrue(0 <= row["loss"] < 2.5, row)

    def test_it_takes_its_turn_in_compare(self):
        result = run(
            sys.executable, ROOT / "bench/compare", "--bench", BENCH, "--workloads", "mlp", *ON_CPU, "--peers"
        )
        self.assertRegex(self.output_of(result), r"\| mlp \| [\d,.]+ \| - \|")

    def test_ops_prints_a_line_for_each_op(self):
        rows = json_lines(self.output_of(run(os.environ["OPS"], "--ops", "topk", "scatter-row")))
        self.assertEqual([row["op"] for row in rows], ["topk", "scatter-row"])
        self.assertTrue(all(row["us"] > 0 for row in rows), rows)

    def test_errors_are_one_line(self):
        self.assert_one_line_error(run(BENCH, "--workloads", "mlp", "alexnet"), "alexnet")
        self.assert_one_line_error(run(BENCH, "--device", "cuda", env=NO_GPU), "GPU")


if __name__ == "__main__":
    unittest.main()
