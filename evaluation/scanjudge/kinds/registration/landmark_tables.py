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
from scanjudge.io.tables import INDEX_NAMES, Columns, Table, filled_width, plain, read_table

_MISSING = {"nan", "na", "n/a"}
_MAX_TABLE_BYTES = 1 << 27
_SAMPLED_ROWS = 30
_OTHER_WIDTH = "a table of landmarks has another number of columns than the image has axes"
_AXIS = re.compile(r"(?<![a-z])[xyzijk](?![a-z])")
_NAME_WORDS = {"id", "name", "label", "landmark", "point", "number", "no", "index"}
_LEAVE_OUT = "If a landmark was not placed in one image, delete its row in both tables."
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
    names: Sequence[str] = ()  # of the points, if a column gives them


def read_points(file: Source, grid: Grid, units: str | None) -> PointTable:
    data, axes = file.read_bytes(_MAX_TABLE_BYTES), components_of(grid)
    fix = (
        f"Give each landmark a row of {axes} numbers, in the order x, y, z. "
        "Under a header that names those axes, it may also have a `name` or an index."
    )
    text = read_table(data, spaces=True)
    rows = [row.cells for row in islice(text.rows(), _SAMPLED_ROWS)]
    if rows and _has_further_columns(rows, axes):
        return _read_named_points(text, axes, units, fix)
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
    return _point_table(text, table.numbers, header_row, [row.number for row in body])


def _has_further_columns(rows: Sequence[list[str]], axes: int) -> bool:
    """Judged by the last row with a number in it, as that of a landmark that was not placed may have only its name."""
    filled = (cells for cells in reversed(rows) if np.isfinite(numbers_or_nan(cells[1:])).any())
    return filled_width(next(filled, [])) > axes


def _axis_columns(header: Sequence[str]) -> list[int]:
    return [column for column, name in enumerate(header) if any(map(_AXIS.fullmatch, _words([name])))]


def _read_named_points(text: Table, axes: int, units: str | None, fix: str) -> PointTable:
    """Any further column but a name or an index is refused, since it may say that a landmark does not count."""
    table = text.under(lambda cells: len(_axis_columns(cells)) == axes)
    if table is None or not table.row_numbers:
        raise BadFileError(_OTHER_WIDTH, fix=fix)
    of_axes = _axis_columns(table.names)
    further = [column for column, cells in enumerate(table.cells) if column not in of_axes and any(cells)]
    if unknown := [table.names[column] for column in further if not _names_landmarks(table.names[column])]:
        raise BadFileError(_OTHER_WIDTH, excerpt(unknown), fix)
    _require_fitting_header([table.names[column] for column in of_axes], axes, units)
    points = np.column_stack([numbers_or_nan(table.cells[column]) for column in of_axes])
    if (faulty := np.flatnonzero(np.isnan(points).any(axis=1))).size:
        cause = "a landmark has a coordinate that is empty or no number"
        raise BadFileError(cause, f"row {table.row_numbers[faulty[0]]}", f"Correct it. {_LEAVE_OUT}")
    header_row = next(row.number for row in text.rows() if len(_axis_columns(row.cells)) == axes)
    return _point_table(text, points, header_row, table.row_numbers)._replace(names=_names(table, further))


def _names_landmarks(column_name: str) -> bool:
    return plain(column_name) in INDEX_NAMES or _NAME_WORDS.issuperset(_words([column_name]))


def _names(table: Columns, further: Sequence[int]) -> list[str]:
    """A column that only counts the rows is the last resort."""
    columns = [list(map(plain, table.cells[column])) for column in further]
    named = [
        cells for column, cells in zip(further, columns, strict=True) if plain(table.names[column]) not in INDEX_NAMES
    ]
    telling = [cells for cells in named if not _counts_rows(cells)] or named or columns
    return [" ".join(cells) for cells in zip(*telling, strict=True)]


def _counts_rows(names: Sequence[str]) -> bool:
    return any(all(name == str(n) for n, name in enumerate(names, start)) for start in (0, 1))


def _point_table(text: Table, points: Array, header_row: int, rows: Sequence[int]) -> PointTable:
    last_row = text.text.content.rstrip("\n").count("\n") + 1
    return PointTable(
        points=np.pad(points, [(0, 0), (0, 3 - points.shape[1])]),
        places=[row - header_row for row in rows],
        has_empty_rows=last_row - header_row > len(rows),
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
        raise BadFileError("a pair's tables of landmarks differ in length", fix=f"Pair them row by row. {_LEAVE_OUT}")
    if fixed.has_empty_rows and moving.has_empty_rows and fixed.places != moving.places:
        fix = f"Delete the empty rows. {_LEAVE_OUT}"
        raise BadFileError("a pair's tables of landmarks have their empty rows in different places", fix=fix)
    if _counts_rows(fixed.names) and _counts_rows(moving.names):  # from 0 or from 1
        return
    for name, other in zip(fixed.names, moving.names, strict=False):
        if name != other:
            cause = "a pair's tables of landmarks have different names in one row"
            fix = "List the same landmarks in the same order. If the rows do belong together, remove those columns."
            raise BadFileError(cause, f"{name[:40]!r} and {other[:40]!r}", fix)


def require_placed(points: Array, indices: Array, grid: Grid) -> None:
    """Refuses a stand-in: -1 for every axis, or any one number for all of them that lies outside the image."""
    stated = points[:, : components_of(grid)]
    is_outside = ((indices < -0.5) | (indices > grid.shape)).any(axis=1)
    is_stand_in = (stated == stated[:, :1]).all(axis=1) & (is_outside | (stated[:, 0] == -1))
    if is_stand_in.any():
        cause = "a landmark's coordinates seem to say that it was not placed"
        raise BadFileError(cause, f"landmark {is_stand_in.argmax() + 1}", _LEAVE_OUT)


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
