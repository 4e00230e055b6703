"""The whole command on one glioma pair, from the start of its process to its exit, beside a script on mikan-rs.

Both give Dice and HD95 of the three labels. They run in turns, with byte code cached as it is after `pip install`.
A first run has no compiled kernels yet.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.cases import glioma
from benchmarks.measure import print_table, python_usage, stay_on_one_core

MIKAN = """
import sys, mikan, SimpleITK as sitk
print(mikan.Evaluator(*map(sitk.ReadImage, sys.argv[1:])).labels([1, 2, 3]).metrics(["dice", "hd95"]))
"""
FIRST_RUNS = 3


def rows(folder: Path, rounds: int) -> list[list[str]]:
    case, kernels = glioma(folder), folder / "kernels"
    (folder / "pair").mkdir()
    reference = shutil.copy(case.reference, folder / "pair/reference.nii.gz")
    prediction = shutil.copy(case.prediction, folder / "pair/prediction.nii.gz")
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "byte-code"), "NUMBA_CACHE_DIR": str(kernels)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def one_round(is_first_run: bool) -> tuple[float, float]:
        if is_first_run:
            shutil.rmtree(kernels, ignore_errors=True)
        theirs = python_usage("-c", MIKAN, reference, prediction, env=env)
        ours = python_usage("-m", "scanjudge", "evaluate", "--ground-truth", reference, "--input", prediction, env=env)
        return theirs.cpu_s, ours.cpu_s

    def row(title: str, times: list[tuple[float, float]]) -> list[str]:
        seconds = map(statistics.median, zip(*times, strict=True))
        share = statistics.median(ours / theirs for theirs, ours in times)
        return [title, *(f"{median:.2f}" for median in seconds), f"{share:.2f}"]

    one_round(True)  # writes the byte code
    first = row("The first after installing", [one_round(True) for _ in range(FIRST_RUNS)])
    later = row("Any later one", [one_round(False) for _ in range(rounds)])
    return [[*first, "", ""], [*later, "1.25", "0.8"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    stay_on_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        found = rows(Path(scratch), options.rounds)
    print_table(("Run, CPU s", "mikan-rs script", "scanjudge", "Share", "Required", "Goal"), found)


if __name__ == "__main__":
    main()
