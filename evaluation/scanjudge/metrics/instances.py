"""Scores that treat a mask as separate objects: BraTS 2023 lesion-wise scores and panoptic quality."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.masks import MARGIN, LabelMap, Mask, components
from scanjudge.metrics.surface import SurfaceDistances

BRATS_PENALTY_MM = 374.0
MAX_GROWTH = MARGIN - 2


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


def _pairs(a: LabelMap, b: LabelMap) -> tuple[Array, Array, Array]:
    """Each pair of labels (numbered from 0) that overlap, and by how many voxels."""
    mine, theirs, shared = a.overlaps(b)
    width = int(b.labels.max(initial=0)) + 1
    keys, index = np.unique(a.labels[mine].astype(np.int64) * width + b.labels[theirs], return_inverse=True)
    return keys // width, keys % width, np.bincount(index, shared)


def _grown(mask: Mask, steps: int) -> Mask:
    """Each step adds the 18 neighbours that share a face or an edge: a square in each of the three planes."""
    for _ in range(steps):
        squares = [mask.widened(a).widened(b) for a, b in itertools.combinations(mask.steps, 2)]
        mask = reduce(Mask.unite, squares)
    return mask


def lesion_wise(
    reference: Mask,
    prediction: Mask,
    spacing_mm: tuple[float, ...],
    growth: int,
    min_volume_mm3: float,
    penalty_mm: float,
) -> LesionScores:
    if not 0 <= growth <= MAX_GROWTH:
        raise ValueError(f"growth must be from 0 to {MAX_GROWTH}, got {growth}")
    zones, predicted = components(_grown(reference, growth)), components(prediction)
    starts, ends = reference.bounds[::2], reference.bounds[1::2]
    lesions = LabelMap(starts, ends, zones.labels[np.searchsorted(zones.ends, starts, side="right")], reference.ndim)
    zone_of, component_of, _ = _pairs(zones, predicted)
    predicted_count = predicted.sizes().size
    fp = predicted_count - np.unique(component_of).size
    predicted = predicted.select(np.unique(component_of))

    kept = np.flatnonzero(lesions.sizes() * math.prod(spacing_mm) > min_volume_mm3)
    found = kept[np.isin(kept, zone_of)]
    dice, hd95 = 0.0, penalty_mm * (fp + kept.size - found.size)
    for zone in found:
        lesion, match = lesions.select([zone]).mask(), predicted.select(component_of[zone_of == zone]).mask()
        dice += 2 * lesion.intersect(match).size / (lesion.size + match.size)
        hd95 += SurfaceDistances(lesion, match, spacing_mm, "area_weighted").hd95()
    n = kept.size + fp
    return LesionScores(dice / n if n else 1.0, hd95 / n if n else 0.0, found.size, fp, kept.size - found.size)


def panoptic(reference: LabelMap, prediction: LabelMap, min_iou: float = 0.5) -> PanopticScores:
    """Each distinct label is one instance."""
    a, b = (replace(side, labels=np.unique(side.labels, return_inverse=True)[1]) for side in (reference, prediction))
    sizes_a, sizes_b = a.sizes(), b.sizes()
    if not sizes_a.size + sizes_b.size:
        return PanopticScores(1.0, 1.0, 1.0, 0, 0, 0)
    in_a, in_b, shared = _pairs(a, b)
    iou = shared / (sizes_a[in_a] + sizes_b[in_b] - shared)
    candidates = np.flatnonzero(iou >= min_iou)
    taken_a, taken_b, accepted = set(), set(), []
    for pair in candidates[np.argsort(-iou[candidates], kind="stable")]:
        if in_a[pair] not in taken_a and in_b[pair] not in taken_b:
            taken_a.add(in_a[pair])
            taken_b.add(in_b[pair])
            accepted.append(iou[pair])
    tp = len(accepted)
    fp, fn = sizes_b.size - tp, sizes_a.size - tp
    sq, rq = math.fsum(accepted) / max(tp, 1), tp / (tp + fp / 2 + fn / 2)
    return PanopticScores(sq * rq, sq, rq, tp, fp, fn)
