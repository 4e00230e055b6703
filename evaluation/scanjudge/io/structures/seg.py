"""DICOM SEG: frames that each say where they lie. Empty ones may be left out, and segments may overlap."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from pydicom import Dataset

from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io import simpleitk
from scanjudge.io.dicom import frame_of_reference
from scanjudge.io.grid import LPS_TO_RAS, RELATIVE_TOLERANCE, Grid
from scanjudge.io.images import check_limits
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.structures.base import (
    SAME_SCAN,
    SLACK_VOXELS,
    Structure,
    StructureSet,
    in_voxels,
    on_each_reading,
    outside,
)
from scanjudge.io.structures.datasets import decimals, integer, invalid, names_by_number, raw, series_in, text
from scanjudge.io.structures.pixels import Frames, frames_of

_THICKER = 1.5  # slices that are this many times as far apart are another grid's


class _Layout(NamedTuple):
    """Where the frames lie, in DICOM's millimetres."""

    first_frame: Grid  # its third axis has the length 1 mm
    origins_lps: Array
    stated_gap_mm: float  # between slices; 0 if it is not stated, and so the thickness
    thickness_mm: float


@dataclass(frozen=True, eq=False)
class _Segments(StructureSet):
    format: ClassVar[str] = "SEG"

    layout: _Layout
    frame: Frames
    owners: list[int] = field(repr=False)  # each frame's segment; in a LABELMAP, the value of the background
    full: int | None  # the value inside a segment; in a LABELMAP that is the segment's number

    def check(self, reference: ReferenceGrid) -> None:
        super().check(reference)
        if not self._is_resampled(reference):
            on_each_reading(reference, self._on_lattice)

    def mask(self, structure: Structure, reference: ReferenceGrid) -> Array:
        if not (self.grid and self._is_resampled(reference)):
            return super().mask(structure, reference)
        super().check(reference)
        mask = self._draw(structure, self.grid)
        resampled = simpleitk.resample_nearest(mask.view(np.uint8), self.grid, reference.grid)
        if not reference.grid.holds_centre_of(self.grid) and not self.grid.holds_centre_of(reference.grid):
            raise outside(structure, reference.grid)
        return resampled.view(bool)

    def _is_resampled(self, reference: ReferenceGrid) -> bool:
        if reference.geometry != "resample" or reference.other_grids or not self.grid:
            return False
        with suppress(BadFileError):
            self._on_lattice(reference.grid)
            return False
        return True

    def _on_lattice(self, grid: Grid) -> tuple[Array, Array]:
        """Each frame's first voxel, and the steps along a frame's row and down its column, as whole (i, j, k)."""
        steps = np.linalg.solve(grid.affine[:3, :3], self.layout.first_frame.affine[:3, :2]).T
        whole_steps = np.rint(steps)
        corners = in_voxels(self.layout.origins_lps, grid)
        detail = f"found {self.grid or self.layout.first_frame}; expected {grid}"
        if np.abs(steps - whole_steps).max() > RELATIVE_TOLERANCE or np.abs(whole_steps).sum(axis=1).tolist() != [1, 1]:
            raise BadFileError("the SEG's spacing or orientation differs from the reference's grid", detail, SAME_SCAN)
        if np.abs(corners - np.rint(corners)).max() > SLACK_VOXELS:
            raise BadFileError("the SEG's frames lie off the voxels of the reference's grid", detail, SAME_SCAN)
        corners = np.rint(corners).astype(np.int64)
        across = int(np.abs(whole_steps).sum(axis=0).argmin())
        has_neighbours = math.gcd(*np.diff(corners[:, across]).tolist()) == 1
        slice_mm = self.layout.stated_gap_mm or self.layout.thickness_mm
        if not has_neighbours and grid.shape[across] > 1 and slice_mm > _THICKER * grid.spacing_mm[across]:
            raise BadFileError("the SEG's slices are thicker than those of the reference's grid", detail, SAME_SCAN)
        if len(np.unique(np.column_stack([corners, self.owners]), axis=0)) < len(corners):
            raise BadFileError("the SEG has two frames of one segment in one place", fix="Export one time point.")
        return corners, whole_steps.astype(np.int64)

    @cached_property
    def _frames_by_segment(self) -> dict[int, list[int]]:
        listed = {structure.number for structure in self.structures}
        found = defaultdict(list)
        for n, owner in enumerate(self.owners):
            numbers = {owner} if self.full else set(np.bincount(self.frame(n).ravel()).nonzero()[0].tolist()) - {owner}
            if numbers - listed:
                raise invalid("a frame holds a segment that is not listed")
            for number in numbers:
                found[number].append(n)
        return found

    def _draw(self, structure: Structure, grid: Grid) -> Array:
        corners, steps = self._on_lattice(grid)
        mask = np.zeros(grid.shape, bool, order="F")
        for n in self._frames_by_segment[structure.number]:
            values = self.frame(n)
            is_inside = values == (self.full or structure.number)
            if self.full and np.count_nonzero(values) > np.count_nonzero(is_inside):
                fix = "Threshold it first, and save it as BINARY or LABELMAP."
                raise BadFileError("the SEG holds probabilities or fractions, which are no mask", str(structure), fix)
            if not _paste(is_inside, mask, corners[n], steps):
                raise outside(structure, grid)
        return mask


def _paste(is_inside: Array, mask: Array, corner: Array, steps: Array) -> bool:
    """Adds a frame to `mask`. False if it has a pixel of the structure beyond the mask's edge."""
    rows, columns = np.flatnonzero(is_inside.any(axis=1)), np.flatnonzero(is_inside.any(axis=0))
    if not rows.size:
        return True
    ends = corner + np.column_stack([columns[[0, -1]], rows[[0, -1]]]) @ steps
    if ends.min() < 0 or np.any(ends >= mask.shape):
        return False
    column_axis, row_axis = np.abs(steps).argmax(axis=1)
    column_sign, row_sign = steps.sum(axis=1)
    box = mask[tuple(slice(low, high + 1) for low, high in np.sort(ends, axis=0).T)]
    target = np.moveaxis(box, (row_axis, column_axis), (0, 1))[::row_sign, ::column_sign, 0]
    target |= is_inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return True


def parse(dataset: Dataset, limits: Limits) -> StructureSet:
    names = names_by_number(dataset, "SegmentSequence", "SegmentNumber", "SegmentLabel")
    groups = _Groups(dataset)
    kind = text(dataset, "SegmentationType")
    if kind == "LABELMAP":
        full = None
        background = dataset.get("PixelPaddingValue") or 0
        names = names.without([background])
        owners = [background] * groups.frames
    elif kind in ("BINARY", "FRACTIONAL"):
        full = max(integer(dataset, "MaximumFractionalValue"), 1) if kind == "FRACTIONAL" else 1
        owners = [integer(item, "ReferencedSegmentNumber") for item in groups.each("SegmentIdentificationSequence")]
    else:
        raise invalid("SegmentationType should be BINARY, LABELMAP or FRACTIONAL")
    rows, columns = integer(dataset, "Rows"), integer(dataset, "Columns")
    check_limits(Grid((columns, rows, int(np.bincount(owners).max()))), 1, limits)
    layout = _layout(groups, (columns, rows, 1))
    if grid := _smallest_grid(layout):
        check_limits(grid, 1, limits)
    return _Segments(
        names,
        frame_of_reference({text(dataset, "FrameOfReferenceUID")}),
        series_in(dataset.get("ReferencedSeriesSequence", ())),
        grid,
        layout,
        frames_of(dataset, groups.frames, (rows, columns)),
        owners,
        full,
    )


class _Groups:
    """DICOM states each fact about frames in a functional group, either once for all of them or for each."""

    def __init__(self, dataset: Dataset) -> None:
        self._shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
        self._per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
        self.frames = len(self._per_frame)
        if "PerFrameFunctionalGroupsSequence" in dataset and dataset.get("NumberOfFrames", 1) != self.frames:
            raise invalid("NumberOfFrames differs from the number of frames that it describes")

    def each(self, keyword: str) -> list[Dataset]:
        for_all = self._shared.get(keyword)
        found = [frame.get(keyword) or for_all for frame in self._per_frame]
        if not all(found):
            fix = "Export it from a CT, MR or PET series."
            raise BadFileError("the SEG does not say what its frames hold and where they lie", f"no {keyword}", fix)
        return [sequence[0] for sequence in found]

    def numbers(self, sequence: str, keyword: str, how_many: int) -> Array:
        stored = [raw(item, keyword) for item in self.each(sequence)]
        parsed = {value: decimals(value, how_many, keyword) for value in set(stored)}
        return np.array([parsed[value] for value in stored])


def _layout(groups: _Groups, shape: tuple[int, int, int]) -> _Layout:
    origins = groups.numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    directions = groups.numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6).reshape(-1, 2, 3)
    spacings = groups.numbers("PixelMeasuresSequence", "PixelSpacing", 2)[:, ::-1]  # DICOM gives the rows' first
    steps = directions * spacings[:, :, None]
    if np.ptp(steps, axis=0).max() > RELATIVE_TOLERANCE * spacings.min() or not min(shape) > 0:
        raise BadFileError("the SEG's frames have no one size and orientation", fix=SAME_SCAN)
    axes = np.column_stack([*steps[0], np.cross(*directions[0])])
    measures = groups.each("PixelMeasuresSequence")[0]
    gap_mm, thickness_mm = (
        abs(decimals(raw(measures, keyword).strip() or b"0", 1, keyword)[0])
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    return _Layout(Grid.placed(shape, 3, LPS_TO_RAS @ axes, LPS_TO_RAS @ origins[0]), origins, gap_mm, thickness_mm)


def _smallest_grid(layout: _Layout) -> Grid | None:
    """None if the frames are no even stack, or leave open how many slices are left out between them."""
    plane = layout.first_frame
    origins = layout.origins_lps @ LPS_TO_RAS
    heights = origins @ plane.directions[2]
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > SLACK_VOXELS * min(plane.spacing_mm[:2])]
    measured_mm = gaps.min() if gaps.size else layout.thickness_mm
    may_skip_slices = measured_mm > _THICKER * layout.thickness_mm > 0
    first, last = origins[heights.argmin()], origins[heights.argmax()]
    for gap_mm in (layout.stated_gap_mm, 0 if may_skip_slices else measured_mm):
        if gap_mm < 1e-6 or np.any(gaps < gap_mm / 2):
            continue
        slices = int(np.rint(gaps / gap_mm).sum()) + 1
        step = (last - first) / (slices - 1) if gaps.size else np.multiply(plane.directions[2], gap_mm)
        grid = Grid.placed((*plane.shape[:2], slices), 3, np.column_stack([plane.affine[:3, :2], step]), first)
        corners = in_voxels(layout.origins_lps, grid)
        corners[:, 2] -= np.rint(corners[:, 2])
        if np.abs(corners).max() <= SLACK_VOXELS and math.isclose(grid.spacing_mm[2], gap_mm, rel_tol=SLACK_VOXELS):
            return grid
    return None
