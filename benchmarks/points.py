"""What ten times the points costs, from tables to F1 and FROC. Optional argument: the largest number of points."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import scanjudge
from benchmarks.measure import cpu_seconds, print_table, stay_on_one_core
from support import write_task

RADIUS_PX = 15
# The points of one case, or None for all; the marked points within a radius of any spot; the found points' scatter.
SCENES = {
    "Cases of 1,000 cells": (1000, 0.5, 6),
    "One slide": (None, 0.5, 6),
    "One crowded slide": (None, 4, 6),
    "One very crowded slide": (None, 10, 6),
    "One crowded slide, random guesses": (None, 4, None),
}


def write_tables(root: Path, points: int, per_case: int | None, neighbours: float, scatter: float | None) -> None:
    """Both sides have `points` points. With a scatter, nine in ten of the found ones belong to a marked one."""
    rng, per_case = np.random.default_rng(0), per_case or points
    side = RADIUS_PX * np.sqrt(np.pi * per_case / neighbours)
    case, marked, found = np.arange(points) // per_case, *rng.uniform(0, side, (2, points, 2))
    if scatter:
        is_real = rng.random(points) < 0.9
        found[is_real] = marked[is_real] + rng.normal(0, scatter, (is_real.sum(), 2))
    write_task(root / "truth", "points", unit="px", radius=f"{RADIUS_PX} px", metrics=["f1", "froc"])
    save = partial(np.savetxt, fmt="%.9g", delimiter=",", comments="")
    save(root / "truth/cells.csv", np.column_stack([case, marked]), header="case,x,y")
    save(root / "found.csv", np.column_stack([case, found, rng.random(points)]), header="case,x,y,probability")


def seconds(points: int, scene: tuple[int | None, float, float | None]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_tables(root, points, *scene)
        return cpu_seconds(lambda: scanjudge.evaluate(root / "found.csv", root / "truth", workers=1), budget_s=1)


def main(most: int) -> None:
    stay_on_one_core()
    sizes = [most // 100, most // 10, most]

    def row(name: str) -> list[str]:
        times = [seconds(points, SCENES[name]) for points in sizes]
        return [name, *(f"{time:.2f}" for time in times), f"{max(times[1] / times[0], times[2] / times[1]):.1f}x"]

    print_table(["Points, CPU s", *(f"{points:,}" for points in sizes), "Largest step"], map(row, SCENES))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
