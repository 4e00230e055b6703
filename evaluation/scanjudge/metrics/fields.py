"""What a displacement field does: where it takes labels and points, and how it stretches and folds space.

A field is float32 (component, k, j, i) in voxels of the fixed image, with the components in the order i, j, k. Fixed
voxel p corresponds to p + u(p). A single slice has one voxel along k.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import inlined, kernel
from scanjudge.metrics.geometry.runs import Runs

Interpolation = Literal["linear", "cubic"]
Vector = tuple[float, float, float]

SMALLEST_DETERMINANT, LARGEST_DETERMINANT = 1e-9, 1e9
SDLOGJ_BORDER, NDV_BORDER = 2, 1  # the voxels at each face that do not count
_POLE = math.sqrt(3) - 2  # of the cubic B-spline's prefilter
_REACH = 16  # the pole's 16th power is below 1e-9
_POINTS_AT_ONCE = 4096


@kernel
def _warp(field: Array, labels: Array, to_moving: Array, margin: float, warped: Array) -> None:
    depth, height, width = labels.shape
    xi, xj, xk, x0 = to_moving[0, 0], to_moving[0, 1], to_moving[0, 2], to_moving[0, 3]
    yi, yj, yk, y0 = to_moving[1, 0], to_moving[1, 1], to_moving[1, 2], to_moving[1, 3]
    zi, zj, zk, z0 = to_moving[2, 0], to_moving[2, 1], to_moving[2, 2], to_moving[2, 3]
    for k in range(warped.shape[0]):
        for j in range(warped.shape[1]):
            for i in range(warped.shape[2]):
                at_i = i + np.float64(field[0, k, j, i])
                at_j = j + np.float64(field[1, k, j, i])
                at_k = k + np.float64(field[2, k, j, i])
                x = xi * at_i + xj * at_j + xk * at_k + x0
                y = yi * at_i + yj * at_j + yk * at_k + y0
                z = zi * at_i + zj * at_j + zk * at_k + z0
                label = 0
                if min(x, y, z) >= -margin and max(x - width, y - height, z - depth) <= margin - 1:
                    column, row, plane = int(x + 0.5), int(y + 0.5), int(z + 0.5)
                    if column < width and row < height and plane < depth:
                        label = labels[plane, row, column]
                warped[k, j, i] = label


def warp_labels(field: Array, labels_kji: Runs, to_moving: Array, margin: float) -> Array:
    """The moving labels on the fixed grid, by nearest neighbour with halves rounded up, as int32 (k, j, i).

    The 4x4 `to_moving` takes a fixed (i, j, k) to a moving one. A point that lies further than `margin` voxels, at most
    0.5, beyond the outermost voxel centres gets 0.
    """
    warped = np.empty(field.shape[1:], np.int32)
    labels = replace(labels_kji, values=labels_kji.values.astype(np.int32)).to_array()
    _warp(field, labels, np.ascontiguousarray(to_moving), float(margin), warped)
    return warped


def in_fixed_voxels(field: Array, to_fixed: Array) -> Array:
    """From a field whose p + u(p) is an index into the moving image. The 4x4 `to_fixed` takes that to a fixed one."""
    converted = np.empty_like(field)
    indices = np.indices((1, *field.shape[2:]), np.float64)[::-1, 0]
    for k in range(field.shape[1]):
        indices[2] = k
        targets = np.tensordot(to_fixed[:3, :3], indices + field[:, k], axes=1) + to_fixed[:3, 3, None, None]
        converted[:, k] = targets - indices
    return converted


def centroids(labels_kji: Runs, labels: Sequence[int]) -> Array:
    """The mean (i, j, k) of each label's voxels, or NaN if it has none. `labels` rise."""
    flat = labels_kji.to_array().ravel()
    voxels = np.flatnonzero(flat != 0)
    voxels = voxels[np.isin(flat[voxels], labels)]
    places = np.searchsorted(labels, flat[voxels])
    sums = [np.bincount(places, index, len(labels)) for index in np.unravel_index(voxels, labels_kji.shape)[::-1]]
    with np.errstate(invalid="ignore"):
        return np.transpose(sums / np.bincount(places, minlength=len(labels)))


@kernel
def _weighted_sums(field: Array, indices: Array, weights: Array, sums: Array) -> None:
    """`indices` and `weights` are (axis, point, tap), with the axes in the order i, j, k."""
    taps = indices.shape[2]
    for point in range(sums.shape[0]):
        for a in range(taps):
            for b in range(taps):
                of_row = weights[2, point, a] * weights[1, point, b]
                if abs(of_row) < 1e-11:
                    continue
                k, j = indices[2, point, a], indices[1, point, b]
                u = v = w = 0.0
                for c in range(taps):
                    i, weight = indices[0, point, c], weights[0, point, c]
                    u += weight * field[0, k, j, i]
                    v += weight * field[1, k, j, i]
                    w += weight * field[2, k, j, i]
                sums[point, 0] += of_row * u
                sums[point, 1] += of_row * v
                sums[point, 2] += of_row * w


def _linear_taps(at: Array, size: int) -> tuple[Array, Array]:
    indices = np.floor(at).astype(np.int64)[:, None] + [0, 1]
    return indices.clip(0, size - 1), 1 - np.abs(at[:, None] - indices)


def _cubic_taps(at: Array, size: int) -> tuple[Array, Array]:
    """The prefilter's response dies away quickly, so it is applied to the weights and not to the whole image."""
    below = np.floor(at).astype(np.int64)[:, None]
    knots, steps = np.arange(-1, 3), np.arange(1 - _REACH, _REACH + 1)
    distances = np.abs(at[:, None] - below - knots)
    basis = ((2 - distances) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
    prefilter = math.sqrt(3) * _POLE ** np.abs(knots[:, None] - steps)
    period = max(2 * size - 2, 1)
    mirrored = (below + steps) % period
    return np.minimum(mirrored, period - mirrored), basis @ prefilter


def displacements_at(field: Array, points_ijk: Array, interpolation: Interpolation) -> Array:
    """(point, component). `linear` is ITK's, and `cubic` the B-spline of SciPy's `map_coordinates`.

    The displacement is 0 outside the image: for ITK beyond the outermost voxels, and for SciPy beyond their centres.
    """
    shape = np.array(field.shape[:0:-1])
    taps, margin = (_cubic_taps, 0.0) if interpolation == "cubic" else (_linear_taps, 0.5)
    inside = np.flatnonzero(np.all((points_ijk >= -margin) & (points_ijk <= shape - 1 + margin), axis=1))
    displacements = np.zeros(points_ijk.shape)
    for first in range(0, inside.size, _POINTS_AT_ONCE):
        chosen = inside[first : first + _POINTS_AT_ONCE]
        indices, weights = zip(*map(taps, points_ijk[chosen].T, shape), strict=True)
        sums = np.zeros((chosen.size, 3))
        _weighted_sums(field, np.array(indices), np.array(weights), sums)
        displacements[chosen] = sums
    return displacements


@inlined
def _volume(a: Vector, b: Vector, c: Vector) -> float:
    return a[0] * (b[1] * c[2] - b[2] * c[1]) - a[1] * (b[0] * c[2] - b[2] * c[0]) + a[2] * (b[0] * c[1] - b[1] * c[0])


@inlined
def _vector(field: Array, k: int, j: int, i: int) -> Vector:
    plane, row, column = np.uint64(k), np.uint64(j), np.uint64(i)  # unsigned, so that the loops around it vectorise
    return (
        np.float64(field[0, plane, row, column]),
        np.float64(field[1, plane, row, column]),
        np.float64(field[2, plane, row, column]),
    )


@inlined
def _edge(start: Vector, end: Vector, i: int, j: int, k: int) -> Vector:
    """Between two displaced voxels that were (i, j, k) apart."""
    return end[0] - start[0] + i, end[1] - start[1] + j, end[2] - start[2] + k


@kernel
def _determinants(field: Array, k: int, border: int, plane: Array) -> None:
    before, after = max(k - 1, 0), min(k + 1, field.shape[1] - 1)
    for row in range(plane.shape[0]):
        for column in range(plane.shape[1]):
            j, i = row + border, column + border
            along_i = _edge(_vector(field, k, j, i - 1), _vector(field, k, j, i + 1), 2, 0, 0)
            along_j = _edge(_vector(field, k, j - 1, i), _vector(field, k, j + 1, i), 0, 2, 0)
            along_k = _edge(_vector(field, before, j, i), _vector(field, after, j, i), 0, 0, 2)
            plane[row, column] = _volume(along_i, along_j, along_k) / 8


@inlined
def _folded_quarter(ahead: Vector, behind: Vector, b: Vector, c: Vector) -> float:
    return min(_volume(ahead, b, c), 0.0) + min(-_volume(behind, b, c), 0.0)


@kernel
def _folded_volumes(field: Array, k: int, border: int, plane: Array) -> None:
    for row in range(plane.shape[0]):
        for column in range(plane.shape[1]):
            j, i = row + border, column + border
            here = _vector(field, k, j, i)
            next_i = _edge(here, _vector(field, k, j, i + 1), 1, 0, 0)
            last_i = _edge(here, _vector(field, k, j, i - 1), -1, 0, 0)
            next_j = _edge(here, _vector(field, k, j + 1, i), 0, 1, 0)
            last_j = _edge(here, _vector(field, k, j - 1, i), 0, -1, 0)
            next_k = _edge(here, _vector(field, k + 1, j, i), 0, 0, 1)
            last_k = _edge(here, _vector(field, k - 1, j, i), 0, 0, -1)
            # Each pair of edges is in the order that makes the volume positive without any displacement.
            folded = _folded_quarter(next_i, last_i, next_j, next_k) + _folded_quarter(next_i, last_i, last_j, last_k)
            folded += _folded_quarter(next_i, last_i, next_k, last_j) + _folded_quarter(next_i, last_i, last_k, next_j)
            for step in (1, -1):
                across_ij = _edge(here, _vector(field, k, j + step, i + step), step, step, 0)
                across_jk = _edge(here, _vector(field, k + step, j + step, i), 0, step, step)
                across_ik = _edge(here, _vector(field, k + step, j, i + step), step, 0, step)
                folded += min(step * _volume(across_ij, across_jk, across_ik), 0.0)
            plane[row, column] = -folded


class NoVoxelsError(ValueError):
    """No voxel of the mask lies far enough from the image's faces."""


def _inner_planes(field: Array, border: int, mask_kji: Array | None) -> Iterator[tuple[int, Array, Array | None]]:
    """The index of each plane that counts, room for its values without the border, and its part of the mask."""
    depth, height, width = field.shape[1:]
    planes = range(1) if depth == 1 else range(border, depth - border)
    room = np.empty((max(height - 2 * border, 0), max(width - 2 * border, 0)))
    masks = {k: None if mask_kji is None else mask_kji[k, border:-border, border:-border] for k in planes}
    counted = {k: mask for k, mask in masks.items() if room.size and (mask is None or mask.any())}
    if not counted:
        raise NoVoxelsError
    return ((k, room, mask) for k, mask in counted.items())


def determinant_plane(field: Array, k: int) -> Array:
    """det(I + grad u) by central differences, as (j, i) without the outermost rows and columns."""
    plane = np.empty(np.maximum(np.subtract(field.shape[2:], 2), 0))
    _determinants(field, k, 1, plane)
    return plane


def sdlogj(field: Array, mask_kji: Array | None = None, offset: float = 0.0) -> float:
    """The population standard deviation of ln(J + `offset`), with that sum kept from 1e-9 to 1e9. Lower is smoother.

    J is det(I + grad u) by central differences, without two voxels at each face. Learn2Reg's offset is 3.
    """
    moments = []
    origin = None  # values are taken from the first, so that a constant gives exactly 0
    for k, plane, mask in _inner_planes(field, SDLOGJ_BORDER, mask_kji):
        _determinants(field, k, SDLOGJ_BORDER, plane)
        values = plane.ravel() if mask is None else plane[mask]
        values += offset
        np.log(values.clip(SMALLEST_DETERMINANT, LARGEST_DETERMINANT, out=values), out=values)
        origin = values[0] if origin is None else origin
        values -= origin
        mean = values.mean()
        values -= mean
        moments.append((values.size, mean, np.einsum("n,n", values, values)))
    sizes, means, squares = np.transpose(moments)
    between = sizes @ (means - np.average(means, weights=sizes)) ** 2
    return math.sqrt((squares.sum() + between) / sizes.sum())


def non_diffeomorphic_percent(field: Array, mask_kji: Array | None = None) -> float:
    """The folded volume of Liu et al. (2024), in percent of the voxels inside the outermost layer. Lower is better.

    Each voxel has ten tetrahedra, which together fill it twice. It is defined in 3D only.
    """
    if field.shape[1] == 1:
        raise NoVoxelsError
    folded, voxels = 0.0, 0
    for k, plane, mask in _inner_planes(field, NDV_BORDER, mask_kji):
        _folded_volumes(field, k, NDV_BORDER, plane)
        values = plane if mask is None else plane[mask]
        folded += float(values.sum())
        voxels += values.size
    return 100 * folded / 12 / voxels
