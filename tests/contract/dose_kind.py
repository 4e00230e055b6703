"""A predicted dose, scored inside the structures of a label map."""

import nibabel
import numpy as np

from scanjudge.plugins import LEFT_OUT, Input, Kind, LabelMap, PerCase, Settings, Volume, metric

LARGEST_GY = 100.0


class TargetSettings(Settings):
    target_label: int = 1


@metric("dose", key="DoseError", unit="Gy", higher_is_better=False, best=0.0, worst=LARGEST_GY)
def dose_error(case):
    """The mean absolute error inside the structures."""
    inside = case["structures"] > 0
    return min(np.abs(case["prediction"] - case["dose"])[inside].mean(), LARGEST_GY)


@metric("dose", key="D95Error", higher_is_better=False, best=0.0, worst=LARGEST_GY, settings=TargetSettings)
def d95_error(case, settings):
    """The error of the dose that 95% of the target gets."""
    target = case["structures"] == settings.target_label
    if not target.any():
        return LEFT_OUT
    planned, predicted = (np.percentile(case[role][target], 5) for role in ("dose", "prediction"))
    return min(abs(predicted - planned), LARGEST_GY)


DOSE = Kind(
    name="dose",
    inputs={
        "dose": Input(Volume()),
        "structures": Input(LabelMap(), PerCase("structures/{case}")),
        "prediction": Input(Volume()),
    },
    metrics=[dose_error, d95_error],
)


def sample(truth, entry, rng, skill, settings):
    (truth / "structures").mkdir()
    for case in range(6):
        dose = rng.uniform(20, 70, (8, 7, 6))
        structures = rng.integers(0, 3, dose.shape)
        predicted = skill * (dose + (1 - skill) * rng.normal(0, 5, dose.shape))
        for folder, voxels in {truth: dose, truth / "structures": structures, entry: predicted}.items():
            image = nibabel.Nifti1Image(voxels.astype(np.float32), np.diag([2.0, 2.0, 3.0, 1.0]))
            image.to_filename(folder / f"case_{case}.nii.gz")
