"""Seeded pairs of images for scanjudge.testing. The lazy entry is water throughout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    body = np.pad(np.ones((10, 9, 8), np.float32), 1)
    for case in range(6):
        reference = rng.uniform(-1000, 1500, body.shape).astype(np.float32)
        noise = rng.normal(0, rng.uniform(100, 400), body.shape)
        prediction = (skill * (reference + (1 - skill) * noise)).astype(np.float32)
        images = {truth: reference, entry: prediction}
        if settings.get("roi"):
            images[truth / "roi"] = body
        for folder, voxels in images.items():
            folder.mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.5, 1.25, 2, 1])), folder / f"case_{case:02}.nii.gz")
