"""The area of a surface element, from which of the 2x2x2 voxels around it are inside the mask.

These are the marching-cubes areas of Nikolov et al. (2021), derived here from the shape of each
group of voxels instead of from a table of normals.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache

import numpy as np

from scanjudge.core.types import Array

Corner = tuple[int, ...]


def corners(ndim: int) -> list[Corner]:
    """Bit n of an element's pattern says whether corner n of this list is inside."""
    return list(itertools.product((0, 1), repeat=ndim))


def _axis_between(a: Corner, b: Corner) -> int | None:
    axes = [axis for axis in range(len(a)) if a[axis] != b[axis]]
    return axes[0] if len(axes) == 1 else None


def _groups(voxels: list[Corner]) -> list[list[Corner]]:
    """Split into groups joined by shared faces."""
    groups: list[list[Corner]] = []
    for voxel in voxels:
        touching = [g for g in groups if any(_axis_between(voxel, other) is not None for other in g)]
        groups = [g for g in groups if g not in touching] + [[voxel, *itertools.chain(*touching)]]
    return groups


def _group_area(group: list[Corner], spacing: tuple[float, ...]) -> float:
    ndim = len(spacing)
    spanned = [axis for axis in range(ndim) if len({voxel[axis] for voxel in group}) > 1]
    if ndim == 2:  # a contour: across a corner, or along a row of two
        return spacing[spanned[0]] if spanned else math.hypot(*spacing) / 2
    faces = [math.prod(spacing) / step for step in spacing]
    corner = math.hypot(*faces) / 8
    edges = [math.hypot(*faces[:axis], *faces[axis + 1 :]) / 2 for axis in range(3)]
    if len(group) <= 2:
        return edges[spanned[0]] if spanned else corner
    if len(spanned) == 2:
        face = faces[3 - sum(spanned)]
        return face if len(group) == 4 else face / 2 + 3 * corner
    links = [[axis for other in group if (axis := _axis_between(voxel, other)) is not None] for voxel in group]
    ends = [axes[0] for axes in links if len(axes) == 1]
    return 6 * corner if len(ends) == 3 else 4 * corner + (edges[ends[0]] + edges[ends[1]]) / 2


@lru_cache
def _pattern_groups(ndim: int) -> list[list[list[Corner]]]:
    block, result = corners(ndim), []
    for pattern in range(1 << len(block)):
        minority = 1 if 2 * pattern.bit_count() <= len(block) else 0
        result.append(_groups([voxel for n, voxel in enumerate(block) if pattern >> n & 1 == minority]))
    return result


@lru_cache(maxsize=64)
def element_areas(spacing_mm: tuple[float, ...]) -> Array:
    """Area in mm² (in 2D, length in mm) for each pattern."""
    patterns = _pattern_groups(len(spacing_mm))
    return np.array([sum(_group_area(group, spacing_mm) for group in groups) for groups in patterns], float)
