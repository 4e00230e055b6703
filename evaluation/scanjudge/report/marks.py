"""Where a view is most wrong, if its kind does not say."""

import numpy as np

from scanjudge.contract.views import MOST_MARKS, Mark, Outlines, largest_marks
from scanjudge.core.types import Array
from scanjudge.metrics.geometry.masks import LabelMap, components
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.instances import ObjectPairs
from scanjudge.report.patches import extremes, pooled

_BLOCKS_ON_AN_AXIS = 24
_LEAST_BLOCK_VOXELS = 3  # along an axis


def of_outlines(view: Outlines) -> list[Mark]:
    """Whole objects are listed apart from slivers at a border, so that a small one far away is not crowded out."""
    sides = [
        LabelMap.from_runs(Runs.from_array(array.T if view.has_objects else array.T != 0))
        for array in (view.reference, view.prediction)
    ]
    masks = [side.mask() for side in sides]
    objects = [side.instances() for side in sides]
    pairs = ObjectPairs.of(*objects)
    marks = []
    for side, (word, partners) in enumerate([("Missed", pairs.reference), ("False", pairs.prediction)]):
        numbers = np.arange(objects[side].sizes().size)
        is_alone = ~np.isin(numbers, partners)
        marks += largest_marks(objects[side], is_alone, f"{word} object")
        if view.has_objects:
            is_unmatched = ~is_alone & ~np.isin(numbers, partners[pairs.iou > 0.5])
            name = ("Reference", "Predicted")[side]
            marks += largest_marks(objects[side], is_unmatched, f"{name} object with no IoU over 0.5")
        parts = components(objects[side].mask(numbers[~is_alone]).subtract(masks[1 - side]))
        marks += largest_marks(parts, np.ones(parts.sizes().size, bool), f"{word} part")
    return sorted(marks, key=lambda mark: -mark.voxels)


def of_difference(difference: Array) -> list[Mark]:
    """The most wrong voxel in each of the blocks with the most squared error, of which no two are neighbours.

    Blocks that touch and are wrong alike, within a factor of two, are one place.
    """
    from scipy.ndimage import label

    steps = np.maximum(np.array(difference.shape) // _BLOCKS_ON_AN_AXIS, _LEAST_BLOCK_VOXELS)
    errors = pooled(np.square(difference), steps.tolist(), np.add)
    peaks = extremes(difference, steps.tolist())
    marks: list[Mark] = []
    while len(marks) < MOST_MARKS and errors.any():
        block = np.array(np.unravel_index(errors.argmax(), errors.shape))
        inside = np.abs(difference[tuple(map(slice, block * steps, (block + 1) * steps))])
        index = block * steps + np.unravel_index(inside.argmax(), inside.shape)
        value = difference[tuple(index)]
        marks.append(Mark(f"Too {'high' if value > 0 else 'low'} by {abs(value):.4g}", index.tolist()))
        errors[tuple(map(slice, np.maximum(block - 2, 0), block + 3))] = 0
        shares = peaks / peaks[tuple(block)]
        regions = label((shares >= 0.5) & (shares <= 2))[0]
        errors[regions == regions[tuple(block)]] = 0
    return marks
