import csv
import os
import random
import re
import unittest

from program import ProgramTest, run

TABLE = os.environ["TABLE"]


class TableTest(ProgramTest):
    def setUp(self):
        super().setUp()
        draw = random.Random(1)
        lines = ["size,town,price,=kind,wide,north"]
        for _ in range(200):
            size, town = draw.uniform(0, 10), draw.choice(["north", "south"])
            price = 5000 + 100 * size + 300 * (town == "north")
            kind = "=big" if size > 5 else "small"
            lines.append(f"{size:.2f},{town},{price:.1f},{kind},{size > 5},{town == 'north'}")
        self.write("houses.csv", "\n".join(lines))
        self.write("new.csv", 'note;Town;size\n@me;north;9,0\n"a;""b""";south;1,5\n')

    def table(self, *flags):
        return run(TABLE, "--device", "cpu", "--epochs", 15, *flags, cwd=self.folder)

    def train(self, targets, *flags):
        others = {"price", "=kind", "wide", "north"} - set(targets.split(","))
        columns = [f"--target={name}" for name in targets.split(",")] + [f"--drop={name}" for name in others]
        return self.table(*columns, "houses.csv", *flags)

    def predictions(self, name="predictions.csv"):
        with open(self.folder / name, newline="") as file:
            return list(csv.DictReader(file, delimiter=";"))

    def test_a_regression_reports_and_predicts_in_units_and_again_from_the_saved_model(self):
        output = self.output_of(self.train("price", "--predict", "new.csv", "--save", "model"))
        figures = re.search(r"price: MAE (\S+), RMSE \S+ \(always the mean: MAE (\S+), RMSE", output)
        self.assertLess(float(figures[1]), 50)
        self.assertAlmostEqual(float(figures[2]), 272, delta=80)
        for row, price in zip(self.predictions(), [6200, 5150], strict=True):
            self.assertAlmostEqual(float(row["predicted price"].replace(",", ".")), price, delta=80)
        self.output_of(self.table("--load", "model", "--predict", "new.csv", "--output", "again.csv"))
        self.assertEqual(self.predictions("again.csv"), self.predictions())

    def test_a_classification_keeps_text_as_text_and_resumes(self):
        flags = ["--predict", "new.csv", "--report", "report.html", "--checkpoint", "run"]
        output = self.output_of(self.train("=kind", *flags))
        figures = re.search(r"accuracy: (\S+)% \(always the commonest: (\S+)%", output)
        self.assertGreater(float(figures[1]), 90)
        self.assertAlmostEqual(float(figures[2]), 50, delta=20)
        rows = [(row["note"], row["predicted =kind"]) for row in self.predictions()]
        self.assertEqual(rows, [("'@me", "'=big"), ('a;"b"', "small")])
        self.assertIn("small", (self.folder / "report.html").read_text())
        resumed = self.output_of(self.train("=kind", *flags))
        self.assertIn(figures[0], resumed)
        self.assertNotIn("epoch 1/", resumed)
        self.assert_one_line_error(self.train("wide", *flags), "run")

    def test_an_overfitted_run_keeps_its_best_epoch(self):
        draw = random.Random(2)
        rows = [
            ",".join([*(f"{draw.random():.3f}" for _ in range(20)), draw.choice("pq")]) for _ in range(100)
        ]
        self.write("noise.csv", "\n".join(rows))
        flags = ["noise.csv", "--target", "21", "--predict", "noise.csv"]
        output = self.output_of(run(TABLE, "--device", "cpu", "--epochs", 100, *flags, cwd=self.folder))
        self.assertLess(int(re.search(r"kept epoch (\d+), the best on 12 training rows", output)[1]), 50)
        with open(self.folder / "predictions.csv", newline="") as file:
            sureness = [float(row["probability of 21"]) for row in csv.DictReader(file)]
        self.assertLess(sum(sureness) / 100, 0.8)

    def test_several_labels(self):
        self.output_of(self.train("wide,north", "--predict", "new.csv"))
        rows = [(row["predicted wide"], row["predicted north"]) for row in self.predictions()]
        self.assertEqual(rows, [("1", "1"), ("0", "0")])

    def test_faults_are_named_before_any_training(self):
        self.write("short.csv", "size\n1\n")
        result = self.train("price", "--predict", "short.csv")
        self.assert_one_line_error(result, "short.csv", "'town'")
        self.assertEqual(result.stdout, "")
        self.assert_one_line_error(self.table("houses.csv"), "--target")
        self.assert_one_line_error(self.table("houses.csv", "--target", "a,b"), "'a,b'", "'price'")
        self.assert_one_line_error(self.train("=kind", "--task", "regression"), "houses.csv: line ")


if __name__ == "__main__":
    unittest.main()
