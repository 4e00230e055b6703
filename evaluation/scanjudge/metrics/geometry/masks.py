"""Binary masks as sorted intervals, so that work grows with a mask's surface and not with its volume.

A voxel (z, y, x) has the address `z * PLANE + y * ROW + x`, each coordinate first raised by a margin.
Adding 1, ROW or PLANE to every address moves a mask by one voxel, and the margin keeps rows apart.
Erosion and dilation are then intersections and unions of a mask with its own shifted copies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Literal

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel, local_array
from scanjudge.metrics.geometry.runs import Runs, is_among, read_only

BITS = 18
ROW, PLANE = 1 << BITS, 1 << 2 * BITS
END = 1 << 3 * BITS  # above every address
MARGIN = 64
MAX_AXIS = ROW - 2 * MARGIN
MAX_GROWTH = MARGIN - 2

# Neighbours share a face (6), a face or an edge (18), or also a corner (26). In 2D these are 4, 8 and 8.
Connectivity = Literal[6, 18, 26]
_AXES_CROSSED = {6: 1, 18: 2, 26: 3}

# Truth tables for `_combine`: bit (in_a + 2 * in_b) says whether such a voxel is kept.
_AND, _OR, _AND_NOT = 0b1000, 0b1110, 0b0010
_SLAB_INTERVALS = 1 << 19


@kernel
def _combine(a: Array, b: Array, shift: int, table: int, out: Array) -> int:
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
    return n


@kernel
def _length(bounds: Array) -> int:
    length = 0
    for i in range(bounds.size // 2):
        length += bounds[2 * i + 1] - bounds[2 * i]
    return length


@kernel
def _place(edges: Array, keep: Array, height: int, width: int, starts: Array, ends: Array, owners: Array) -> int:
    """Cut the runs numbered in `keep` at row ends and give them addresses."""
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
    return n


@kernel
def _joined(starts: Array, ends: Array, keep: Array, bounds: Array) -> int:
    """The bounds of the intervals for which `keep` is true. Those that touch become one."""
    n = 0
    for i in range(starts.size):
        if keep[i] and n and bounds[n - 1] == starts[i]:
            bounds[n - 1] = ends[i]
        elif keep[i]:
            bounds[n], bounds[n + 1] = starts[i], ends[i]
            n += 2
    return n


@kernel
def _number_components(bounds: Array, shifts: Array, reaches: Array, parent: Array) -> None:
    """One row further by `shifts[n]`, an interval's neighbours lie within `reaches[n]` of its ends.

    `parent` begins as each interval's index, and ends as its component. In between it is never above the index, so a
    component's root is its first interval.
    """
    count = bounds.size // 2
    for n in range(shifts.size):
        first = 0
        for i in range(count):
            start, end = bounds[2 * i] + shifts[n] - reaches[n], bounds[2 * i + 1] + shifts[n] + reaches[n]
            while first < count and bounds[2 * first + 1] <= start:
                first += 1
            for j in range(first, count):
                if bounds[2 * j] >= end:
                    break
                a, b = i, j
                while parent[a] != parent[b]:
                    if parent[a] < parent[b]:
                        a, b = b, a
                    above = parent[a]
                    parent[a] = parent[b]
                    a = above
    found = 0
    for i in range(count):
        if parent[i] == i:
            parent[i] = found
            found += 1
        else:
            parent[i] = parent[parent[i]]


@kernel
def _border(bounds: Array, shifts: Array, reaches: Array, out: Array) -> int:
    """What is left of each interval without the stretches that every neighbouring row covers."""
    cursors = local_array(8, np.int64)
    for row in range(shifts.size):
        cursors[row] = 0
    n = 0
    for i in range(0, bounds.size, 2):
        out[n] = bounds[i]
        n += 1
        at, last = bounds[i] + 1, bounds[i + 1] - 1
        while at < last:
            low, high, resume = at, last, last  # the row that ends first covers nothing before `resume`
            for row in range(shifts.size):
                j, shift, reach = cursors[row], shifts[row], reaches[row]
                while j < bounds.size and bounds[j + 1] - shift - reach <= at:
                    j += 2
                cursors[row] = j
                if j == bounds.size:
                    low = last
                    break
                low, end = max(low, bounds[j] - shift + reach), bounds[j + 1] - shift - reach
                next_start = bounds[j + 2] - shift + reach if j + 2 < bounds.size else last
                resume = next_start if end < high else resume
                high = min(high, end)
            if low < high:
                out[n], out[n + 1] = low, high
                n += 2
            at = max(low, resume)
        out[n] = bounds[i + 1]
        n += 1
    return n


def _axes_crossed(connectivity: Connectivity, ndim: int) -> int:
    """Along how many axes at once a voxel's neighbours may be displaced."""
    if connectivity not in _AXES_CROSSED:
        raise ValueError(f"connectivity must be 6, 18 or 26, got {connectivity!r}")
    return min(_AXES_CROSSED[connectivity], ndim)


@cache
def _neighbour_rows(connectivity: Connectivity, ndim: int, signs: tuple[int, ...]) -> tuple[Array, Array]:
    """The shifts to later (1) or earlier (-1) rows with a voxel's neighbours, and whether those beside it count."""
    allowed = _axes_crossed(connectivity, ndim)
    crossed = {ROW: 1} if ndim == 2 else {ROW: 1, PLANE: 1, PLANE - ROW: 2, PLANE + ROW: 2}
    reaches = {s * shift: int(axes < allowed) for s in signs for shift, axes in crossed.items() if axes <= allowed}
    return np.array([*reaches]), np.array([*reaches.values()])


def require_addressable(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or max(shape) > MAX_AXIS:
        raise ValueError(f"expected a 2D or 3D array of at most {MAX_AXIS} on an axis, got shape {shape}")


def _ranges(starts: Array, ends: Array) -> Array:
    """`concatenate([arange(s, e) for s, e in zip(starts, ends)])`."""
    lengths = ends - starts
    result: Array = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return result


@dataclass(frozen=True)
class Mask:
    """`bounds` is start, end, start, end, ... in strictly rising order."""

    bounds: Array
    ndim: int

    def __post_init__(self) -> None:
        read_only(self.bounds)  # metrics share it

    @classmethod
    def of_box(cls, first: Sequence[int], end: Sequence[int]) -> Mask:
        """The voxels from the indices `first` up to, but not including, `end`."""
        if not all(low < high for low, high in zip(first, end, strict=True)):
            return cls(np.empty(0, np.int64), len(first))
        rows = np.zeros(1, np.int64) + (MARGIN * PLANE if len(first) == 2 else 0)
        for low, high, step in zip(first[-2::-1], end[-2::-1], (ROW, PLANE), strict=False):
            rows = np.add.outer((np.arange(low, high) + MARGIN) * step, rows).ravel()
        return cls(np.add.outer(rows, [first[-1] + MARGIN, end[-1] + MARGIN]).ravel(), len(first))

    @property
    def size(self) -> int:
        return _length(self.bounds)

    @property
    def steps(self) -> tuple[int, ...]:
        """What moves an address by one voxel along each array axis."""
        return (PLANE, ROW, 1)[-self.ndim :]

    def __bool__(self) -> bool:
        return self.bounds.size > 0

    def _combined(self, other: Mask, shift: int, table: int) -> Mask:
        out = np.empty(self.bounds.size + other.bounds.size, np.int64)
        return Mask(out[: _combine(self.bounds, other.bounds, shift, table, out)], self.ndim)

    def intersect(self, other: Mask, shift: int = 0) -> Mask:
        return self._combined(other, shift, _AND)

    def unite(self, other: Mask, shift: int = 0) -> Mask:
        return self._combined(other, shift, _OR)

    def subtract(self, other: Mask) -> Mask:
        return self._combined(other, 0, _AND_NOT)

    def widened(self, step: int) -> Mask:
        return self.unite(self, step).unite(self, -step)

    def grown(self, steps: int, connectivity: Connectivity = 18) -> Mask:
        """Each step adds every voxel's neighbours, also those beyond the image."""
        if not 0 <= steps <= MAX_GROWTH:
            raise ValueError(f"growth must be from 0 to {MAX_GROWTH}, got {steps}")
        # A voxel and its neighbours are a union of three lines, of three squares, or a cube.
        spans = list(itertools.combinations(self.steps[::-1], _axes_crossed(connectivity, self.ndim)))
        mask = self
        for _ in range(steps):
            lines = {step: mask.widened(step) for step in {span[0] for span in spans}}
            mask = reduce(Mask.unite, [reduce(Mask.widened, rest, lines[first]) for first, *rest in spans])
        return mask

    def border(self, connectivity: Connectivity = 6) -> Mask:
        """Voxels with a neighbour outside the mask; beyond the image counts as outside."""
        shifts, reaches = _neighbour_rows(connectivity, self.ndim, (1, -1))
        out = np.empty(self.bounds.size * (shifts.size + 2), np.int64)
        return Mask(out[: _border(self.bounds, shifts, reaches, out)], self.ndim)

    def cuts(self) -> list[int]:
        """Addresses of row starts that divide the mask into slabs of a size that is safe to work on."""
        if self.bounds.size <= 2 * _SLAB_INTERVALS:
            return [0, END]
        layer = 4 * self.steps[0]  # so that slabs do not cut through a surface's bricks
        inner = self.bounds[2 * _SLAB_INTERVALS :: 2 * _SLAB_INTERVALS].tolist()
        return [0, *sorted({address // layer * layer for address in inner}), END]

    def between(self, first: int, end: int) -> Mask:
        """The part between two addresses of row starts."""
        if first <= 0 and end >= END:
            return self
        low, high = self.bounds.searchsorted([first, end])
        return Mask(self.bounds[low:high], self.ndim)

    def whole(self) -> Mask:
        return self

    def _indices(self, addresses: Array) -> Array:
        """One row for each array axis."""
        return np.array([addresses // step % ROW - MARGIN for step in self.steps])

    def box(self) -> tuple[list[int], list[int]]:
        """The first indices and the ends of the smallest box around a mask that is not empty."""
        first, last = self._indices(self.bounds[::2]), self._indices(self.bounds[1::2] - 1)
        return first.min(axis=1).tolist(), (last.max(axis=1) + 1).tolist()

    def to_array(self, shape: Sequence[int], first: Sequence[int] | None = None) -> Array:
        """The part of the mask in a box of this shape, which begins at the indices `first` or else at 0."""
        corner = np.array([0] * self.ndim if first is None else first)
        inside = self.intersect(Mask.of_box(corner.tolist(), (corner + shape).tolist())).bounds
        starts = np.ravel_multi_index(tuple(self._indices(inside[::2]) - corner[:, None]), tuple(shape))
        edges = np.column_stack([starts, starts + inside[1::2] - inside[::2]]).ravel()
        lengths = np.diff(edges, prepend=0, append=math.prod(shape))
        return np.repeat(np.arange(lengths.size) % 2 == 1, lengths).reshape(shape)


@dataclass(frozen=True)
class LabelMap:
    """The non-zero voxels of a label map, as disjoint intervals in rising order with a label each."""

    starts: Array
    ends: Array
    labels: Array
    ndim: int

    def __post_init__(self) -> None:
        for shared in (self.starts, self.ends, self.labels):
            read_only(shared)

    @classmethod
    def from_runs(cls, runs: Runs) -> LabelMap:
        require_addressable(runs.shape)
        edges, values = runs.encoded()
        (keep,) = (values != 0).nonzero()
        most = keep.size + math.prod(runs.shape[:-1])  # the end of each row may cut one run
        starts, ends, owners = (np.empty(most, np.int64) for _ in range(3))
        height, width = runs.shape[-2:]
        count = _place(edges, keep, height, width, starts, ends, owners)
        return cls(starts[:count], ends[:count], values.take(owners[:count]), len(runs.shape))

    @classmethod
    def of_mask(cls, mask: Mask) -> LabelMap:
        """The whole mask as one object, with the label 0."""
        return cls(mask.bounds[::2], mask.bounds[1::2], np.zeros(mask.bounds.size // 2, np.uint8), mask.ndim)

    def select(self, labels: Sequence[int] | Array) -> LabelMap:
        keep = is_among(self.labels, labels).nonzero()[0]
        return LabelMap(self.starts[keep], self.ends[keep], self.labels[keep], self.ndim)

    @cached_property
    def _by_label(self) -> tuple[Array, Array]:
        """The intervals' indices in the order of their labels, and those labels."""
        order = np.argsort(self.labels, kind="stable")
        return order, self.labels[order]

    def look_up(self, labels: Sequence[int] | Array) -> LabelMap:
        """As `select`, for many calls with a few distinct labels each: after the first, a call costs what it finds."""
        order, rising = self._by_label
        wanted = np.asarray(labels, rising.dtype)
        keep = np.sort(order[_ranges(rising.searchsorted(wanted), rising.searchsorted(wanted, side="right"))])
        return LabelMap(self.starts[keep], self.ends[keep], self.labels[keep], self.ndim)

    @property
    def is_binary(self) -> bool:
        """Whether it holds exactly one label."""
        return bool(self.labels.size and self.labels.min() == self.labels.max())

    def instances(self) -> LabelMap:
        """The objects of an instance map, numbered from 0: its ids or, if it is a binary mask, its connected pieces."""
        return components(self.mask()) if self.is_binary else self.renumbered()

    def mask(self, labels: Sequence[int] | Array | None = None) -> Mask:
        """The voxels with one of these labels, or by default all."""
        keep = np.ones(self.labels.size, bool) if labels is None else is_among(self.labels, labels)
        bounds = np.empty(2 * np.count_nonzero(keep), np.int64)
        count = _joined(np.ascontiguousarray(self.starts), np.ascontiguousarray(self.ends), keep, bounds)
        return Mask(bounds[:count], self.ndim)

    def renumbered(self) -> LabelMap:
        """With the labels 0, 1, 2, ... in place of the present ones, in their order."""
        if self.labels.max(initial=0) < self.labels.size and self.sizes().all():
            return self
        return replace(self, labels=np.unique(self.labels, return_inverse=True)[1])

    def sizes(self) -> Array:
        """Voxels per label, for labels numbered from 0."""
        sizes = np.zeros(int(self.labels.max()) + 1 if self.labels.size else 0, np.int64)
        for first in range(0, self.labels.size, _SLAB_INTERVALS):
            slab = slice(first, first + _SLAB_INTERVALS)
            np.add.at(sizes, self.labels[slab], np.subtract(self.ends[slab], self.starts[slab], dtype=np.int64))
        return sizes

    def overlaps(self, other: LabelMap) -> tuple[Array, Array, Array]:
        """Each pair of intervals that meet: both indices, and the voxels shared."""
        first = np.searchsorted(other.ends, self.starts, side="right")
        last = np.searchsorted(other.starts, self.ends, side="left")
        mine, theirs = np.repeat(np.arange(first.size), last - first), _ranges(first, last)
        low = np.maximum(self.starts[mine], other.starts[theirs])
        return mine, theirs, np.minimum(self.ends[mine], other.ends[theirs]) - low


def components(mask: Mask, connectivity: Connectivity = 26) -> LabelMap:
    """The connected pieces, numbered from 0 in the order of their first voxels."""
    labels = np.arange(mask.bounds.size // 2, dtype=np.int32)
    _number_components(mask.bounds, *_neighbour_rows(connectivity, mask.ndim, (1,)), labels)
    return LabelMap(mask.bounds[::2], mask.bounds[1::2], labels, mask.ndim)
