"""The worst cases as viewer.js takes them, within a budget of bytes that no number or size of cases changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from scanjudge.contract.task import AnyScoring, Case
from scanjudge.contract.views import Difference, Mark, Outlines, View, Viewer
from scanjudge.core.digits import digits
from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array, spanned_axes
from scanjudge.io.grid import LPS, Grid, Reordering, size_text
from scanjudge.io.source import Source
from scanjudge.report import marks, patches
from scanjudge.report.patches import WHOLE_BOX, Box, Patch
from scanjudge.report.scans import find_scans, read_scan, window_for
from scanjudge.report.worst import WorstCase

BUDGET_BYTES = 8_000_000  # for all tasks of a report; base 64 adds a third
_MOST_BYTES_OF_A_CASE = 4_000_000
_DETAIL_VOXELS_PER_BYTE = 1.2  # of the bytes that an image has
SHARED, MISSED, FALSE = (
    1,
    2,
    4,
)  # the next three bits are the reference's borders along x, y and z, then the prediction's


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
            return ["The file states no orientation, so left and right are not marked."]
        tilt = math.degrees(math.acos(min(np.abs(self.grid.directions).max(axis=1).min(), 1)))
        return [f"The planes follow the voxels, which are tilted by up to {tilt:.0f}°."] if tilt >= 1 else []


@dataclass(frozen=True)
class Layer:
    """One choice of what is shown. `grey` and `difference` name images of the case."""

    name: str
    marks: Sequence[tuple[str, Sequence[int]]]
    summary: str = ""
    codes: Patch | None = None
    has_objects: bool = False
    grey: str = ""
    difference: str = ""


@dataclass
class PackedCase:
    space: Space
    layers: list[Layer] = field(default_factory=list)
    images: dict[str, list[Patch]] = field(default_factory=dict)  # the whole, then perhaps a finer part of it
    notes: list[str] = field(default_factory=list)

    def placed(self, found: Sequence[Mark], shape: Sequence[int]) -> list[tuple[str, Sequence[int]]]:
        texts = [f"{mark.text}: {self.space.size(mark.voxels)}" if mark.voxels else mark.text for mark in found]
        return [(text, self.space.place(mark.index, shape)) for text, mark in zip(texts, found, strict=True)]

    def add_outlines(self, view: Outlines, values: Mapping[str, float], most_bytes: int) -> Array:
        codes = _codes(self.space.turned(view.reference), self.space.turned(view.prediction), view.has_objects)
        patch = patches.of_codes(codes, self.space.spacing, most_bytes)
        missed, false = (self.space.size(int(np.count_nonzero(codes & bit))) for bit in (MISSED, FALSE))
        facts = [*(f"{key} {digits(value)}" for key, value in values.items()), f"missed {missed}", f"false {false}"]
        found = self.placed(marks.of_outlines(view) if view.marks is None else view.marks, view.reference.shape)
        self.layers.append(Layer(view.part, found, " · ".join(facts), patch, view.has_objects, grey="scan"))
        if max(patch.steps) > 1:
            self.notes.append(f"{view.part or 'The masks'}: {self.space.resolution(patch)}, with every error kept.")
        return codes

    def add_scan(self, file: Source, case: Case, codes: Array, most_bytes: int) -> None:
        try:
            scan = self.space.turned(read_scan(file, case))
        except BadFileError as error:
            self.notes.append(f"Not drawn over {error.about(file.name)}")
            return
        box = patches.box_around(codes)
        window = window_for(scan[box][codes[box] != 0], scan[::2, ::2, ::2])
        how = self._add_image("scan", scan, window, most_bytes)
        self.notes.append(f"Drawn over {file.name}, {how}. Grey runs from {window[0]:.4g} to {window[1]:.4g}.")

    def add_difference(self, view: Difference, most_bytes: int) -> None:
        difference = np.subtract(view.prediction, view.reference, dtype=np.float32)
        if view.roi is not None:
            difference *= view.roi
        found = self.placed(marks.of_difference(difference) if view.marks is None else view.marks, difference.shape)
        errors = np.abs(difference[difference != 0])
        limit = float(np.quantile(errors[:: 1 + errors.size // 500_000], 0.999)) if errors.size else 1.0
        summary = f"Prediction minus reference, in full colour from ±{limit:.3g} on"
        self.layers += [
            Layer("difference", found, summary, grey="reference", difference="difference"),
            Layer("reference", found, grey="reference"),
            Layer("prediction", found, grey="prediction"),
        ]
        inside = view.reference if view.roi is None else view.reference[view.roi != 0]
        window = window_for(inside, view.reference)
        for name, image in (("reference", view.reference), ("prediction", view.prediction)):
            how = self._add_image(name, self.space.turned(image), window, most_bytes // 4)
            self.notes.append(f"The {name} is {how}.")
        ends = -limit * 128 / 127, limit  # level 128 is no difference
        how = self._add_image("difference", self.space.turned(difference), ends, most_bytes // 2, is_error=True)
        kept = "" if how == "at full resolution" else "; a cell has its largest error"
        self.notes.append(f"The difference is {how}{kept}. Grey runs from {window[0]:.4g} to {window[1]:.4g}.")

    def _add_image(
        self, name: str, values: Array, window: Sequence[float], most_bytes: int, is_error: bool = False
    ) -> str:
        """Says at which resolution."""
        space, join = self.space, patches.extremes if is_error else patches.means
        held = [patches.of_values(values, WHOLE_BOX, window, space.spacing, most_bytes * 2 // 3, join)]
        how = space.resolution(held[0])
        if max(held[0].steps) > 1 and self.layers[0].marks:
            box = space.around(self.layers[0].marks[0][1], most_bytes * _DETAIL_VOXELS_PER_BYTE / (1 + 3 * is_error))
            detail = patches.of_values(values, box, window, space.spacing, most_bytes // 3, join)
            if math.prod(detail.steps) < math.prod(held[0].steps):
                held.append(detail)
                how = f"{space.resolution(detail)} around the first error, and elsewhere {how}"
        self.images[name] = held
        return how + (" (compressed as JPEG)" if any(patch.form == "jpeg" for patch in held) else "")


def _codes(reference: Array, prediction: Array, has_objects: bool) -> Array:
    in_reference, in_prediction = reference.astype(bool, copy=False), prediction.astype(bool, copy=False)
    codes: Array = (in_reference & in_prediction).view(np.uint8)
    codes |= (in_reference > in_prediction).view(np.uint8) * np.uint8(MISSED)
    codes |= (in_reference < in_prediction).view(np.uint8) * np.uint8(FALSE)
    if has_objects:
        codes = codes.astype("<u2")
        for side, ids in enumerate((reference, prediction)):
            for axis in range(3):
                along = np.moveaxis(ids, axis, 0)
                begins = (along[1:] != along[:-1]) & (along[1:] != 0)
                np.moveaxis(codes, axis, 0)[1:][begins] |= 8 << 3 * side + axis
    return codes


def _packed(case: Case, views: Sequence[View], worst: WorstCase, scan: Source | None, most_bytes: int) -> PackedCase:
    first = views[0]
    space = Space.of(case.grid, first.spacing_mm if isinstance(first, Outlines) else None)
    packed = PackedCase(space, notes=space.notes())
    share = most_bytes // len(views)
    outlined = None
    for view in views:
        if isinstance(view, Difference):
            packed.add_difference(view, share)
        else:
            codes = packed.add_outlines(view, worst.parts.get(view.part, {}), share // 2 if scan else share)
            outlined = codes if outlined is None else outlined
    if scan and outlined is not None:
        held = [*(layer.codes for layer in packed.layers), *(p for image in packed.images.values() for p in image)]
        packed.add_scan(scan, case, outlined, most_bytes - sum(len(patch.data) * 3 // 4 for patch in held if patch))
    elif outlined is not None:
        packed.notes.append(
            "No scan was found. One in the ground truth's images/, named after the case, is drawn beneath."
        )
    return packed


def packed_cases(
    viewer: Viewer, cases: Sequence[WorstCase], scoring: AnyScoring, most_bytes: int
) -> dict[str, PackedCase]:
    """By name, for the cases of which the kind draws anything."""
    assert viewer.views
    scans = find_scans(scoring.task.folder) if cases else {}
    packed = {}
    for worst in cases:
        case = scoring.case(worst.name)
        if views := list(viewer.views(case, scoring, list(worst.parts))):
            share = min(most_bytes // len(cases), _MOST_BYTES_OF_A_CASE)
            packed[worst.name] = _packed(case, views, worst, scans.get(worst.name), share)
    return packed
