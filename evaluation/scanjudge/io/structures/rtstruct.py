"""DICOM RTSTRUCT: each structure is a list of closed contours, which must lie on the planes of the grid."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from pydicom import Dataset

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.types import Array
from scanjudge.io.dicom import frame_of_reference
from scanjudge.io.grid import LPS_TO_RAS, Grid
from scanjudge.io.structures.base import SAME_SCAN, SLACK_VOXELS, Structure, StructureSet, in_voxels, outside
from scanjudge.io.structures.datasets import decimals, integer, invalid, names_by_number, raw, series_in, text
from scanjudge.io.structures.polygons import CrossingError, Polygon, filled, snapped

_CLOSED, _XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
_NO_REGION = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_MAX_CROSSINGS = 1 << 21  # of one contour
_MAX_WORK_PER_VOXEL = 32
_LEAST_STRIPES = 5  # fewer planes may lie evenly apart by chance
_THINNEST_MM = 1e-3  # a grid cannot be flat
_Planes = dict[tuple[int, int], list[Polygon]]  # by the axis across a plane, and its index
_SIMPLIFY = "Export the structure with fewer contours and points."


class _Contour(NamedTuple):
    stored_points: bytes
    size: int
    is_xor: bool

    @property
    def points_lps(self) -> Array:
        return decimals(self.stored_points, 3 * self.size, "ContourData").reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class _Contours(StructureSet):
    format: ClassVar[str] = "RTSTRUCT"

    by_number: dict[int, list[_Contour]] = field(repr=False)
    scan_slices: int  # as many as the file lists; some list only those with contours, or none

    @property
    def extent(self) -> Grid | None:
        points = (contour.points_lps @ LPS_TO_RAS for contours in self.by_number.values() for contour in contours)
        ends = np.array([end for each in points for end in (each.min(axis=0), each.max(axis=0))])
        if not ends.size:
            return None
        sides_mm = np.maximum(np.ptp(ends, axis=0), _THINNEST_MM)
        return Grid.placed((2, 2, 2), 3, np.diag(sides_mm), ends.min(axis=0))

    def _draw(self, structure: Structure, grid: Grid) -> Array:
        planes: _Planes = defaultdict(list)
        work_left = _MAX_WORK_PER_VOXEL * math.prod(grid.shape) + float(_MAX_CROSSINGS)
        for contour in self.by_number[structure.number]:
            axis, at, polygon = _on_its_plane(contour, structure, grid)
            work_left -= polygon.box_area + polygon.crossings
            if work_left < 0 or polygon.crossings > _MAX_CROSSINGS:
                raise LimitError("a structure's contours are too many or too long", str(structure), _SIMPLIFY)
            planes[axis, at].append(polygon)
        self._require_no_stripes(planes, structure, grid)
        mask = np.zeros(grid.shape, bool, order="F")
        for (axis, at), polygons in planes.items():
            plane = np.moveaxis(mask, axis, 0)[at]
            try:
                plane |= filled(polygons, plane.shape)
            except CrossingError:
                cause = "a contour crosses the one around it, so it may or may not be a hole"
                raise BadFileError(cause, f"{structure}, slice {at}", "Keep a hole inside its contour.") from None
        return mask

    def _require_no_stripes(self, planes: _Planes, structure: Structure, grid: Grid) -> None:
        """Contours from a scan with thicker slices may all lie on planes, and would leave those between them empty."""
        with_area = [plane for plane, polygons in planes.items() if any(polygon.area for polygon in polygons)]
        for axis in range(3):
            drawn = [at for across, at in with_area if across == axis]
            if len(drawn) < _LEAST_STRIPES or self.scan_slices == grid.shape[axis] or _common_step(drawn) == 1:
                continue
            starts = [contour.points_lps[0] for contours in self.by_number.values() for contour in contours]
            if (step := _common_step(in_voxels(np.array(starts), grid)[:, axis])) > 1:
                detail = f"{structure} is on one slice in {step}; expected {grid}"
                fix = "Use the scan that they were drawn on, or interpolate them onto every slice."
                raise BadFileError("contours skip the planes of the reference's grid at even steps", detail, fix)


def _common_step(planes: Iterable[float]) -> int:
    return math.gcd(*np.diff([round(plane) for plane in planes]).tolist())


def _on_its_plane(contour: _Contour, structure: Structure, grid: Grid) -> tuple[int, int, Polygon]:
    """The axis across the plane, the plane's index, and the contour along the other two axes."""
    points = in_voxels(contour.points_lps, grid)
    distances = np.abs(points - np.rint(points[0])).max(axis=0)
    axis = int(distances.argmin())
    if distances[axis] > SLACK_VOXELS:
        is_parallel = np.ptp(points, axis=0).min() <= SLACK_VOXELS
        how = f"is {distances[axis]:.2g} of a slice away" if is_parallel else "is tilted against them"
        detail = f"one of {structure} {how}; expected {grid}"
        raise BadFileError("a contour lies off the planes of the reference's grid", detail, SAME_SCAN)
    points[:, axis] = np.rint(points[0, axis])
    points = snapped(points)
    if points.min() <= -1 or np.any(points >= grid.shape):
        raise outside(structure, grid)
    return axis, int(points[0, axis]), Polygon(np.delete(points, axis, axis=1), contour.is_xor)


def parse(dataset: Dataset) -> StructureSet:
    if "StructureSetROISequence" not in dataset or "ROIContourSequence" not in dataset:
        raise invalid("it lacks the list of structures or that of their contours")
    names = names_by_number(dataset, "StructureSetROISequence", "ROINumber", "ROIName")
    by_number: dict[int, list[_Contour]] = {number: [] for number in names.without_patient}
    with_markers = set()
    for roi in dataset.ROIContourSequence:
        number = integer(roi, "ReferencedROINumber")
        for item in roi.get("ContourSequence", ()):
            if number not in by_number:
                raise invalid("a contour belongs to no listed structure")
            kind = text(item, "ContourGeometricType").upper()
            if kind in _NO_REGION:
                with_markers.add(number)
            elif kind not in (_CLOSED, _XOR):
                raise invalid("a ContourGeometricType is absent or unknown")
            elif contour := _closed_contour(item, kind == _XOR):
                by_number[number].append(contour)
    regions = names.without({number for number in with_markers if not by_number[number]})
    scans = _scans(dataset)
    slices = sum(len(scan.get("ContourImageSequence", ())) for scan in scans)
    return _Contours(regions, _frame(dataset, by_number), series_in(scans), None, by_number, slices)


def _closed_contour(item: Dataset, is_xor: bool) -> _Contour | None:
    stored = raw(item, "ContourData")
    size = (stored.count(b"\\") + 1) // 3
    if item.get("NumberOfContourPoints") not in (None, size):
        raise invalid("NumberOfContourPoints differs from the number of points")
    if size > _MAX_CROSSINGS:
        raise LimitError("a contour has too many points", f"{size}, at most {_MAX_CROSSINGS}", _SIMPLIFY)
    return _Contour(stored, size, is_xor) if stored else None


def _frame(dataset: Dataset, by_number: dict[int, list[_Contour]]) -> str:
    drawn = [roi for roi in dataset.StructureSetROISequence if by_number[integer(roi, "ROINumber")]]
    frames = {text(roi, "ReferencedFrameOfReferenceUID") for roi in drawn} - {""}
    if len(frames) > 1:
        cause = "the RTSTRUCT's structures lie in several frames of reference"
        raise BadFileError(cause, fix="Export those of one scan.")
    listed = dataset.get("ReferencedFrameOfReferenceSequence") or [dataset]
    return frame_of_reference(frames or {text(item, "FrameOfReferenceUID") for item in listed})


def _scans(dataset: Dataset) -> list[Dataset]:
    items = [dataset]
    for sequence in ("ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"):
        items = [inner for item in items for inner in item.get(f"{sequence}Sequence", ())]
    return items
