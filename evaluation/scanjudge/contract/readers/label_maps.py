"""Readers of a label map."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from scanjudge.contract.reader import Expected, Files, Read, Value
from scanjudge.contract.readers.images import GridReader, as_image
from scanjudge.contract.readers.label_values import ROUNDING, LabelRules, checked_labels
from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import Placement, ReferenceGrid, place
from scanjudge.io.source import Source
from scanjudge.metrics.geometry.runs import Runs

LABEL_MAP = "label map"


class _LabelReader(GridReader[Value]):
    content: ClassVar[str] = LABEL_MAP
    reads_labels: ClassVar[bool] = True

    label_space: dict[int, str] | None = None  # the values allowed, with their names; None admits the ids of objects
    label_map: dict[int, int] = {}  # applied first
    threshold: float | None = None  # from which a probability is the one label
    ignore_label: int | None = None  # admitted too

    def check_header(self, header: Header, expected: Expected) -> None:
        super().check_header(header, expected)
        check_segment_names(header, self.label_space or {}, self.label_map)

    @property
    def label_rules(self) -> LabelRules:
        allowed = None if self.label_space is None else tuple(sorted({0, *self.label_space}))
        return LabelRules(allowed, self.label_map, self.threshold, self.ignore_label)

    def runs(self, files: Files, expected: Expected) -> Read[Runs]:
        return read_labels(files[0], self.grid(expected), self.label_rules, expected.limits)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        if self.label_space is None:
            values = "0 for background and one positive whole number per object"
        else:
            values = ", ".join(f"{label} ({name})" for label, name in ({0: "background"} | self.label_space).items())
        content = f"Each file is one label map with these values only: {values}."
        if self.threshold is not None:
            content += f" It may instead hold probabilities from 0 to 1: a voxel counts from {self.threshold:g} upward."
        return [content, *super().instructions(grids)]


class LabelMap(_LabelReader[Array]):
    """Whole labels, with the axes of a `Volume`."""

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        runs, notices = self.runs(files, expected)
        return Read(as_image(runs.to_array().T.reshape(self.grid(expected).grid.shape)), notices)

    def empty(self, expected: Expected) -> Array:
        return self.zeros(expected, np.uint8)


class LabelRuns(_LabelReader[Runs]):
    """A label map as runs of equal values, which is far smaller than its array."""

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        return self.runs(files, expected)

    def empty(self, expected: Expected) -> Runs:
        grid = self.grid(expected).grid
        shape = grid.shape[: grid.ndim][::-1]
        return Runs(shape, np.array([0, math.prod(shape)]), np.zeros(1, np.uint8))

    def digest(self, files: Files, value: Runs) -> str:
        return f"{value.checksum(0):08x}"


def read_labels(source: Source, reference: ReferenceGrid | None, rules: LabelRules, limits: Limits) -> Read[Runs]:
    """Runs in (k, j, i) order, or (j, i) in 2D. Without `reference` the image keeps its own grid."""
    with open_image(source, limits) as opened:
        image = opened.one_channel(LABEL_MAP)
        header = image.header
        placement = place(header, reference) if reference else Placement(header.grid)
        # A writer that scales labels into a small integer type leaves each up to half a step off.
        step = abs(header.slope) if header.dtype.kind != "f" and header.slope != 1 else 0

        def as_labels(stored: Runs) -> Runs:
            scaled = replace(stored, values=image.scaled(stored.values, np.float64))
            return checked_labels(scaled, rules, min(ROUNDING + step / 2, 0.25))

        labels = Runs.from_pieces(header.grid.shape[::-1], image.pieces(), as_labels)
    if not placement.keeps_file_order:
        labels = Runs.from_array(placement.apply(labels.to_array().T).T)
    shape = placement.grid.shape[: placement.grid.ndim][::-1]
    return Read(replace(labels, shape=shape), placement.notices)


def check_segment_names(header: Header, label_space: Mapping[int, str], label_map: Mapping[int, int]) -> None:
    """Slicer numbers segments in the order of drawing, so a name from the task must have the task's value."""
    for segment in header.segments:
        named = [label for label, name in label_space.items() if _plain(name) == _plain(segment.name)]
        if named and label_map.get(segment.value, segment.value) not in named:
            detail = f"segment {segment.name!r} has the value {segment.value}; the task's is {named[0]}"
            fix = "In Slicer, export the segmentation to a labelmap with a colour table that has the task's values."
            raise BadFileError("a segment's name and value disagree with the task's labels", detail, fix)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
