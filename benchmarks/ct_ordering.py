"""Does `protocol: quick` order generators as the full grids do? Kendall's tau, on the real ResNet weights.

python -m benchmarks.ct_ordering FOLDER [SCAN ...]     about 15 CPU minutes with two scans; FOLDER keeps the features

The references are the given scans and enough phantoms to make three, at least one. Each is brought to 384 x 384 x 200
voxels and given 15 HU of noise. A generator is a fault applied to every reference, or a collapse. The full grids are
those of `standard`, with two departures that the open weights and the time call for: FID runs on ResNet-50, and on
every 64th slice.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import kendalltau

from benchmarks.measure import print_table
from phantoms import CHEST_SPACING_MM, random_chest
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Runtime
from scanjudge.features.measure import Loaded, volume_features
from scanjudge.features.preprocess import PLANES, resampled, resized_positions
from scanjudge.features.volumes import Reading, Volume
from scanjudge.io.grid import LPS, Grid
from scanjudge.io.records import read_record, write_record
from scanjudge.io.source import Source
from scanjudge.kinds.ct_generation.extraction import extraction_for
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.metrics.feature_sets import frechet_distance

SHAPE_ZYX = (200, 384, 384)
SPECS = {
    "full": CtSpec(metrics=["fvd", "fid"], fid={"backbone": "resnet50", "slice_stride": 64}),
    "quick": CtSpec(metrics=["fvd", "fid"], protocol="quick"),
}


def noisy(hu: Array, deviation_hu: float, seed: int = 1) -> Array:
    return hu + np.float32(deviation_hu) * np.random.default_rng(seed).standard_normal(hu.shape, np.float32)


FAULTS: dict[str, Callable[[Array], Array]] = {
    "none": lambda hu: hu,
    "noise of 20 HU": lambda hu: noisy(hu, 20),
    "noise of 60 HU": lambda hu: noisy(hu, 60),
    "noise of 200 HU": lambda hu: noisy(hu, 200),
    "blur of 0.5 voxels": lambda hu: gaussian_filter(hu, 0.5),
    "blur of 3 voxels": lambda hu: gaussian_filter(hu, 3),
    "60 HU too bright": lambda hu: hu + 60,
    "slices shuffled": lambda hu: np.random.default_rng(0).permutation(hu),
}


@cache
def reference(name: str) -> tuple[Array, Grid]:
    """Its voxels as (z, y, x)."""
    if name.startswith("phantom"):
        hu, spacing_mm = random_chest(int(name[-1])), CHEST_SPACING_MM
    else:
        scan = Reading().from_file(Source.of(Path(name)), Limits()).oriented(LPS)
        hu, spacing_mm = scan.hu_ijk, scan.grid.spacing_mm
    fine = np.stack(list(resampled(hu.T, list(map(resized_positions, hu.T.shape, SHAPE_ZYX)))))
    steps = np.diag(np.multiply(spacing_mm, hu.shape) / SHAPE_ZYX[::-1] * (-1, -1, 1))
    return noisy(fine, 15, seed=0), Grid.placed(SHAPE_ZYX[::-1], 3, steps, np.zeros(3))


def features(folder: Path, names: list[str]) -> dict[tuple[str, str, str], Record]:
    """By grid, fault and reference."""
    extractions, loaded, found = {grid: extraction_for(spec, folder) for grid, spec in SPECS.items()}, Loaded(), {}
    for name in names:
        for fault, apply in FAULTS.items():
            volume = None
            for grid, extraction in extractions.items():
                path = folder / f"{extraction.store_key([Path(name).name, fault], None)}.npz"
                if not path.exists():
                    volume = volume or Volume(apply(reference(name)[0]).T, reference(name)[1])
                    record = volume_features(volume, extraction.plan(is_reference=False), Runtime(), loaded)
                    write_record(path, record, "")
                found[grid, fault, name] = read_record(path)
    return found


def distances(real: list[Record], generated: list[Record]) -> tuple[float, float]:
    def distance(name: str) -> float:
        return frechet_distance(*(np.vstack([record[name] for record in side]) for side in (real, generated)))

    return distance("fvd"), fmean(map(distance, PLANES))


def scores(found: dict[tuple[str, str, str], Record], grid: str, names: list[str]) -> dict[str, tuple[float, float]]:
    real = [found[grid, "none", name] for name in names]
    generators = {fault: [found[grid, fault, name] for name in names] for fault in FAULTS if fault != "none"}
    generators["collapse to one volume"] = [real[0]] * len(real)
    generators["one volume repeated"] = [*real[:-1], real[0]]
    return {name: distances(real, generated) for name, generated in generators.items()}


def main(folder: str, *scans: str) -> None:
    names = [*(f"phantom {n}" for n in range(max(1, 3 - len(scans)))), *scans]
    found = features(Path(folder), names)
    full, quick = (scores(found, grid, names) for grid in SPECS)
    table = np.array([[full[name][0], quick[name][0], full[name][1], quick[name][1]] for name in full])
    rows = [[name, *(f"{value:.3g}" for value in values)] for name, values in zip(full, table, strict=True)]
    taus = [kendalltau(table[:, n], table[:, n + 1]).statistic for n in (0, 2)]
    rows.append(["Kendall's tau", "", f"{taus[0]:.2f}", "", f"{taus[1]:.2f}"])
    print_table(("Generator", "FVD, full", "FVD, quick", "FID, full", "FID, quick"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
