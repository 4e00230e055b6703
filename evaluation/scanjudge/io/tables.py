"""The one table reader: CSV with any usual separator, or an .xlsx workbook, with titles and empty rows."""

import csv
import io
import itertools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.types import Array
from scanjudge.io.streams import refusing
from scanjudge.io.text import Text, read_text

MAX_COLUMNS = 1 << 14  # as many as a spreadsheet has
_MAX_ABSENT_CELLS = 1 << 22  # that short rows may lack, beyond one for each byte of the file
_SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal mark
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 20_000
_MAX_WORKBOOK_BYTES = 1 << 29  # unpacked: about a million rows of ten cells
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_QUOTES = "Close each quote, and double one that is part of the text."
_QUOTE_SEPARATORS = "Put quotes around a cell that contains the separator, and write no row names or index."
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

    def of_rows(self, rows: Sequence[int]) -> Self:
        cells = [[column[row] for row in rows] for column in self.cells]
        return replace(self, row_numbers=[self.row_numbers[row] for row in rows], cells=cells)


class NumericTable(NamedTuple):
    names: list[str]  # none if there is no header
    numbers: Array
    open_ended: bool  # an empty cell follows the numbers, and no header shows that it is not a column


@dataclass(frozen=True)
class Table:
    text: Text
    separator: str
    is_workbook: bool = False
    most_columns: int = MAX_COLUMNS

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything."""
        return itertools.starmap(Row, self._numbered_cells())

    def _numbered_cells(self) -> Iterator[tuple[int, list[str]]]:
        """As plain tuples, which a million rows are read faster in."""
        reader = csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True)
        number = 0
        quotes_are_sound = False
        try:
            for number, raw in enumerate(reader, 1):
                if reader.line_num > number and not quotes_are_sound:
                    self._require_closed_quotes()
                    quotes_are_sound = True
                if any(cells := list(map(str.strip, raw))):
                    yield number, cells
        except csv.Error as error:
            raise BadFileError("table cannot be parsed", f"row {number + 1}: {error}", _QUOTES) from None

    def _lines(self) -> Iterator[str]:
        for line in io.StringIO(self.text.content):
            if len(line) > MAX_COLUMNS and line.count(self.separator) > MAX_COLUMNS:
                raise too_wide(f"at most {self.most_columns}")
            yield line

    def _require_closed_quotes(self) -> None:
        """A cell spans lines. The lenient reader, which allows padding, would let it take the rest of the file."""
        rows = 0
        try:
            for _ in csv.reader(self._lines(), delimiter=self.separator, skipinitialspace=True, strict=True):
                rows += 1
        except csv.Error:
            raise BadFileError("table has a quote that is not closed", f"row {rows + 1}", _QUOTES) from None

    def starts_with_row_names(self) -> bool:
        """Whether the first row has no name for the first column, as pandas and R write it."""
        match list(itertools.islice(self.rows(), 2)):
            case [header, first]:
                return not header.cells[0] or self._lacks_name_of_rows(header.cells, first.cells)
        return False

    def _lacks_name_of_rows(self, header: list[str], first: list[str]) -> bool:
        """R's write.table leaves that cell out. Without its quotes, a comma more may be a decimal mark or prose."""
        if self.is_workbook or not header[-1] or len(first) != len(header) + 1 or not first[-1]:
            return False
        is_quoted = f'"{header[-1]}"\n"{first[0]}"' in self.text.content[:_SAMPLE_CHARACTERS]
        return is_quoted or (self.separator == "\t" and first[0].isdigit())

    def under(self, is_header: Callable[[list[str]], object]) -> Columns | None:
        """The columns under the first row that `is_header` accepts, if any. Rows above it are titles."""
        rows = self._numbered_cells()
        header = next((cells for _, cells in rows if is_header(cells)), None)
        if header is None:
            return None
        first = [Row(*row) for row in itertools.islice(rows, 1)]
        has_row_names = any(self._lacks_name_of_rows(header, row.cells) for row in first)
        if has_row_names:
            header = ["", *header]
        width = _filled_width(header)
        if width > self.most_columns:
            raise too_wide(f"{width}, at most {self.most_columns}")
        row_numbers, flat = list[int](), list[str]()
        for number, cells in itertools.chain(first, rows):
            if len(cells) != width:
                # In a workbook such a cell is a note in the margin. In text it may be half of its neighbour.
                if has_row_names or (any(cells[width:]) and not self.is_workbook):
                    row = first[0].number if len(cells) < width else number
                    raise BadFileError("a row has more cells than the header", f"row {row}", _QUOTE_SEPARATORS)
                if len(flat) > most_cells(len(self.text.content)):
                    raise too_wide("most rows lack most of them")
                cells = (cells + [""] * width)[:width]
            row_numbers.append(number)
            flat += cells
        return Columns(header[:width], row_numbers, [flat[column::width] for column in range(width)])

    def numeric(self) -> NumericTable:
        """A table of numbers only, below any titles and a header."""
        rows = self.rows()
        heading: list[str] = []
        one_column = self._has_one_column()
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


def most_cells(file_bytes: int) -> int:
    """How many cells a table may have once its short rows are filled."""
    return file_bytes + _MAX_ABSENT_CELLS


def too_wide(detail: str) -> LimitError:
    return LimitError("table has too many columns", detail, "Keep only the columns that are needed.")


def read_table(data: bytes, *, spaces: bool = False) -> Table:
    """With `spaces`, a space may be the separator. That suits numbers, and would cut sentences apart."""
    return next(read_sheets(data, spaces=spaces))


def read_sheets(data: bytes, *, spaces: bool = False, most_columns: int = MAX_COLUMNS) -> Iterator[Table]:
    """Each sheet of a workbook, or the one table of a text file."""
    if data.startswith(b"PK\x03\x04"):
        for content in _sheets_as_csv(data, most_columns):
            yield Table(Text(content, "utf-8"), ",", is_workbook=True)
        return
    text = read_text(data)
    separator = _separator(text.content, " " + _SEPARATORS if spaces else _SEPARATORS)
    yield Table(text, separator, most_columns=most_columns)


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


def _sheets_as_csv(data: bytes, most_columns: int) -> Iterator[str]:
    import openpyxl

    with refusing(BadFileError("file is not a readable .xlsx workbook", fix="Save it again, or use CSV.")):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > _MAX_WORKBOOK_BYTES:
            raise LimitError("workbook is too large", f"{unpacked} bytes, at most {_MAX_WORKBOOK_BYTES}", "Use CSV.")
        first, *others = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
        spare_cells = most_cells(unpacked)
        for sheet in (first, *others):
            sheet.reset_dimensions()  # some writers state a size that would hide rows
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                width = _filled_width([cell is not None for cell in row])
                if width > most_columns:
                    raise too_wide(f"row {number} has {width}, at most {most_columns}")
                writer.writerow([_unescaped(cell) if isinstance(cell, str) else cell for cell in row[:width]])
                spare_cells -= len(row) or 1
                if number > 1 << 20 or spare_cells < 0 or text.tell() > _MAX_WORKBOOK_BYTES:
                    raise LimitError("workbook is too large", "its cells lie too far apart", "Use CSV.")
            yield text.getvalue()


def _unescaped(cell: str) -> str:
    """A workbook escapes a carriage return. openpyxl's `unescape` would also rewrite ids such as tile_x1024_y0."""
    return re.sub(r"(_x000D_|\r)\n?", "\n", cell)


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


def _numbers_cell_by_cell(first: Row, others: Iterator[Row]) -> Array:
    margin = next(column for column, cell in enumerate(first.cells) if cell)  # empty columns on the left
    width = _filled_width(first.cells) - margin
    flat = []
    for number, cells in itertools.chain([first], others):
        if cells[0].startswith("#"):
            continue
        cells = cells[0 if any(cells[:margin]) else margin : _filled_width(cells)]
        for column, cell in enumerate(cells, 1):
            flat.append(_number_or_nan(cell))
            if math.isnan(flat[-1]):
                detail = f"row {number}, column {column} is {repr(cell[:20]) if cell else 'empty'}"
                raise BadFileError("table has a cell that is empty, NaN or not a number", detail, _FILL)
        if len(cells) != width:
            detail = f"row {number} has {len(cells)} cells, the first has {width}"
            raise BadFileError("table has an empty cell or rows of different lengths", detail, _FILL)
    return np.reshape(flat, (-1, width))
