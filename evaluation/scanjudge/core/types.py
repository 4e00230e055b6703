"""Arrays and records as they are used across the package, and which axes of an array count."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]  # JSON values and arrays: what a job returns and a store keeps


def spanned_axes(shape: Sequence[int]) -> list[int]:
    """All axes but that of a single slice: a volume with an axis of length 1 is a 2D image."""
    axes = list(range(len(shape)))
    if len(shape) == 3 and 1 in shape:
        axes.remove(max(axis for axis in axes if shape[axis] == 1))
    return axes
