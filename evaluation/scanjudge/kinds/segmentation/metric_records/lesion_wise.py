"""BraTS's metrics, which score each lesion on its own and take the mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from scanjudge.contract.metric import LEFT_OUT, LeftOut
from scanjudge.core.schema import NonNegative, Settings
from scanjudge.kinds.segmentation.metric_records.common import distance, share
from scanjudge.kinds.segmentation.metric_records.distances import PenaltySettings, ToleranceSettings
from scanjudge.kinds.segmentation.pair import Pair
from scanjudge.metrics.instances import BRATS_PENALTY_MM, LesionMatches, match_lesions


class LesionSpec(Settings):
    growth: Annotated[int, Field(ge=0, le=50)] = 3
    min_volume_mm3: NonNegative = 50.0


class LesionSettings(Settings):
    lesion: LesionSpec = Field(LesionSpec(), description="how BraTS joins lesions, and which it drops")


class LesionDistanceSettings(LesionSettings, PenaltySettings):
    pass


class LesionNsdSettings(LesionSettings, ToleranceSettings):
    pass


def _lesions(pair: Pair, settings: LesionSettings) -> LesionMatches:
    rule = settings.lesion
    smallest = rule.min_volume_mm3 / pair.maps.thickness_mm
    return pair.once(
        ("lesions", rule), lambda: match_lesions(*pair.masks, pair.maps.spacing_kji_mm, rule.growth, smallest)
    )


def _score(pair: Pair, settings: LesionSettings, read: Callable[[LesionMatches], float]) -> float | LeftOut:
    """A region whose lesions are all too small to count is an empty one."""
    lesions = _lesions(pair, settings)
    return LEFT_OUT if lesions.is_empty and pair.maps.skips_empty else read(lesions)


def lesion_counts(lesions: LesionMatches) -> dict[str, float]:
    return {"lesion_tp": lesions.tp, "lesion_fp": lesions.fp, "lesion_fn": lesions.fn}


def _counts(pair: Pair, settings: LesionSettings) -> dict[str, float]:
    return lesion_counts(_lesions(pair, settings))


def _worst_distance(pair: Pair, settings: PenaltySettings) -> float:
    return max(settings.penalty_mm or BRATS_PENALTY_MM, pair.diagonal_mm)


@share(key="LesionDice", settings=LesionSettings, counts=_counts)
def lesion_dice(pair: Pair, settings: LesionSettings) -> float | LeftOut:
    """The mean Dice over lesions, as in BraTS 2023; a missed or false lesion counts as 0."""
    return _score(pair, settings, lambda lesions: lesions.dice())


@distance(key="LesionHD95", settings=LesionDistanceSettings, worst=_worst_distance, counts=_counts)
def lesion_hd95(pair: Pair, settings: LesionDistanceSettings) -> float | LeftOut:
    """The mean area-weighted HD95 over lesions, as in BraTS 2023; a missed or false lesion counts as the penalty."""
    return _score(pair, settings, lambda lesions: lesions.hd95(settings.penalty_mm or BRATS_PENALTY_MM))


@share(key="LesionNSD", settings=LesionNsdSettings, counts=_counts)
def lesion_nsd(pair: Pair, settings: LesionNsdSettings) -> float | LeftOut:
    """The mean NSD over the same lesions, on border voxels and with both directions weighing the same."""
    return _score(pair, settings, lambda lesions: lesions.nsd(settings.tolerance(pair.region)))


METRICS = (lesion_dice, lesion_hd95, lesion_nsd)
