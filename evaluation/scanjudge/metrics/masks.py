"""Binary masks as sorted intervals, so that work grows with a mask's surface and not with its volume.

A voxel (z, y, x) has the address `z * PLANE + y * ROW + x`, each coordinate first raised by a margin.
Adding 1, ROW or PLANE to every address moves a mask by one voxel, and the margin keeps rows apart.
Erosion and dilation are then intersections and unions of a mask with its own shifted copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.runs import Runs

BITS = 18
ROW, PLANE = 1 << BITS, 1 << 2 * BITS
MARGIN = 64
MAX_AXIS = ROW - 2 * MARGIN

# Truth tables for `_combine`: bit (in_a + 2 * in_b) says whether such a voxel is kept.
_AND, _OR, _AND_NOT = 0b1000, 0b1110, 0b0010
_INWARD = np.array([1, -1])


@kernel
def _combine(a: Array, b: Array, shift: int, table: int) -> Array:
    out = np.empty(a.size + b.size, np.int64)
    end = 1 << 62
    i = j = n = 0
    while i < a.size or j < b.size:
        next_a = a[i] if i < a.size else end
        next_b = b[j] + shift if j < b.size else end
        at = min(next_a, next_b)
        i += next_a == at
        j += next_b == at
        # An odd number of bounds passed means inside; the same holds for the output.
        out[n] = at
        n += (table >> ((i & 1) + 2 * (j & 1)) ^ n) & 1
    return out[:n]


@kernel
def _place(edges: Array, keep: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    """Cut the runs numbered in `keep` at row ends and give them addresses."""
    size = 0
    for run in keep:
        size += (edges[run + 1] - 1) // width - edges[run] // width + 1
    starts, ends, owners = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    n = 0
    for run in keep:
        at = edges[run]
        while at < edges[run + 1]:
            row, x = divmod(at, width)
            z, y = divmod(row, height)
            length = min(edges[run + 1] - at, width - x)
            starts[n] = (z + MARGIN) * PLANE + (y + MARGIN) * ROW + x + MARGIN
            ends[n], owners[n] = starts[n] + length, run
            at += length
            n += 1
    return starts, ends, owners


def ranges(starts: Array, ends: Array) -> Array:
    """`concatenate([arange(s, e) for s, e in zip(starts, ends)])`."""
    lengths = ends - starts
    result: Array = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return result


@dataclass(frozen=True)
class Mask:
    """`bounds` is start, end, start, end, ... in strictly rising order."""

    bounds: Array
    ndim: int

    @property
    def size(self) -> int:
        return int((self.bounds[1::2] - self.bounds[::2]).sum())

    @property
    def steps(self) -> tuple[int, ...]:
        """What moves an address by one voxel along each array axis."""
        return (PLANE, ROW, 1)[-self.ndim :]

    def __bool__(self) -> bool:
        return self.bounds.size > 0

    def intersect(self, other: Mask, shift: int = 0) -> Mask:
        return Mask(_combine(self.bounds, other.bounds, shift, _AND), self.ndim)

    def unite(self, other: Mask, shift: int = 0) -> Mask:
        return Mask(_combine(self.bounds, other.bounds, shift, _OR), self.ndim)

    def subtract(self, other: Mask) -> Mask:
        return Mask(_combine(self.bounds, other.bounds, 0, _AND_NOT), self.ndim)

    def widened(self, step: int) -> Mask:
        return self.unite(self, step).unite(self, -step)

    def addresses(self) -> Array:
        return ranges(self.bounds[::2], self.bounds[1::2])

    def contains(self, addresses: Array) -> Array:
        inside: Array = np.searchsorted(self.bounds, addresses, side="right") & 1
        return inside

    def border(self) -> Mask:
        """Voxels with a face neighbour outside the mask; beyond the image counts as outside."""
        intervals = self.bounds.reshape(-1, 2)
        core = Mask((intervals.compress(intervals[:, 1] - intervals[:, 0] > 2, axis=0) + _INWARD).ravel(), self.ndim)
        for step in self.steps[:-1]:
            core = core.intersect(self, step).intersect(self, -step)
        return self.subtract(core)


@dataclass(frozen=True)
class LabelMap:
    """The non-zero voxels of a label map, as disjoint intervals in rising order with a label each."""

    starts: Array
    ends: Array
    labels: Array
    ndim: int

    @classmethod
    def from_runs(cls, runs: Runs) -> LabelMap:
        if len(runs.shape) not in (2, 3) or max(runs.shape) > MAX_AXIS:
            raise ValueError(f"expected a 2D or 3D array of at most {MAX_AXIS} on an axis, got shape {runs.shape}")
        starts, ends, owners = _place(runs.edges, np.flatnonzero(runs.values), *runs.shape[-2:])
        return cls(starts, ends, runs.values[owners], len(runs.shape))

    def select(self, labels: Sequence[int] | Array) -> LabelMap:
        few = 0 < len(labels) < 8
        chosen = (
            reduce(np.logical_or, (self.labels == label for label in labels)) if few else np.isin(self.labels, labels)
        )
        keep = chosen.nonzero()[0]
        return LabelMap(self.starts[keep], self.ends[keep], self.labels[keep], self.ndim)

    def mask(self) -> Mask:
        bounds = np.empty((self.starts.size, 2), np.int64)
        bounds[:, 0], bounds[:, 1] = self.starts, self.ends
        keep = np.ones(bounds.shape, bool)
        keep[1:, 0] = keep[:-1, 1] = self.starts[1:] != self.ends[:-1]
        return Mask(bounds[keep], self.ndim)

    def sizes(self) -> Array:
        """Voxels per label, for labels numbered from 0."""
        return np.bincount(self.labels, self.ends - self.starts)

    def overlaps(self, other: LabelMap, shift: int = 0, reach: int = 0) -> tuple[Array, Array, Array]:
        """Each pair of intervals that meet once `other` is shifted: both indices, and the voxels shared.

        With `reach` 1, intervals that only touch end to start meet too.
        """
        first = np.searchsorted(other.ends, self.starts - shift - reach, side="right")
        last = np.searchsorted(other.starts, self.ends - shift + reach, side="left")
        mine, theirs = np.repeat(np.arange(first.size), last - first), ranges(first, last)
        low = np.maximum(self.starts[mine], other.starts[theirs] + shift)
        return mine, theirs, np.minimum(self.ends[mine], other.ends[theirs] + shift) - low


def components(mask: Mask) -> LabelMap:
    """The 26-connected (in 2D, 8-connected) pieces, numbered from 0."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n = mask.bounds.size // 2
    pieces = LabelMap(mask.bounds[::2].copy(), mask.bounds[1::2].copy(), np.arange(n), mask.ndim)
    if not n:
        return pieces
    shifts = (ROW,) if mask.ndim == 2 else (ROW, PLANE - ROW, PLANE, PLANE + ROW)
    links = np.concatenate([pieces.overlaps(pieces, shift, reach=1)[:2] for shift in shifts], axis=1)
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(n, n))
    return LabelMap(pieces.starts, pieces.ends, connected_components(graph, directed=False)[1], mask.ndim)
