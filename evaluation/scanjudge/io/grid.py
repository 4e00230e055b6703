"""Where an image's voxels lie, which way it is looked at, and whether two images lie on the same points."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
# Wide enough for a header printed with few digits, far too narrow for a slip of one voxel.
RELATIVE_TOLERANCE = 1e-3
ORIGIN_TOLERANCE_VOXELS = 0.05

Triple = tuple[float, float, float]
ON_GRID = "Save the prediction on the input image's grid, with that image's header."
LPS = ((-1, 0, 0), (0, -1, 0), (0, 0, 1))
RAS = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
Plane = tuple[str, Array, tuple[float, ...]]  # name, pixels as (row, column), and their spacing in mm


def size_text(values: Iterable[float]) -> str:
    return "x".join(f"{value:.6g}" for value in values)


@dataclass(frozen=True)
class Reordering:
    """New axis n is old axis `axes[n]`, reversed where `flips[n]` is set."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def apply(self, array_ijk: Array) -> Array:
        return array_ijk.transpose(self.axes)[tuple(slice(None, None, -1 if flip else 1) for flip in self.flips)]

    def then(self, later: Self) -> Self:
        axes = tuple(self.axes[axis] for axis in later.axes)
        flips = tuple(self.flips[axis] != flip for axis, flip in zip(later.axes, later.flips, strict=True))
        return replace(self, axes=axes, flips=flips)

    def undone(self) -> Self:
        axes = tuple(self.axes.index(axis) for axis in range(3))
        return replace(self, axes=axes, flips=tuple(self.flips[axis] for axis in axes))


@lru_cache
def _is_sheared(directions: tuple[tuple[float, ...], ...]) -> bool:
    return bool(np.abs(np.array(directions) @ np.transpose(directions) - np.eye(3)).max() > 0.01)


@dataclass(frozen=True)
class Grid:
    """Voxel (i, j, k) lies at `origin_mm` + sum of index * spacing * direction, in RAS millimetres.

    i is the axis that varies fastest in the file. A 2D image has `ndim` 2 and one voxel along k.
    `known` says how much of this the file stated; the rest is filled with an identity. A picture, whose axes are
    rows and columns, is known by its shape alone. It `is_calibrated` if it also states its spacing.
    """

    shape: tuple[int, int, int]
    ndim: int = 3
    spacing_mm: Triple = (1.0, 1.0, 1.0)
    origin_mm: Triple = (0.0, 0.0, 0.0)
    directions: tuple[Triple, Triple, Triple] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    known: Literal["shape", "spacing", "position"] = "shape"
    is_calibrated: bool = False

    @classmethod
    def placed(cls, shape: tuple[int, int, int], ndim: int, steps_ras: Array, origin_ras: Array) -> Self:
        """From a matrix whose columns are the steps along i, j and k."""
        with np.errstate(all="ignore"):
            spacing = np.linalg.norm(steps_ras, axis=0)
            directions = (steps_ras / spacing).T
        usable = np.all((spacing > 1e-9) & (spacing < 1e6)) and np.all(np.abs(origin_ras) < 1e12)
        if not usable or abs(np.linalg.det(directions)) < 1e-3:
            raise BadFileError(
                "header has a zero, non-finite or degenerate spacing or orientation", size_text(spacing), ON_GRID
            )
        i, j, k = (_triple(direction) for direction in directions)
        return cls(shape, ndim, _triple(spacing), _triple(origin_ras), (i, j, k), "position")

    @property
    def affine(self) -> Array:
        matrix = np.eye(4)
        matrix[:3, :3] = np.transpose(self.directions) * self.spacing_mm
        matrix[:3, 3] = self.origin_mm
        return matrix

    @property
    def has_spacing(self) -> bool:
        return self.known != "shape" or self.is_calibrated

    @property
    def is_sheared(self) -> bool:
        return _is_sheared(tuple(map(tuple, self.directions)))

    @property
    def is_placeholder(self) -> bool:
        """Whether this is what a library writes for an array that was given no geometry."""
        return self.spacing_mm == (1, 1, 1) and not any(self.origin_mm)

    def point_at(self, index: Array) -> Triple:
        return _triple(self.affine @ (*index, 1))

    def index_of(self, point_mm: Triple) -> Array:
        return np.linalg.solve(self.affine, (*point_mm, 1))[:3]

    def holds_centre_of(self, other: Self) -> bool:
        index = self.index_of(other.point_at((np.array(other.shape) - 1) / 2))
        return bool(np.all((index >= -0.5) & (index <= np.array(self.shape) - 0.5)))

    def window(self, corner: Array, shape: tuple[int, int, int]) -> Self:
        """The same lattice of points, from voxel `corner` on. It may reach beyond this grid."""
        return replace(self, shape=shape, origin_mm=self.point_at(corner))

    def scaled(self, factor: float) -> Self:
        spacing, origin = np.multiply(self.spacing_mm, factor), np.multiply(self.origin_mm, factor)
        return replace(self, spacing_mm=_triple(spacing), origin_mm=_triple(origin))

    def nearest_order(self, directions: Iterable[Iterable[float]]) -> Reordering:
        """The permutation and flips that bring this grid's axes closest to `directions`."""
        cosines = np.array(directions) @ np.transpose(self.directions)
        axes = max(itertools.permutations(range(3)), key=lambda p: sum(abs(cosines[n, p[n]]) for n in range(3)))
        return Reordering(axes, tuple(bool(cosines[n, axes[n]] < 0) for n in range(3)))

    def reordered(self, order: Reordering) -> Self:
        if order == Reordering():
            return self
        axes = list(order.axes)
        flips = np.array(order.flips)
        i, j, k = (self.shape[axis] for axis in axes)
        spacing, directions = np.array(self.spacing_mm)[axes], np.array(self.directions)[axes]
        origin = self.origin_mm + (flips * (np.array((i, j, k)) - 1) * spacing) @ directions
        a, b, c = map(_triple, directions * np.where(flips, -1, 1)[:, None])
        moved = replace(self, spacing_mm=_triple(spacing), origin_mm=_triple(origin))
        return replace(moved, shape=(i, j, k), directions=(a, b, c))

    @property
    def flattening(self) -> Reordering:
        """Moves an axis of length 1 to the end, if there is one. The voxels keep their order in the file."""
        flat = max((axis for axis in range(3) if self.shape[axis] == 1), default=2)
        return Reordering((*(axis for axis in range(3) if axis != flat), flat))

    def flattened(self) -> Self:
        """One slice as a 2D image: without its axis of length 1, and without the coordinate across the slice."""
        if self.ndim == 2 or 1 not in self.shape:
            return self
        grid = self.reordered(self.flattening)
        across = int(np.argmax(np.abs(np.cross(*grid.directions[:2]))))
        kept = [axis for axis in range(3) if axis != across]
        directions, origin = np.eye(3), np.zeros(3)
        directions[:2, :2] = np.array(grid.directions)[:2, kept]
        origin[:2] = np.array(grid.origin_mm)[kept]
        i, j, k = (_triple(direction) for direction in directions)
        return replace(grid, ndim=2, origin_mm=_triple(origin), directions=(i, j, k))

    def __str__(self) -> str:
        text = size_text(self.shape[: self.ndim]) + " voxels"
        if not self.has_spacing:
            return text
        text += f" of {size_text(self.spacing_mm[: self.ndim])} mm"
        if self.known != "position":
            return text + ", no orientation"
        codes = "".join(("LPI", "RAS")[max(d, key=abs) > 0][int(np.argmax(np.abs(d)))] for d in self.directions)
        return f"{text}, axes {codes}, RAS origin ({', '.join(f'{v + 0.0:.6g}' for v in self.origin_mm)})"


def _triple(values: Array) -> Triple:
    return float(values[0]), float(values[1]), float(values[2])


def align(reference: Grid, prediction: Grid) -> Reordering:
    """How to reorder the prediction's voxels into the reference's order; raises if they are other points."""
    if prediction == reference:
        return Reordering()
    placed = reference.known == prediction.known == "position"
    order = prediction.nearest_order(reference.directions) if placed else Reordering()
    if cause := _difference(reference, prediction.reordered(order)):
        if prediction.shape == reference.shape != prediction.reordered(order).shape:
            cause = "axis directions differ from the reference's grid"
        raise BadFileError(cause, f"found {prediction}; expected {reference}", ON_GRID)
    return order


def same_grid(reference: Grid, other: Grid) -> bool:
    """Whether the voxels lie on the same points in the same order, as far as the reference says where."""
    return other == reference or not _difference(reference, other)


def _difference(reference: Grid, prediction: Grid) -> str:
    if prediction.shape != reference.shape:
        return "shape differs from the reference's grid"
    if reference.known == "shape":
        if not (reference.is_calibrated and prediction.is_calibrated):
            return ""
    elif prediction.known == "shape" or (reference.known == "position" and prediction.known != "position"):
        return "header has no orientation, so the grid is unknown"
    # A 2D header has no third coordinate, so only the first two can be compared with it.
    n = min(reference.ndim, prediction.ndim)
    if not np.allclose(prediction.spacing_mm[:n], reference.spacing_mm[:n], rtol=RELATIVE_TOLERANCE, atol=0):
        return "spacing differs from the reference's grid"
    if reference.known != "position":
        return ""
    if np.abs(np.subtract(prediction.directions, reference.directions))[:n, :n].max() > RELATIVE_TOLERANCE:
        return "axis directions differ from the reference's grid"
    slack_mm = ORIGIN_TOLERANCE_VOXELS * min(reference.spacing_mm[:n])
    if not np.allclose(prediction.origin_mm[:n], reference.origin_mm[:n], rtol=1e-6, atol=slack_mm):
        return "origin differs from the reference's grid"
    return ""


def orthogonal_planes(volume_lps: Array, spacing_mm: Sequence[float], at: Sequence[int]) -> list[Plane]:
    x, y, z = spacing_mm
    return [
        ("axial", volume_lps[:, :, at[2]].T.copy(), (y, x)),
        ("coronal", volume_lps[:, at[1], ::-1].T.copy(), (z, x)),
        ("sagittal", volume_lps[at[0], :, ::-1].T.copy(), (z, y)),
    ]
