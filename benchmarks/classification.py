"""The command's time against the number of rows. Optional argument: the smaller number, a tenth of the larger."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import command_usage, print_table
from support import write_task

LABELS = ("effusion", "nodule", "emphysema")
METRICS = ["auroc", "ap", "f1", "precision", "recall", "accuracy", "balanced_accuracy", "kappa", "brier", "ece", "crg"]


def write_table(path: Path, cases: np.ndarray, values: np.ndarray, cell: str) -> None:
    path.parent.mkdir(exist_ok=True)
    row, header = ",".join(["case_%07d", *[cell] * len(LABELS)]), ",".join(["case", *LABELS])
    np.savetxt(path, np.column_stack([cases, values[cases]]), row, header=header, comments="")


def write_challenge(root: Path, rows: int, grouped: bool = False) -> list[object]:
    """The prediction's rows are shuffled. Returns the command's arguments."""
    rng = np.random.default_rng(0)
    positive = rng.random((rows, len(LABELS))) < 0.2
    truth = write_task(root / "truth", "classification", metrics=METRICS)
    write_table(truth / "labels.csv", np.arange(rows), positive, "%d")
    if grouped:
        (truth / "groups.csv").write_text("case,site\n" + "".join(f"case_{n:07},p{n // 10}\n" for n in range(rows)))
    probability = 0.3 * positive + 0.7 * rng.random(positive.shape)
    write_table(root / "input/predictions.csv", rng.permutation(rows), probability, "%.6f")
    return ["--input", root / "input", "--ground-truth", truth, "--output", root / "output", "--workers", 1]


def compare(title: str, fewer: int, grouped: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        commands = {rows: write_challenge(Path(scratch, str(rows)), rows, grouped) for rows in (fewer, 10 * fewer)}
        rounds = [[command_usage(*arguments) for arguments in commands.values()] for _ in range(3)]
    medians = {rows: sorted(usages)[1] for rows, *usages in zip(commands, *rounds, strict=True)}
    table = [(f"{rows:,}", f"{usage.wall_s:.1f}", f"{usage.peak_mb:.0f}") for rows, usage in medians.items()]
    print_table((title, "Wall s", "Peak MB"), table)
    print(f"\nTen times the rows: {medians[10 * fewer].wall_s / medians[fewer].wall_s:.1f}x the time\n")


def main(fewer: int) -> None:
    compare("Rows of 3 labels, every metric", fewer, grouped=False)
    compare("The same, with a group for every ten rows", fewer // 40, grouped=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
