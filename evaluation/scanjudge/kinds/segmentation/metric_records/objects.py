"""Metrics of a region's separate objects, and of its topology."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from scanjudge.contract.metric import LEFT_OUT, LeftOut
from scanjudge.core.schema import Lower, NonNegative, Number, Settings
from scanjudge.kinds.segmentation.metric_records.common import Connectivity, miscount, share, volume
from scanjudge.kinds.segmentation.pair import Pair
from scanjudge.metrics import topology
from scanjudge.metrics.instances import DetectionScores, PanopticScores, detection, panoptic

_Iou = Annotated[Number, Field(ge=0, le=1)]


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


def _detection(pair: Pair, settings: MatchingSettings) -> DetectionScores:
    matching = settings.matching
    return pair.once(
        ("detection", settings),
        lambda: detection(
            *pair.objects(settings.connectivity),
            [pair.voxel_mm3],
            match=matching.rule,
            min_iou=matching.min_iou,
            min_volume_mm3=matching.min_volume_mm3,
        ),
    )


def _detection_counts(pair: Pair, settings: MatchingSettings) -> dict[str, float]:
    found = _detection(pair, settings)
    return {"object_tp": found.tp, "object_fp": found.fp, "object_fn": found.fn}


def _panoptic(pair: Pair, settings: PanopticSettings) -> PanopticScores:
    return pair.once(
        ("panoptic", settings), lambda: panoptic(*pair.objects(settings.connectivity), settings.pq_min_iou)
    )


def _panoptic_counts(pair: Pair, settings: PanopticSettings) -> dict[str, float]:
    quality = _panoptic(pair, settings)
    return {"sq": quality.sq, "rq": quality.rq, "pq_tp": quality.tp, "pq_fp": quality.fp, "pq_fn": quality.fn}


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


METRICS = (lesion_f1, lesion_count_diff, fp_volume, fn_volume, pq, sq, rq, betti0, cldice)
