"""Tables as people and spreadsheets save them: any usual separator, decimal commas, titles, empty rows."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.text import decode

SEPARATORS = ("\t", ";", "|", ",")
Row = tuple[int, list[str]]  # its line number, and its cells without surrounding space

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
# An index and a number; or the index 0 and anything, so that a bad first row is named, not taken for a header.
_DATA_LINE = re.compile(
    r"""^([ \t;|,"'\xa0]*\d[\d.eE+]*["' \xa0]*[\t;|, ][\t "'\xa0]*[-+\u2212.\d]|0[\t;|,]).*$""", re.MULTILINE
)
_FORM = "Each row is the zero-based row index followed by the scores."


class NumericTable(NamedTuple):
    names: list[str]  # none if there is no header
    numbers: Array
    open_ended: bool  # an empty cell follows the numbers, and no header shows that it is not a column


def text_rows(text: str, separator: str) -> Iterator[Row]:
    """The rows that hold anything."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadFileError("table cannot be parsed", f"line {reader.line_num}: {error}") from None


def sheet_rows(data: bytes) -> list[Row]:
    """The rows of an .xlsx workbook's first sheet that hold anything."""
    import openpyxl

    try:
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()  # some writers state a size that would hide rows
        rows = [
            ["" if cell is None else str(cell).strip() for cell in row] for row in sheet.iter_rows(values_only=True)
        ]
    except Exception as error:  # openpyxl passes on whatever its zip and XML layers raise
        raise BadFileError("file is not a readable .xlsx workbook", fix="Save it again, or use CSV.") from error
    return [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]


def numeric_table(data: bytes) -> NumericTable:
    """A table whose first column is an index."""
    text = decode(data)
    first = _DATA_LINE.search(text)
    if first and _is_pandas_header(first[0]):
        first = _DATA_LINE.search(text, first.end())
    if first is None:
        raise BadFileError("table has no rows of numbers", fix=_FORM)
    separator = next((s for s in SEPARATORS[:3] if s in first[0].strip()), "")
    separator = separator or ("," if re.match(r"""[\s,"']*[\d.eE+]+["'\s]*,""", first[0]) else " ")
    above, body = text[: first.start()], text[first.start() :]
    rows_above = [cells for _, cells in text_rows(above, separator)]
    heading = rows_above[-1] if rows_above else []
    try:
        table = np.loadtxt(io.StringIO(body), delimiter=separator, comments=None, ndmin=2)
        if not np.isfinite(table).all():
            raise ValueError("the slow path names the cell")
    except ValueError:
        table = _numbers_cell_by_cell(body, separator, above.count("\n"))
    _, first_row = next(text_rows(first[0].rstrip(" "), separator))
    open_ended = not first_row[-1] and _filled_width(heading) != _filled_width(first_row)
    return NumericTable([cell for cell in heading if cell], table, open_ended)


def _filled_width(cells: list[str]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if cell), default=0)


def _is_pandas_header(line: str) -> bool:
    """An empty cell above the index, then 0, 1, 2 and so on."""
    cells = [cell.strip(" \"'") for cell in re.split(r"[\t;|,]", line)]
    return cells == ["", *map(str, range(len(cells) - 1))]


def _numbers_cell_by_cell(body: str, separator: str, lines_above: int) -> Array:
    rows: list[list[float]] = []
    margin = None  # empty columns to the left of the table
    for line, cells in text_rows(body, separator):
        if cells[0].startswith("#"):
            continue
        if margin is None:
            margin = next(n for n, cell in enumerate(cells) if cell)
        while not cells[-1]:
            cells.pop()
        cells = [cell.lstrip("'").rstrip("'").replace("\u2212", "-") for cell in cells]
        cells = cells if any(cells[:margin]) else cells[margin:]
        for column, cell in enumerate(cells, 1):
            if not _NUMBER.fullmatch(cell):
                detail = f"row {lines_above + line}, column {column} is {repr(cell[:20]) if cell else 'empty'}"
                raise BadFileError("table has a cell that is empty, NaN or not a number", detail, _FORM)
        if rows and len(cells) != len(rows[0]):
            detail = f"row {lines_above + line} has {len(cells)} cells, the first has {len(rows[0])}"
            raise BadFileError("table has an empty cell or rows of different lengths", detail, _FORM)
        rows.append([float(cell.replace(",", ".")) for cell in cells])
    if not rows:
        raise BadFileError("table has no rows of numbers", fix=_FORM)
    return np.array(rows)
