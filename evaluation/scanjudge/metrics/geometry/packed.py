"""Masks that would take too many intervals, such as noise, at a bit a voxel. They are unpacked a slab at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel, trailing_zeros
from scanjudge.metrics.geometry.masks import END, MARGIN, PLANE, ROW, LabelMap, Mask, require_addressable
from scanjudge.metrics.geometry.runs import Runs, is_among

_SLAB_VOXELS = 1 << 21


@kernel
def _bounds(words: Array, first_row: int, bounds: Array) -> int:
    """The bounds of a block of rows, as (plane, row, word), whose first one begins at the address `first_row`.

    All are counted, and as many are written as `bounds` has room for.
    """
    n = 0
    for z in range(words.shape[0]):
        for y in range(words.shape[1]):
            carry = 0
            for w in range(words.shape[2]):
                changes = words[z, y, w] ^ (words[z, y, w] << 1 | carry)
                carry = words[z, y, w] >> 63 & 1
                while changes:
                    if n < bounds.size:
                        bounds[n] = first_row + z * PLANE + y * ROW + 64 * w + trailing_zeros(changes)
                    n += 1
                    changes &= changes - 1
    return n


def _slab_thickness(shape: tuple[int, ...]) -> int:
    """A multiple of four, so that slabs do not cut through a surface's bricks."""
    return 4 * math.ceil(_SLAB_VOXELS / math.prod(shape[1:]) / 4)


@dataclass(frozen=True)
class PackedMask:
    """`words` holds each row as 64-bit words, which end in at least one empty bit."""

    words: Array
    shape: tuple[int, ...]

    @classmethod
    def where(cls, array: Array, inside: Callable[[Array], Array]) -> PackedMask:
        """The voxels for which `inside`, given a slab of the array, is true."""
        width, thickness = array.shape[-1], _slab_thickness(array.shape)
        packed = np.zeros((*array.shape[:-1], 8 * (width // 64 + 1)), np.uint8)
        for first in range(0, len(array), thickness):
            slab = slice(first, first + thickness)
            packed[slab, ..., : (width + 7) // 8] = np.packbits(inside(array[slab]), axis=-1, bitorder="little")
        return cls(packed.view(np.int64), array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def steps(self) -> tuple[int, ...]:
        return (PLANE, ROW, 1)[-self.ndim :]

    @property
    def size(self) -> int:
        return int(np.bitwise_count(self.words.view(np.uint64)).sum())

    def __bool__(self) -> bool:
        return bool(self.words.any())

    @property
    def _origin(self) -> int:
        """The address at which the first slab begins."""
        return MARGIN * PLANE + (MARGIN * ROW if self.ndim == 2 else 0)

    def cuts(self) -> list[int]:
        thickness = _slab_thickness(self.shape)
        return [0, *(self._origin + n * self.steps[0] for n in range(thickness, self.shape[0], thickness)), END]

    def between(self, first: int, end: int) -> Mask:
        low, high = (min(max((address - self._origin) // self.steps[0], 0), self.shape[0]) for address in (first, end))
        words = self.words[low:high] if self.ndim == 3 else self.words[None, low:high]
        bounds = np.empty(_bounds(words, 0, np.empty(0, np.int64)), np.int64)
        _bounds(words, MARGIN * (PLANE + ROW + 1) + low * self.steps[0], bounds)
        return Mask(bounds, self.ndim)

    def whole(self) -> Mask:
        return self.between(0, END)


# Counting voxels and measuring surfaces need only slabs, so they take either kind.
AnyMask = Mask | PackedMask


@dataclass(frozen=True)
class Labels:
    """A label map, which gives each region's mask in the form that suits it."""

    runs: Runs

    def __post_init__(self) -> None:
        require_addressable(self.runs.shape)

    @cached_property
    def intervals(self) -> LabelMap:
        return LabelMap.from_runs(self.runs)

    def mask(self, labels: Sequence[int] | None = None) -> AnyMask:
        """The voxels with one of these labels, or by default with any but 0."""
        if self.runs.edges is not None:
            return self.intervals.mask(labels)
        return PackedMask.where(self.runs.to_array(), lambda v: v != 0 if labels is None else is_among(v, labels))
