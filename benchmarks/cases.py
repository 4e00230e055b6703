"""The segmentation cases, derived from the third-party pairs that the tests also use."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np

from support import GLIOMA, SHARED, write_task

ORGANS = [*range(1, 10), 19, 52, 63, 64]


class Case(NamedTuple):
    name: str
    reference: Path
    prediction: Path
    regions: dict[str, list[int]]

    def configure(self, **spec: object) -> None:
        space = {label: str(label) for labels in self.regions.values() for label in labels}
        write_task(self.reference.parent, "segmentation", label_space=space, eval_regions=self.regions, **spec)

    def copies(self, number: int, folder: Path) -> Case:
        """A challenge and a submission with this case under several names."""
        shutil.copytree(self.reference.parent, folder / "truth", ignore=shutil.ignore_patterns("case.*"))
        (folder / "input").mkdir()
        for n in range(number):
            (folder / f"truth/{n}.nii.gz").hardlink_to(self.reference)
            (folder / f"input/{n}.nii.gz").hardlink_to(self.prediction)
        return self._replace(reference=folder / "truth/0.nii.gz", prediction=folder / "input/0.nii.gz")


def _case(folder: Path, name: str, arrays: list[np.ndarray], affine: np.ndarray, regions: dict[str, list[int]]) -> Case:
    case = Case(name, folder / "truth/case.nii.gz", folder / "input/case.nii.gz", regions)
    for path, array in zip((case.reference, case.prediction), arrays, strict=True):
        path.parent.mkdir(parents=True)
        nib.save(nib.Nifti1Image(array, affine), path)
    case.configure()
    return case


def real_pair(name: str) -> tuple[list[np.ndarray], np.ndarray]:
    images = [nib.load(SHARED / "segmentation/real" / name / f"{side}.nii.gz") for side in ("reference", "prediction")]
    return [np.array(image.dataobj) for image in images], images[0].affine


def glioma(folder: Path) -> Case:
    return _case(folder / "glioma", "glioma, 3 regions", *real_pair("glioma_enhancing"), GLIOMA["eval_regions"])


def speckled_glioma(folder: Path) -> Case:
    (reference, prediction), affine = real_pair("glioma_enhancing")
    rng = np.random.default_rng(0)
    speckle = rng.random(prediction.shape) < 0.01
    prediction[speckle] = rng.integers(1, 4, speckle.sum())
    return _case(folder / "speckled", "glioma with 1% speckle", [reference, prediction], affine, GLIOMA["eval_regions"])


def large_ct(folder: Path) -> Case:
    arrays, affine = real_pair("ct_organs_3mm")
    old, new = np.array(arrays[0].shape), np.array([512, 512, 150])
    index = np.ix_(*(np.arange(m) * n // m for n, m in zip(old, new, strict=True)))
    arrays = [(array * np.isin(array, ORGANS))[index] for array in arrays]
    regions = {str(label): [label] for label in ORGANS}
    return _case(folder / "ct", "CT 512x512x150, 13 labels", arrays, affine @ np.diag([*(old / new), 1]), regions)
