"""From a participant's files to a number for each target and case.

Any other table that could hold a prediction must repeat the one that is scored. Only the files and the public rules
are consulted, never the answers.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scanjudge.contract.readers.rows import Candidate, CaseRows, Rows
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.io.tables import Columns, read_case_tables
from scanjudge.kinds.regression.columns import MEANINGS, Likeness, Naming, Sheet
from scanjudge.kinds.regression.spec import LARGEST, Direction
from scanjudge.kinds.regression.tables import numbered_rows, numbers_in

_IS_MEANT = max(Likeness) + 1
_PLAIN_NUMBER = "Send a plain number, without a unit, a per cent sign or a mark for thousands."


class NumberTable(Rows[Array]):
    """It gives `[target, case]`, with NaN for a case that failed."""

    names: tuple[str, ...]  # of the targets
    unit: str = ""
    value_range: tuple[float, float] | None = None
    larger_means: Direction | None = None  # in a survival task
    time_column: str = ""  # likewise
    row_count: int | None = None  # if rows are paired by position

    @property
    def targets(self) -> Sequence[str]:
        return self.names

    def sheets(self, name: str, data: bytes, ids: Ids) -> dict[int, Columns]:
        if name.lower().endswith(".json"):
            return super().sheets(name, data, ids)
        if self.row_count is None:
            return read_case_tables(data, self.most_columns, percent_signs=not self.larger_means)
        table = numbered_rows(data, self.names, self.most_columns)
        if len(table.row_numbers) != self.row_count:
            detail = f"{count(len(table.row_numbers), 'row')} under the header, expected {self.row_count}"
            raise BadFileError("rows are paired by position, and their number is wrong", detail, self._instruction)
        return {1: table}

    def _tables(self, files: Sequence[Source], ids: Ids) -> list[tuple[Candidate, Sheet | None]]:
        """The one to score comes first."""
        naming = Naming([self.time_column] if self.larger_means else self.names, self.unit, self.larger_means)
        tables = [
            (found, Sheet(found.rows, naming) if isinstance(found.rows, CaseRows) else None)
            for found in self.candidates(files, ids)
        ]
        return sorted(tables, key=lambda table: -_promise(*table))

    def scored_rows(self, files: Sequence[Source], ids: Ids) -> CaseRows | BadFileError | None:
        return next((candidate.rows for candidate, _ in self._tables(files, ids)), None)

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        (chosen, sheet), *others = self._tables(files, Ids(expected.cases))
        values, notices = self._values(chosen, sheet, expected.tolerant)
        # A template of zeros is no rival of a named table.
        least_promise = Likeness.LIKELY if chosen.is_meant else Likeness.IDLE
        rivals = [
            other.name
            for other, other_sheet in others
            if _promise(other, other_sheet) >= least_promise and not self._repeats(other, other_sheet, values)
        ]
        self.require_no_rivals(chosen.name, rivals)
        return Read(values, [*self.unscored([other.name for other, _ in others]), *notices])

    def _repeats(self, candidate: Candidate, sheet: Sheet | None, values: Array) -> bool:
        try:
            return np.array_equal(self._values(candidate, sheet, tolerant=True).value, values, equal_nan=True)
        except SubmissionError:
            return False

    def _values(self, candidate: Candidate, sheet: Sheet | None, tolerant: bool) -> Read[Array]:
        rows = candidate.rows
        with blame_submission(candidate.name):
            if isinstance(rows, BadFileError):
                raise rows
            assert sheet
            used = sheet.columns(self._instruction) if rows.places.size else []  # else every case is missing
            numbers = np.array([numbers_in(rows.table.cells[column], rows.table) for column in used], ndmin=2)
        low, high = self._limits
        is_usable = (numbers >= low) & (numbers <= high)
        sound = np.asarray(is_usable.all(axis=0))
        failures = rows.failures(sound, partial(self._row_fault, rows, used, is_usable), tolerant)
        values = np.full((len(used), len(rows.cases)), np.nan)
        values[:, rows.places[sound]] = numbers[:, sound]
        return Read(values, [*rows.unused(used), *failures])

    @property
    def _limits(self) -> tuple[float, float]:
        largest = np.inf if self.larger_means else LARGEST  # only the order of risks counts
        return self.value_range or (-largest, largest)

    def _row_fault(self, rows: CaseRows, used: Sequence[int], is_usable: Array, row: int) -> Finding:
        column = used[int(is_usable[:, row].argmin())]
        case, cell = rows.table.cells[rows.id_column][row], rows.table.cells[column][row]
        detail = f"{rows.table.names[column]} is {repr(cell[:40]) if cell else 'empty'}"
        if np.isnan(numbers_or_nan([cell])[0]):
            return Finding(case, "value is missing, NaN, infinite or no number", detail, _PLAIN_NUMBER)
        low, high = self._limits
        return Finding(case, f"value is not from {low:g} to {high:g}", detail, "Clip the predictions to that range.")

    @property
    def _instruction(self) -> str:
        names = ", ".join(f"`{name}`" for name in self.names)
        columns = f"a column of numbers for each of {names}" if self.names[1:] else f"one column of numbers, {names}"
        if self.row_count is None:
            return f"Beside `case`, give {columns}."
        return f"Give {columns}, with a header and {count(self.row_count, 'row')} in the order of the cases."

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        lines = [self._instruction]
        if self.larger_means:
            lines.append(f"A larger number means {MEANINGS[self.larger_means]}. Only the numbers' order counts.")
        if self.unit:
            lines.append(f"The unit is {self.unit}.")
        if self.value_range:
            lines.append("Every number must be from {:g} to {:g}.".format(*self.value_range))
        return lines


def _promise(candidate: Candidate, sheet: Sheet | None) -> int:
    """How much a table looks like a prediction."""
    if candidate.is_meant:
        return _IS_MEANT
    if sheet is None or not sheet.rows.places.size:
        return Likeness.NOTE
    columns = [sheet.rows.table.cells[column] for column, likeness in sheet.likeness.items() if likeness]
    if not columns:
        return Likeness.NOTE
    return Likeness.LIKELY if any(len(set(cells)) > 1 for cells in columns) else Likeness.IDLE
