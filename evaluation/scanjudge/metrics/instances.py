"""Scores that treat a mask as separate objects: lesion F1, panoptic quality and the lesion-wise scores of BraTS.

Objects are a `LabelMap` whose labels run from 0 without a gap, as `components` and `renumbered` give them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.geometry.masks import LabelMap, Mask, components
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.surface import Convention, Surface, SurfaceDistances

BRATS_PENALTY_MM = 374.0
_LARGE_VOXELS = 1 << 16

# `overlap`: an object is matched if it meets any on the other side, so one may serve several.
# `one_to_one`: pairs are taken from the highest IoU down, each object at most once.
MatchRule = Literal["overlap", "one_to_one"]
Sides = tuple[Array, Array]  # a value for each of the reference's objects, and for each of the prediction's


@dataclass(frozen=True)
class LesionScores:
    dice: float
    hd95: float
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True)
class PanopticScores:
    pq: float
    sq: float
    rq: float
    tp: int
    fp: int
    fn: int

    def counts(self) -> dict[str, float]:
        return {"sq": self.sq, "rq": self.rq, "pq_tp": self.tp, "pq_fp": self.fp, "pq_fn": self.fn}


@dataclass(frozen=True)
class DetectionScores:
    """`tp` and `fn` count the reference's objects with and without a match, `fp` the predicted ones without."""

    f1: float
    count_difference: int
    fp_volume_ml: float
    fn_volume_ml: float
    tp: int
    fp: int
    fn: int


@dataclass(frozen=True)
class ObjectPairs:
    """Each object's size in voxels, and the pairs that overlap: both objects' numbers and the voxels shared."""

    reference_sizes: Array
    prediction_sizes: Array
    reference: Array
    prediction: Array
    shared: Array

    @classmethod
    def of(cls, reference: LabelMap, prediction: LabelMap) -> ObjectPairs:
        reference_sizes, prediction_sizes = reference.sizes(), prediction.sizes()
        mine, theirs, shared = reference.overlaps(prediction)
        width = max(prediction_sizes.size, 1)
        keys = reference.labels[mine].astype(np.int64) * width + prediction.labels[theirs]
        keys, index = np.unique(keys, return_inverse=True)
        return cls(reference_sizes, prediction_sizes, keys // width, keys % width, np.bincount(index, shared))

    @property
    def iou(self) -> Array:
        either = self.reference_sizes[self.reference] + self.prediction_sizes[self.prediction] - self.shared
        iou: Array = self.shared / either
        return iou

    def matches(self, rule: MatchRule, min_iou: float, ignored: Sides) -> Array:
        """The indices of the pairs that count as matches, which those with an `ignored` object never do."""
        if rule not in ("overlap", "one_to_one"):
            raise ValueError(f"match must be overlap or one_to_one, got {rule!r}")
        if not 0 <= min_iou <= 1:
            raise ValueError(f"min_iou must be from 0 to 1, got {min_iou}")
        iou = self.iou
        candidates = np.flatnonzero((iou >= min_iou) & ~ignored[0][self.reference] & ~ignored[1][self.prediction])
        if rule == "overlap":
            return candidates
        found, used, accepted = set(), set(), []
        for pair in candidates[np.argsort(-iou[candidates], kind="stable")]:
            if self.reference[pair] not in found and self.prediction[pair] not in used:
                found.add(self.reference[pair])
                used.add(self.prediction[pair])
                accepted.append(pair)
        return np.array(accepted, np.int64)


@dataclass(frozen=True)
class ObjectMatches:
    """`matches` are indices of `pairs`. An object without a match is missed or false, unless it is `ignored`."""

    objects: tuple[LabelMap, LabelMap]
    pairs: ObjectPairs
    matches: Array
    ignored: Sides

    @classmethod
    def of(
        cls,
        objects: tuple[LabelMap, LabelMap],
        rule: MatchRule,
        min_iou: float,
        voxel_mm3: float = 1.0,
        min_volume_mm3: float = 0.0,
    ) -> ObjectMatches:
        """Objects under `min_volume_mm3` are ignored on both sides."""
        if not min_volume_mm3 >= 0:
            raise ValueError(f"min_volume_mm3 must be zero or positive, got {min_volume_mm3}")
        # Headers hold spacings as float32, which must not push an object of exactly that volume under it.
        min_voxels = min_volume_mm3 / voxel_mm3 * (1 - 1e-6)
        pairs = ObjectPairs.of(*objects)
        ignored = pairs.reference_sizes < min_voxels, pairs.prediction_sizes < min_voxels
        return cls(objects, pairs, pairs.matches(rule, min_iou, ignored), ignored)

    def detection(self, voxel_mm3: float) -> DetectionScores:
        """With no object at all, F1 is 1."""
        pairs = self.pairs
        references, predictions = (int(np.count_nonzero(~ignored)) for ignored in self.ignored)
        missed = np.delete(pairs.reference_sizes * ~self.ignored[0], pairs.reference[self.matches])
        stray = np.delete(pairs.prediction_sizes * ~self.ignored[1], pairs.prediction[self.matches])
        fp, fn = int(np.count_nonzero(stray)), int(np.count_nonzero(missed))
        tp = references - fn
        return DetectionScores(
            f1=2 * tp / (2 * tp + fp + fn) if tp + fp + fn else 1.0,
            count_difference=abs(references - predictions),
            fp_volume_ml=float(stray.sum()) * voxel_mm3 / 1000,
            fn_volume_ml=float(missed.sum()) * voxel_mm3 / 1000,
            tp=tp,
            fp=fp,
            fn=fn,
        )

    def panoptic(self) -> PanopticScores:
        """For matches that are one to one, with no object ignored."""
        pairs = self.pairs
        ious = pairs.iou[self.matches]
        tp, fp, fn = ious.size, pairs.prediction_sizes.size - ious.size, pairs.reference_sizes.size - ious.size
        if not tp + fp + fn:
            return PanopticScores(1.0, 1.0, 1.0, 0, 0, 0)
        sq = math.fsum(ious) / max(tp, 1)
        rq = tp / (tp + fp / 2 + fn / 2)
        return PanopticScores(sq * rq, sq, rq, tp, fp, fn)


def grouped(mask: Mask, growth: int) -> LabelMap:
    """The mask's objects, where pieces that meet after `growth` dilations are one."""
    zones = components(mask.grown(growth))
    whole = LabelMap.of_mask(mask)
    return replace(whole, labels=zones.labels[zones.ends.searchsorted(whole.starts, side="right")])


def _labels_in(objects: LabelMap, zone: Mask) -> Array:
    return np.unique(objects.labels[LabelMap.of_mask(zone).overlaps(objects)[1]])


@dataclass(frozen=True)
class _Match:
    """A lesion and the objects that meet it.

    In noise, one vast object meets every lesion. The `shared` objects are such ones, and their surface is built once.
    """

    number: int
    lesion: Mask
    near: Array
    overlap: Overlap
    shared: tuple[int, ...]
    rest: Mask


class LesionMatches:
    """BraTS's lesion-wise scoring, for any grouping of the reference into `lesions` and the prediction into `objects`.

    A lesion's match is the union of the objects that meet it once it has grown by `growth`. An object that meets no
    lesion is a false positive. Lesions of at most `min_volume_mm3` are then dropped. A score is the mean of one entry
    for each lesion and, with `count_false_positives`, for each false positive.
    """

    def __init__(
        self,
        lesions: LabelMap,
        objects: LabelMap,
        spacing_mm: tuple[float, ...],
        *,
        growth: int,
        min_volume_mm3: float,
        count_false_positives: bool = True,
    ) -> None:
        self.sides = lesions, objects
        self._objects, self._spacing_mm = objects, spacing_mm
        self._sizes = objects.sizes()
        self._is_large = self._sizes >= _LARGE_VOXELS
        self._small_objects = objects.select(np.flatnonzero(~self._is_large)) if self._is_large.any() else objects
        is_kept = lesions.sizes() * math.prod(spacing_mm) > min_volume_mm3
        self._is_stray = self._sizes > 0
        self._is_stray[_labels_in(objects, lesions.mask(np.flatnonzero(~is_kept)).grown(growth))] = False
        found = [self._match(n, lesions.look_up([n]).mask(), growth) for n in np.flatnonzero(is_kept).tolist()]
        self.matches = tuple(sorted(filter(None, found), key=lambda match: match.shared))
        self.ignored = ~is_kept, ~self._is_stray  # as in `ObjectMatches`
        self.tp, self.fn = len(self.matches), len(found) - len(self.matches)
        self.fp = int(np.count_nonzero(self._is_stray))
        self.unmatched = self.fn + self.fp if count_false_positives else self.fn

    def counts(self) -> dict[str, float]:
        return {"lesion_tp": self.tp, "lesion_fp": self.fp, "lesion_fn": self.fn}

    def _match(self, number: int, lesion: Mask, growth: int) -> _Match | None:
        near = _labels_in(self._objects, lesion.grown(growth))
        self._is_stray[near] = False
        if not near.size:
            return None
        in_both = LabelMap.of_mask(lesion).overlaps(self._objects)[2].sum()
        overlap = Overlap(lesion.size, int(self._sizes[near].sum()), int(in_both))
        large = near[self._is_large[near]]
        rest = self._small_objects.look_up(near).mask()
        if large.size and np.isin(large, _labels_in(self._objects, rest.grown(1, 26))).any():
            # Touching surfaces do not add up.
            return _Match(number, lesion, near, overlap, (), self._objects.mask(near))
        return _Match(number, lesion, near, overlap, tuple(large.tolist()), rest)

    def _distances(self, convention: Convention) -> Iterator[SurfaceDistances]:
        surface = partial(Surface.of, spacing_mm=self._spacing_mm, convention=convention)
        for labels, matches in itertools.groupby(self.matches, lambda match: match.shared):
            shared = [surface(self._objects.mask(labels))] if labels else []
            for match in matches:
                predicted = reduce(Surface.joined, [*shared, surface(match.rest)] if match.rest else shared)
                yield SurfaceDistances(surface(match.lesion), predicted, self._spacing_mm, convention)

    def _mean(self, matched: list[float], worst: float, best: float) -> float:
        """A miss or a false positive enters as `worst`. With no entry at all, the result is `best`."""
        entries = len(matched) + self.unmatched
        return (math.fsum(matched) + worst * self.unmatched) / entries if entries else best

    def dice(self) -> float:
        return self._mean([match.overlap.dice for match in self.matches], worst=0.0, best=1.0)

    def hd95(self, penalty_mm: float) -> float:
        """Area-weighted, as in every BraTS script."""
        return self._mean([found.hd95() for found in self._distances("area_weighted")], worst=penalty_mm, best=0.0)

    def nsd(self, tolerance_mm: float) -> float:
        """As in BraTS 2024: on border voxels, the plain mean of the two directions' shares within the tolerance."""
        shares = [sum(found.directed_shares(tolerance_mm)) / 2 for found in self._distances("pooled")]
        return self._mean(shares, worst=0.0, best=1.0)
