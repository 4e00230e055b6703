"""Seeded label maps for scanjudge.testing. Most regions are absent from most cases, which tempts an empty entry."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from scanjudge.core.types import Array
from scanjudge.kinds.segmentation import metrics

METRICS = [metric.name for metric in metrics.METRICS]  # the others are for raters, probabilities or types


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    classes = settings.get("instance_types") or settings.get("label_space", (1, 2))
    labels = [int(label) for label in classes if int(label)]
    references = np.zeros((9, 10 * len(labels), 8, 8), np.uint8)
    predictions = np.zeros_like(references)
    for place, label in enumerate(labels):
        holders = 2 if place else 4
        for turn, case in enumerate(rng.permutation(len(references))):
            width, height, depth = rng.integers(4, 7, 3)
            shift = round((1 - skill) * rng.uniform(2, 5))
            is_invented = rng.random() < 1.5 * (1 - skill)
            start = 10 * place
            if turn < holders:
                references[case, start : start + width, 1:height, 1:depth] = label
            if skill and (turn < holders or is_invented):
                predictions[case, start + shift : start + shift + width, 1:height, 1:depth] = label
    if settings.get("instance_types"):  # in one array, as in the one bundle that has them
        for folder, maps in ((truth, references), (entry, predictions)):
            np.save(folder / settings["array_file"], np.stack([3 * maps[..., 2], maps[..., 2]], axis=-1))
        return
    if settings.get("probabilities"):  # and raters, as in the one bundle that has them
        for case, (reference, prediction) in enumerate(zip(references, predictions, strict=True)):
            _save_rated(truth / f"case_{case:02}", entry / f"case_{case:02}", reference, prediction, labels)
        return
    for folder, maps in ((truth, references), (entry, predictions)):
        for case, volume in enumerate(maps):
            voxels = volume[..., 2] if settings.get("mode", "").startswith("2d") else volume
            _save(voxels, folder / f"case_{case:02}")


def _save_rated(truth: Path, entry: Path, reference: Array, prediction: Array, labels: list[int]) -> None:
    """The second rater marks more than the first, and the third marks it elsewhere."""
    raters = reference, np.maximum(reference, np.roll(reference, 1, axis=1)), np.roll(reference, 1, axis=2)
    for rater, voxels in enumerate(raters, 1):
        _save(voxels, truth / f"annotation_{rater}")
    _save(prediction, entry / "segmentation")
    for label in labels:
        _save((prediction == label) * np.float32(0.875), entry / f"probability_{label}")


def _save(voxels: Array, stem: Path) -> None:
    stem.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([3, 2.5, 2, 1])), f"{stem}.nii.gz")
