"""Reads a label map as runs, on a reference's grid."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.io.grid import Grid
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import Geometry, ReferenceGrid, place
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.segmentation.values import ROUNDING, LabelRules, checked_labels

LABEL_MAP = "label map"


def read_labels(
    source: Source, reference: ReferenceGrid | Grid | None, rules: LabelRules, limits: Limits
) -> tuple[Runs, list[str]]:
    """Runs in (k, j, i) order, or (j, i) in 2D, and notices. Without `reference` the image keeps its own grid."""
    with open_image(source, limits) as opened:
        image = opened.one_channel(LABEL_MAP)
        header = image.header
        if not isinstance(reference, ReferenceGrid):
            geometry: Geometry = "trust_reference" if rules.trust_reference else "strict"
            reference = ReferenceGrid(reference or header.grid, (), geometry)
        placement = place(header, reference)
        shape = reference.grid.shape[: reference.grid.ndim][::-1]
        if placement.keeps_file_order:
            stored = Runs.from_pieces(shape, image.pieces())
            runs = replace(stored, values=image.scaled(stored.values, np.float64))
        else:
            runs = replace(Runs.from_array(placement.apply(image.scaled(image.stored()[0])).T), shape=shape)
    # A writer that scales labels into a small integer type leaves each up to half a step off.
    step = abs(header.slope) if header.dtype.kind != "f" and header.slope != 1 else 0
    labels = checked_labels(runs, rules, min(ROUNDING + step / 2, 0.25))
    return labels, [notice.cause for notice in placement.notices]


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
