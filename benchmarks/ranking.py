"""Ranking 30 entries on 300 cases with 1,000 resamples and every file, and SciPy's time for the same tests."""

from __future__ import annotations

import itertools
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.measure import command_usage, cpu_seconds, print_table
from ranking.boards import entries
from scanjudge.results.entries import Entry
from scanjudge.results.keys import METHODS


def main() -> None:
    names = [f"team_{n:02}" for n in range(30)]
    with tempfile.TemporaryDirectory() as scratch:
        plain = entries(Path(scratch, "plain"), names, cases=300, step=0.002).values()
        grouped = entries(Path(scratch, "grouped"), names, cases=300, centres=6, step=0.002).values()
        options = {method: [*plain, "--metric", "Dice", "--method", method] for method in METHODS}
        options["four keys and six groups"] = [*grouped, "--metric", "Dice*", "--metric", "HD95*"]
        runs = {name: command_usage("rank", *each, "--holm", "--output", scratch) for name, each in options.items()}
        tasks = [Entry.read(folder).tasks["t"] for folder in plain]
    print_table(("Ranking", "CPU s of the command"), [(name, f"{usage.cpu_s:.1f}") for name, usage in runs.items()])
    dice = np.array([list(task.columns()[task.key("Dice")].values()) for task in tasks])
    a, b = np.transpose(list(itertools.combinations(range(30), 2)))
    once_s = cpu_seconds(lambda: stats.wilcoxon(dice[a], dice[b], alternative="greater", method="approx", axis=1))
    ratio = 1001 * once_s / runs["test-then-rank"].cpu_s
    print(f"\nSciPy on all pairs, one resample timed and multiplied: {1001 * once_s:.0f} CPU s ({ratio:.0f}x)")


if __name__ == "__main__":
    main()
