"""Sets of grid points as bricks of 4x4x4, with a bit for each point.

A smooth surface has some 16 points in a brick, so there is little to sort. The densest surface, that of noise, takes
a few bits a voxel. Bit `16 z + 4 y + x` of a brick is its point (z, y, x).
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import count_ones, inlined, kernel, trailing_zeros
from scanjudge.metrics.geometry.masks import BITS, END, PLANE, ROW, Mask


@inlined
def _spread(v: int) -> int:
    """Move bit n to bit 3n."""
    v = (v | v << 16) & 0xFF0000FF
    v = (v | v << 8) & 0xF00F00F00F
    v = (v | v << 4) & 0xC30C30C30C3
    return (v | v << 2) & 0x249249249249


@kernel
def _extent(bounds: Array, extent: Array) -> int:
    """Counts the stretches that intervals have in bricks. `extent` gets their first and last row and column."""
    stretches, top, bottom, left, right = 0, ROW, 0, ROW, 0
    for i in range(0, bounds.size, 2):
        y = (bounds[i] >> BITS & ROW - 1) >> 2
        first, last = (bounds[i] & ROW - 1) >> 2, (bounds[i + 1] - 1 & ROW - 1) >> 2
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, first), max(right, last)
        stretches += last - first + 1
    extent[0], extent[1], extent[2], extent[3] = top, left, bottom, right
    return stretches


@kernel
def _pack(
    bounds: Array, top: int, left: int, newest: Array, codes: Array, corners: Array, bits: Array, owners: Array
) -> int:
    """Gives each brick's Morton code, corner and bits, and the brick of each stretch of an interval, in turn.

    `newest` holds the newest brick at each place of a layer. One from before `layer_start` belongs to an earlier layer.
    """
    n = stretch = layer_start = 0
    layer = -1
    for i in range(0, bounds.size, 2):
        z, y = bounds[i] >> 2 * BITS, bounds[i] >> BITS & ROW - 1
        x, end = bounds[i] & ROW - 1, bounds[i + 1] & ROW - 1
        if z >> 2 != layer:
            layer, layer_start = z >> 2, n
        while x < end:
            brick = newest[(y >> 2) - top, (x >> 2) - left]
            if brick < layer_start:
                brick = newest[(y >> 2) - top, (x >> 2) - left] = n
                codes[n] = _spread(layer) << 2 | _spread(y >> 2) << 1 | _spread(x >> 2)
                corners[n], bits[n] = (z & ~3) * PLANE + (y & ~3) * ROW + (x & ~3), 0
                n += 1
            length = min(end - x, 4 - (x & 3))
            bits[brick] |= (1 << length) - 1 << 16 * (z & 3) + 4 * (y & 3) + (x & 3)
            owners[stretch] = brick
            stretch += 1
            x += length
    return n


@kernel
def _patterns(elements: Array, owners: Array, bounds: Array, row_shifts: Array, patterns: Array) -> None:
    """For each element, which voxels of its block are within `bounds`: two bits for each row, as in `areas.corners`."""
    for row in range(row_shifts.size):
        j, stretch = 0, -1
        upcoming = bounds[0] + row_shifts[row] if bounds.size else END
        for i in range(0, elements.size, 2):
            first_bit = 16 * (elements[i] >> 2 * BITS & 3) + 4 * (elements[i] >> BITS & 3)
            while upcoming < elements[i]:
                j += 1
                upcoming = bounds[j] + row_shifts[row] if j < bounds.size else END
            for address in range(elements[i], elements[i + 1]):
                stretch += address == elements[i] or address & 3 == 0
                before = j & 1  # an odd number of bounds passed means inside
                j += upcoming == address
                upcoming = bounds[j] + row_shifts[row] if j < bounds.size else END
                patterns[owners[stretch], first_bit + (address & 3)] |= (j & 1 | before << 1) << 2 * row


@kernel
def _clear_shared(codes: Array, bits: Array, other_codes: Array, other_bits: Array) -> None:
    first = 0
    for i in range(codes.size):
        while first < other_codes.size and other_codes[first] < codes[i]:
            first += 1
        for j in range(first, other_codes.size):
            if other_codes[j] != codes[i]:
                break
            bits[i] &= ~other_bits[j]


@kernel
def count_patterns(bits: Array, patterns: Array, counts: Array) -> None:
    """Adds to `counts` how many of these points have each pattern."""
    for brick in range(bits.size):
        left = bits[brick]
        while left:
            counts[patterns[brick, trailing_zeros(left)]] += 1
            left &= left - 1


@kernel
def _choose(bits: Array, step: int, chosen: Array) -> None:
    to_skip = step // 2
    for brick in range(bits.size):
        chosen[brick] = 0
        if to_skip >= count_ones(bits[brick]):
            to_skip -= count_ones(bits[brick])
            continue
        left = bits[brick]
        while left:
            if not to_skip:
                chosen[brick] |= left & -left
                to_skip = step
            to_skip -= 1
            left &= left - 1


def every_nth(bits: Array, step: int) -> Array:
    """Every `step`-th point alone."""
    chosen = np.empty(bits.size, np.int64)
    _choose(bits, step, chosen)
    return chosen


@kernel
def count_points(bits: Array) -> int:
    points = 0
    for brick in range(bits.size):
        points += count_ones(bits[brick])
    return points


@dataclass(frozen=True)
class Bricks:
    """Each brick's Morton code, its first corner's address, and its bits. Rising codes keep neighbours together.

    For surface elements, `patterns[brick, bit]` says which voxels around the point are inside the mask.
    """

    codes: Array
    corners: Array
    bits: Array
    patterns: Array | None

    @classmethod
    def of(cls, elements: Mask, mask: Mask | None = None) -> Bricks:
        """Of voxels, or of the elements of `mask`: 2x2x2 blocks of the grid, each addressed by its last voxel."""
        bounds, extent = elements.bounds, np.empty(4, np.int64)
        stretches = _extent(bounds, extent)
        top, left, bottom, right = extent.tolist()
        newest = np.empty((max(bottom - top + 1, 0), max(right - left + 1, 0)), np.int32)
        newest.fill(-1)
        layers = int(bounds[-1] - bounds[0]) // (4 * PLANE) + 2 if stretches else 0
        room, owners = np.empty((3, min(stretches, newest.size * layers)), np.int64), np.empty(stretches, np.int32)
        count = _pack(bounds, top, left, newest, room[0], room[1], room[2], owners)
        order = room[0, :count].argsort()
        ordered = room.take(order, axis=1)
        codes, corners, bits = ordered[0], ordered[1], ordered[2]
        if mask is None:
            return cls(codes, corners, bits, None)
        row_shifts = np.array([0, ROW] if mask.ndim == 2 else [0, ROW, PLANE, PLANE + ROW])
        patterns = np.zeros((count, 64), np.uint8)
        _patterns(bounds, owners, mask.bounds, row_shifts, patterns)
        return cls(codes, corners, bits, patterns.take(order, axis=0))

    @classmethod
    def in_order(cls, slabs: Iterable[Bricks]) -> Bricks:
        """Slabs without a common point as one set."""
        slabs = list(slabs)
        if len(slabs) == 1:
            return slabs[0]
        order = np.concatenate([slab.codes for slab in slabs]).argsort()
        codes, corners, bits = (
            np.concatenate([getattr(slab, field) for slab in slabs]).take(order)
            for field in ("codes", "corners", "bits")
        )
        patterns = [slab.patterns for slab in slabs if slab.patterns is not None]
        if not patterns:
            return cls(codes, corners, bits, None)
        joined = np.concatenate(patterns)
        del slabs, patterns  # a byte a voxel for noise, which need not exist three times
        return cls(codes, corners, bits, joined.take(order, axis=0))

    def unshared(self, other: Bricks) -> Array:
        """The bits of the points that `other` lacks."""
        bits = self.bits.copy()
        _clear_shared(self.codes, bits, other.codes, other.bits)
        return bits
