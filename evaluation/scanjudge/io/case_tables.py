"""Tables with a row for each case: how their names are compared, and which column holds the ids."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from scanjudge.core.errors import BadFileError
from scanjudge.io.ids import tidy
from scanjudge.io.tables import MAX_COLUMNS, Columns, Table, read_sheets

_ID_NAMES = ("case", "case id", "accessionno", "input image name", "volumename", "image", "image id", "filename", "id")
INDEX_NAMES = ("", "index", "unnamed: 0")  # what R and pandas call their row names


@lru_cache(maxsize=4096)  # a JSON list repeats its names in every entry
def plain(name: str) -> str:
    """A name without what spreadsheets and people change: letter case, `_` for a space, and a number's spelling."""
    name = tidy(name.casefold().replace("_", " "))
    try:
        number = float(name.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return name
    return str(int(number) if number.is_integer() else number)


def named_id_columns(names: Sequence[str]) -> list[int]:
    """The columns that are named as ids are, the most usual name first."""
    found = [plain(name) for name in names]
    return [found.index(name) for name in _ID_NAMES if name in found]


def id_columns(table: Columns) -> list[int]:
    """Without a named one, the row names count, unless they may just number the rows."""
    if named := named_id_columns(table.names):
        return named
    has_row_names = plain(table.names[0]) in INDEX_NAMES and not all(map(str.isdigit, table.cells[0]))
    return [0] if has_row_names else []


def read_case_tables(data: bytes, most_columns: int = MAX_COLUMNS) -> dict[int, Columns]:
    """By sheet, from 1: the tables that have ids, and something beside them."""
    sheets = enumerate(map(_case_columns, read_sheets(data, most_columns=most_columns)), 1)
    found = {number: columns for number, columns in sheets if columns}
    if not found:
        raise BadFileError("table has no header with a column of case ids", fix="Call that column `case`.")
    return found


def read_case_table(data: bytes) -> Columns:
    found = read_case_tables(data)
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
