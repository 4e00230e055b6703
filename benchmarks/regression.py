"""Harrell's C against lifelines, and its time against the number of patients.

Optional argument: the smaller number of patients, a tenth of the larger.
"""

from __future__ import annotations

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import command_usage, in_turns, print_table, stay_on_one_core
from scanjudge.metrics.concordance import Concordance
from support import write_task


def patients(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's time, event and risk. About half are censored, and hardly any two risks are equal."""
    rng = np.random.default_rng(0)
    risk = rng.normal(size=count)
    relapse, last_visit = rng.exponential(5 * np.exp(-risk)), rng.uniform(0, 10, count)
    return np.minimum(relapse, last_visit), relapse <= last_visit, risk + rng.normal(size=count)


def ours(time: np.ndarray, event: np.ndarray, risk: np.ndarray) -> float:
    return float(Concordance(time, event, risk).index(np.ones((1, len(time))))[0])


def against_lifelines(counts: list[int]) -> None:
    from lifelines.utils import concordance_index

    rows = []
    for count in counts:
        time, event, risk = patients(count)
        functions = [partial(concordance_index, time, -risk, event), partial(ours, time, event, risk)]
        difference = abs(functions[0]() - functions[1]())
        theirs_s, ours_s = in_turns(functions, 3)
        rows.append(
            (f"{count:,}", f"{theirs_s:.4f}", f"{ours_s:.5f}", f"{theirs_s / ours_s:.0f}x", f"{difference:.0e}")
        )
    print_table(("Patients", "lifelines s", "scanjudge s", "Faster", "Difference"), rows)


def write_challenge(root: Path, count: int) -> list[object]:
    """The prediction's rows are shuffled. Returns the command's arguments."""
    time, event, risk = patients(count)
    truth = write_task(root / "truth", "regression", {"mode": "survival"}, larger_means="higher_risk")
    table = np.column_stack([np.arange(count), time, event])
    np.savetxt(truth / "labels.csv", table, "p%07d,%.6f,%d", header="case,time,event", comments="")
    order = np.random.default_rng(0).permutation(count)
    np.savetxt(root / "risks.csv", np.column_stack([order, risk[order]]), "p%07d,%.8f", header="case,risk", comments="")
    return ["--input", root / "risks.csv", "--ground-truth", truth, "--output", root / "output", "--workers", 1]


def scaling(counts: list[int]) -> None:
    alone = in_turns([partial(ours, *patients(count)) for count in counts], 7)
    with tempfile.TemporaryDirectory() as scratch:
        commands = [write_challenge(Path(scratch, str(count)), count) for count in counts]
        usages = [sorted(command_usage(*arguments) for _ in range(3))[1] for arguments in commands]
    rows = [
        (f"{count:,}", f"{seconds:.4f}", f"{usage.wall_s:.1f}", f"{usage.peak_mb:.0f}")
        for count, seconds, usage in zip(counts, alone, usages, strict=True)
    ]
    print_table(("Patients", "C alone s", "Command wall s", "Peak MB"), rows)
    of_command = usages[1].wall_s / usages[0].wall_s
    print(f"\nTen times the patients: {alone[1] / alone[0]:.1f}x the time for C, {of_command:.1f}x for the command\n")


if __name__ == "__main__":
    fewer = int(sys.argv[1]) if sys.argv[1:] else 100_000
    stay_on_one_core()
    against_lifelines([fewer // 100, fewer])
    scaling([fewer, 10 * fewer])
