"""Seeded pairs for scanjudge.testing. Each moving image is its fixed one, shifted. The lazy entry is the zero field."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

_SHAPE = (14, 13, 12)


def sample(
    truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]
) -> dict[str, object]:
    for folder in ("images", "labels", "landmarks"):
        (truth / folder).mkdir()
    rows = ["case,fixed,moving"]
    for case in range(6):
        labels = np.zeros(_SHAPE, np.uint8)
        labels[3:7, 3 : rng.integers(6, 10), 3:9] = 1
        labels[7 : rng.integers(9, 12), 3:10, 4:8] = 2
        points = rng.uniform(3, 8, (4, 3)).round(2)
        shift = rng.choice([-2, 2], 3)
        for name, offset in ((f"fixed{case}", 0 * shift), (f"moving{case}", shift)):
            moved = np.roll(labels, offset, (0, 1, 2))
            _save(truth / f"labels/{name}.nii.gz", moved)
            _save(truth / f"images/{name}.nii.gz", moved)
            np.savetxt(truth / f"landmarks/{name}.csv", points + offset, "%.2f", ",", header="i,j,k", comments="")
        noise = rng.normal(0, 1.2, (*_SHAPE, 3))
        _save(entry / f"case_{case:02}.nii.gz", (skill * (shift + (1 - skill) * noise)).astype(np.float32))
        rows.append(f"case_{case:02},fixed{case},moving{case}")
    (truth / "pairs.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return {"pairs": ["pairs.csv"], "field_units": "voxels", "landmark_units": "voxels"}


def _save(path: Path, voxels: np.ndarray) -> None:
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.5, 1.25, 2, 1])), path)
