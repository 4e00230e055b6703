"""Which pixel centres a plane's contours hold. Points are rows of (x, y), in pixels, with centres at whole numbers.

A centre on a contour belongs to the region, also on a hole's edge. That favours no direction, and it gives back the
mask from the contours that OpenCV, and so rt-utils, draws through the centres of its outermost pixels.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scanjudge.core.types import Array

_ROUNDED_PIXELS = 0.02  # how far printing a position with two decimals may move it
_EXACT_DECIMALS = 6
_NEARLY_NESTED = 0.9


class Polygon(NamedTuple):
    points: Array
    is_xor: bool = False  # it turns over whatever it holds, nested or not

    @property
    def area(self) -> float:
        x, y = (self.points - self.points[0]).T
        return abs(float(x[:-1] @ y[1:] - y[:-1] @ x[1:])) / 2

    @property
    def box_area(self) -> float:
        return float(np.ptp(self.points, axis=0).prod())

    @property
    def crossings(self) -> float:
        """About how often it crosses a row or a column, which drawing it takes time and memory for."""
        return float(np.abs(np.diff(self.points, axis=0)).sum()) + len(self.points)


class CrossingError(Exception):
    """A contour lies almost wholly within another, so it may be a hole or an addition."""


def snapped(points: Array) -> Array:
    """A contour that was traced along the pixels gets back the digits that the file left out."""
    halves = np.rint(points * 2) / 2
    is_traced = np.abs(points - halves).max() <= _ROUNDED_PIXELS
    return halves if is_traced else points.round(_EXACT_DECIMALS)


def filled(polygons: Iterable[Polygon], shape: tuple[int, ...]) -> Array:
    """From the outside in: a contour within the region so far is a hole, and any other adds to it."""
    region = np.zeros(shape, bool, order="F")
    drawn = set()
    for polygon in sorted(polygons, key=lambda polygon: (polygon.box_area, polygon.area), reverse=True):
        steps = np.hstack([polygon.points, np.roll(polygon.points, -1, axis=0)])
        steps = steps[np.any(steps[:, :2] != steps[:, 2:], axis=1)] if polygon.area else steps
        identity = frozenset(map(bytes, steps + 0.0))
        if identity in drawn and not polygon.is_xor:  # a contour that is given twice is no hole in itself
            continue
        drawn.add(identity)
        corner = np.ceil(polygon.points.min(axis=0)).astype(int)
        end = np.floor(polygon.points.max(axis=0)).astype(int) + 1
        window = region[corner[0] : end[0], corner[1] : end[1]]
        inside, edge = _held(polygon.points - corner, window.shape)
        covered = window[inside].mean() if inside.any() else 0
        if polygon.is_xor or covered == 1:
            window ^= inside
        elif covered < _NEARLY_NESTED:
            window |= inside
        else:
            raise CrossingError
        window |= edge
    return region


def _held(points: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The centres strictly inside, by the even-odd rule, and those on the contour."""
    x, rows, counts = _crossings(points)
    turns = np.zeros((shape[0] + 1, shape[1]), bool)
    np.logical_xor.at(turns, (np.ceil(x[counts]).astype(int), rows[counts]), True)
    inside = np.logical_xor.accumulate(turns[:-1], axis=0)
    edge = np.zeros(shape, bool)
    y, columns, _ = _crossings(points[:, ::-1])
    for view, along, lines in ((edge, x, rows), (edge.T, y, columns)):
        is_centre = along % 1 == 0
        view[along[is_centre].astype(int), lines[is_centre]] = True
    return inside & ~edge, edge


def _crossings(points: Array) -> tuple[Array, Array, Array]:
    """Where each side meets a row of centres: x, the row, and whether it counts. A side's upper end does not."""
    (x0, y0), (x1, y1) = points.T, np.roll(points, -1, axis=0).T
    first, top = np.ceil(np.minimum(y0, y1)).astype(int), np.maximum(y0, y1)
    how_many = np.floor(top).astype(int) + 1 - first
    side = np.repeat(np.arange(len(points)), how_many)
    rows = np.arange(side.size) + (first - np.cumsum(how_many) + how_many)[side]
    slope = np.divide(x1 - x0, y1 - y0, out=np.zeros(len(points)), where=y0 != y1)
    x = x0[side] + (rows - y0[side]) * slope[side]
    return x.round(_EXACT_DECIMALS), rows, rows < top[side]
