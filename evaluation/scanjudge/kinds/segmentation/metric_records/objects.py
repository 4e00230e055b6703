"""Metrics of a region's separate objects, and of its topology. BraTS's score each lesion and take the mean."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from scanjudge.contract.metric import LEFT_OUT, LeftOut
from scanjudge.core.schema import Lower, NonNegative, Number, Settings
from scanjudge.kinds.segmentation.metric_records.common import Connectivity, distance, miscount, share, volume
from scanjudge.kinds.segmentation.metric_records.distances import PenaltySettings, ToleranceSettings
from scanjudge.metrics import topology
from scanjudge.metrics.instances import (
    BRATS_PENALTY_MM,
    DetectionScores,
    LesionMatches,
    PanopticScores,
    detection,
    panoptic,
)
from scanjudge.metrics.pair import Pair

_Iou = Annotated[Number, Field(ge=0, le=1)]


class LesionSpec(Settings):
    growth: Annotated[int, Field(ge=0, le=50)] = 3
    min_volume_mm3: NonNegative = 50.0


class LesionSettings(Settings):
    lesion: LesionSpec = Field(LesionSpec(), description="how BraTS joins lesions, and which it drops")


class LesionDistanceSettings(LesionSettings, PenaltySettings):
    pass


class LesionNsdSettings(LesionSettings, ToleranceSettings):
    pass


class ConnectivitySettings(Settings):
    connectivity: Connectivity = Field(26, description="the neighbours that join a voxel to an object")


class Matching(Settings):
    rule: Annotated[Literal["overlap", "one_to_one"], Lower] = "overlap"
    min_iou: _Iou = 0.0
    min_volume_mm3: NonNegative = 0.0


class MatchingSettings(ConnectivitySettings):
    matching: Matching = Field(Matching(), description="when an object counts as found")


class PanopticSettings(ConnectivitySettings):
    pq_min_iou: _Iou = Field(0.5, description="the least IoU of a match in pq, sq and rq")


def _lesions(pair: Pair, settings: LesionSettings) -> LesionMatches:
    return pair.lesions(settings.lesion.growth, settings.lesion.min_volume_mm3)


def _lesion_score(pair: Pair, settings: LesionSettings, read: Callable[[LesionMatches], float]) -> float | LeftOut:
    """A region whose lesions are all too small to count is an empty one."""
    lesions = _lesions(pair, settings)
    return LEFT_OUT if pair.maps.skips_empty and not (lesions.tp or lesions.fp or lesions.fn) else read(lesions)


def _lesion_counts(pair: Pair, settings: LesionSettings) -> dict[str, float]:
    return _lesions(pair, settings).counts()


def _worst_distance(pair: Pair, settings: PenaltySettings) -> float:
    return max(settings.penalty_mm or BRATS_PENALTY_MM, pair.diagonal_mm)


@share(key="LesionDice", settings=LesionSettings, counts=_lesion_counts)
def lesion_dice(pair: Pair, settings: LesionSettings) -> float | LeftOut:
    """The mean Dice over lesions, as in BraTS 2023; a missed or false lesion counts as 0."""
    return _lesion_score(pair, settings, LesionMatches.dice)


@distance(key="LesionHD95", settings=LesionDistanceSettings, worst=_worst_distance, counts=_lesion_counts)
def lesion_hd95(pair: Pair, settings: LesionDistanceSettings) -> float | LeftOut:
    """The mean area-weighted HD95 over lesions, as in BraTS 2023; a missed or false lesion counts as the penalty."""
    return _lesion_score(pair, settings, lambda lesions: lesions.hd95(settings.penalty_mm or BRATS_PENALTY_MM))


@share(key="LesionNSD", settings=LesionNsdSettings, counts=_lesion_counts)
def lesion_nsd(pair: Pair, settings: LesionNsdSettings) -> float | LeftOut:
    """The mean NSD over the same lesions, on border voxels and with both directions weighing the same."""
    return _lesion_score(pair, settings, lambda lesions: lesions.nsd(settings.tolerance(pair.region)))


def _detection(pair: Pair, settings: MatchingSettings) -> DetectionScores:
    objects, matching = pair.objects(settings.connectivity), settings.matching
    return pair.once(
        ("detection", settings),
        lambda: detection(*objects, pair.voxel_mm3, matching.rule, matching.min_iou, matching.min_volume_mm3),
    )


def _detection_counts(pair: Pair, settings: MatchingSettings) -> dict[str, float]:
    found = _detection(pair, settings)
    return {"object_tp": found.tp, "object_fp": found.fp, "object_fn": found.fn}


def _panoptic(pair: Pair, settings: PanopticSettings) -> PanopticScores:
    return pair.once(
        ("panoptic", settings), lambda: panoptic(*pair.objects(settings.connectivity), settings.pq_min_iou)
    )


def _panoptic_counts(pair: Pair, settings: PanopticSettings) -> dict[str, float]:
    return _panoptic(pair, settings).counts()


@share(key="LesionF1", settings=MatchingSettings, counts=_detection_counts)
def lesion_f1(pair: Pair, settings: MatchingSettings) -> float | LeftOut:
    """The F1 score of the objects that were found, missed and falsely predicted."""
    found = _detection(pair, settings)
    return LEFT_OUT if pair.maps.skips_empty and not (found.tp or found.fp or found.fn) else found.f1


@miscount(key="LesionCountDiff", settings=MatchingSettings, counts=_detection_counts)
def lesion_count_diff(pair: Pair, settings: MatchingSettings) -> float:
    """The absolute difference of the numbers of objects."""
    return _detection(pair, settings).count_difference


@volume(key="FPVolume", settings=MatchingSettings, counts=_detection_counts)
def fp_volume(pair: Pair, settings: MatchingSettings) -> float:
    """The volume of the predicted objects that have no match."""
    return _detection(pair, settings).fp_volume_ml


@volume(key="FNVolume", settings=MatchingSettings, counts=_detection_counts)
def fn_volume(pair: Pair, settings: MatchingSettings) -> float:
    """The volume of the reference's objects that have no match."""
    return _detection(pair, settings).fn_volume_ml


@share(key="PQ", settings=PanopticSettings, counts=_panoptic_counts)
def pq(pair: Pair, settings: PanopticSettings) -> float:
    """Panoptic quality: the mean IoU of matched objects, times their F1 score."""
    return _panoptic(pair, settings).pq


@share(key="SQ", settings=PanopticSettings, counts=_panoptic_counts)
def sq(pair: Pair, settings: PanopticSettings) -> float:
    """Segmentation quality: the mean IoU of the objects that are matched one to one, or 0 if none is."""
    return _panoptic(pair, settings).sq


@share(key="RQ", settings=PanopticSettings, counts=_panoptic_counts)
def rq(pair: Pair, settings: PanopticSettings) -> float:
    """Recognition quality: the F1 score of that matching."""
    return _panoptic(pair, settings).rq


@miscount(key="Betti0", settings=ConnectivitySettings)
def betti0(pair: Pair, settings: ConnectivitySettings) -> float:
    """The absolute difference of the numbers of connected pieces."""
    return topology.betti0_error(*pair.masks, settings.connectivity)


@share(key="clDice")
def cldice(pair: Pair) -> float:
    """The harmonic mean of the share of each mask's skeleton that lies in the other mask."""
    # Thinning depends on the order of the axes: a volume is thinned as nibabel gives it, a picture as Pillow does.
    return topology.cldice(*pair.masks, pair.shape[::-1], reverse_axes=len(pair.shape) == 3)


METRICS = (
    lesion_dice,
    lesion_hd95,
    lesion_nsd,
    lesion_f1,
    lesion_count_diff,
    fp_volume,
    fn_volume,
    pq,
    sq,
    rq,
    betti0,
    cldice,
)
