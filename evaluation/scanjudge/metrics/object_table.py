"""What became of each object in a matching, how large it is and where it lies.

A table is a structured array, with the reference's objects first. `match` is the `id` of the partner with the highest
IoU, or 0. Without a partner, `iou` is the highest with any object of the other side. `centre` is the mean index of
the object's voxels, the fastest axis first.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.geometry.masks import MARGIN, PLANE, ROW, LabelMap
from scanjudge.metrics.instances import LesionMatches, ObjectMatches, ObjectPairs


def object_table(found: ObjectMatches, voxel_mm3: float, ids: Sequence[Array | None] = (None, None)) -> Array:
    """`ids` name each side's objects, which are otherwise numbered from 1."""
    pairs = found.pairs
    sizes = pairs.reference_sizes, pairs.prediction_sizes
    numbers = pairs.reference, pairs.prediction
    names = [np.arange(sizes[side].size) + 1 if given is None else given for side, given in enumerate(ids)]
    is_match = np.isin(np.arange(pairs.shared.size), found.matches)
    iou = pairs.iou
    best_first = np.lexsort((-iou, ~is_match))
    tables = []
    for side, objects in enumerate(found.objects):
        table = np.zeros(sizes[side].size, _columns(objects.ndim))
        table["is_prediction"] = side
        table["id"] = names[side]
        table["is_ignored"] = found.ignored[side]
        table["volume_mm3"] = sizes[side] * voxel_mm3
        table["centre"] = _centres(objects, sizes[side])
        table["confidence"] = np.nan
        paired, first = np.unique(numbers[side][best_first], return_index=True)
        best = best_first[first]
        table["iou"][paired] = iou[best]
        table["match"][paired] = np.where(is_match[best], names[1 - side][numbers[1 - side][best]], 0)
        tables.append(table)
    return np.concatenate(tables)


def lesion_table(found: LesionMatches, voxel_mm3: float) -> Array:
    """A lesion's IoU is that with all the objects that meet it, as in its Dice."""
    pairs = ObjectPairs.of(*found.sides)
    width = pairs.prediction_sizes.size
    # An object may meet a lesion only once that has grown, and then shares no voxel with it.
    near = [match.number * width + match.near.astype(np.int64) for match in found.matches]
    matched = np.concatenate([np.empty(0, np.int64), *near])
    overlapping = pairs.reference * width + pairs.prediction
    keys = np.union1d(matched, overlapping)
    shared = np.zeros(keys.size)
    shared[keys.searchsorted(overlapping)] = pairs.shared
    pairs = replace(pairs, reference=keys // width, prediction=keys % width, shared=shared)
    table = object_table(ObjectMatches(found.sides, pairs, keys.searchsorted(matched), found.ignored), voxel_mm3)
    for match in found.matches:
        table["iou"][match.number] = match.overlap.iou
    return table


def _columns(ndim: int) -> np.dtype[np.void]:
    flags = [("is_prediction", "?"), ("is_ignored", "?")]
    measures = [("iou", "f8"), ("volume_mm3", "f8"), ("confidence", "f4"), ("centre", "f4", (ndim,))]
    return np.dtype([*flags, ("id", "i8"), ("match", "i8"), *measures])


def _centres(objects: LabelMap, sizes: Array) -> Array:
    lengths = objects.ends - objects.starts
    centres = np.empty((sizes.size, objects.ndim))
    for axis, step in enumerate((1, ROW, PLANE)[: objects.ndim]):
        middles = objects.starts // step % ROW - MARGIN + ((lengths - 1) / 2 if step == 1 else 0)
        centres[:, axis] = np.bincount(objects.labels, middles * lengths, sizes.size) / sizes
    return centres
