"""A submission that is a table with a row for each case: as CSV, a workbook or JSON, or a JSON file for each case.

This finds the tables and their rows. Which columns are the prediction is the kind's to say.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from scanjudge.contract.places import OneFile
from scanjudge.contract.rules import Claim, Expected, Reader, Rules, Value
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, count, excerpt
from scanjudge.core.types import Array
from scanjudge.io.arrays import numbers_or_nan
from scanjudge.io.ids import UNKNOWN, Ids, folded
from scanjudge.io.json_rows import as_columns, json_rows
from scanjudge.io.source import Source
from scanjudge.io.tables import INDEX_NAMES, Columns, id_columns, named_id_columns, plain, read_case_tables, read_table
from scanjudge.io.text import parse_json

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_NAMED_FAULTS = 1000
_TABLE_NAMES = ("predictions", "prediction", "submission", "results")
_ALSO_OF_NOTES = (".json", ".txt")
_SAMPLE_ROWS = 20
# A number that starts a cell or follows a bracket, and is no part of a date or a file's name.
_SHOWN_NUMBER = re.compile(r"(?:^|[(\[{])\W{0,4}\d++(?![-/:_]|\.[^\W\d])")
_BLANKS = {"", "nan", "na", "n/a", "<na>", "#n/a", "none", "null", "inf", "-inf"}


def shows_numbers(cells: Sequence[str]) -> bool:
    """Whether most filled cells do, if only as `tensor(12.5)`, `[12.5]` or `12.5 mL`."""
    filled = [cell for cell in cells if cell.lower() not in _BLANKS]
    others = [filled[row] for row in np.flatnonzero(np.isnan(numbers_or_nan(filled)))]
    return 2 * sum(not _SHOWN_NUMBER.search(cell) for cell in others) < len(filled)


def is_blank(cells: Sequence[str]) -> bool:
    """As a model leaves its column when it fails on every case."""
    return all(cell.lower() in _BLANKS for cell in cells)


class CaseRows:
    """The rows of a table that name a case. `unreadable` are the faults of files that each hold one case."""

    def __init__(self, table: Columns, ids: Ids, unreadable: Sequence[Finding] = ()) -> None:
        self.id_column, places = _ids_of(table, ids)
        self.strays = [table.cells[self.id_column][row] for row in np.flatnonzero(places == UNKNOWN)]
        if self.strays:
            _require_no_second_rows(self.strays, ids)
            table = table.of_rows(np.flatnonzero(places != UNKNOWN).tolist())
        self.table = table
        self.cases = ids.cases
        self.places = places[places != UNKNOWN]  # of each row among the cases
        self.unreadable = unreadable

    def failures(self, sound: Array, fault_of: Callable[[int], Finding], tolerant: bool) -> list[Finding]:
        """Notices of the cases without a row that is `sound`. Unless they may fail, the submission is refused."""
        times = np.bincount(self.places, minlength=len(self.cases))
        faults = list(self.unreadable)
        named = {fault.subject for fault in faults}
        repeated = np.flatnonzero(times > 1)
        missing = np.flatnonzero(times == 0)
        unusable = np.flatnonzero(~sound)
        hint = f"no case is called {self.strays[0]!r}" if self.strays else ""
        without_zeros = {stray.lstrip("0"): stray for stray in self.strays}
        for n in repeated[:_NAMED_FAULTS]:
            faults.append(Finding(self.cases[n], "case is given more than once", fix="Keep one row."))
        for case in (self.cases[n] for n in missing[:_NAMED_FAULTS] if self.cases[n] not in named):
            alike = without_zeros.get(case.lstrip("0"))
            detail = f"a row is called {alike!r}, but leading zeros count" if alike else hint
            faults.append(Finding(case, "prediction is missing", detail, "Send one row per case, with its id as text."))
        faults += map(fault_of, unusable[:_NAMED_FAULTS].tolist())
        if unnamed := sum(max(each.size - _NAMED_FAULTS, 0) for each in (repeated, missing, unusable)):
            faults.append(Finding.general(f"{count(unnamed, 'more case')} failed in the same ways"))
        if faults and (not tolerant or repeated.size or not sound.any()):
            raise SubmissionError(faults)
        return [replace(fault, cause=f"given the worst values: {fault.cause}") for fault in faults]

    def unused(self, used: Collection[int]) -> list[Finding]:
        """Notices of the other columns, and of the rows of no case."""
        notices = []
        if columns := [name for n, name in enumerate(self.table.names) if name and n not in (self.id_column, *used)]:
            notices.append(Finding.general(f"{count(len(columns), 'column')} went unused", excerpt(columns)))
        if self.strays:
            cause = f"{count(len(self.strays), 'row')} matched no case and went unscored"
            notices.append(Finding.general(cause, excerpt(self.strays)))
        return notices

    def holds_data(self, column: int) -> bool:
        """The ids do not, and nor do row numbers."""
        name = self.table.names[column]
        cells = self.table.cells[column]
        may_number_rows = plain(name) in INDEX_NAMES or named_id_columns([name])
        numbers_rows = may_number_rows and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
        return column != self.id_column and not numbers_rows


def _require_no_second_rows(strays: Sequence[str], ids: Ids) -> None:
    """Beside c1, c1_pred may be the prediction. Beside test_1, train_1 is another case."""
    placed = ((stray, place) for stray, place in zip(strays, ids.places(strays), strict=True) if place != UNKNOWN)
    if marked := [stray for stray, place in placed if folded(ids.cases[place]) in folded(stray)]:
        raise BadFileError("table has a second set of rows for the cases", excerpt(marked), "Keep one.")


def _ids_of(table: Columns, ids: Ids) -> tuple[int, Array]:
    """The column that names the cases, and each row's place among them."""
    places = {column: np.array(ids.places(table.cells[column]), int) for column in id_columns(table)}
    best = max(places, key=lambda column: np.count_nonzero(places[column] != UNKNOWN))
    counts_rows = any(all(cell == str(n) for n, cell in enumerate(table.cells[best], start)) for start in (0, 1))
    if counts_rows and len(named := {*table.cells[best]}.intersection(ids.cases)) > 2:
        for column, cells in enumerate(table.cells):  # the ids may then stand under any name
            if plain(table.names[column]) not in INDEX_NAMES and named.issubset(cells):
                places[column] = np.array(ids.places(cells), int)
    for column, other in places.items():
        if ((other != UNKNOWN) & (other != places[best])).any():
            detail = f"{table.names[best]!r} and {table.names[column]!r}"
            raise BadFileError("two columns could hold the case ids", detail, "Keep one.")
    return best, places[best]


class Candidate(NamedTuple):
    """A file, a sheet of a workbook, or the cases' JSON files together."""

    name: str
    rows: CaseRows | BadFileError
    is_meant: bool = False  # as a prediction, however faulty: by its name or, if it cannot be read, by its first rows


class Rows(Reader[Value]):
    """Of several tables, one may hold a prediction."""

    task: str  # a table may be named after it

    @property
    @abstractmethod
    def targets(self) -> Sequence[str]:
        """What a submitted column can be named after, in the order of a case's JSON list."""

    @abstractmethod
    def scored_rows(self, files: Sequence[Source], ids: Ids) -> CaseRows | BadFileError | None:
        """Of the candidate that `read` would score."""

    @property
    def row_bytes(self) -> int:
        """What a submitted case may take: that of indented JSON, with room to spare."""
        return 500 + sum(100 + 4 * len(name) for name in self.targets)

    @property
    def most_columns(self) -> int:
        return 2 * len(self.targets) + 1000

    def memory_bytes(self, expected: Expected) -> int:
        return 400 * len(expected.cases) * (len(self.targets) + 1)

    def candidates(self, files: Sequence[Source], ids: Ids) -> list[Candidate]:
        cases = {file: case for file in files if (case := _case_of_value(file.name, self.task, ids))}
        found = [self._of_values(cases, ids)] if cases else []
        for file in files:
            if file not in cases:
                found += self._of_file(file, ids)
        return found

    def require_no_rivals(self, chosen: str, rivals: Sequence[str]) -> None:
        if rivals:
            cause = f"task {self.task} got several tables"
            raise SubmissionError([Finding.general(cause, excerpt([chosen, *rivals]), "Keep one.")])

    def unscored(self, tables: Sequence[str]) -> list[Finding]:
        cause = f"{count(len(tables), 'other table')} held no other prediction and went unscored"
        return [Finding.general(cause, excerpt(tables))] if tables else []

    def sheets(self, name: str, data: bytes, ids: Ids) -> dict[int, Columns]:
        """A file's tables that have ids, by sheet."""
        if name.lower().endswith(".json"):
            return {1: as_columns(json_rows(parse_json(data), ids), self.targets, self.most_columns, len(data))}
        return read_case_tables(data, self.most_columns)

    def _of_values(self, cases: dict[Source, str], ids: Ids) -> Candidate:
        values = []
        faults = []
        for file, case in cases.items():
            try:
                values.append((case, parse_json(file.read_bytes((1 << 16) + self.row_bytes))))
            except BadFileError as error:
                faults.append(error.about(case))
        if not values:
            raise SubmissionError(faults)
        table = as_columns(values, self.targets, self.most_columns, len(cases) * self.row_bytes)
        return Candidate("the cases' JSON files", CaseRows(table, ids, faults), is_meant=True)

    def _of_file(self, file: Source, ids: Ids) -> list[Candidate]:
        is_named = _is_named_table(file.name, self.task)
        data = b""
        try:
            data = file.read_bytes((1 << 26) + len(ids.cases) * self.row_bytes)
            sheets = {number: CaseRows(table, ids) for number, table in self.sheets(file.name, data, ids).items()}
        except BadFileError as error:
            return [Candidate(file.name, error, is_named or _mentions_cases(data, ids))]
        if len(sheets) == 1:
            return [Candidate(file.name, rows, is_named) for rows in sheets.values()]
        return [Candidate(f"sheet {number} of {file.name}", rows) for number, rows in sheets.items()]


class PredictionFiles(OneFile):
    names: tuple[str, ...] = _TABLE_NAMES
    suffixes: tuple[str, ...] = (*TABLE_SUFFIXES, *_ALSO_OF_NOTES)

    def claims(self, name: str, rules: Rules) -> Claim:
        claim = super().claims(name, rules)
        if claim == Claim.LOOSE and name.lower().endswith(_ALSO_OF_NOTES):
            return Claim.EXACT if _case_of_value(name, rules.id, rules.ids) else Claim.NONE
        return claim

    def could_take(self, name: str, rules: Rules) -> bool:
        """A note must not enter a task that may be left out."""
        return rules.required and name.lower().endswith(_ALSO_OF_NOTES)

    def submitted(self, files: Sequence[Source], rules: Rules) -> set[str]:
        assert isinstance(rules.reader, Rows)
        files = [file for file in files if self.claims(file.name, rules) or self.could_take(file.name, rules)]
        rows = rules.reader.scored_rows(files, rules.ids)
        if not isinstance(rows, CaseRows):
            return set()
        return {*(rows.cases[place] for place in rows.places), *(fault.subject for fault in rows.unreadable)}

    def instruction(self, rules: Rules) -> str:
        return f"One table of all {count(len(rules.cases), 'case')}, named `predictions.csv` or `predictions.json`."


def _is_named_table(name: str, task: str) -> bool:
    return PurePosixPath(name.casefold()).stem in (*_TABLE_NAMES, task.casefold())


def _case_of_value(name: str, task: str, ids: Ids) -> str | None:
    """The case whose value a file of this name holds."""
    if not name.lower().endswith(".json") or _is_named_table(name, task):
        return None
    return ids.find(name[: -len(".json")])


def _mentions_cases(data: bytes, ids: Ids) -> bool:
    """In two rows of several cells, which a note seldom does."""
    with suppress(BadFileError):
        rows = islice(read_table(data, spaces=True).rows(), _SAMPLE_ROWS)
        return sum(len(row.cells) > 1 and any(map(ids.find, row.cells[:2])) for row in rows) >= min(len(ids.cases), 2)
    return False
