"""The one table reader: CSV with any usual separator, or an .xlsx workbook, with titles and empty rows."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.types import Array
from scanjudge.io.text import Text, read_text

_SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal mark
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 20_000
_MAX_WORKBOOK_BYTES = 1 << 29  # unpacked: about a million rows of ten cells
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_FILL = "Write a number in every cell."


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: list[str]  # without surrounding space


@dataclass(frozen=True)
class Columns:
    """The rows under a header, column by column. A short row is filled with empty cells."""

    names: list[str]
    row_numbers: list[int]
    cells: list[list[str]]  # `cells[n]` stands under `names[n]`

    def numbers(self, columns: Sequence[int]) -> Array:
        """Those columns as float64 (row, column). A cell that is not a finite number is refused by name."""
        table = np.empty((len(self.row_numbers), len(columns)))
        for target, column in zip(table.T, columns, strict=True):
            target[:] = numbers_or_nan(self.cells[column])
            if (bad := np.flatnonzero(np.isnan(target))).size:
                raise _no_number(self.cells[column][bad[0]], self.row_numbers[bad[0]], column + 1)
        return table


class NumericTable(NamedTuple):
    names: list[str]  # none if there is no header
    numbers: Array
    open_ended: bool  # an empty cell follows the numbers, and no header shows that it is not a column


@dataclass(frozen=True)
class Table:
    text: Text
    separator: str
    is_workbook: bool = False

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything."""
        reader = csv.reader(io.StringIO(self.text.content), delimiter=self.separator, skipinitialspace=True)
        try:
            for number, raw in enumerate(reader, 1):
                if any(cells := list(map(str.strip, raw))):
                    yield Row(number, cells)
        except csv.Error as error:
            raise BadFileError("table cannot be parsed", f"line {reader.line_num}: {error}") from None

    def under(self, is_header: Callable[[list[str]], object]) -> Columns | None:
        """The columns under the first row that `is_header` accepts, if any. Rows above it are titles."""
        rows = self.rows()
        header = next((row.cells for row in rows if is_header(row.cells)), None)
        if header is None:
            return None
        width = _filled_width(header)
        row_numbers, flat = [], []
        for number, cells in rows:
            if len(cells) != width:
                # In a workbook such a cell is a note in the margin. In text it may be half of its neighbour.
                if any(cells[width:]) and not self.is_workbook:
                    fix = "Put quotes around a cell that contains the separator."
                    raise BadFileError("a row has more cells than the header", f"row {number}", fix)
                cells = (cells + [""] * width)[:width]
            row_numbers.append(number)
            flat += cells
        return Columns(header[:width], row_numbers, [flat[column::width] for column in range(width)])

    def numeric(self) -> NumericTable:
        """A table of numbers only, below any titles and a header."""
        rows, heading, one_column = self.rows(), list[str](), self._has_one_column()
        for first in rows:
            if _starts_the_numbers(first.cells, one_column):
                break
            heading = first.cells
        else:
            raise BadFileError("table has no rows of numbers", fix=_FILL)
        numbers = _plain_numbers(self.text.content, self.separator, skip=first.number - 1)
        if numbers is None:
            numbers = _numbers_cell_by_cell(first, rows)
        width = _filled_width(first.cells)
        open_ended = self.separator != " " and width < len(first.cells) and _filled_width(heading) != width
        return NumericTable([cell for cell in heading if cell], numbers, open_ended)

    def _has_one_column(self) -> bool:
        """Of numbers, judged by the last line."""
        last_line = self.text.content[-_SAMPLE_CHARACTERS:].rstrip(self.separator + " \n").rpartition("\n")[2]
        return sum(bool(_NUMBER.match(cell.strip(" \"'"))) for cell in last_line.split(self.separator)) < 2


def read_table(data: bytes, *, spaces: bool = False) -> Table:
    """With `spaces`, a space may be the separator. That suits numbers, and would cut sentences apart."""
    if data.startswith(b"PK\x03\x04"):
        return Table(Text(_first_sheet_as_csv(data), "utf-8"), ",", is_workbook=True)
    text = read_text(data)
    return Table(text, _separator(text.content, " " + _SEPARATORS if spaces else _SEPARATORS))


def numeric_table(data: bytes) -> NumericTable:
    return read_table(data, spaces=True).numeric()


def _separator(content: str, candidates: str) -> str:
    """The candidate under which CleverCSV finds the first rows most alike and their cells most meaningful."""
    start = re.sub(" +", " ", content.lstrip()[:_SAMPLE_CHARACTERS])
    start = re.sub(f" ?([{_SEPARATORS}\n]) ?", r"\1", start)  # padding separates nothing
    lines = [line for line in start.splitlines(keepends=True) if line.strip()][:_SAMPLE_LINES]
    present = [candidate for candidate in candidates if any(candidate in line for line in lines)]
    if len(present) < 2:
        return present[0] if present else ","

    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(candidate, '"', "") for candidate in present]
    detector = ConsistencyDetector(skip=False)
    # The lower half counts as much again, because titles make the right separator's rows look unlike.
    whole = detector.compute_consistency_scores("".join(lines), dialects)
    lower = detector.compute_consistency_scores("".join(lines[len(lines) // 2 :]), dialects)
    return str(max(dialects, key=lambda dialect: (whole[dialect].Q or 0) + 2 * (lower[dialect].Q or 0)).delimiter)


def _first_sheet_as_csv(data: bytes) -> str:
    import openpyxl

    text = io.StringIO()
    try:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > _MAX_WORKBOOK_BYTES:
            raise LimitError("workbook is too large", f"{unpacked} bytes, at most {_MAX_WORKBOOK_BYTES}", "Use CSV.")
        sheet = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()  # some writers state a size that would hide rows
        writer = csv.writer(text, lineterminator="\n")
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            writer.writerow(row[: _filled_width([cell is not None for cell in row])])
            if number > 1 << 20 or text.tell() > _MAX_WORKBOOK_BYTES:
                raise LimitError("workbook is too large", "its cells lie too far apart", "Use CSV.")
    except (BadFileError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML layers raise
        raise BadFileError("file is not a readable .xlsx workbook", fix="Save it again, or use CSV.") from error
    return text.getvalue()


def _filled_width(cells: Sequence[object]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if cell), default=0)


def _bare(cell: str) -> str:
    """Without a spreadsheet's mark for text, and with a plain minus sign."""
    return cell.strip("'").replace("\u2212", "-")


def _starts_the_numbers(cells: list[str], one_column: bool) -> bool:
    if len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]:
        return False  # the header that pandas writes
    first, *others = itertools.dropwhile(lambda cell: not cell, cells)
    if not _NUMBER.fullmatch(_bare(first)):
        return False
    if one_column or not others:
        return one_column
    # After the index 0 anything counts, so that a bad first row is named instead of taken for a header.
    return first == "0" or bool(_NUMBER.match(_bare(others[0])))


def _plain_numbers(content: str, separator: str, skip: int = 0) -> Array | None:
    """The quick way, for text that holds nothing but finite numbers with decimal points."""
    with suppress(ValueError):
        numbers = np.loadtxt(io.StringIO(content), delimiter=separator, comments=None, skiprows=skip, ndmin=2)
        if np.isfinite(numbers).all():
            return numbers
    return None


def numbers_or_nan(cells: Sequence[str]) -> Array:
    """float64, with NaN for a cell that is empty or not a finite number. A comma is a decimal mark."""
    if cells and all(cells):
        numbers = _plain_numbers("\n".join(cells).replace(",", "."), ",")
        if numbers is not None and len(numbers) == len(cells):
            return numbers[:, 0]
    return np.array([_number_or_nan(cell) for cell in cells], np.float64)


def _number_or_nan(cell: str) -> float:
    cell = _bare(cell)
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if math.isfinite(value) else math.nan


def _no_number(cell: str, row: int, column: int) -> BadFileError:
    detail = f"row {row}, column {column} is {repr(cell[:20]) if cell else 'empty'}"
    return BadFileError("table has a cell that is empty, NaN or not a number", detail, _FILL)


def _numbers_cell_by_cell(first: Row, others: Iterator[Row]) -> Array:
    margin = next(column for column, cell in enumerate(first.cells) if cell)  # empty columns on the left
    width, flat = _filled_width(first.cells) - margin, []
    for number, cells in itertools.chain([first], others):
        if cells[0].startswith("#"):
            continue
        cells = cells[0 if any(cells[:margin]) else margin : _filled_width(cells)]
        for column, cell in enumerate(cells, 1):
            flat.append(_number_or_nan(cell))
            if math.isnan(flat[-1]):
                raise _no_number(cell, number, column)
        if len(cells) != width:
            detail = f"row {number} has {len(cells)} cells, the first has {width}"
            raise BadFileError("table has an empty cell or rows of different lengths", detail, _FILL)
    return np.reshape(flat, (-1, width))
