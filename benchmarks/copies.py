"""The search for copies: how often it is right (`accuracy`), and how its time grows with the training set (`growth`).

No threshold was chosen on the seeds used here.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import SimpleITK as sitk

import ct_fixtures
from benchmarks.measure import cpu_seconds, print_table
from scanjudge.core.types import Array
from scanjudge.metrics.copies import CopySearch, Imprint
from scanjudge.metrics.resize import Miniature
from scripts.phantoms import DISGUISES, random_chest
from support import SHARED

TRAINING_SEED, FRESH_SEED = 1_000_000, 2_000_000
REAL_SCANS = [SHARED / "ct-generation/real" / name for name in ("chest_4mm.nrrd", "abdomen_3mm.nii.gz")]


def search_of(scans: Iterator[Array] | Sequence[Array]) -> CopySearch:
    return CopySearch([Imprint.of(Miniature.of(scan)) for scan in scans])


def traced(search: CopySearch, sources: Sequence[tuple[int, Array]]) -> list[str]:
    """For each disguise, how many copies were flagged with their true source."""
    rng, cells = np.random.default_rng(0), []
    for disguise in DISGUISES.values():
        matches = [(index, search.match(Miniature.of(disguise(scan, rng)))) for index, scan in sources]
        cells.append(f"{sum(match.is_copy and match.source == index for index, match in matches)} of {len(sources)}")
    return cells


def accused(search: CopySearch, volumes: Sequence[Array]) -> str:
    return f"{sum(search.match(Miniature.of(volume)).is_copy for volume in volumes)} of {len(volumes)}"


def phantom_row(make: Callable[[int], Array], training: int, tries: int) -> tuple[CopySearch, list[str]]:
    search = search_of(make(TRAINING_SEED + n) for n in range(training))
    found = traced(search, [(n, make(TRAINING_SEED + n)) for n in range(tries)])
    return search, [*found, accused(search, [make(FRESH_SEED + n) for n in range(2 * tries)])]


def accuracy_rows(training: int, tries: int) -> Iterator[list[str]]:
    search, cells = phantom_row(random_chest, training, tries)
    twins = [random_chest(TRAINING_SEED + n, noise_seed=0) for n in range(tries)]
    yield [f"{training} chest phantoms, 48x48x36", *cells, accused(search, twins)]

    _, cells = phantom_row(lambda seed: ct_fixtures.phantom(seed).voxels.T, training // 10, tries // 5)
    yield [f"{training // 10} torso phantoms, about 96x78x58", *cells, ""]

    if all(path.exists() for path in REAL_SCANS):
        scans = [sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS")).T for path in REAL_SCANS]
        search = search_of([*scans, *(random_chest(TRAINING_SEED + n) for n in range(20))])
        each_against_the_other = sum(search_of([a]).match(Miniature.of(b)).is_copy for a, b in (scans, scans[::-1]))
        yield [
            "2 real scans among 20 phantoms",
            *traced(search, [*enumerate(scans)]),
            f"{each_against_the_other} of 2",
            "",
        ]


def growth_rows(sizes: Sequence[int]) -> Iterator[list[object]]:
    imprints = [Imprint.of(Miniature.of(random_chest(TRAINING_SEED + n))) for n in range(max(sizes))]
    volumes = [Miniature.of(random_chest(FRESH_SEED + n)) for n in range(10)]

    def search_all(size: int) -> None:
        search = CopySearch(imprints[:size])
        for volume in volumes:
            search.match(volume)

    seconds = [cpu_seconds(partial(search_all, size)) / len(volumes) for size in sizes]
    for size, taken in zip(sizes, seconds, strict=True):
        yield [size, f"{1000 * taken:.0f}", f"{taken / seconds[0]:.2f}x", f"{size / sizes[0]:g}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "growth"])
    parser.add_argument("--training", type=int, default=1000, help="scans in the largest training set")
    parser.add_argument("--tries", type=int, default=100, help="copies for each disguise")
    options = parser.parse_args()
    if options.what == "accuracy":
        header = ("Training set", *(f"Found: {name}" for name in DISGUISES), "Fresh, flagged", "Twins, flagged")
        print_table(header, accuracy_rows(options.training, options.tries))
    else:
        sizes = [options.training // 10, 3 * options.training // 10, options.training]
        print_table(("Training scans", "CPU ms a volume", "Time", "Training set"), growth_rows(sizes))


if __name__ == "__main__":
    main()
