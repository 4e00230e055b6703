"""Reads a label map as runs, on a reference's grid."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import Placement, ReferenceGrid, place
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.segmentation.values import ROUNDING, LabelRules, checked_labels

LABEL_MAP = "label map"


def read_labels(
    source: Source, reference: ReferenceGrid | None, rules: LabelRules, limits: Limits
) -> tuple[Runs, list[str]]:
    """Runs in (k, j, i) order, or (j, i) in 2D, and notices. Without `reference` the image keeps its own grid."""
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
    return replace(labels, shape=shape), [notice.cause for notice in placement.notices]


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
