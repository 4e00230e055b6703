"""Reads a label map as runs, on a given grid, and refuses whatever is not one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from scanjudge._types import Array
from scanjudge.errors import BadFileError, count, some
from scanjudge.io.grid import Grid, Reordering, align
from scanjudge.io.images import Image, open_image
from scanjudge.io.source import Source
from scanjudge.limits import Limits
from scanjudge.metrics.runs import Runs

_ROUNDING = 1e-3
_LARGEST_ID = 2**53


@dataclass(frozen=True)
class LabelRules:
    """`allowed` None admits any non-negative id, as an instance map has."""

    allowed: tuple[int, ...] | None
    mapping: Mapping[int, int]
    trust_reference: bool = False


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
    return checked_labels(scaled, rules, min(_ROUNDING + step / 2, 0.25)), notices


def checked_labels(runs: Runs, rules: LabelRules, rounding: float = _ROUNDING) -> Runs:
    values = runs.values
    if values.dtype.kind == "f":
        values = _whole(runs, rounding)
    if rules.mapping:
        stored, values = values, values.astype(np.int64)
        for old, new in rules.mapping.items():
            values[stored == old] = new
    if rules.allowed is None:
        foreign = values[(values < 0) | (values > _LARGEST_ID)]
    elif values.dtype == np.uint8:
        foreign = np.array(sorted(set(np.bincount(values).nonzero()[0].tolist()).difference(rules.allowed)))
    else:
        foreign = values[~np.isin(values, rules.allowed)]
    if foreign.size:
        raise _foreign(np.unique(foreign)[:100].tolist(), rules.allowed)
    return replace(runs, values=values if values.dtype == np.uint8 else values.astype(np.int64))


def _whole(runs: Runs, rounding: float) -> Array:
    with np.errstate(invalid="ignore"):
        values = runs.values.astype(np.float64)
    if not (finite := np.isfinite(values)).all():
        voxels = count(int(np.diff(runs.edges)[~finite].sum()), "voxel")
        raise BadFileError("file holds NaN or infinite values", voxels, "Write a label in every voxel.")
    rounded = np.rint(values)
    if (off := np.abs(values - rounded) > rounding).any():
        fix = "Threshold or take the argmax first, and resample labels by nearest neighbour."
        raise BadFileError(
            "values are not whole labels; they look like probabilities", f"for example {values[off][0]:.4g}", fix
        )
    whole: Array = np.clip(rounded, -2 * _LARGEST_ID, 2 * _LARGEST_ID).astype(np.int64)
    return whole


def _foreign(found: list[int], allowed: Collection[int] | None) -> BadFileError:
    detail = (
        f"found {some(found)}; allowed are {'0 and positive ids' if allowed is None else some(sorted(allowed), 20)}"
    )
    fix = "Use the task's labels only."
    if allowed and found == [4] and 3 in allowed:
        fix = "If 4 is enhancing tumour, as in BraTS up to 2021, map 4 to 3."
    elif allowed and found == [255]:
        fix = "If this is a mask of 0 and 255, map 255 to its label."
    return BadFileError("file holds labels outside the task", detail, fix)
