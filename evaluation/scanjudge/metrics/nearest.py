"""Exact nearest-neighbour distances between sets of grid points.

Points are kept as sorted Morton codes, which puts neighbours next to each other. A tree of bounding
boxes then costs one pass to build, and each query starts from the answer to the one before.
"""

from __future__ import annotations

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.masks import BITS, ROW

_LEAF = 24
Tree = tuple[Array, Array, Array]


@kernel
def _spread(v: int) -> int:
    """Move bit n to bit 3n."""
    v = (v | v << 32) & 0x1F00000000FFFF
    v = (v | v << 16) & 0x1F0000FF0000FF
    v = (v | v << 8) & 0x100F00F00F00F00F
    v = (v | v << 4) & 0x10C30C30C30C30C3
    return (v | v << 2) & 0x1249249249249249


@kernel
def _gather(v: int) -> int:
    """Move bit 3n to bit n."""
    v &= 0x1249249249249249
    v = (v | v >> 2) & 0x10C30C30C30C30C3
    v = (v | v >> 4) & 0x100F00F00F00F00F
    v = (v | v >> 8) & 0x1F0000FF0000FF
    v = (v | v >> 16) & 0x1F00000000FFFF
    return (v | v >> 32) & 0x1FFFFF


@kernel
def morton_codes(bounds: Array) -> Array:
    """One code per voxel of a mask's intervals, in the mask's order."""
    size = 0
    for i in range(0, bounds.size, 2):
        size += bounds[i + 1] - bounds[i]
    codes = np.empty(size, np.int64)
    n = 0
    for i in range(0, bounds.size, 2):
        row = _spread(bounds[i] >> 2 * BITS) << 2 | _spread(bounds[i] >> BITS & ROW - 1) << 1
        for address in range(bounds[i], bounds[i + 1]):
            codes[n] = row | _spread(address & ROW - 1)
            n += 1
    return codes


@kernel
def unshared(codes: Array, others: Array) -> Array:
    """Indices of the `codes` that are not among `others`; both are sorted."""
    found = np.empty(codes.size, np.int64)
    i = j = n = 0
    while i < codes.size:
        other = others[j] if j < others.size else 1 << 62
        code = codes[i]
        found[n] = i
        n += code < other
        i += code <= other
        j += other <= code
    return found[:n]


@kernel
def build_tree(codes: Array) -> Tree:
    """The points as (z, y, x), the nodes as (first point, end, first child or 0), and each node's box."""
    points = np.empty((codes.size, 3), np.float32)  # exact, and spares each search a conversion
    for i in range(codes.size):
        points[i, 0], points[i, 1], points[i, 2] = _gather(codes[i] >> 2), _gather(codes[i] >> 1), _gather(codes[i])
    nodes = np.empty((2 * codes.size, 3), np.int32)
    nodes[0, 0], nodes[0, 1] = 0, codes.size
    node, used = 0, 1
    while node < used:
        first, end = nodes[node, 0], nodes[node, 1]
        nodes[node, 2] = 0
        if end - first > _LEAF:
            # Split where the highest differing bit changes, which halves the node's cell in space.
            low_bits = codes[first] ^ codes[end - 1]
            for shift in (1, 2, 4, 8, 16, 32):
                low_bits |= low_bits >> shift
            split = first + np.searchsorted(codes[first:end], codes[end - 1] & ~(low_bits >> 1))
            nodes[node, 2] = used
            nodes[used, 0], nodes[used, 1], nodes[used + 1, 0], nodes[used + 1, 1] = first, split, split, end
            used += 2
        node += 1
    boxes = np.empty((used, 6), np.float32)
    for node in range(used - 1, -1, -1):
        child = nodes[node, 2]
        for axis in range(3):
            if child:
                low = min(boxes[child, axis], boxes[child + 1, axis])
                high = max(boxes[child, axis + 3], boxes[child + 1, axis + 3])
            else:
                low = high = points[nodes[node, 0], axis]
                for i in range(nodes[node, 0], nodes[node, 1]):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
            boxes[node, axis], boxes[node, axis + 3] = low, high
    return points, nodes[:used], boxes


@kernel
def nearest_distances(codes: Array, tree: Tree, spacing_zyx: Array, floor: float) -> Array:
    """Distance from each of `codes`, none of them in the tree, to the tree's nearest point.

    A search stops once it is sure to end below `floor`; such a result is below `floor` but not exact.
    """
    points, nodes, boxes = tree
    sz, sy, sx = spacing_zyx[0], spacing_zyx[1], spacing_zyx[2]
    # Nothing can be nearer than one step, so finding a point at that distance ends the search too.
    enough = max(min(sz, sy, sx) ** 2, (floor * (1 - 1e-9)) ** 2)
    out = np.empty(codes.size)
    stack, gaps = np.empty(64, np.int64), np.empty(64)
    best_point = best_leaf = 0
    for q in range(codes.size):
        z, y, x = float(_gather(codes[q] >> 2)), float(_gather(codes[q] >> 1)), float(_gather(codes[q]))
        i = best_point
        best = ((points[i, 0] - z) * sz) ** 2 + ((points[i, 1] - y) * sy) ** 2 + ((points[i, 2] - x) * sx) ** 2
        # The last answer's leaf goes on top of the root: it often ends the search, and always narrows it.
        stack[0], stack[1], gaps[0], gaps[1], depth = 0, best_leaf, 0.0, 0.0, 2
        while depth and best > enough:
            depth -= 1
            if gaps[depth] >= best:
                continue
            node = stack[depth]
            child = nodes[node, 2]
            if not child:
                for i in range(nodes[node, 0], nodes[node, 1]):
                    d = ((points[i, 0] - z) * sz) ** 2 + ((points[i, 1] - y) * sy) ** 2 + ((points[i, 2] - x) * sx) ** 2
                    if d < best:
                        best, best_point, best_leaf = d, i, node
                continue
            for c in range(child, child + 2):
                dz = max(boxes[c, 0] - z, z - boxes[c, 3], 0.0) * sz
                dy = max(boxes[c, 1] - y, y - boxes[c, 4], 0.0) * sy
                dx = max(boxes[c, 2] - x, x - boxes[c, 5], 0.0) * sx
                stack[depth], gaps[depth] = c, dz * dz + dy * dy + dx * dx
                depth += 1
            if gaps[depth - 2] < gaps[depth - 1]:  # the nearer child goes on top
                stack[depth - 2], stack[depth - 1] = stack[depth - 1], stack[depth - 2]
                gaps[depth - 2], gaps[depth - 1] = gaps[depth - 1], gaps[depth - 2]
        out[q] = np.sqrt(best)
    return out
