"""Finds and reads a participant's files, of which one table may hold a prediction."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

import numpy as np

from scanjudge.contract.places.one_file import OneFile
from scanjudge.contract.reader import Expected, Files, Read, Reader
from scanjudge.contract.rules import Claim, Rules
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.io.case_tables import read_case_tables
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.io.tables import read_table
from scanjudge.io.text import parse_json
from scanjudge.kinds.classification.json_rows import as_columns, json_rows
from scanjudge.kinds.classification.references import TABLE_SUFFIXES
from scanjudge.kinds.classification.rows import Prediction, Rows
from scanjudge.kinds.classification.spec import Scheme

_TABLE_NAMES = ("predictions", "prediction", "submission", "results")
_ALSO_OF_NOTES = (".json", ".txt")
_SAMPLE_ROWS = 20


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

    def is_rival_of(self, chosen: _Table) -> bool:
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

    def read(self, files: Files, expected: Expected) -> Read[Prediction]:
        ids = Ids(expected.cases)
        cases = {file: case for file in files if (case := _case_of_value(file.name, self.task, ids))}
        tables = [self._of_values(cases, ids, expected.tolerant)] if cases else []
        for file in files:
            if file not in cases:
                tables += self._of_file(file, ids, expected.tolerant)
        chosen, *others = sorted(tables, key=lambda table: len(tables) > 1 and (not table.predicts, table.is_template))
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
