"""The built-in segmentation metrics. They use the contract that a plug-in's metrics use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from scanjudge.core.errors import ChallengeError
from scanjudge.core.schema import Lower, NonNegative, Positive, Settings
from scanjudge.tasks.metric import metric

if TYPE_CHECKING:  # the kernels are slow to import, and `check` and `rank` need the records only
    from scanjudge.metrics.instances import LesionMatches, PanopticScores
    from scanjudge.metrics.surface import SurfaceDistances
    from scanjudge.tasks.segmentation.pair import Pair

segmentation_metric = partial(metric, "segmentation")
_share = partial(segmentation_metric, higher_is_better=True, best=1.0, worst=0.0)
_distance = partial(segmentation_metric, higher_is_better=False, best=0.0, unit="mm")
LESION_PENALTY_MM = 374.0  # BraTS 2023


class PenaltySettings(Settings):
    penalty_mm: Positive | None = Field(
        None, description="the distance when one side is empty; by default the grid's diagonal, or 374 for a lesion"
    )


class SurfaceSettings(PenaltySettings):
    surface: Annotated[Literal["directed", "pooled", "area_weighted"], Lower] = Field(
        "directed", description="as MONAI; pooled is MedPy's, area_weighted is surface-distance's"
    )


class NsdSettings(SurfaceSettings):
    nsd_tolerance_mm: NonNegative | dict[str, NonNegative] = Field(1.0, description="or one value per region")

    def tolerance_mm(self, region: str) -> float:
        if not isinstance(self.nsd_tolerance_mm, dict):
            return self.nsd_tolerance_mm
        if region not in self.nsd_tolerance_mm:
            raise ChallengeError("nsd_tolerance_mm must give one value, or one for each region by name.")
        return self.nsd_tolerance_mm[region]


class LesionSpec(Settings):
    growth: Annotated[int, Field(ge=0, le=50)] = 3
    min_volume_mm3: NonNegative = 50.0


class LesionSettings(PenaltySettings):
    lesion: LesionSpec = Field(LesionSpec(), description="how BraTS joins lesions, and which it drops")


def _surface_distance(pair: Pair, settings: SurfaceSettings, read: Callable[[SurfaceDistances], float]) -> float:
    if pair.overlap.reference and pair.overlap.prediction:
        return read(pair.surfaces(settings.surface))
    return (settings.penalty_mm or pair.diagonal_mm) if pair.overlap.reference or pair.overlap.prediction else 0.0


def _worst_distance(pair: Pair, settings: PenaltySettings) -> float:
    """A penalty can be shorter than a real distance, and a failed case must never beat one that was sent."""
    return max(settings.penalty_mm or 0.0, pair.diagonal_mm)


def _worst_lesion_distance(pair: Pair, settings: PenaltySettings) -> float:
    return max(settings.penalty_mm or LESION_PENALTY_MM, pair.diagonal_mm)


def _lesions(pair: Pair, settings: LesionSettings) -> LesionMatches:
    from scanjudge.metrics.instances import match_lesions

    rule = settings.lesion
    return pair.once(
        ("lesions", rule),
        lambda: match_lesions(*pair.masks, pair.maps.spacing_kji_mm, rule.growth, rule.min_volume_mm3),
    )


def _lesion_counts(pair: Pair, settings: LesionSettings) -> dict[str, float]:
    lesions = _lesions(pair, settings)
    return {"lesion_tp": lesions.tp, "lesion_fp": lesions.fp, "lesion_fn": lesions.fn}


def _panoptic(pair: Pair) -> PanopticScores:
    from scanjudge.metrics.instances import panoptic

    return pair.once("panoptic", lambda: panoptic(*pair.objects()))


def _panoptic_counts(pair: Pair) -> dict[str, float]:
    quality = _panoptic(pair)
    return {"sq": quality.sq, "rq": quality.rq, "pq_tp": quality.tp, "pq_fp": quality.fp, "pq_fn": quality.fn}


@_share(key="Dice")
def dice(pair: Pair) -> float:
    """Twice the shared voxels, over the sum of both masks' voxels."""
    return pair.overlap.dice


@_share(key="IoU")
def iou(pair: Pair) -> float:
    """The shared voxels, over those in either mask."""
    return pair.overlap.iou


@_distance(key="ASSD", settings=SurfaceSettings, worst=_worst_distance)
def assd(pair: Pair, settings: SurfaceSettings) -> float:
    """The mean distance to the other surface, over both surfaces together."""
    return _surface_distance(pair, settings, lambda surfaces: surfaces.assd())


@_share(key="NSD", settings=NsdSettings)
def nsd(pair: Pair, settings: NsdSettings) -> float:
    """The share of both surfaces that lies within the tolerance of the other."""
    tolerance_mm = settings.tolerance_mm(pair.region)
    if pair.overlap.reference and pair.overlap.prediction:
        return pair.surfaces(settings.surface).nsd(tolerance_mm)
    return 0.0 if pair.overlap.reference or pair.overlap.prediction else 1.0


@_distance(key="HD95", settings=SurfaceSettings, worst=_worst_distance)
def hd95(pair: Pair, settings: SurfaceSettings) -> float:
    """The 95th percentile of the distances between the surfaces."""
    return _surface_distance(pair, settings, lambda surfaces: surfaces.hd95())


@_distance(key="HD", settings=SurfaceSettings, worst=_worst_distance)
def hd(pair: Pair, settings: SurfaceSettings) -> float:
    """The largest distance from either surface to the other."""
    return _surface_distance(pair, settings, lambda surfaces: surfaces.hd())


@_share(key="LesionDice", settings=LesionSettings, counts=_lesion_counts)
def lesion_dice(pair: Pair, settings: LesionSettings) -> float:
    """The mean Dice over lesions, as in BraTS 2023; a missed or false lesion counts as 0."""
    return _lesions(pair, settings).dice()


@_distance(key="LesionHD95", settings=LesionSettings, worst=_worst_lesion_distance, counts=_lesion_counts)
def lesion_hd95(pair: Pair, settings: LesionSettings) -> float:
    """The mean area-weighted HD95 over lesions, as in BraTS 2023; a missed or false lesion counts as the penalty."""
    return _lesions(pair, settings).hd95(settings.penalty_mm or LESION_PENALTY_MM)


@_share(key="PQ", counts=_panoptic_counts)
def pq(pair: Pair) -> float:
    """Panoptic quality: the mean IoU of matched objects, times their F1 score."""
    return _panoptic(pair).pq


# Those that need every surface distance come before those that need the largest, so that one search serves all.
METRICS = (dice, iou, assd, nsd, hd95, hd, lesion_dice, lesion_hd95, pq)
