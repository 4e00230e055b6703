"""PI-CAI's scores from .mha files, against picai_eval. Optional argument: the number of cases."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import picai_eval

import scanjudge
from benchmarks.measure import in_turns, print_table
from support import save, write_task

SHAPE = (384, 384, 21)  # a common size of PI-CAI's T2-weighted scans
SITES = [(i, j, 10) for i in (150, 190, 230) for j in (170, 210)]


def lump(rng: np.random.Generator, site: tuple[int, int, int]) -> np.ndarray:
    centre, radius = site + rng.integers(-5, 6, 3) * (1, 1, 0), rng.uniform(5, 13)
    i, j, k = np.ogrid[tuple(map(slice, SHAPE))]
    return (i - centre[0]) ** 2 + (j - centre[1]) ** 2 < radius**2 - (6 * (k - centre[2])) ** 2


def write_case(rng: np.random.Generator, root: Path, number: int) -> None:
    """As in PI-CAI's public data, about three cases in ten have lesions. A map has five candidates."""
    reference, detection_map = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, np.float32)
    lesions = rng.integers(1, 3) if number % 10 < 3 else 0
    for site in SITES[:lesions]:
        reference[lump(rng, site)] = 1
    for n in rng.choice(len(SITES), 5, replace=False):
        detection_map[lump(rng, SITES[n])] = rng.uniform(0.4, 1) if n < lesions else rng.uniform(0.01, 0.7)
    save(root / f"truth/{number:04}.mha", reference)
    save(root / f"input/{number:04}.mha", detection_map)


def main(cases: int) -> None:
    rng, theirs, ours = np.random.default_rng(0), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_task(root / "truth", "detection", extends="picai")
        for number in range(cases):
            write_case(rng, root, number)

        def with_peer() -> None:
            maps, references = (sorted(map(str, (root / side).glob("*.mha"))) for side in ("input", "truth"))
            result = picai_eval.evaluate(maps, references, num_parallel_calls=1, verbose=0)
            theirs.update(AP=result.AP, AUROC=result.auroc, Score=result.score)

        def with_scanjudge() -> None:
            ours.update(scanjudge.evaluate(root / "input", root / "truth", workers=1).scores)

        peer_s, own_s = in_turns([with_peer, with_scanjudge], rounds=3)
    np.testing.assert_allclose([ours[key] for key in theirs], list(theirs.values()), atol=1e-9, rtol=0)
    row = f"{cases} cases of 384x384x21", f"{peer_s:.2f}", f"{own_s:.2f}", f"{peer_s / own_s:.1f}x"
    print_table(("Detection, CPU s", "picai_eval", "scanjudge", "Ratio"), [row])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
