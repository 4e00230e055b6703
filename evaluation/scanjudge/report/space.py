"""A case's grid as the viewer shows it, and sizes on it in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.core.types import Array, spanned_axes
from scanjudge.io.grid import LPS, Grid, Reordering, size_text
from scanjudge.report.patches import Box, Patch


@dataclass(frozen=True)
class Space:
    """The viewer's axes x, y and z. With `is_oriented`, they run towards the patient's left, back and head."""

    grid: Grid
    order: Reordering
    shape: Sequence[int]
    spacing: Sequence[float]
    has_spacing: bool
    is_oriented: bool

    @classmethod
    def of(cls, grid: Grid, spacing_mm: Sequence[float] | None) -> Self:
        is_oriented = grid.known == "position" and grid.ndim == 3 and not grid.is_placeholder
        order = grid.nearest_order(LPS) if is_oriented else Reordering()
        spacing = np.array(grid.spacing_mm)
        if spacing_mm:
            spacing[list(spanned_axes(grid.shape[: grid.ndim]))] = spacing_mm
        shape = [int(grid.shape[axis]) for axis in order.axes]
        return cls(
            grid, order, shape, spacing[list(order.axes)].tolist(), grid.has_spacing or bool(spacing_mm), is_oriented
        )

    def turned(self, array: Array) -> Array:
        return self.order.apply(array.reshape(self.grid.shape))

    def place(self, index: Sequence[int], shape: Sequence[int]) -> list[int]:
        """Of an index into an array of that shape, which may lack the grid's axes of length 1."""
        ijk = np.unravel_index(np.ravel_multi_index(tuple(map(round, index)), shape, mode="clip"), self.grid.shape)
        sides = zip(self.order.axes, self.order.flips, self.shape, strict=True)
        return [int(size - 1 - ijk[axis] if flip else ijk[axis]) for axis, flip, size in sides]

    def size(self, voxels: int) -> str:
        is_flat = 1 in self.shape
        counted = f"{voxels:,} {'pixel' if is_flat else 'voxel'}{'s' * (voxels != 1)}"
        if not self.has_spacing:
            return counted
        amount = voxels * math.prod(step for step, size in zip(self.spacing, self.shape, strict=True) if size > 1)
        amount, unit = (amount, "mm²") if is_flat else (amount / 1000, "mL")
        return f"{float(f'{amount:.3g}'):g} {unit} ({counted})"

    def resolution(self, patch: Patch) -> str:
        spanned = [axis for axis in range(3) if self.shape[axis] > 1]
        if max(patch.steps) == 1:
            return "at full resolution"
        if self.has_spacing:
            return f"reduced to {' x '.join(f'{patch.steps[n] * self.spacing[n]:.3g}' for n in spanned)} mm"
        return f"reduced by {size_text(patch.steps[n] for n in spanned)}"

    def around(self, centre: Sequence[int], voxels: float) -> Box:
        """About a cube in millimetres, of at most so many voxels."""
        sizes, edge = np.array(self.shape), float(max(np.multiply(self.shape, self.spacing)))
        while sizes.prod() > max(voxels, 1):
            edge *= 0.95
            sizes = np.minimum(np.ceil(edge / np.array(self.spacing)), self.shape).astype(int)
        first = np.clip(centre - sizes // 2, 0, self.shape - sizes)
        return tuple(map(slice, first.tolist(), (first + sizes).tolist()))

    def notes(self) -> list[str]:
        if not self.is_oriented:
            is_default = self.grid.known == "position" and self.grid.ndim == 3
            why = "header is a default one (1 mm voxels, origin 0)" if is_default else "file gives no orientation in 3D"
            return [f"The {why}, so left and right are not marked."]
        tilt = math.degrees(math.acos(min(np.abs(self.grid.directions).max(axis=1).min(), 1)))
        return [f"The planes follow the voxels, which are tilted by up to {tilt:.0f}°."] if tilt >= 1 else []
