"""The kind's metrics, each a mean over cases. The maths is imported late, since it brings the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import AfterValidator, Field

from scanjudge.contract.metric import metric
from scanjudge.core.errors import Finding, GroundTruthError
from scanjudge.core.schema import Positive, Settings
from scanjudge.kinds.synthesis.pair import ImagePair


def _odd(window: int) -> int:
    if window % 2 == 0:
        raise ValueError("the window must be odd")
    return window


class PsnrSettings(Settings):
    max_psnr_db: Positive = Field(100.0, description="what an exact match gets, and nothing exceeds")


class SsimSettings(Settings):
    ssim_window: Annotated[int, AfterValidator(_odd)] = Field(7, ge=3, le=51, description="voxels along each axis")


@contextmanager
def _range_blamed(case: str) -> Iterator[None]:
    from scanjudge.metrics.intensity import OutOfRangeError

    try:
        yield
    except OutOfRangeError:
        cause = "the reference lies almost wholly outside value_range"
        raise GroundTruthError(Finding(case, cause, fix="Give the range in the references' unit.")) from None


@metric("synthesis", key="MAE", higher_is_better=False, best=0.0, worst=lambda pair: pair.range_width)
def mae(pair: ImagePair) -> float:
    """Mean absolute difference, unclipped"""
    from scanjudge.metrics import intensity

    return min(intensity.mae(pair.reference, pair.prediction, roi=pair.roi), pair.largest_error)


@metric("synthesis", key="MSE", higher_is_better=False, best=0.0, worst=lambda pair: pair.range_width**2)
def mse(pair: ImagePair) -> float:
    """Mean squared difference, unclipped"""
    from scanjudge.metrics import intensity

    return min(intensity.mse(pair.reference, pair.prediction, roi=pair.roi), pair.largest_error**2)


@metric("synthesis", key="PSNR", higher_is_better=True, unit="dB", worst=0.0, settings=PsnrSettings)
def psnr(pair: ImagePair, settings: PsnrSettings) -> float:
    """Peak signal-to-noise ratio, within the range"""
    from scanjudge.metrics import intensity

    with _range_blamed(pair.case):
        return intensity.psnr(
            pair.reference, pair.prediction, pair.value_range, roi=pair.roi, max_db=settings.max_psnr_db
        )


@metric("synthesis", key="SSIM", higher_is_better=True, best=1.0, worst=-1.0, settings=SsimSettings)
def ssim(pair: ImagePair, settings: SsimSettings) -> float:
    """Structural similarity with a uniform window, within the range"""
    from scanjudge.metrics import intensity

    if not intensity.ssim_voxels(pair.roi, settings.ssim_window):
        cause = "SSIM's window fits around no voxel of the image or its region of interest"
        raise GroundTruthError(Finding(pair.case, cause, fix="Lower ssim_window."))
    with _range_blamed(pair.case):
        return intensity.ssim(
            pair.reference, pair.prediction, pair.value_range, roi=pair.roi, window=settings.ssim_window
        )


METRICS = (mae, mse, psnr, ssim)
