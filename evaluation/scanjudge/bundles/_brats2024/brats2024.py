"""BraTS 2024's lesion-wise scores.

Unlike in 2023, the prediction is grouped like the reference, small predicted objects are deleted, and objects that
touch the same object of another tissue are one lesion.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from scanjudge.contract.metric import Matcher
from scanjudge.kinds.segmentation.metrics import distance, share
from scanjudge.kinds.segmentation.spec import LesionSettings, LesionSpec, PenaltySettings
from scanjudge.metrics.geometry.masks import LabelMap
from scanjudge.metrics.instances import LesionMatches, ObjectPairs, grouped
from scanjudge.metrics.object_table import lesion_table
from scanjudge.metrics.overlap import Overlap
from scanjudge.plugins import Pair

REFERENCE, PREDICTION = 0, 1


class Tissue(LesionSpec):
    label: PositiveInt


class TrackSettings(LesionSettings, PenaltySettings):
    merge_by: tuple[Tissue, ...] = Field((), description="in turn, the tissues whose objects join lesions")
    predicted_size_in: Literal["voxels", "mm3"] = Field(
        "voxels", description="how lesion.min_volume_mm3 is read when predicted objects are deleted"
    )
    count_false_positives: bool = Field(True, description="whether each enters the means with the worst value")


def _objects(pair: Pair, side: int, labels: Sequence[int], rule: LesionSpec, settings: TrackSettings) -> LabelMap:
    """One tissue's objects before any merging. The reference keeps its small ones until they have been matched."""
    objects = pair.maps.once(
        ("grouped", side, tuple(labels), rule.growth),
        lambda: grouped(pair.maps.sides[side].mask(labels).whole(), rule.growth),
    )
    if side == REFERENCE:
        return objects
    voxel = pair.voxel_mm3 if settings.predicted_size_in == "mm3" else 1
    return objects.select(np.flatnonzero(objects.sizes() * voxel > rule.min_volume_mm3)).renumbered()


def _merged(objects: LabelMap, bridges: LabelMap) -> LabelMap:
    """Objects become one if the first of the `bridges` that each touches is the same."""
    count = objects.sizes().size
    if count < 2 or not bridges.labels.size:
        return objects
    joined_to = np.arange(count)
    for number in range(count):
        grown = LabelMap.of_mask(objects.look_up([number]).mask().grown(1))
        if (touched := ObjectPairs.of(grown, bridges).prediction).size:
            joined_to[number] = count + touched.min()
    return replace(objects, labels=joined_to[objects.labels]).renumbered()


def _lesions(pair: Pair, side: int, settings: TrackSettings) -> LabelMap:
    objects = _objects(pair, side, pair.labels, settings.lesion, settings)
    for tissue in settings.merge_by:
        objects = _merged(objects, _objects(pair, side, [tissue.label], tissue, settings))
    return objects


def _matches(pair: Pair, settings: TrackSettings) -> LesionMatches:
    return pair.once(
        ("BraTS 2024", settings),
        lambda: LesionMatches(
            _lesions(pair, REFERENCE, settings),
            _lesions(pair, PREDICTION, settings),
            pair.maps.spacing_kji_mm,
            growth=settings.lesion.growth,
            min_volume_mm3=settings.lesion.min_volume_mm3 / pair.maps.thickness_mm,
            count_false_positives=settings.count_false_positives,
        ),
    )


def _counts(pair: Pair, settings: TrackSettings) -> dict[str, float]:
    return _matches(pair, settings).counts()


def _penalty(pair: Pair, settings: TrackSettings) -> float:
    """Tracks without a fixed penalty take the grid's diagonal in voxels, although their distances are in mm."""
    return settings.penalty_mm or math.hypot(*pair.shape)


def _worst_distance(pair: Pair, settings: TrackSettings) -> float:
    return max(_penalty(pair, settings), pair.diagonal_mm)


_MATCHER = Matcher("brats24", lambda pair, settings: lesion_table(_matches(pair, settings), pair.voxel_mm3))
_share = partial(share, settings=TrackSettings, counts=_counts, matcher=_MATCHER)


@_share(key="LesionDice")
def brats24_lesion_dice(pair: Pair, settings: TrackSettings) -> float:
    """The mean Dice over lesions."""
    return _matches(pair, settings).dice()


@distance(
    key="LesionHD95",
    settings=TrackSettings,
    counts=_counts,
    matcher=_MATCHER,
    worst=_worst_distance,
    is_penalised=lambda pair, settings: _matches(pair, settings).unmatched > 0,
)
def brats24_lesion_hd95(pair: Pair, settings: TrackSettings) -> float:
    """The mean area-weighted HD95 over lesions."""
    return _matches(pair, settings).hd95(_penalty(pair, settings))


@_share(key="LesionNSD0p5")
def brats24_lesion_nsd_0p5(pair: Pair, settings: TrackSettings) -> float:
    """The mean NSD over lesions, at 0.5 mm."""
    return _matches(pair, settings).nsd(0.5)


@_share(key="LesionNSD1")
def brats24_lesion_nsd_1(pair: Pair, settings: TrackSettings) -> float:
    """The mean NSD over lesions, at 1 mm."""
    return _matches(pair, settings).nsd(1.0)


@_share(key="Dice")
def brats24_dice(pair: Pair, settings: TrackSettings) -> float:
    """The whole region's Dice, once the small predicted objects are deleted."""
    predicted = _objects(pair, PREDICTION, pair.labels, settings.lesion, settings)
    return Overlap.of(pair.masks[REFERENCE], predicted.mask()).dice
