"""Seeded pairs of images for scanjudge.testing. The lazy entry is water throughout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from scanjudge.kinds.synthesis.spec import ROI_FOLDER

METRICS = ["mae", "mse", "psnr", "ssim"]  # ms_ssim pads each image to 97 voxels a side, so it is sampled apart


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    body = np.pad(np.ones((10, 9, 8), np.float32), 1)
    for case in range(6):
        reference = rng.uniform(-1000, 1500, body.shape).astype(np.float32)
        noise = rng.normal(0, rng.uniform(100, 400), body.shape)
        prediction = (skill * (reference + (1 - skill) * noise)).astype(np.float32)
        name = f"case_{case:02}"
        roi = settings.get("roi_layout", ROI_FOLDER).format(case=name)
        has_case_folders = roi.startswith(name)
        images = {truth / (f"{name}/ct" if has_case_folders else name): reference, entry / name: prediction}
        if settings.get("roi"):
            images[truth / roi] = body
        for path, voxels in images.items():
            path.parent.mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.5, 1.25, 2, 1])), path.with_suffix(".nii.gz"))
