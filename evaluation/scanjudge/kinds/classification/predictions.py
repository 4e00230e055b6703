"""From a participant's files, of which one table may hold a prediction, to a probability per column and case."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import numpy as np

from scanjudge.contract.places import OneFile
from scanjudge.contract.rules import Claim, Expected, Files, Read, Reader, Rules
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.ids import UNKNOWN, Ids, folded
from scanjudge.io.source import Source
from scanjudge.io.tables import INDEX_NAMES, Columns, id_columns, plain, read_case_tables, read_table
from scanjudge.io.text import parse_json
from scanjudge.kinds.classification.columns import ROUNDING, Sheet, Values
from scanjudge.kinds.classification.json_rows import as_columns, json_rows
from scanjudge.kinds.classification.references import TABLE_SUFFIXES
from scanjudge.kinds.classification.spec import Scheme

_NAMED_FAULTS = 1000
_TABLE_NAMES = ("predictions", "prediction", "submission", "results")
_ALSO_OF_NOTES = (".json", ".txt")
_SAMPLE_ROWS = 20


class Prediction(NamedTuple):
    probability: Array  # [column, case], NaN for a case that failed
    classes_only: bool


class Rows:
    """The rows of a table that name a case. `unreadable` are the faults of files that each hold one case."""

    def __init__(self, table: Columns, ids: Ids, scheme: Scheme, tolerant: bool, unreadable: Sequence[Finding] = ()):
        id_column, places = _ids_of(table, ids)
        self.strays = [table.cells[id_column][row] for row in np.flatnonzero(places == UNKNOWN)]
        if self.strays:
            _require_no_second_rows(self.strays, ids)
            table = table.of_rows(np.flatnonzero(places != UNKNOWN).tolist())
        self.sheet = Sheet(table, id_column, scheme)
        self.cases = ids.cases
        self.places = places[places != UNKNOWN]  # of each row among the cases
        self.tolerant = tolerant
        self.unreadable = unreadable

    def prediction(self) -> Read[Prediction]:
        scheme = self.sheet.scheme
        values = self.sheet.values()
        sound = ~np.isnan(values.probability).any(axis=0)
        if len(values.probability) == len(scheme.classes):
            sound &= np.abs(values.probability.sum(axis=0) - 1) <= min(ROUNDING * len(scheme.classes), 0.1)
        times = np.bincount(self.places, minlength=len(self.cases))
        faults = self._faults(values, times, np.flatnonzero(~sound))
        if faults and (not self.tolerant or (times > 1).any() or not sound.any()):
            raise SubmissionError(faults)
        probability = np.full((len(scheme.columns), len(self.cases)), np.nan)
        probability[:, self.places[sound]] = values.probability[-len(scheme.columns) :, sound]
        classes_only = bool(np.isin(values.probability[:, sound], (0, 1)).all())
        worst = [replace(fault, cause=f"given the worst values: {fault.cause}") for fault in faults]
        return Read(Prediction(probability, classes_only), [*self._unused(values), *worst])

    def _faults(self, values: Values, times: Array, unusable: Array) -> list[Finding]:
        """`times` counts each case's rows, and `unusable` lists the rows with a faulty value."""
        faults = list(self.unreadable)
        named = {fault.subject for fault in faults}
        repeated = np.flatnonzero(times > 1)
        missing = np.flatnonzero(times == 0)
        hint = f"no case is called {self.strays[0]!r}" if self.strays else ""
        for n in repeated[:_NAMED_FAULTS]:
            faults.append(Finding(self.cases[n], "case is given more than once", fix="Keep one row."))
        for case in (self.cases[n] for n in missing[:_NAMED_FAULTS] if self.cases[n] not in named):
            faults.append(Finding(case, "prediction is missing", hint, "Send one row per case, with its id as text."))
        faults += [self._row_fault(row, values) for row in unusable[:_NAMED_FAULTS]]
        if unnamed := sum(max(each.size - _NAMED_FAULTS, 0) for each in (repeated, missing, unusable)):
            faults.append(Finding.general(f"{count(unnamed, 'more case')} failed in the same ways"))
        return faults

    def _row_fault(self, row: int, values: Values) -> Finding:
        table = self.sheet.table
        classes = self.sheet.scheme.classes
        case = table.cells[self.sheet.id_column][row]
        columns = np.flatnonzero(np.isnan(values.probability[:, row]))
        if not columns.size:
            total = f"they add up to {values.probability[:, row].sum():.4g}"
            return Finding(case, "the classes' probabilities do not add up to 1", total, "Apply a softmax.")
        column = values.used[columns[0]]
        cell = table.cells[column][row][:40]
        if values.of_classes:
            detail = f"{cell!r}{did_you_mean(cell, classes)}"
            return Finding(case, "class is unknown", detail, f"The classes are {excerpt(classes, 20)}.")
        detail = f"{table.names[column]} is {repr(cell) if cell else 'empty'}"
        fix = "Send probabilities, not logits."
        return Finding(case, "probability is missing, NaN or not from 0 to 1", detail, fix)

    def _unused(self, values: Values) -> list[Finding]:
        used = {self.sheet.id_column, *values.used}
        notices = []
        if columns := [name for n, name in enumerate(self.sheet.table.names) if name and n not in used]:
            notices.append(Finding.general(f"{count(len(columns), 'column')} went unused", excerpt(columns)))
        if self.strays:
            cause = f"{count(len(self.strays), 'row')} matched no case and went unscored"
            notices.append(Finding.general(cause, excerpt(self.strays)))
        return notices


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
        assert isinstance(rules.reader, PredictionTable)
        files = [file for file in files if self.claims(file.name, rules) or self.could_take(file.name, rules)]
        tables = rules.reader.tables(files, rules.ids, tolerant=False)
        if not tables or not isinstance(rows := tables[0].rows, Rows):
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


@dataclass(frozen=True)
class _Table:
    """A file, a sheet of a workbook, or the cases' JSON files together."""

    name: str
    rows: Rows | BadFileError
    is_meant: bool = False  # as a prediction, however faulty: by its name or, if it cannot be read, by its first rows

    @cached_property
    def predicts(self) -> bool:
        return self.is_meant or (isinstance(self.rows, Rows) and self.rows.sheet.could_predict)

    @cached_property
    def is_template(self) -> bool:
        return not self.is_meant and isinstance(self.rows, Rows) and self.rows.sheet.is_constant

    @cached_property
    def read(self) -> Read[Prediction]:
        with blame_submission(self.name):
            if isinstance(self.rows, BadFileError):
                raise self.rows
            return self.rows.prediction()

    def is_rival_of(self, chosen: Self) -> bool:
        try:
            probability, classes_only = chosen.read.value
            if self.is_template and (chosen.is_meant or not classes_only):
                return False
            if self.predicts:
                return not np.array_equal(probability, self.read.value.probability, equal_nan=True)
        except SubmissionError:
            return self.predicts and not self.is_template
        return isinstance(self.rows, Rows) and self.rows.sheet.rivals_in_other_units(probability[:, self.rows.places])


class PredictionTable(Reader[Prediction]):
    task: str  # a table may be named after it
    scheme: Scheme
    needs_probabilities: bool = False

    def tables(self, files: Sequence[Source], ids: Ids, tolerant: bool) -> list[_Table]:
        """The one to score comes first."""
        cases = {file: case for file in files if (case := _case_of_value(file.name, self.task, ids))}
        tables = [self._of_values(cases, ids, tolerant)] if cases else []
        for file in files:
            if file not in cases:
                tables += self._of_file(file, ids, tolerant)
        return sorted(tables, key=lambda table: len(tables) > 1 and (not table.predicts, table.is_template))

    def read(self, files: Files, expected: Expected) -> Read[Prediction]:
        chosen, *others = self.tables(files, Ids(expected.cases), expected.tolerant)
        if rivals := [table.name for table in others if table.is_rival_of(chosen)]:
            cause = f"task {self.task} got several tables"
            raise SubmissionError([Finding.general(cause, excerpt([chosen.name, *rivals]), "Keep one.")])
        prediction, notices = chosen.read
        if prediction.classes_only and self.needs_probabilities:
            need = "this task needs probabilities for its AUROC, AP, Brier or ECE"
            fix = "Send the model's probabilities, without rounding them."
            raise SubmissionError([Finding.general(f"the submission holds classes only, and {need}", fix=fix)])
        if others:
            cause = f"{count(len(others), 'other table')} held no other prediction and went unscored"
            notices = [Finding.general(cause, excerpt(table.name for table in others)), *notices]
        return Read(prediction, notices)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        refusal = ["This task needs probabilities: classes alone are refused."] if self.needs_probabilities else []
        return [self.scheme.instruction, *refusal]

    def memory_bytes(self, expected: Expected) -> int:
        return 400 * len(expected.cases) * (len(self.scheme.columns) + 1)

    def _of_values(self, cases: dict[Source, str], ids: Ids, tolerant: bool) -> _Table:
        values = []
        faults = []
        for file, case in cases.items():
            try:
                values.append((case, parse_json(file.read_bytes((1 << 16) + self.scheme.row_bytes))))
            except BadFileError as error:
                faults.append(error.about(case))
        if not values:
            raise SubmissionError(faults)
        table = as_columns(values, self.scheme, len(cases) * self.scheme.row_bytes)
        return _Table("the cases' JSON files", Rows(table, ids, self.scheme, tolerant, faults), is_meant=True)

    def _of_file(self, file: Source, ids: Ids, tolerant: bool) -> list[_Table]:
        is_named = _is_named_table(file.name, self.task)
        data = b""
        try:
            data = file.read_bytes((1 << 26) + len(ids.cases) * self.scheme.row_bytes)
            if file.name.lower().endswith(".json"):
                tables = {1: as_columns(json_rows(parse_json(data), ids), self.scheme, len(data))}
            else:
                tables = read_case_tables(data, self.scheme.most_columns)
            sheets = {number: Rows(table, ids, self.scheme, tolerant) for number, table in tables.items()}
        except BadFileError as error:
            return [_Table(file.name, error, is_named or _mentions_cases(data, ids))]
        if len(sheets) == 1:
            return [_Table(file.name, rows, is_named) for rows in sheets.values()]
        return [_Table(f"sheet {number} of {file.name}", rows) for number, rows in sheets.items()]


def _mentions_cases(data: bytes, ids: Ids) -> bool:
    """In two rows of several cells, which a note seldom does."""
    with suppress(BadFileError):
        rows = islice(read_table(data, spaces=True).rows(), _SAMPLE_ROWS)
        return sum(len(row.cells) > 1 and any(map(ids.find, row.cells[:2])) for row in rows) >= min(len(ids.cases), 2)
    return False
