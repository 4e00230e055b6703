"""The kind's metrics, each a mean over pairs. The zero field wins the last two, so they never come first."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import TYPE_CHECKING

from scanjudge.contract.metric import LEFT_OUT, LeftOut, metric
from scanjudge.core.errors import Finding, GroundTruthError

if TYPE_CHECKING:
    from scanjudge.kinds.registration.pair import Registration

_LARGEST_SDLOGJ = math.log(1e9)  # the determinants are kept from 1e-9 to 1e9
_LARGEST_NDV = 100.0


def _mean(values: Collection[float]) -> float | LeftOut:
    return fmean(values) if len(values) else LEFT_OUT


def _capped(value: float, worst: float, pair: Registration) -> float:
    """So that leaving a pair out gains nothing."""
    return min(value, worst) if pair.may_fail else value


def _by_label(name: str) -> Callable[[Registration], dict[str, float]]:
    return lambda pair: {f"{name}_{label}": value for label, value in getattr(pair, name).items()}


@contextmanager
def _needing_voxels(pair: Registration) -> Iterator[None]:
    from scanjudge.metrics.fields import NoVoxelsError

    try:
        yield
    except NoVoxelsError:
        cause = "the image or its mask has no voxel far enough from its faces for SDlogJ or NDV, which needs a volume"
        raise GroundTruthError(Finding(pair.case, cause, fix="Take that metric out of `metrics`.")) from None


@metric(
    "registration",
    key="TRE",
    higher_is_better=False,
    best=0.0,
    worst=lambda pair: pair.largest_tre if pair.has_landmarks else LEFT_OUT,
)
def tre(pair: Registration) -> float | LeftOut:
    """Mean distance between a displaced fixed landmark and the moving one"""
    return _capped(fmean(pair.landmark_errors), pair.largest_tre, pair) if pair.has_landmarks else LEFT_OUT


@metric("registration", key="Dice", higher_is_better=True, best=1.0, worst=0.0, counts=_by_label("dice"))
def dice(pair: Registration) -> float | LeftOut:
    """Overlap of the warped labels with the fixed ones, averaged over the labels that both images have"""
    return _mean(pair.dice.values())


@metric(
    "registration",
    key="HD95",
    higher_is_better=False,
    best=0.0,
    worst=lambda pair: pair.largest_hd95,
    counts=_by_label("hd95"),
    is_penalised=lambda pair: pair.largest_hd95 in pair.hd95.values(),
)
def hd95(pair: Registration) -> float | LeftOut:
    """95th percentile of the distances between those labels' surfaces"""
    return _mean(pair.hd95.values())


# As a number, a worst value so far from any real one would bound the interval, and make it useless on few pairs.
@metric("registration", key="SDlogJ", higher_is_better=False, best=0.0, worst=lambda pair: _LARGEST_SDLOGJ)
def sdlogj(pair: Registration) -> float:
    """Standard deviation of the logarithm of the Jacobian determinant"""
    from scanjudge.metrics import fields

    with _needing_voxels(pair):
        return fields.sdlogj(pair.field.T, None if pair.region is None else pair.region.T, pair.jacobian_offset)


@metric("registration", key="NDV", higher_is_better=False, unit="%", best=0.0, worst=lambda pair: _LARGEST_NDV)
def ndv(pair: Registration) -> float:
    """Non-diffeomorphic volume: the share of space that is folded"""
    from scanjudge.metrics import fields

    with _needing_voxels(pair):
        percent = fields.non_diffeomorphic_percent(pair.field.T, None if pair.region is None else pair.region.T)
    return _capped(percent, _LARGEST_NDV, pair)


METRICS = (tre, dice, hd95, sdlogj, ndv)
