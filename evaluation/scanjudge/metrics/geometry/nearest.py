"""Exact nearest-neighbour distances between sets of grid points.

The bricks of a set are sorted by Morton code, so a tree of bounding boxes over them costs one pass to build, and
each search starts from the answer to the one before. The points of a brick go through the tree together. Many need
no tree: they are a short step from the set, and a step is tried for a whole brick at once, by shifting bits.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import count_ones, inlined, kernel, leading_zeros, local_array, trailing_zeros
from scanjudge.metrics.geometry.bricks import Bricks, count_points
from scanjudge.metrics.geometry.masks import BITS, ROW

Triple = tuple[float, float, float]  # along z, y and x
Cell = tuple[int, int, int]
Box = tuple[Triple, Triple]  # the lowest and the highest corner

_MAX_DEPTH = 128  # a level for each of a code's 48 bits, and room for bricks that share a code
_GROUP = 64  # up to this many queries wait for those of the next brick,
_AFAR = 6  # if the tree is this many times further away than that brick
_OPEN = _GROUP + 64  # the most queries at once
_DISTANT = 12  # steps, from which `_lead` rules out enough nodes to be worth its cost
_STEPS = 32  # that are tried before the tree
_CELLS = 1 << 20  # that any grid may have
_MANY = 16  # with more queries than this, ruling a point out for all is cheaper than measuring it


class Tree(NamedTuple):
    """The bricks' corners and bits, each node's box, each inner node's two children, and the bits on a grid.

    The first nodes are the bricks themselves, and the last is the root. The grid has a cell for each brick in the
    root's box, and two more on every side. It is empty if a few bricks would need a large one.
    """

    corners: Array
    bits: Array
    boxes: Array
    children: Array
    grid: Array


class Queries(NamedTuple):
    """Bricks' corners and bits. Each point weighs the area of its pattern or, without these, 1."""

    corners: Array
    bits: Array
    patterns: Array = np.empty((0, 64), np.uint8)
    areas: Array = np.empty(0)


def build_tree(bricks: Bricks) -> Tree:
    count = bricks.codes.size
    boxes = np.empty((2 * count - 1, 6), np.float32)  # exact, and spares each search a conversion
    children = np.empty((count - 1, 2), np.uint32)
    _join(bricks.codes, bricks.corners, bricks.bits, boxes, children)
    root = boxes[-1].tolist()
    shape = [int(root[axis + 3] // 4 - root[axis] // 4) + 5 for axis in range(3)]
    if prod(shape) > max(_CELLS, 8 * count):
        return Tree(bricks.corners, bricks.bits, boxes, children, np.empty((0, 0, 0), np.int64))
    grid = np.zeros(shape, np.int64)
    _fill(grid, bricks.corners, bricks.bits, boxes)
    return Tree(bricks.corners, bricks.bits, boxes, children, grid)


@lru_cache(maxsize=16)
def _shortest_steps(spacing: Triple) -> tuple[Array, Array]:
    """As (z, y, x), of at most three points along an axis, with their rising lengths. No other step is shorter."""
    steps = np.indices((7, 7, 7)).reshape(3, -1).T - 3
    z, y, x = ((steps * spacing) ** 2).T
    lengths = np.sqrt(z + y + x)  # rounded as in `_squared`
    order = lengths.argsort()[1 : 1 + _STEPS]
    order = order[lengths[order] <= 4 * min(spacing)]
    return np.ascontiguousarray(steps[order]), lengths[order]


def search(queries: Queries, tree: Tree, spacing: Triple, floor: float, ceiling: float) -> tuple[Array, Array, Array]:
    """Measure from these points, none of them in the tree, to the tree's nearest point.

    Returns the distances from `floor` to `ceiling`, the weight at each, and the bits of the points that are further
    away. A search ends as soon as it is sure to fall outside that range.
    """
    steps, lengths = _shortest_steps(spacing)
    if floor > 2 * min(spacing):  # then most of the nearer points are passed over at less cost
        lengths = lengths[:6]
    room = count_points(queries.bits)
    distances, weights, above = np.empty(room), np.empty(room), np.zeros(queries.bits.size, np.int64)
    count = _search(*queries, *tree, steps, lengths, *spacing, floor, ceiling, distances, weights, above)
    return distances[:count], weights[:count], above


@kernel
def _join(codes: Array, corners: Array, bits: Array, boxes: Array, children: Array) -> None:
    """Neighbours in the order are joined the earlier, the more leading bits their codes share."""
    count = codes.size
    waiting, rifts = local_array(_MAX_DEPTH, np.int64), local_array(_MAX_DEPTH, np.int64)
    depth = joined = 0
    for brick in range(count):
        z, y, x = corners[brick] >> 2 * BITS, corners[brick] >> BITS & ROW - 1, corners[brick] & ROW - 1
        solid = bits[brick]
        plane = (solid | solid >> 16 | solid >> 32 | solid >> 48) & 0xFFFF
        row = (plane | plane >> 4 | plane >> 8 | plane >> 12) & 0xF
        boxes[brick, 0], boxes[brick, 3] = z + (trailing_zeros(solid) >> 4), z + (63 - leading_zeros(solid) >> 4)
        boxes[brick, 1], boxes[brick, 4] = y + (trailing_zeros(plane) >> 2), y + (63 - leading_zeros(plane) >> 2)
        boxes[brick, 2], boxes[brick, 5] = x + trailing_zeros(row), x + 63 - leading_zeros(row)
        node, rift = brick, codes[brick] ^ codes[brick + 1] if brick + 1 < count else 1 << 62
        while depth and rifts[depth - 1] <= rift:
            depth -= 1
            parent, sibling = count + joined, waiting[depth]
            children[joined, 0], children[joined, 1] = sibling, node
            for axis in range(3):
                boxes[parent, axis] = min(boxes[sibling, axis], boxes[node, axis])
                boxes[parent, axis + 3] = max(boxes[sibling, axis + 3], boxes[node, axis + 3])
            node = parent
            joined += 1
        waiting[depth], rifts[depth] = node, rift
        depth += 1


@inlined
def _cell(corner: int, boxes: Array) -> Cell:
    z, y, x = corner >> 2 * BITS, corner >> BITS & ROW - 1, corner & ROW - 1
    z0, y0, x0 = int(boxes[-1, 0]), int(boxes[-1, 1]), int(boxes[-1, 2])
    return (z >> 2) - (z0 >> 2) + 2, (y >> 2) - (y0 >> 2) + 2, (x >> 2) - (x0 >> 2) + 2


@kernel
def _fill(grid: Array, corners: Array, bits: Array, boxes: Array) -> None:
    for brick in range(bits.size):
        grid[_cell(corners[brick], boxes)] |= bits[brick]


@inlined
def _straddling(first: int, second: int, start: int, stride: int, lines: int) -> int:
    """The brick that begins `start` points into `first` along an axis. `lines` has the bits where that axis is 0."""
    from_first = lines * (((1 << (3 - start) * stride) << stride) - 1)
    return first >> start * stride & from_first | (second << (3 - start) * stride) << stride & ~from_first


@inlined
def _stepped(grid: Array, cell: Cell, dz: int, dy: int, dx: int) -> int:
    """The bits of a cell's points from which this step leads to a point of the grid."""
    z, y, x = cell[0] + (dz >> 2), cell[1] + (dy >> 2), cell[2] + (dx >> 2)
    return _straddling(_layer(grid, z, y, x, dy & 3, dx & 3), _layer(grid, z + 1, y, x, dy & 3, dx & 3), dz & 3, 16, 1)


@inlined
def _layer(grid: Array, z: int, y: int, x: int, start_y: int, start_x: int) -> int:
    k, j, i, one = np.uint64(z), np.uint64(y), np.uint64(x), np.uint64(1)  # spares the checks for negative indices
    first = _straddling(grid[k, j, i], grid[k, j, i + one], start_x, 1, 0x1111111111111111)
    second = _straddling(grid[k, j + one, i], grid[k, j + one, i + one], start_x, 1, 0x1111111111111111)
    return _straddling(first, second, start_y, 4, 0x0001000100010001)


@inlined
def _has_neighbours(grid: Array, cell: Cell) -> bool:
    depth, height, width = grid.shape
    return bool(0 < cell[0] < depth - 1 and 0 < cell[1] < height - 1 and 0 < cell[2] < width - 1)


@inlined
def _point(corner: int, bit: int) -> Triple:
    z, y, x = corner >> 2 * BITS, corner >> BITS & ROW - 1, corner & ROW - 1
    return float(z + (bit >> 4)), float(y + (bit >> 2 & 3)), float(x + (bit & 3))


@inlined
def _squared(a: Triple, b: Triple, spacing: Triple) -> float:
    return ((a[0] - b[0]) * spacing[0]) ** 2 + ((a[1] - b[1]) * spacing[1]) ** 2 + ((a[2] - b[2]) * spacing[2]) ** 2


@inlined
def _gap(low: float, high: float, other_low: float, other_high: float) -> float:
    """Between two ranges. `max` would be slower, as it looks out for NaN."""
    gap = other_low - high if other_low - high > low - other_high else low - other_high
    return gap if gap > 0 else 0.0


@inlined
def _box(boxes: Array, node: int) -> Box:
    low = np.float64(boxes[node, 0]), np.float64(boxes[node, 1]), np.float64(boxes[node, 2])
    return low, (np.float64(boxes[node, 3]), np.float64(boxes[node, 4]), np.float64(boxes[node, 5]))


@inlined
def _squared_gap(a: Box, b: Box, spacing: Triple) -> float:
    z, y = _gap(a[0][0], a[1][0], b[0][0], b[1][0]), _gap(a[0][1], a[1][1], b[0][1], b[1][1])
    return _squared((z, y, _gap(a[0][2], a[1][2], b[0][2], b[1][2])), (0.0, 0.0, 0.0), spacing)


@inlined
def _lead(queries: Box, rivals: Box, known: Triple, spacing: Triple) -> float:
    """By how much, at most, the squared distance from a query to a rival is below that to the known point.

    That difference is a sum over the axes, and each term is convex, so it is largest at an end of its range.
    """
    lead = 0.0
    for axis in range(3):
        low, high, first, last = queries[0][axis], queries[1][axis], rivals[0][axis], rivals[1][axis]
        at_low = (known[axis] - low) ** 2 - _gap(low, low, first, last) ** 2
        at_high = (known[axis] - high) ** 2 - _gap(high, high, first, last) ** 2
        lead += (at_low if at_low > at_high else at_high) * spacing[axis] ** 2
    return lead


@kernel
def _search(
    corners: Array,
    bits: Array,
    patterns: Array,
    areas: Array,
    tree_corners: Array,
    tree_bits: Array,
    boxes: Array,
    children: Array,
    grid: Array,
    steps: Array,
    lengths: Array,
    spacing_z: float,
    spacing_y: float,
    spacing_x: float,
    floor: float,
    ceiling: float,
    distances: Array,
    weights: Array,
    above: Array,
) -> int:
    spacing, root = (spacing_z, spacing_y, spacing_x), len(boxes) - 1
    # Distances are squared from here on. The allowances keep rounding from deciding anything.
    low, high = (floor * (1 - 1e-9)) ** 2, (ceiling * (1 + 1e-9)) ** 2 + 1e-300
    enough = max(low, min(spacing) ** 2)  # nothing can be nearer than one step
    is_brick_below_floor = _squared((0.0, 0.0, 0.0), (3.0, 3.0, 3.0), spacing) < low  # from corner to corner
    stack, gaps = local_array(_MAX_DEPTH, np.uint32), local_array(_MAX_DEPTH, np.float64)
    # The open queries: their places, the best distance of each so far, and their points.
    zs, ys, xs = local_array(_OPEN, np.float64), local_array(_OPEN, np.float64), local_array(_OPEN, np.float64)
    best, point_of = local_array(_OPEN, np.float64), local_array(_OPEN, np.int64)
    # A point of the tree that every open query has been measured to, and its brick.
    known, known_brick = _point(tree_corners[0], trailing_zeros(tree_bits[0])), np.uint32(0)
    at_step = local_array(_STEPS, np.int64)  # points that weigh 1 are only counted
    for step in range(lengths.size):
        at_step[step] = 0
    n = count = 0
    for brick in range(bits.size):
        z, y, x = _point(corners[brick], 0)
        furthest = z + 3 * (known[0] < z + 2), y + 3 * (known[1] < y + 2), x + 3 * (known[2] < x + 2)
        left = bits[brick] if _squared(known, furthest, spacing) >= low else 0
        cell, step = _cell(corners[brick], boxes), 0
        if is_brick_below_floor and _has_neighbours(grid, cell) and grid[cell]:
            left = 0
        while left and step < lengths.size and _has_neighbours(grid, cell):
            found = left & _stepped(grid, cell, steps[step, 0], steps[step, 1], steps[step, 2])
            left ^= found
            above[brick] |= found if lengths[step] > ceiling else 0
            at_step[step] += count_ones(found)
            while areas.size and found and floor <= lengths[step] <= ceiling:
                distances[n], weights[n] = lengths[step], areas[patterns[brick, trailing_zeros(found)]]
                n += 1
                found &= found - 1
            step += 1
        while left:
            point_of[count] = 64 * brick + trailing_zeros(left)
            zs[count], ys[count], xs[count] = query = _point(corners[brick], trailing_zeros(left))
            best[count] = min(_squared(known, query, spacing), high)
            count += best[count] > low
            left &= left - 1
        if 0 < count <= _GROUP and brick + 1 < bits.size:
            apart = _squared((zs[0], ys[0], xs[0]), _point(corners[brick + 1], 0), spacing)
            if apart * _AFAR**2 < best[0]:
                continue

        # The known point's brick goes on top of the root: it often ends the search, and always narrows it.
        stack[0], stack[1], gaps[0], gaps[1], depth, tried = root, known_brick, 0.0, 0.0, 2, known_brick
        while count:
            # Record the queries that are settled, and take the box of the others.
            still_open, worst, z0, y0, x0, z1, y1, x1 = 0, 0.0, np.inf, np.inf, np.inf, 0.0, 0.0, 0.0
            for k in range(count):
                z, y, x, squared, point = zs[k], ys[k], xs[k], best[k], point_of[k]
                if depth and squared > enough:
                    zs[still_open], ys[still_open], xs[still_open] = z, y, x
                    best[still_open], point_of[still_open], worst = squared, point, max(worst, squared)
                    z0, y0, x0, z1, y1, x1 = min(z0, z), min(y0, y), min(x0, x), max(z1, z), max(y1, y), max(x1, x)
                    still_open += 1
                elif squared == high or sqrt(squared) > ceiling:
                    above[point >> 6] |= 1 << (point & 63)
                elif sqrt(squared) >= floor:
                    distances[n] = sqrt(squared)
                    weights[n] = areas[patterns[point >> 6, point & 63]] if areas.size else 1.0
                    n += 1
            count, last, box, no_lead = still_open, still_open - 1, ((z0, y0, x0), (z1, y1, x1)), -1e-9 * worst
            is_distant = count > 1 and worst > (_DISTANT * max(spacing)) ** 2

            # Go down to the next brick that might improve on an answer, and measure to its points.
            while count and depth:
                depth -= 1
                node = stack[depth]
                if gaps[depth] >= worst or (is_distant and _lead(box, _box(boxes, node), known, spacing) < no_lead):
                    continue
                if node >= tree_bits.size:
                    far, near = children[node - tree_bits.size, 0], children[node - tree_bits.size, 1]
                    far_gap = _squared_gap(box, _box(boxes, far), spacing)
                    near_gap = _squared_gap(box, _box(boxes, near), spacing)
                    if far_gap < near_gap:
                        far, near, far_gap, near_gap = near, far, near_gap, far_gap
                    stack[depth], gaps[depth] = far, far_gap
                    depth += (far_gap < worst) & (far != tried)
                    stack[depth], gaps[depth] = near, near_gap
                    depth += (near_gap < worst) & (near != tried)
                    continue
                leaf, is_nearer = _box(boxes, node), False
                for k in range(count):
                    query = zs[k], ys[k], xs[k]
                    is_nearer |= _squared_gap((query, query), leaf, spacing) < best[k]
                if not is_nearer:
                    continue
                left = tree_bits[node]
                while left:
                    rival = _point(tree_corners[node], trailing_zeros(left))
                    left &= left - 1
                    if count > _MANY and _lead(box, (rival, rival), known, spacing) < no_lead:
                        continue
                    for k in range(last):
                        squared = _squared(rival, (zs[k], ys[k], xs[k]), spacing)
                        best[k] = squared if squared < best[k] else best[k]
                    squared = _squared(rival, (zs[last], ys[last], xs[last]), spacing)
                    if squared < best[last]:
                        best[last], known, known_brick = squared, rival, node
                break
    for step in range(lengths.size):
        if at_step[step] and not areas.size and floor <= lengths[step] <= ceiling:
            distances[n], weights[n] = lengths[step], at_step[step]
            n += 1
    return n
