"""Seeded lesions and detection maps for scanjudge.testing. Half of the cases are healthy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    for turn, case in enumerate(rng.permutation(8)):
        reference = np.zeros((18, 8, 6), np.uint8)
        prediction = np.zeros(reference.shape, np.float32)
        for place in range(3):
            box = np.s_[6 * place : 6 * place + 4, 1 : rng.integers(4, 8), 1:5]
            is_lesion = turn < 4 and place <= turn % 2
            confidence = skill * is_lesion + (1 - skill) * rng.uniform(0, 1.6)
            reference[box] = is_lesion
            if skill and confidence > 0.4:
                prediction[box] = confidence / 1.6
        for folder, voxels in ((truth, reference), (entry, prediction)):
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.5, 1.25, 2, 1])), folder / f"case_{case:02}.nii.gz")
