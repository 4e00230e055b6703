"""The one table reader, for CSV with any usual separator and for .xlsx, and which column holds the ids of cases."""

import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple, Self

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.io.ids import tidy
from scanjudge.io.streams import refusing
from scanjudge.io.text import Text, read_text

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

MAX_COLUMNS = 1 << 14  # as many as a spreadsheet has
_MAX_ABSENT_CELLS = 1 << 22  # that short rows may lack, beyond one for each byte of the file
_SEPARATORS = "\t;|,"  # in order of preference: a comma may be a decimal mark
_SAMPLE_LINES, SAMPLE_CHARACTERS = 30, 20_000
_MAX_WORKBOOK_BYTES = 1 << 29  # unpacked: about a million rows of ten cells
_QUOTES = "Close each quote, and double one that is part of the text."
_QUOTE_SEPARATORS = "Put quotes around a cell that contains the separator, and write no row names or index."
_ID_NAMES = ("case", "case id", "accessionno", "input image name", "volumename", "image", "image id", "filename", "id")
_PATIENT_NAMES = ("patientid", "subjectid", "patient", "subject")
_NO_MARKS = "Write a point for decimals, and no mark for thousands."
_MAY_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_FEW_THOUSANDS = re.compile(r"[-+\u2212]?\d\.\d{3}")
_HUNDREDS = re.compile(r"[-+\u2212]?[1-9]\d\d")
UNIT_NAMES = ("unit", "units")
INDEX_NAMES = ("", "index", "unnamed: 0")  # what R and pandas call their row names


class Row(NamedTuple):
    number: int  # from 1, as a spreadsheet shows it
    cells: list[str]  # without surrounding space


@dataclass(frozen=True)
class Columns:
    """The rows under a header, column by column. A short row is filled with empty cells."""

    names: list[str]
    row_numbers: list[int]
    cells: list[list[str]]  # `cells[n]` stands under `names[n]`
    has_decimal_points: bool = True  # by the file's form: JSON, a workbook, or cells that commas separate

    def of_rows(self, rows: Sequence[int]) -> Self:
        cells = [[column[row] for row in rows] for column in self.cells]
        return replace(self, row_numbers=[self.row_numbers[row] for row in rows], cells=cells)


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
        is_quoted = f'"{header[-1]}"\n"{first[0]}"' in self.text.content[:SAMPLE_CHARACTERS]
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
        width = filled_width(header)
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
        columns = [flat[column::width] for column in range(width)]
        has_decimal_points = self.is_workbook or (self.separator == "," and width > 1)
        return Columns(header[:width], row_numbers, columns, has_decimal_points)


def most_cells(file_bytes: int) -> int:
    """How many cells a table may have once its short rows are filled."""
    return file_bytes + _MAX_ABSENT_CELLS


def too_wide(detail: str) -> LimitError:
    return LimitError("table has too many columns", detail, "Keep only the columns that are needed.")


def read_table(data: bytes, *, spaces: bool = False) -> Table:
    """With `spaces`, a space may be the separator. That suits numbers, and would cut sentences apart."""
    return next(read_sheets(data, spaces=spaces))


def read_sheets(
    data: bytes, *, spaces: bool = False, most_columns: int = MAX_COLUMNS, percent_signs: bool = False
) -> Iterator[Table]:
    """Each sheet of a workbook, or the one table of a text file.

    A workbook holds 0.55 where it shows 55%. With `percent_signs`, that cell is read as it is shown.
    """
    if data.startswith(b"PK\x03\x04"):
        for content in _sheets_as_csv(data, most_columns, percent_signs):
            yield Table(Text(content, "utf-8"), ",", is_workbook=True)
        return
    text = read_text(data)
    separator = _separator(text.content, " " + _SEPARATORS if spaces else _SEPARATORS)
    yield Table(text, separator, most_columns=most_columns)


def _separator(content: str, candidates: str) -> str:
    """The candidate under which CleverCSV finds the first rows most alike and their cells most meaningful."""
    start = re.sub(" +", " ", content.lstrip()[:SAMPLE_CHARACTERS])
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


def _sheets_as_csv(data: bytes, most_columns: int, percent_signs: bool) -> Iterator[str]:
    import openpyxl

    with refusing(BadFileError("file is not a readable .xlsx workbook", fix="Save it again, or use CSV.")):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > _MAX_WORKBOOK_BYTES:
            raise LimitError("workbook is too large", f"{unpacked} bytes, at most {_MAX_WORKBOOK_BYTES}", "Use CSV.")
        load = partial(openpyxl.load_workbook, read_only=True)
        first, *others = load(io.BytesIO(data), data_only=True).worksheets
        spare_cells = most_cells(unpacked)
        for sheet, as_typed in zip((first, *others), load(io.BytesIO(data)).worksheets, strict=True):
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            for number, row in enumerate(_shown_rows(sheet, as_typed, percent_signs), 1):
                width = filled_width([cell is not None for cell in row])
                if width > most_columns:
                    raise too_wide(f"row {number} has {width}, at most {most_columns}")
                writer.writerow([_unescaped(cell) if isinstance(cell, str) else cell for cell in row[:width]])
                spare_cells -= len(row) or 1
                if number > 1 << 20 or spare_cells < 0 or text.tell() > _MAX_WORKBOOK_BYTES:
                    raise LimitError("workbook is too large", "its cells lie too far apart", "Use CSV.")
            yield text.getvalue()


def _shown_rows(
    sheet: "ReadOnlyWorksheet", as_typed: "ReadOnlyWorksheet", percent_signs: bool
) -> Iterator[list[object]]:
    """A formula that no spreadsheet has computed stays its text, so that it cannot pass for an empty cell."""
    for each in (sheet, as_typed):
        each.reset_dimensions()  # some writers state a size that would hide rows
    typed_rows = enumerate(as_typed.iter_rows(values_only=True))  # read only as far as a row has needed it
    for number, cells in enumerate(sheet.iter_rows()):
        row = [_as_shown(cell.value, cell.number_format) if percent_signs else cell.value for cell in cells]
        if unset := [n for n, cell in enumerate(cells) if row[n] is None and cell.data_type == "n"]:
            typed = next(values for place, values in typed_rows if place == number)
            for n in unset:
                row[n] = typed[n]
        yield row


def _as_shown(value: object, number_format: str | None) -> object:
    """A per cent sign in quotes, or after a backslash, does not scale the number."""
    if isinstance(value, int | float) and "%" in re.sub(r'"[^"]*"|\\.', "", number_format or ""):
        return f"{100 * value:g}%"
    return value


def _unescaped(cell: str) -> str:
    """A workbook escapes a carriage return. openpyxl's `unescape` would also rewrite ids such as tile_x1024_y0."""
    return re.sub(r"(_x000D_|\r)\n?", "\n", cell)


def filled_width(cells: Sequence[object]) -> int:
    return max((column for column, cell in enumerate(cells, 1) if cell), default=0)


@lru_cache(maxsize=4096)  # a JSON list repeats its names in every entry
def plain(name: str) -> str:
    """A name without what spreadsheets and people change: letter case, `_` for a space, and a number's spelling."""
    name = tidy(name.casefold().replace("_", " "))
    try:
        number = float(name.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return name
    return str(int(number) if number.is_integer() else number)


def require_clear_commas(cells: Sequence[str]) -> None:
    """Refuses a file's numbers if a comma in them could mark thousands. It marks decimals if a cell shows that."""
    with_comma = [cell for cell in cells if "," in cell]
    doubtful = [cell for cell in with_comma if _MAY_BE_THOUSANDS.fullmatch(cell)]
    if doubtful and not any(re.fullmatch(r"[^,]*\d,\d[^,]*", cell) for cell in set(with_comma) - set(doubtful)):
        raise BadFileError("a comma could mark decimals or thousands", repr(doubtful[0]), _NO_MARKS)
    if with_comma and (with_point := next((cell for cell in cells if "." in cell), None)):
        detail = f"{with_comma[0][:20]!r} and {with_point[:20]!r}"
        raise BadFileError("numbers have both commas and points, so either could mark thousands", detail, _NO_MARKS)


def require_clear_points(columns: Sequence[Sequence[str]], has_decimal_points: bool) -> None:
    """Refuses columns of one quantity if each point in them could mark thousands, as in 1.234 beside 930.

    Where the file's form has decimal points, only 1.200 above 930 speaks against that: no program writes both so.
    """
    for cells in columns if has_decimal_points else [list(itertools.chain(*columns))]:
        with_point = [cell for cell in cells if "." in cell]
        if not all(map(_MAY_BE_THOUSANDS.fullmatch, with_point)):
            continue
        suspects = [cell for cell in with_point if cell.endswith("0") or not has_decimal_points]
        small = next(filter(_FEW_THOUSANDS.fullmatch, suspects), None)
        if small and (large := next(filter(_HUNDREDS.fullmatch, cells), None)):
            fix = "Write no mark for thousands. If these are decimals, give every number a point."
            raise BadFileError("a point could mark decimals or thousands", f"{small!r} and {large!r}", fix)


def named_id_columns(names: Sequence[str]) -> list[int]:
    """The columns that are named as ids are, the most usual name first."""
    found = [plain(name) for name in names]
    return [found.index(name) for name in _ID_NAMES if name in found]


def patient_columns(names: Sequence[str]) -> list[int]:
    """They name the cases only where nothing else does, since a patient may have several."""
    found = [plain(name).replace(" ", "").replace(".", "") for name in names]
    return [found.index(name) for name in _PATIENT_NAMES if name in found]


def id_columns(table: Columns) -> list[int]:
    """Without a named one, the row names count, unless they may just number the rows."""
    if named := named_id_columns(table.names):
        return named
    has_row_names = plain(table.names[0]) in INDEX_NAMES and not all(map(str.isdigit, table.cells[0]))
    return [0] if has_row_names else patient_columns(table.names)


def distinct_ids(cells: list[str]) -> list[str]:
    """The ids of a table of references."""
    if wrong := [case for case, times in Counter(cells).items() if times > 1 or not case]:
        raise BadFileError("a case id is empty or given twice", wrong[0], "Keep one row for each case.")
    return cells


def read_case_tables(
    data: bytes, most_columns: int = MAX_COLUMNS, *, percent_signs: bool = False
) -> dict[int, Columns]:
    """By sheet, from 1: the tables that have ids, and something beside them."""
    sheets = enumerate(map(_case_columns, read_sheets(data, most_columns=most_columns, percent_signs=percent_signs)), 1)
    found = {number: columns for number, columns in sheets if columns}
    if not found:
        raise BadFileError("table has no header with a column of case ids", fix="Call that column `case`.")
    return found


def read_case_table(data: bytes, *, percent_signs: bool = False) -> Columns:
    found = read_case_tables(data, percent_signs=percent_signs)
    first, *others = found
    if rivals := [number for number in others if found[number] != found[first]]:
        raise BadFileError("workbook has several sheets of cases", f"sheets {first} and {rivals[0]}", "Keep one.")
    return found[first]


def _case_columns(table: Table) -> Columns | None:
    columns = _under_header(table)
    if columns is None and not table.is_workbook and table.text.content.startswith('"'):
        table = replace(table, separator=" ")  # as R's write.table separates
        columns = _under_header(table)
    if columns is None:
        return None
    if twice := [name for name, times in Counter(map(plain, columns.names)).items() if name and times > 1]:
        raise BadFileError("table has two columns of one name", twice[0], "Keep one.")
    _require_no_swallowed_rows(table, columns)
    return columns


def _under_header(table: Table) -> Columns | None:
    columns = table.under(lambda cells: sum(map(bool, cells)) > 1 and named_id_columns(cells))
    if columns is None and table.starts_with_row_names():
        columns = table.under(any)
    if columns is None or not id_columns(columns):
        columns = table.under(lambda cells: sum(map(bool, cells)) > 1 and patient_columns(cells))
    return columns if columns and id_columns(columns) else None


def _require_no_swallowed_rows(table: Table, columns: Columns) -> None:
    """Two stray quotes in one column, such as ditto marks, make one cell of the rows between them."""
    if table.is_workbook or '"' not in table.text.content:
        return
    for place, cells in enumerate(columns.cells[1:], 1):
        for number, cell in zip(columns.row_numbers, cells, strict=True):
            if table.separator not in cell:
                continue
            last_line = cell.rpartition("\n")[2]
            is_prose = f"{table.separator} " in last_line
            is_spread = "\n" in cell or cell.endswith(table.separator)
            if is_spread and last_line.count(table.separator) == place and not is_prose:
                raise BadFileError("a quoted cell holds further rows", f"row {number}", "Remove the stray quotes.")
