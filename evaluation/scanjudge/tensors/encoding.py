"""Runs from an array whose axes are (i, j, k), as nibabel and MONAI have them."""

from collections.abc import Callable

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.geometry.runs import Runs

_BLOCK_VOXELS = 1 << 17  # what stays in the CPU's cache
_MOST_RUNS = 1 << 20  # with more, `Runs` decides whether they are noise


def encoded(array_ijk: Array, convert: Callable[[Runs], Runs]) -> Runs:
    """The same as `Runs.from_array(array_ijk.T, convert)`, without transposing the whole array in memory."""
    is_in_file_order = abs(array_ijk.strides[0]) < abs(array_ijk.strides[-1])
    starts = None if is_in_file_order else _starts(array_ijk.view(f"u{array_ijk.itemsize}"))
    if starts is None:
        return Runs.from_array(array_ijk.T, convert)
    shape = array_ijk.shape[::-1]
    edges = np.append(starts, array_ijk.size)
    values = convert(Runs(shape, edges, array_ijk.T[np.unravel_index(starts, shape)])).values
    differs = np.append(True, values[1:] != values[:-1])
    return Runs(shape, edges[np.append(differs, True)], values[differs])


def _starts(array_ijk: Array) -> Array | None:
    """Where the runs along i start, or None if they are too many."""
    new_rows = np.flatnonzero(array_ijk[0].ravel("F")[1:] != array_ijk[-1].ravel("F")[:-1]) + 1
    plane = array_ijk[0].size
    thickness = max(1, _BLOCK_VOXELS // plane)
    changes = [np.zeros(1, np.intp)]
    found = 1 + new_rows.size
    for first in range(0, len(array_ijk), thickness):
        block = array_ijk[first : first + thickness + 1]
        changes.append(np.flatnonzero(block[1:] != block[:-1]) + (first + 1) * plane)
        found += changes[-1].size
        if found > _MOST_RUNS:
            return None
    places = np.unravel_index(np.concatenate(changes), array_ijk.shape)
    within_rows = np.ravel_multi_index(places, array_ijk.shape, order="F")
    return np.sort(np.append(within_rows, new_rows * len(array_ijk)))
