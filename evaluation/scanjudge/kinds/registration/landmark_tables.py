"""Reads the tables of a pair's landmarks, which are paired by row."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from scanjudge.contract.readers.fields import components_of
from scanjudge.contract.readers.points import UNITS
from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan, numeric_table
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.io.tables import filled_width, read_table

_MISSING = {"nan", "na", "n/a"}
_MAX_TABLE_BYTES = 1 << 27
_SAMPLED_ROWS = 30
_OTHER_WIDTH = "a table of landmarks has another number of columns than the image has axes"
_AXIS = re.compile(r"(?<![a-z])[xyzijk](?![a-z])")
_INDICES, _MILLIMETRES = {"voxels", "voxels_from_1"}, {"lps_mm", "ras_mm"}
_UNITS_OF_WORD: dict[str, set[str]] = {
    **{word: {"px": _INDICES, "mm": _MILLIMETRES}.get(unit, set()) for word, unit in UNITS.items()},
    **dict.fromkeys(("ij", "ijk", "index", "idx"), _INDICES),
    **dict.fromkeys(("world", "physical"), _MILLIMETRES),
    "cm": set(),
    "lps": {"lps_mm"},
    "ras": {"ras_mm"},
}


class PointTable(NamedTuple):
    points: Array  # (point, 3), in the table's unit. The third coordinate is 0 in a single slice
    places: list[int]  # each point's row, from 1 below the header
    has_empty_rows: bool


def read_points(file: Source, grid: Grid, units: str | None) -> PointTable:
    data, axes = file.read_bytes(_MAX_TABLE_BYTES), components_of(grid)
    fix = f"Give each landmark a row of {axes} numbers, in the order x, y, z, and nothing else."
    text = read_table(data, spaces=True)
    rows = [row.cells for row in islice(text.rows(), _SAMPLED_ROWS)]
    if rows and (width := filled_width(rows[-1])) > axes:
        header = next(cells for cells in rows if filled_width(cells) >= width)
        further = [name for name in header if name and not _AXIS.search(name.lower())] if header != rows[-1] else []
        raise BadFileError(_OTHER_WIDTH, excerpt(further) if len(further) < width else "", fix)
    table = numeric_table(data)
    if table.numbers.shape[1] != axes:
        raise BadFileError(_OTHER_WIDTH, fix=fix)
    has_missing_mark = not _MISSING.isdisjoint(name.lower() for name in table.names)
    if len(table.names) <= axes and (has_missing_mark or np.isfinite(numbers_or_nan(table.names)).any()):
        raise BadFileError("a table of landmarks starts with a row that is neither a header nor numbers", fix=fix)
    filled = list(text.rows())
    heading, body = filled[: -len(table.numbers)], filled[-len(table.numbers) :]
    names = table.names
    if len(heading) > 1 and filled_width(heading[-2].cells) == axes and not any(map(_AXIS.fullmatch, _words(names))):
        names = [*heading[-2].cells[:axes], *names]  # a row of units stands below the names
    _require_fitting_header(names, axes, units)
    header_row = heading[-1].number if heading else 0
    last_row = text.text.content.rstrip("\n").count("\n") + 1
    return PointTable(
        points=np.pad(table.numbers, [(0, 0), (0, 3 - axes)]),
        places=[row.number - header_row for row in body],
        has_empty_rows=last_row - header_row > len(body),
    )


def _require_fitting_header(header: Sequence[str], axes: int, units: str | None) -> None:
    """One with another number of cells is a title."""
    words = _words(header)
    letters = "".join(word for word in words if _AXIS.fullmatch(word))
    fix = "Call the columns x, y and z, or i, j and k, and put them in that order."
    if len(letters) == axes and letters not in ("xyz"[:axes], "ijk"[:axes]):
        raise BadFileError("a table of landmarks has its axes in another order", letters, fix)
    if len(header) in (axes, 2 * axes) and len(letters) != axes and not _anatomical_axes(words, axes):
        raise BadFileError("the header of a table of landmarks does not tell its axes", excerpt(header), fix)
    if units and units not in _units_that_fit(words, axes):
        cause = f"the header of a table of landmarks contradicts `landmark_units: {units}`"
        raise BadFileError(cause, excerpt(header), "Correct the setting, or convert the table.")


def require_paired_rows(fixed: PointTable, moving: PointTable) -> None:
    """An empty row may be a landmark that was not placed. If only one table has such rows, its length shows that."""
    if len(fixed.points) != len(moving.points):
        raise BadFileError("a pair's tables of landmarks differ in length", fix="Pair them row by row.")
    if fixed.has_empty_rows and moving.has_empty_rows and fixed.places != moving.places:
        fix = "Delete the empty rows. If a landmark was not placed in one image, delete it in the other too."
        raise BadFileError("a pair's tables of landmarks have their empty rows in different places", fix=fix)


def _words(header: Sequence[str]) -> list[str]:
    """`coordX` is two."""
    apart = re.sub("(?<=[a-z])(?=[A-Z])", " ", " ".join(header))
    return re.findall(r"[^\W\d_]+", apart.casefold())


def _anatomical_axes(words: Sequence[str], axes: int) -> str:
    """Such as `ras`, or nothing."""
    letters = "".join(word for word in words if len(word) == 1)
    return letters if len(letters) == axes and set(letters) <= set("lrapsi") else ""


def _units_that_fit(words: Sequence[str], axes: int) -> set[str]:
    """Each unit that the header names, and the letters of its axes, narrow them down."""
    fitting = _INDICES | _MILLIMETRES
    if directions := _anatomical_axes(words, axes):
        fitting = {units for units in _MILLIMETRES if units.startswith(directions)}
    letters = "".join(word for word in words if len(word) == 1)
    for word in (*words, letters):
        fitting &= _UNITS_OF_WORD.get(word, fitting)
    return fitting
