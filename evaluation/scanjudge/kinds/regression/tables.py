"""What the tables of both sides share: numbers in cells, and rows that have no ids."""

import re
from collections.abc import Sequence
from dataclasses import replace

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.tables import (
    INDEX_NAMES,
    MAX_COLUMNS,
    Columns,
    named_id_columns,
    patient_columns,
    plain,
    read_sheets,
    require_clear_commas,
    require_clear_points,
)


def numbers_in(cells: Sequence[str], table: Columns) -> Array:
    """Of one of the table's columns, with NaN for a cell that is no number."""
    require_clear_commas(cells)
    require_clear_points([cells], table.has_decimal_points)
    return numbers_or_nan(cells)


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", plain(name))


def numbered_rows(data: bytes, targets: Sequence[str], most_columns: int = MAX_COLUMNS) -> Columns:
    """A table without ids, with a first column that calls its rows row_1, row_2 and so on."""
    wanted = set(map(plain, targets))
    tables = []
    for sheet in read_sheets(data, most_columns=most_columns, percent_signs=True):
        table = sheet.under(lambda cells: wanted and wanted <= set(map(plain, cells))) or sheet.under(any)
        tables += [table] if table else []
    if len(tables) != 1:
        raise BadFileError("file should hold one table", f"it has {len(tables)}", "Keep one, with a header.")
    (table,) = tables
    rows = range(len(table.row_numbers))
    kept = []
    for place, name in enumerate(table.names):
        if not (named_id_columns([name]) or patient_columns([name]) or plain(name) in INDEX_NAMES):
            kept.append(place)
        elif any(table.cells[place]) and not _counts_rows(table.cells[place]):
            cause = "rows are paired by position here, but a column of ids has them in another order"
            raise BadFileError(cause, repr(name), "Put the rows in the order of the cases, and remove that column.")
    cells = [[f"row_{row + 1}" for row in rows], *(table.cells[place] for place in kept)]
    return replace(table, names=["case", *(table.names[place] for place in kept)], cells=cells)


def _counts_rows(cells: Sequence[str]) -> bool:
    return any(all(cell.removeprefix("row_") == str(n) for n, cell in enumerate(cells, start)) for start in (0, 1))
