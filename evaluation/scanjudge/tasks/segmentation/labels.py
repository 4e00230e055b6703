"""Reads a label map as runs, on a given grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.limits import Limits
from scanjudge.io.grid import Grid, Reordering, align
from scanjudge.io.images import Image, open_image
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.segmentation.values import ROUNDING, LabelRules, checked_labels


def place(image: Image, grid: Grid, rules: LabelRules) -> tuple[Reordering, list[str]]:
    """How the image's voxels map onto `grid`, with anything worth a notice. Reads the header only."""
    image.require_one_channel("label map")
    header = image.header
    notices = [notice.cause for notice in header.notices]
    if grid.known == "shape" and header.format == "nifti" and not rules.trust_reference:
        fix = "Save it as PNG or TIFF, like the input image."
        raise BadFileError("a NIfTI file's axes cannot be matched to a picture's rows and columns", fix=fix)
    try:
        return align(grid, header.grid), notices
    except BadFileError:
        if not rules.trust_reference or header.grid.shape != grid.shape:
            raise
        return Reordering(), [*notices, "header differs from the reference's grid, which was trusted instead"]


def read_labels(source: Source, grid: Grid | None, rules: LabelRules, limits: Limits) -> tuple[Runs, list[str]]:
    """Runs in (k, j, i) order, or (j, i) in 2D. Without `grid` the image keeps its own."""
    with open_image(source, limits) as image:
        grid = grid or image.header.grid
        order, notices = place(image, grid, rules)
        shape = grid.shape[: grid.ndim][::-1]
        if order == Reordering():
            runs = Runs.from_pieces(shape, image.pieces())
        else:
            runs = replace(Runs.from_array(order.apply(image.stored()[0]).T), shape=shape)
        # A writer that scales labels into a small integer type leaves each up to half a step off.
        step = abs(image.header.slope) if runs.values.dtype.kind != "f" and image.header.slope != 1 else 0
        scaled = replace(runs, values=image.scaled(runs.values, np.float64))
    return checked_labels(scaled, rules, min(ROUNDING + step / 2, 0.25)), notices
