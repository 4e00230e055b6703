"""This tree against a checkout of another commit, in turns: the segmentation cases, and start-up.

    git worktree add /tmp/release 663d5ec
    python -m benchmarks.against_release /tmp/release

A ratio below 1 means that this tree is slower. No peer is needed, since both trees' ratios share the peers' times.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.cases import Case, glioma, large_ct, speckled_glioma
from benchmarks.measure import command_usage, print_table, stay_on_one_core

# Scores each pair of folders that it is sent, and answers with the CPU time and the scores.
_SCORER = """
import json, logging, sys, time, scanjudge
logging.getLogger("scanjudge").setLevel(logging.ERROR)
for line in sys.stdin:
    start = time.process_time()
    scores = scanjudge.evaluate(*json.loads(line), workers=1).scores
    print(json.dumps([time.process_time() - start, scores]), flush=True)
"""
LESION_WISE = {"metrics": ["dice", "hd95", "lesion_dice", "lesion_hd95", "pq"], "surface": "area_weighted"}
PATHS = {
    "Dice and HD95": {},
    "area-weighted": {"surface": "area_weighted"},
    "ASSD": {"metrics": ["dice", "hd95", "assd"]},
}


def environment(tree: Path) -> dict[str, str]:
    """Kernels are stored outside the trees, one of which may be read-only."""
    cache = Path(tempfile.gettempdir()) / "scanjudge-benchmark-kernels"
    return os.environ | {"PYTHONPATH": str(tree.resolve() / "evaluation"), "NUMBA_CACHE_DIR": str(cache)}


def score(scorer: subprocess.Popen[str], case: Case) -> tuple[float, dict[str, float]]:
    print(json.dumps([str(case.prediction.parent), str(case.reference.parent)]), file=scorer.stdin, flush=True)
    return tuple(json.loads(scorer.stdout.readline()))


def cells(rounds: list[list[float]]) -> list[str]:
    """The ratio is the median of each round's, in which the machine's speed has had no time to drift."""
    seconds = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(then / now for then, now in rounds)
    return [*(f"{median:.4f}" for median in seconds), f"{ratio:.2f}"]


def timed(scorers: list[subprocess.Popen[str]], case: Case, copies: int, budget_s: float) -> list[str]:
    """Also requires that both trees give the same scores."""
    with tempfile.TemporaryDirectory() as scratch:
        case = case.copies(copies, Path(scratch))
        then, now = (score(scorer, case)[1] for scorer in scorers)
        np.testing.assert_allclose([now[key] for key in then], list(then.values()), rtol=1e-9)
        rounds: list[list[float]] = []
        while len(rounds) < 3 or np.sum(rounds) * copies < budget_s:
            rounds.append([score(scorer, case)[0] / copies for scorer in scorers])
    return cells(rounds)


def rows(trees: list[Path], folder: Path, budget_s: float) -> Iterator[list[str]]:
    small, ct, speckled = (make(folder) for make in (glioma, large_ct, speckled_glioma))
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        scorers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", _SCORER], env=environment(tree), **pipes))
            for tree in trees
        ]
        yield [small.name, "in a one-case call", *timed(scorers, small, 1, budget_s)]
        for path, settings in PATHS.items():
            for case, copies in ((small, 10), (ct, 1), (speckled, 2)):
                case.configure(**settings)
                yield [case.name, path, *timed(scorers, case, copies, budget_s)]
        small.configure(**LESION_WISE)
        yield [small.name, "lesion-wise and PQ", *timed(scorers, small, 1, budget_s)]
    small.configure()
    one_case = "--input", small.prediction, "--ground-truth", small.reference.parent, "--output", folder / "output"
    for title, arguments in (("--help", ["--help"]), ("one glioma", one_case)):
        rounds = [[command_usage(*arguments, env=environment(tree)).cpu_s for tree in trees] for _ in range(11)]
        yield ["The command, with start-up", title, *cells(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--seconds", type=float, default=4.0, help="to spend on each row, beyond three rounds")
    options = parser.parse_args()
    stay_on_one_core()
    if not (options.checkout / "evaluation/scanjudge").is_dir():
        parser.error(f"{options.checkout} is not a checkout of this project")
    with tempfile.TemporaryDirectory() as scratch:
        found = rows([options.checkout, Path(__file__).parent.parent], Path(scratch), options.seconds)
        print_table(("Case, CPU s", "Path", "The checkout", "This tree", "Ratio"), found)


if __name__ == "__main__":
    main()
