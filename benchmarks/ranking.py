"""Ranking 30 entries on 300 cases with 1,000 resamples, and SciPy's time for the same tests."""

from __future__ import annotations

import itertools
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.measure import command_usage, cpu_seconds, print_table
from scanjudge.results.keys import METHODS
from support import write_result


def main() -> None:
    rng = np.random.default_rng(0)
    dice = np.clip(rng.beta(8, 2, 300) + rng.normal(np.linspace(0, -0.06, 30)[:, None], 0.05, (30, 300)), 0, 1)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_result(Path(scratch, f"team_{n:02}"), row) for n, row in enumerate(dice)]
        runs = {
            m: command_usage("rank", *folders, "--metric", "Dice", "--method", m, "--holm", "--output", scratch)
            for m in METHODS
        }
    print_table(
        ("Method", "Wall s of the command"), [(method, f"{usage.wall_s:.1f}") for method, usage in runs.items()]
    )
    a, b = np.transpose(list(itertools.combinations(range(30), 2)))
    once_s = cpu_seconds(lambda: stats.wilcoxon(dice[a], dice[b], alternative="greater", method="approx", axis=1))
    ratio = 1001 * once_s / runs["test-then-rank"].cpu_s
    print(f"\nSciPy on all pairs, one resample timed and multiplied: {1001 * once_s:.0f} CPU s ({ratio:.0f}x)")


if __name__ == "__main__":
    main()
