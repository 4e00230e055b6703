"""Reads a participant's files, of which one table may hold a prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from scanjudge.contract.reader import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, count, excerpt
from scanjudge.io.case_tables import read_case_tables
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.io.tables import Columns, most_cells, read_table
from scanjudge.io.text import parse_json
from scanjudge.kinds.classification.columns import columns_instruction
from scanjudge.kinds.classification.files import case_of_value, is_named_table
from scanjudge.kinds.classification.json_rows import as_columns, json_rows
from scanjudge.kinds.classification.rows import Prediction, Rows
from scanjudge.kinds.classification.spec import Scheme

_MOST_FURTHER_COLUMNS = 1000
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class _Table:
    """A file, a sheet of a workbook, or the cases' JSON files together."""

    name: str
    rows: Rows | BadFileError
    tolerant: bool
    is_named: bool  # as a prediction is, which makes it one, however faulty
    mentions_cases: bool = False  # though it cannot be read: a prediction without a header, perhaps

    @cached_property
    def predicts(self) -> bool:
        return self.is_named or self.mentions_cases or (isinstance(self.rows, Rows) and self.rows.sheet.could_predict)

    @cached_property
    def is_template(self) -> bool:
        return not self.is_named and isinstance(self.rows, Rows) and self.rows.sheet.is_constant

    @cached_property
    def read(self) -> Read[Prediction]:
        with blame_submission(self.name):
            if isinstance(self.rows, BadFileError):
                raise self.rows
            return self.rows.prediction(self.tolerant)

    def is_rival_of(self, chosen: _Table) -> bool:
        try:
            probability, classes_only = chosen.read.value
            if self.is_template and (chosen.is_named or not classes_only):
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
        tables = self._tables(files, expected)
        chosen, *others = sorted(tables, key=lambda table: len(tables) > 1 and (not table.predicts, table.is_template))
        if rivals := [table.name for table in others if table.is_rival_of(chosen)]:
            cause = f"task {self.task} got several tables"
            raise SubmissionError([Finding.general(cause, excerpt([chosen.name, *rivals]), "Keep one.")])
        prediction, notices = chosen.read
        if prediction.classes_only and self.needs_probabilities:
            cause = (
                "the submission holds classes only, and this task needs probabilities for its AUROC, AP, Brier or ECE"
            )
            raise SubmissionError(
                [Finding.general(cause, fix="Send the model's probabilities, without rounding them.")]
            )
        if others:
            cause = f"{count(len(others), 'other table')} held no other prediction and went unscored"
            notices = [Finding.general(cause, excerpt(table.name for table in others)), *notices]
        return Read(prediction, notices)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        refusal = ["This task needs probabilities: classes alone are refused."] if self.needs_probabilities else []
        return [columns_instruction(self.scheme), *refusal]

    def memory_bytes(self, expected: Expected) -> int:
        return 400 * len(expected.cases) * (len(self.scheme.columns) + 1)

    @property
    def _row_bytes(self) -> int:
        """Of indented JSON, with room to spare."""
        return 500 + sum(100 + 4 * len(name) for name in self.scheme.targets)

    @property
    def _most_columns(self) -> int:
        return 2 * len(self.scheme.targets) + _MOST_FURTHER_COLUMNS

    def _tables(self, files: Files, expected: Expected) -> list[_Table]:
        ids = Ids(expected.cases)
        cases = {file: case for file in files if (case := case_of_value(file.name, self.task, ids))}
        tables = [self._of_values(cases, ids, expected.tolerant)] if cases else []
        for file in files:
            if file not in cases:
                tables += self._of_file(file, ids, expected.tolerant)
        return tables

    def _of_values(self, cases: dict[Source, str], ids: Ids, tolerant: bool) -> _Table:
        values = []
        faults = []
        for file, case in cases.items():
            try:
                values.append((case, parse_json(file.read_bytes((1 << 16) + self._row_bytes))))
            except BadFileError as error:
                faults.append(error.about(case))
        if not values:
            raise SubmissionError(faults)
        table = as_columns(values, self.scheme.targets, self._most_columns, most_cells(len(cases) * self._row_bytes))
        return _Table("the cases' JSON files", Rows.of(table, ids, self.scheme, faults), tolerant, is_named=True)

    def _of_file(self, file: Source, ids: Ids, tolerant: bool) -> list[_Table]:
        is_named = is_named_table(file.name, self.task)
        data = b""
        try:
            data = file.read_bytes((1 << 26) + len(ids.cases) * self._row_bytes)
            sheets = {number: Rows.of(table, ids, self.scheme) for number, table in self._sheets(file, data, ids)}
        except BadFileError as error:
            return [_Table(file.name, error, tolerant, is_named, _mentions_cases(data, ids))]
        if len(sheets) == 1:
            return [_Table(file.name, rows, tolerant, is_named) for rows in sheets.values()]
        return [_Table(f"sheet {number} of {file.name}", rows, tolerant, False) for number, rows in sheets.items()]

    def _sheets(self, file: Source, data: bytes, ids: Ids) -> Iterator[tuple[int, Columns]]:
        if file.name.lower().endswith(".json"):
            values = json_rows(parse_json(data), ids)
            yield 1, as_columns(values, self.scheme.targets, self._most_columns, most_cells(len(data)))
        else:
            yield from read_case_tables(data, self._most_columns).items()


def _mentions_cases(data: bytes, ids: Ids) -> bool:
    """In two rows of several cells, which a note seldom does."""
    with suppress(BadFileError):
        rows = islice(read_table(data, spaces=True).rows(), _SAMPLE_ROWS)
        return sum(len(row.cells) > 1 and any(map(ids.find, row.cells[:2])) for row in rows) >= min(len(ids.cases), 2)
    return False
