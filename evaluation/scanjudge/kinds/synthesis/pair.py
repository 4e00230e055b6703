"""What a synthesis metric is given: one case's two images."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from scanjudge.contract.inputs import PREDICTION, Case
from scanjudge.contract.readers.images import as_image
from scanjudge.core.errors import BadFileError, Finding, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.kinds.synthesis.spec import SynthesisSpec

_NORMALISED = "values lie near 0 to 1 or -1 to 1, so the image seems to be normalised still"


@dataclass(frozen=True)
class ImagePair:
    """The images and the boolean `roi` are (i, j, k), or (i, j) in 2D, read-only, and not clipped.

    The images and `value_range` have been multiplied by the task's `scale`.
    """

    case: str
    reference: Array
    prediction: Array
    roi: Array
    spacing_mm: tuple[float, ...]
    value_range: tuple[float, float]
    largest_error: float = math.inf  # under `on_missing: worst`, what a missing case gets

    @property
    def range_width(self) -> float:
        return self.value_range[1] - self.value_range[0]


def image_pair(case: Case, spec: SynthesisSpec) -> ImagePair:
    """Notes the lowest and the highest value of the reference in its region, as the fact `extremes`."""
    reference, prediction = case["reference"], case[PREDICTION]
    roi = case["roi"] if "roi" in case else np.broadcast_to(True, reference.shape)
    lowest = float(reference.min(where=roi, initial=reference.max()))
    highest = float(reference.max(where=roi, initial=reference.min()))
    low, high = spec.value_range or (lowest, highest)
    if low == high:
        with blame_ground_truth(case.files["reference"][0].name):
            raise BadFileError("a constant reference has no range", fix="Set value_range.")
    if case.stand_in:
        prediction = np.broadcast_to(low, reference.shape)
    elif highest - lowest > 100 and -1.5 < prediction.min() < prediction.max() < 1.5:
        case.notes.notices.append(Finding(case.name, _NORMALISED))
    case.notes.facts["extremes"] = (lowest, highest)
    case.notes.digest = _digest(case, reference, roi)

    if spec.scale != 1:
        reference = as_image(np.multiply(reference, spec.scale, dtype=np.float64))
        prediction = as_image(np.multiply(prediction, spec.scale, dtype=np.float64))
    low, high = low * spec.scale, high * spec.scale
    largest_error = high - low if spec.on_missing == "worst" else math.inf
    return ImagePair(case.name, reference, prediction, roi, case.spacing_mm, (low, high), largest_error)


def _digest(case: Case, reference: Array, roi: Array) -> str:
    """A plane at a time along the file's last axis, or a row at a time in a picture."""
    shape = case.grid.shape[:2] if case.grid.shape[2] == 1 else case.grid.shape
    digest = hashlib.sha256()
    for plane, inside in zip(reference.reshape(shape).T, roi.reshape(shape).T, strict=True):
        digest.update(plane.astype(np.float32).tobytes() + np.packbits(inside).tobytes())
    return digest.hexdigest()[:16]
