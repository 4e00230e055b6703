"""Scores of a mask's shape: centreline Dice and the Betti-0 error."""

from collections.abc import Sequence

import numpy as np

from scanjudge.metrics.geometry.masks import Connectivity, Mask, components


def betti0_error(reference: Mask, prediction: Mask, connectivity: Connectivity = 26) -> int:
    r, p = (components(mask, connectivity).sizes().size for mask in (reference, prediction))
    return abs(r - p)


def _skeleton_share(mask: Mask, other: Mask, shape: Sequence[int], reverse_axes: bool) -> float:
    from skimage.morphology import skeletonize

    # Only the mask's box is thinned. It keeps a margin, as scikit-image treats a volume of one slice as a picture.
    low, high = mask.box()
    first = np.maximum(np.subtract(low, 1), 0)
    extent = np.minimum(np.add(high, 1), shape) - first
    box, inside = (side.to_array(extent.tolist(), first.tolist()) for side in (mask, other))
    if reverse_axes:
        box, inside = box.T, inside.T
    on_skeleton = inside[skeletonize(box)]  # type: ignore[no-untyped-call]
    return float(on_skeleton.mean()) if on_skeleton.size else 0.0


def cldice(reference: Mask, prediction: Mask, shape: Sequence[int], *, reverse_axes: bool = False) -> float:
    """Thinning depends on the order of the axes. `reverse_axes` thins masks of a (z, y, x) grid as (x, y, z)."""
    if not (reference and prediction):
        return 0.0 if reference or prediction else 1.0
    found = _skeleton_share(reference, prediction, shape, reverse_axes)
    right = _skeleton_share(prediction, reference, shape, reverse_axes)
    return 2 * found * right / (found + right) if found + right else 0.0
