"""The kind's metrics, each a mean over cases, and what they are given."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from scanjudge import metrics
from scanjudge.contract.metric import metric
from scanjudge.contract.readers.images import as_image
from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import BadFileError, Finding, GroundTruthError, blame_ground_truth
from scanjudge.core.schema import Positive, Settings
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


def _odd(window: int) -> int:
    if window % 2 == 0:
        raise ValueError("the window must be odd")
    return window


class PsnrSettings(Settings):
    max_psnr_db: Positive = Field(100.0, description="what an exact match gets, and nothing exceeds")


class SsimSettings(Settings):
    ssim_window: Annotated[int, AfterValidator(_odd)] = Field(7, ge=3, le=51, description="voxels along each axis")


@contextmanager
def _settings_blamed(case: str, scale: str = "") -> Iterator[None]:
    from scanjudge.metrics.intensity import NoWindowError, OutOfRangeError  # late, since it brings the compiler

    try:
        yield
    except OutOfRangeError:
        cause = "the reference lies almost wholly outside value_range"
        raise GroundTruthError(Finding(case, cause, fix="Give the range in the references' unit.")) from None
    except NoWindowError:
        cause = f"SSIM's window fits around no voxel of the image or its region of interest{scale}"
        raise GroundTruthError(Finding(case, cause, fix="Lower ssim_window.")) from None


@metric("synthesis", key="MAE", higher_is_better=False, best=0.0, worst=lambda pair: pair.range_width)
def mae(pair: ImagePair) -> float:
    """Mean absolute difference, unclipped"""
    return min(metrics.mae(pair.reference, pair.prediction, roi=pair.roi), pair.largest_error)


@metric("synthesis", key="MSE", higher_is_better=False, best=0.0, worst=lambda pair: pair.range_width**2)
def mse(pair: ImagePair) -> float:
    """Mean squared difference, unclipped"""
    return min(metrics.mse(pair.reference, pair.prediction, roi=pair.roi), pair.largest_error**2)


@metric("synthesis", key="PSNR", higher_is_better=True, unit="dB", worst=0.0, settings=PsnrSettings)
def psnr(pair: ImagePair, settings: PsnrSettings) -> float:
    """Peak signal-to-noise ratio, within the range"""
    with _settings_blamed(pair.case):
        return metrics.psnr(
            pair.reference, pair.prediction, pair.value_range, roi=pair.roi, max_db=settings.max_psnr_db
        )


@metric("synthesis", key="SSIM", higher_is_better=True, best=1.0, worst=-1.0, settings=SsimSettings)
def ssim(pair: ImagePair, settings: SsimSettings) -> float:
    """Structural similarity with a uniform window, within the range"""
    with _settings_blamed(pair.case):
        return metrics.ssim(
            pair.reference, pair.prediction, pair.value_range, roi=pair.roi, window=settings.ssim_window
        )


@metric("synthesis", key="MS_SSIM", higher_is_better=True, best=1.0, worst=0.0, settings=SsimSettings)
def ms_ssim(pair: ImagePair, settings: SsimSettings) -> float:
    """Structural similarity over five scales, as in SynthRAD2025"""
    from scanjudge.metrics.intensity import multiscale_ssim  # late, since it brings the compiler

    with _settings_blamed(pair.case, " at a sixteenth of its size"):
        return multiscale_ssim(
            pair.reference, pair.prediction, pair.value_range, roi=pair.roi, window=settings.ssim_window
        )


METRICS = (mae, mse, psnr, ssim, ms_ssim)
