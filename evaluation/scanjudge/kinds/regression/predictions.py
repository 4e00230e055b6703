"""From a participant's files to a number for each target and case.

Any column of numbers could be the prediction, so all others, in any table, must repeat the one that is scored. Only
the files and the public rules are consulted, never the answers.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scanjudge.contract.readers.rows import Candidate, CaseRows, Rows
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.io.tables import Columns
from scanjudge.kinds.regression.references import TIME_WORDS
from scanjudge.kinds.regression.spec import LARGEST, Direction
from scanjudge.kinds.regression.tables import numbered_rows, numbers_in, words_of

_PREDICTION_WORDS = {"pred", "predict", "predicted", "prediction", "predictions", "estimate", "estimated"}
_RISK_WORDS = {"risk", "hazard"}
_NO_PREDICTION, _HAS_NUMBERS, _VARIES, _IS_MEANT = range(4)
_PLAIN_NUMBER = "Send a plain number, without a unit or a mark for thousands."
_MEANINGS = {"later_event": "a later event", "higher_risk": "a higher risk, and so an earlier event"}


class _Sheet:
    """`numbers` has the columns that could be a prediction, and `named[target]` those with that target's name."""

    def __init__(self, rows: CaseRows, targets: Sequence[str]) -> None:
        self.rows = rows
        self.numbers: dict[int, Array] = {}
        self.named: list[list[int]] = [[] for _ in targets]
        target_words = [words_of(target) for target in targets]
        is_about_age = any("age" in words for words in target_words)
        for column, (name, cells) in enumerate(zip(rows.table.names, rows.table.cells, strict=True)):
            words = words_of(name)
            if not rows.holds_data(column) or not any(cells) or (words == ["age"] and not is_about_age):
                continue
            numbers = numbers_or_nan(cells)
            target = _target_named(words, target_words)
            if target is not None:
                self.named[target].append(column)
            if target is not None or 2 * np.isfinite(numbers).sum() > sum(map(bool, cells)):
                self.numbers[column] = numbers
        self.varying = [column for column, numbers in self.numbers.items() if not (numbers == numbers[0]).all()]

    def listed(self, columns: Sequence[int]) -> str:
        return excerpt(repr(self.rows.table.names[column]) for column in columns)


def _target_named(words: list[str], target_words: list[list[str]]) -> int | None:
    bare = [word for word in words if word not in _PREDICTION_WORDS]
    for spelling in (words, bare):
        if spelling in target_words:
            return target_words.index(spelling)
    return 0 if len(target_words) == 1 and bare != words else None


class NumberTable(Rows[Array]):
    """It gives `[target, case]`, with NaN for a case that failed."""

    names: tuple[str, ...]  # of the targets
    unit: str = ""
    value_range: tuple[float, float] | None = None
    larger_means: Direction | None = None  # in a survival task
    row_count: int | None = None  # if rows are paired by position

    @property
    def targets(self) -> Sequence[str]:
        return self.names

    def sheets(self, name: str, data: bytes, ids: Ids) -> dict[int, Columns]:
        if self.row_count is None or name.lower().endswith(".json"):
            return super().sheets(name, data, ids)
        table = numbered_rows(data, self.names, self.most_columns)
        if len(table.row_numbers) != self.row_count:
            detail = f"{count(len(table.row_numbers), 'row')} under the header, expected {self.row_count}"
            raise BadFileError("rows are paired by position, and their number is wrong", detail, self._instruction)
        return {1: table}

    def _tables(self, files: Sequence[Source], ids: Ids) -> list[tuple[Candidate, _Sheet | None]]:
        """The one to score comes first."""
        tables = [
            (found, _Sheet(found.rows, self.names) if isinstance(found.rows, CaseRows) else None)
            for found in self.candidates(files, ids)
        ]
        return sorted(tables, key=lambda table: -_promise(*table))

    def scored_rows(self, files: Sequence[Source], ids: Ids) -> CaseRows | BadFileError | None:
        return next((candidate.rows for candidate, _ in self._tables(files, ids)), None)

    def read(self, files: Files, expected: Expected) -> Read[Array]:
        (chosen, sheet), *others = self._tables(files, Ids(expected.cases))
        values, notices = self._values(chosen, sheet, expected.tolerant)
        least_promise = _VARIES if chosen.is_meant else _HAS_NUMBERS  # a template of zeros is no rival of a named table
        rivals = [
            other.name
            for other, other_sheet in others
            if _promise(other, other_sheet) >= least_promise and not self._repeats(other, other_sheet, values)
        ]
        self.require_no_rivals(chosen.name, rivals)
        return Read(values, [*self.unscored([other.name for other, _ in others]), *notices])

    def _repeats(self, candidate: Candidate, sheet: _Sheet | None, values: Array) -> bool:
        try:
            return np.array_equal(self._values(candidate, sheet, tolerant=True).value, values, equal_nan=True)
        except SubmissionError:
            return False

    def _values(self, candidate: Candidate, sheet: _Sheet | None, tolerant: bool) -> Read[Array]:
        rows = candidate.rows
        with blame_submission(candidate.name):
            if isinstance(rows, BadFileError):
                raise rows
            assert sheet
            used = self._columns(sheet) if rows.places.size else []  # without a row, every case is missing
            numbers = np.array([numbers_in(rows.table.cells[column]) for column in used], ndmin=2)
        low, high = self._limits
        is_usable = (numbers >= low) & (numbers <= high)
        sound = np.asarray(is_usable.all(axis=0))
        failures = rows.failures(sound, partial(self._row_fault, rows, used, is_usable), tolerant)
        values = np.full((len(used), len(rows.cases)), np.nan)
        values[:, rows.places[sound]] = numbers[:, sound]
        return Read(values, [*rows.unused(used), *failures])

    def _columns(self, sheet: _Sheet) -> list[int]:
        """One for each target. A lone target's may have any name."""
        names = sheet.rows.table.names
        fitting = [sheet.named[0] or sheet.varying or list(sheet.numbers)] if len(self.names) == 1 else sheet.named
        if lacking := [target for target, columns in zip(self.names, fitting, strict=True) if not columns]:
            detail = excerpt(target + did_you_mean(target, sorted(set(names) - {target})) for target in lacking)
            raise BadFileError("a column of numbers is missing, or its name is misspelt", detail, self._instruction)
        used = [columns[0] for columns in fitting]

        def is_same(column: int, other: int) -> bool:
            return np.array_equal(sheet.numbers[column], sheet.numbers[other], equal_nan=True)

        rivals = {other for columns in sheet.named for other in columns if not is_same(columns[0], other)}
        rivals |= {other for other in sheet.varying if not any(is_same(column, other) for column in used)}
        if rivals:
            detail = f"{sheet.listed(used)} against {sheet.listed(sorted(rivals))}"
            fix = f"Keep only the model's prediction. {self._instruction}"
            raise BadFileError("other columns could be the prediction too", detail, fix)
        self._require_direction(names[used[0]])
        return used

    def _require_direction(self, name: str) -> None:
        """Scored the other way round, a good model would get a plausible poor score."""
        words = set(words_of(name))
        suggested = "higher_risk" if words & _RISK_WORDS else "later_event" if words & TIME_WORDS else None
        if self.larger_means and suggested not in (None, self.larger_means):
            cause = f"a larger number must mean {_MEANINGS[self.larger_means]}, but the column's name says otherwise"
            raise BadFileError(cause, repr(name), "Negate the numbers if need be, and call the column `prediction`.")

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
            lines.append(f"A larger number means {_MEANINGS[self.larger_means]}. Only the numbers' order counts.")
        if self.unit:
            lines.append(f"The unit is {self.unit}.")
        if self.value_range:
            lines.append("Every number must be from {:g} to {:g}.".format(*self.value_range))
        return lines


def _promise(candidate: Candidate, sheet: _Sheet | None) -> int:
    """How much a table looks like a prediction."""
    if candidate.is_meant:
        return _IS_MEANT
    if sheet is None or not sheet.numbers:
        return _NO_PREDICTION
    return _VARIES if sheet.varying else _HAS_NUMBERS
