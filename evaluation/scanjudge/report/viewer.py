"""The worst cases as viewer.js takes them, within a budget of bytes that no number or size of cases changes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from scanjudge.contract.task import AnyScoring, Case
from scanjudge.contract.views import Difference, Mark, Outlines, View, Viewer
from scanjudge.core.digits import digits
from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.source import Source
from scanjudge.report import marks, patches
from scanjudge.report.patches import WHOLE_BOX, Box, Patch
from scanjudge.report.scans import find_scans, read_scan, widened, window_for
from scanjudge.report.space import Space
from scanjudge.report.worst import WorstCase

BUDGET_BYTES = 8_000_000  # for all tasks of a report; base 64 adds a third
_MOST_BYTES_OF_A_CASE = 4_000_000
_DETAIL_VOXELS_PER_BYTE = 1.2  # of the bytes that an image has
SHARED, MISSED, FALSE = (
    1,
    2,
    4,
)  # the next three bits are the reference's borders along x, y and z, then the prediction's
_OUTCOME_SHIFT = 9  # where whole objects are judged, the first three bits come again here, for the colours


@dataclass(frozen=True)
class Layer:
    """One choice of what is shown. `grey` and `difference` name images of the case."""

    name: str
    marks: Sequence[tuple[str, Sequence[int]]]
    summary: str = ""
    codes: Patch | None = None
    has_wide_cells: bool = False
    colour_shift: int = 0
    grey: str = ""
    difference: str = ""


@dataclass
class PackedCase:
    space: Space
    layers: list[Layer] = field(default_factory=list)
    images: dict[str, list[Patch]] = field(default_factory=dict)  # the whole, then perhaps a finer part of it
    notes: list[str] = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        held = [layer.codes for layer in self.layers if layer.codes]
        held += [patch for image in self.images.values() for patch in image]
        return sum(len(patch.data) * 3 // 4 for patch in held)

    def placed(self, found: Sequence[Mark], shape: Sequence[int]) -> list[tuple[str, Sequence[int]]]:
        texts = [f"{mark.text}: {self.space.size(mark.voxels)}" if mark.voxels else mark.text for mark in found]
        return [(text, self.space.place(mark.index, shape)) for text, mark in zip(texts, found, strict=True)]

    def add_outlines(self, view: Outlines, values: Mapping[str, float], most_bytes: int) -> tuple[Box, Array]:
        """Returns the box around both masks, and its codes."""
        reference, prediction = self.space.turned(view.reference), self.space.turned(view.prediction)
        box = patches.box_around(reference, prediction)
        codes = _codes(reference[box], prediction[box], view.has_objects)
        if view.wrong:
            codes = _with_outcomes(codes, *(self.space.turned(mask)[box] != 0 for mask in view.wrong))
        patch = patches.of_codes(codes, box, self.space.spacing, most_bytes)
        missed, false = (self.space.size(int(np.count_nonzero(codes & bit))) for bit in (MISSED, FALSE))
        facts = [f"{key} {digits(value)}" for key, value in values.items()]
        facts.append(view.summary or f"missed {missed} · false {false}")
        found = self.placed(marks.of_outlines(view) if view.marks is None else view.marks, view.reference.shape)
        shift = _OUTCOME_SHIFT if view.wrong else 0
        self.layers.append(Layer(view.part, found, " · ".join(facts), patch, codes.itemsize > 1, shift, grey="scan"))
        self.notes += [note for note in view.notes if note not in self.notes]
        if max(patch.steps) > 1:
            self.notes.append(f"{view.part or 'The masks'}: {self.space.resolution(patch)}, with every error kept.")
        return box, codes

    def add_scan(self, file: Source, case: Case, box: Box, codes: Array, most_bytes: int) -> None:
        try:
            scan = self.space.turned(read_scan(file, case))
        except BadFileError as error:
            self.notes.append(f"Not drawn over {error.about(file.name)}")
            return
        window = window_for(scan[box][codes != 0], scan)
        how = self._add_image("scan", scan, window, most_bytes)
        self.notes.append(f"Drawn over {file.name}, {how}. Grey runs from {window[0]:.4g} to {window[1]:.4g}.")

    def add_difference(self, view: Difference, most_bytes: int) -> None:
        difference = np.subtract(view.prediction, view.reference, dtype=np.float32)
        if view.roi is not None:
            difference *= view.roi
        found = self.placed(marks.of_difference(difference) if view.marks is None else view.marks, difference.shape)
        errors = np.abs(difference[difference != 0])
        limit = float(np.quantile(errors[:: 1 + errors.size // 500_000], 0.999)) if errors.size else 1.0
        summary = f"Prediction minus reference, in full colour from ±{limit:.4g} on"
        self.layers += [
            Layer("difference", found, summary, grey="reference", difference="difference"),
            Layer("reference", found, grey="reference"),
            Layer("prediction", found, grey="prediction"),
        ]
        inside = view.reference if view.roi is None else view.reference[view.roi != 0]
        places = tuple(np.array([place for _, place in found], int).reshape(-1, 3).T)
        at_marks = [self.space.turned(image)[places] for image in (view.reference, view.prediction)]
        window = widened(window_for(inside, view.reference), *at_marks)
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
                how = f"{space.resolution(detail)} in the dashed box, and elsewhere {how}"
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


def _with_outcomes(codes: Array, is_missed: Array, is_false: Array) -> Array:
    """A false object is drawn over a missed one."""
    outcomes = np.select([is_false, is_missed, codes != 0], np.array([FALSE, MISSED, SHARED], "<u2"), np.uint16(0))
    wide: Array = codes | outcomes << _OUTCOME_SHIFT
    return wide


def _packed(
    case: Case, views: Iterable[View], worst: WorstCase, scan: Source | None, most_bytes: int
) -> PackedCase | None:
    """Each view is packed before the next is made, as a region's masks may take as much memory as the scan."""
    share = most_bytes // max(len(worst.parts), 1)
    packed, first_outlined = None, None
    for view in views:
        if packed is None:
            space = Space.of(case.grid, view.spacing_mm if isinstance(view, Outlines) else None)
            packed = PackedCase(space, notes=space.notes())
        share = min(share, (most_bytes - packed.size_bytes) // (2 if scan and isinstance(view, Outlines) else 1))
        if isinstance(view, Difference):
            packed.add_difference(view, share)
        else:
            outlined = packed.add_outlines(view, worst.parts.get(view.part, {}), share)
            first_outlined = first_outlined or outlined
    if packed and first_outlined:
        if scan:
            packed.add_scan(scan, case, *first_outlined, most_bytes - packed.size_bytes)
        else:
            packed.notes.append("No scan was found. In a ground-truth folder, images/<case> is drawn beneath.")
    return packed


def packed_cases(
    viewer: Viewer, cases: Sequence[WorstCase], scoring: AnyScoring, most_bytes: int
) -> dict[str, PackedCase]:
    """By name, for the cases of which the kind draws anything."""
    assert viewer.views
    scans = find_scans(scoring.task.folder) if cases and not viewer.scan else {}
    by_name = {}
    for worst in cases:
        case = scoring.case(worst.name)
        views = viewer.views(case, scoring, list(worst.parts))
        share = min(most_bytes // len(cases), _MOST_BYTES_OF_A_CASE)
        scan = case.files[viewer.scan][0] if viewer.scan in case.files else scans.get(worst.name)
        if packed := _packed(case, views, worst, scan, share):
            by_name[worst.name] = packed
    return by_name
