"""MAMA-MIA 2025: a Dice that is 0 for two empty masks, and an HD95 for which the image's edge is no border."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from scanjudge.core.types import Array
from scanjudge.plugins import Pair, segmentation_metric

LONGEST_VOXELS = 150


@segmentation_metric(key="Dice", higher_is_better=True, best=1.0, worst=0.0)
def mama_mia_dice(pair: Pair) -> float:
    """Dice, or 0 if both masks are empty."""
    return pair.overlap.dice if pair.overlap.reference else 0.0


def _border(mask: Array) -> Array:
    """The indices of the voxels that have a face neighbour of background."""
    (extent,) = ndimage.find_objects(mask.view(np.uint8))
    starts = [max(axis.start - 1, 0) for axis in extent]
    box = mask[tuple(slice(start, axis.stop + 1) for start, axis in zip(starts, extent, strict=True))]
    return np.argwhere(box & ~ndimage.binary_erosion(box, border_value=1)) + starts


@segmentation_metric(key="NormHD", higher_is_better=False, best=0.0, worst=1.0)
def mama_mia_norm_hd(pair: Pair) -> float:
    """The larger of the two directions' HD95 in voxels, over 150 and at most 1. It is 1 if one mask is empty."""
    if not (pair.overlap.reference and pair.overlap.prediction):
        return float(bool(pair.overlap.reference or pair.overlap.prediction))
    borders = _border(pair.reference), _border(pair.prediction)
    if not all(map(len, borders)):  # a mask fills the image
        return float(any(map(len, borders)))
    distances = [KDTree(target).query(source)[0] for source, target in (borders, borders[::-1])]
    return min(max(float(np.percentile(each, 95)) for each in distances) / LONGEST_VOXELS, 1.0)
