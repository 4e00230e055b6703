"""From one table to a probability per column and case, with every fault named by its case."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scanjudge.contract.reader import Read
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, count, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.case_tables import INDEX_NAMES, id_columns, plain
from scanjudge.io.ids import UNKNOWN, Ids, folded
from scanjudge.io.tables import Columns
from scanjudge.kinds.classification.columns import ROUNDING, Sheet, Values
from scanjudge.kinds.classification.spec import Scheme

_NAMED_FAULTS = 1000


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
