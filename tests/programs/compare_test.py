"""bench/compare, on stand-ins for the programs that it times."""

import os
import sys
import unittest

from program import ProgramTest, json_lines, run

STAND_IN = """#!{python}
import json, os, sys, time
import turns

def flag(name):
    return sys.argv[sys.argv.index(name) + 1]

def note(event):
    with open(os.environ["EVENTS"], "a") as events:
        events.write(event + "\\n")

peer, workload = {peer}, flag("--workloads")
if peer == "torch-compiled":
    time.sleep(0.3)
if os.environ.get("BREAK") == peer:
    sys.exit("out of memory")
if os.environ.get("HANG") == peer:
    time.sleep(200)
print("some chatter")
note("warm")
for _, noise in zip(turns.turns(True), [1, 9, 2]):
    note("start")
    time.sleep(0.02)
    note("stop")
    row = dict(peer=peer, workload=workload, cores=sorted(os.sched_getaffinity(0)))
    print(json.dumps(dict(row, step_us=({step_us}) * noise)), flush=True)
"""


class CompareTest(ProgramTest):
    def compare(self, *flags, **env):
        self.copy("bench/compare", "bench/peers/turns.py")
        for name, peer, step_us in [
            ("bench", "'lamina'", "100"),
            ("torch_step.py", "'torch-' + flag('--modes')", "1500 if peer == 'torch-eager' else 400"),
            ("jax_step.py", "'jax'", "250 if flag('--unroll') == '16' else 500"),
        ]:
            text = STAND_IN.format(python=sys.executable, peer=peer, step_us=step_us)
            self.write(f"bench/peers/{name}", text, executable=True)
        bench = self.folder / "bench"
        env["EVENTS"] = str(self.folder / "events")
        return run(sys.executable, bench / "compare", "--bench", bench / "peers/bench", *flags, env=env)

    def test_the_table_gives_the_speed_up_over_the_fastest_peer(self):
        result = self.compare("--workloads", "mlp", "resnet9", "--json", self.folder / "results")
        self.assertEqual(
            self.output_of(result).splitlines()[-4:],
            [
                "| workload | lamina | torch-eager | torch-graph | torch-compiled | jax | speed-up |",
                "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
                "| mlp | 100.0 | 1,500.0 | 400.0 | 400.0 | 250.0 | 2.50x |",
                "| resnet9 | 100.0 | 1,500.0 | 400.0 | 400.0 | 500.0 | 4.00x |",
            ],
        )
        self.assertEqual(len(json_lines((self.folder / "results").read_text())), 11)

    def test_turns_start_when_all_are_warm_and_never_overlap(self):
        self.output_of(self.compare("--workloads", "mlp"))
        self.assertEqual((self.folder / "events").read_text().split(), ["warm"] * 6 + ["start", "stop"] * 6)

    def test_rounds_give_the_median_turn_on_the_chosen_cores(self):
        core, results = max(os.sched_getaffinity(0)), self.folder / "results"
        result = self.compare("--workloads", "mlp", "--rounds", 3, "--cores", core, "--json", results)
        self.assertIn("| mlp | 200.0 | 3,000.0 | 800.0 | 800.0 | 500.0 | 2.50x |", self.output_of(result))
        self.assertEqual([row["cores"] for row in json_lines(results.read_text())], [[core]] * 6)

    def test_peers_that_break_or_hang_leave_the_rest(self):
        result = self.compare("--workloads", "mlp", "--timeout", 8, BREAK="jax", HANG="torch-graph")
        self.assertIn("| mlp | 100.0 | 1,500.0 | failed | 400.0 | failed | 4.00x |", self.output_of(result))
        self.assertIn("out of memory", result.stderr)
        self.assertIn("ran out of time", result.stderr)

    def test_it_fails_if_lamina_does(self):
        result = self.compare("--workloads", "mlp", "--peers", "jax", BREAK="lamina")
        self.assertEqual(result.returncode, 1)
        self.assertIn("| mlp | failed | 250.0 | - |", result.stdout)


if __name__ == "__main__":
    unittest.main()
