"""Brings an image onto a reference's grid, whatever its kind of task, or says why it does not lie there."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from scanjudge.core.errors import BadFileError, Finding
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Array
from scanjudge.io import simpleitk
from scanjudge.io.grid import ON_GRID, Grid, Reordering, align, same_grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.source import Source

Geometry = Literal["strict", "trust_reference", "resample"]
_OTHER_READING = Finding.general("a header can be read two ways, and the grids match as SimpleITK or nibabel reads it")


@dataclass(frozen=True)
class ReferenceGrid:
    """`other_grids` are where other readers put the same voxels, if the reference's header allows that."""

    grid: Grid
    other_grids: tuple[Grid, ...] = ()
    geometry: Geometry = "strict"
    frame_of_reference: str = ""

    @classmethod
    def of(cls, header: Header, geometry: Geometry = "strict") -> Self:
        if header.is_blank and not header.uncropped_grid:
            raise BadFileError("the segmentation is empty and states no grid", fix="Export it to a labelmap.")
        return cls(header.uncropped_grid or header.grid, header.other_grids(), geometry, header.frame_of_reference)


@dataclass(frozen=True)
class Placement:
    """How an image's voxels get onto `grid`: reordered and put at `corner`, or resampled from their own grid."""

    grid: Grid
    order: Reordering = Reordering()  # noqa: RUF009 (it is immutable)
    corner: tuple[int, ...] | None = None  # the first voxel of an image that covers part of the grid
    resampled_from: Grid | None = None
    notices: tuple[Finding, ...] = ()

    @property
    def keeps_file_order(self) -> bool:
        return self.order == Reordering() and self.corner is None and self.resampled_from is None

    def apply(self, values_ijk: Array) -> Array:
        """Voxels that a cropped or resampled image does not cover are 0."""
        if self.resampled_from:
            return simpleitk.resample_nearest(values_ijk, self.resampled_from, self.grid)
        values_ijk = self.order.apply(values_ijk)
        if self.corner is None:
            return values_ijk
        whole = np.zeros(self.grid.shape, values_ijk.dtype, order="F")
        whole[tuple(slice(at, at + size) for at, size in zip(self.corner, values_ijk.shape, strict=True))] = values_ijk
        return whole

    def noting(self, *notices: Finding) -> Self:
        return replace(self, notices=(*notices, *self.notices))


def read_on_grid(
    source: Source, reference: ReferenceGrid, limits: Limits = DEFAULT_LIMITS, what: str = "image"
) -> tuple[Array, tuple[Finding, ...]]:
    """One channel in the reference's shape, in its stored type unless scaled, and notices. Messages call it `what`."""
    with open_image(source, limits) as opened:
        image = opened.one_channel(what)
        placement = place(image.header, reference)
        values = image.scaled(image.stored()[0])
    return placement.apply(values), placement.notices


def place(header: Header, reference: ReferenceGrid) -> Placement:
    """Raises `BadFileError` if the image lies elsewhere and the reference's `geometry` does not allow for that."""
    if header.is_blank:
        return Placement(reference.grid, corner=(0, 0, 0))
    trusting = reference.geometry == "trust_reference"
    if reference.grid.known == "shape" and header.format == "nifti" and not trusting:
        fix = "Save it as PNG or TIFF, like the input image."
        raise BadFileError("a NIfTI file's axes cannot be matched to a picture's rows and columns", fix=fix)
    try:
        placement = _on_the_same_points(header, reference)
    except BadFileError:
        if trusting and header.grid.flattened().shape == reference.grid.flattened().shape:
            trusted = Finding.general("header differs from the reference's grid, which was trusted instead")
            order = header.grid.flattening.then(reference.grid.flattening.undone())
            placement = Placement(reference.grid, order, notices=(trusted,))
        elif reference.geometry == "resample" and header.grid.known == reference.grid.known == "position":
            placement = _resampled(header, reference)
        else:
            raise
    return placement.noting(*header.notices)


def _on_the_same_points(header: Header, reference: ReferenceGrid) -> Placement:
    """Most tools copy a header and leave the voxels alone, so a grid that fits without reordering wins."""
    if same_grid(reference.grid, header.grid):
        return Placement(reference.grid)

    found = _fits(header.grid, header, reference)
    if in_order := [placement for placement in found if placement.order == Reordering()]:
        found = in_order
    else:
        found += [fit.noting(_OTHER_READING) for grid in header.other_grids() for fit in _fits(grid, header, reference)]
    if not found:
        return Placement(reference.grid, _align_slices(reference.grid, header.grid))
    if len({(placement.order, placement.corner) for placement in found}) > 1:
        cause = "a header can be read two ways, and they put the voxels in different places"
        raise BadFileError(cause, f"found {header.grid}; expected {reference.grid}", ON_GRID)
    return found[0]


def _align_slices(target: Grid, grid: Grid) -> Reordering:
    """Slices stored in different ways, as H x W and 1 x H x W, are compared in 2D. `align` says what differs."""
    stored_alike = (target.ndim, target.flattening) == (grid.ndim, grid.flattening)
    if stored_alike or 1 not in target.shape or 1 not in grid.shape:
        return align(target, grid)
    in_plane = align(target.flattened(), grid.flattened())
    return grid.flattening.then(in_plane).then(target.flattening.undone())


def _fits(grid: Grid, header: Header, reference: ReferenceGrid) -> list[Placement]:
    """For each of the reference's grids, how `grid` lies on it if it does."""
    found = []
    for target in (reference.grid, *reference.other_grids):
        if fit := _fit(grid, target, header.may_be_cropped):
            found.append(fit if target is reference.grid else replace(fit, grid=reference.grid).noting(_OTHER_READING))
    return found


def _fit(grid: Grid, target: Grid, may_be_cropped: bool) -> Placement | None:
    both_placed = grid.known == target.known == "position"
    order = grid.nearest_order(target.directions) if both_placed else Reordering()
    grid = grid.reordered(order)
    if same_grid(target, grid):
        return Placement(target, order)
    if not (may_be_cropped and both_placed):
        return None
    corner = np.rint(target.index_of(grid.origin_mm))
    inside = corner.min() >= 0 and np.all(corner + grid.shape <= target.shape)
    if not inside or not same_grid(target.window(corner, grid.shape), grid):
        return None
    padded = Finding.general("the segmentation is cropped, so the rest of the grid counts as background")
    return Placement(target, order, tuple(int(at) for at in corner), notices=(padded,))


def _resampled(header: Header, reference: ReferenceGrid) -> Placement:
    """Resampling believes the headers, so any doubt about one would become a plausible wrong score."""
    grid, target = header.grid, reference.grid
    detail = f"found {grid}; expected {target}"
    if reference.other_grids or header.other_grids():
        raise BadFileError("a header can be read two ways, so the image cannot be resampled", detail, ON_GRID)
    if grid.is_placeholder and not target.is_placeholder:
        raise BadFileError("header was lost: it has 1 mm voxels and no origin", detail, ON_GRID)
    if not (target.holds_centre_of(grid) or grid.holds_centre_of(target)):
        raise BadFileError("image lies mostly outside the reference's grid", detail, ON_GRID)
    notice = Finding.general("image was resampled to the reference's grid, by nearest neighbour")
    return Placement(target, resampled_from=grid, notices=(notice,))


def reference_notices(name: str, header: Header) -> list[Finding]:
    """What an organiser should know about a reference's header."""
    notices = [Finding(name, f"in the reference, {notice.cause}") for notice in header.notices]
    if header.grid.known == "spacing":
        notices.append(Finding(name, "the reference has no orientation, so only shape and spacing are compared"))
    return notices
