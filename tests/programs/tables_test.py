"""bench/tables, on the manual's measurements and on made-up ones."""

import json
import unittest

from program import ROOT, ProgramTest, run

TABLES = ROOT / "bench/tables"


class TablesTest(ProgramTest):
    def test_the_manual_is_up_to_date(self):
        self.assertEqual(self.output_of(run(TABLES, "--check")), "")

    def test_the_fastest_peer_counts_and_a_loss_is_drawn(self):
        times = [("lamina", 2000), ("torch-eager", 4000), ("torch-compiled", 1000), ("jax", 1500)]
        rows = [{"machine": "a card", "torch": "2.0+cu1", "jax": "0.1"}]
        rows += [{"peer": peer, "workload": "mlp", "step_us": time} for peer, time in times]
        rows += [{"peer": "jax", "workload": "mlp", "failed": "it ran out of time"}]
        self.write("measurements.jsonl", "".join(json.dumps({"section": "steps", **x}) + "\n" for x in rows))
        page = self.write("speed.md", "<!-- runs -->\nkept\n<!-- end -->\n<!-- steps -->\n<!-- end -->\n")
        self.assertNotEqual(run(TABLES, "--docs", self.folder, "--check").returncode, 0)
        self.output_of(run(TABLES, "--docs", self.folder))
        for text in ["kept", "| mlp | 2,000 | 1,000 | 1,500 | 0.50x |", "a card, PyTorch 2.0, JAX 0.1."]:
            self.assertIn(text, page.read_text())
        self.assertRegex((self.folder / "speed.svg").read_text(), r'<rect x="90" [^>]*width="140".*0\.50x')


if __name__ == "__main__":
    unittest.main()
