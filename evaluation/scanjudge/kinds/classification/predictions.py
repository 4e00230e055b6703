"""From a participant's files, of which one table may hold a prediction, to a probability per column and case."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from scanjudge.contract.readers.rows import Candidate, CaseRows, Rows
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.core.errors import BadFileError, Finding, SubmissionError, blame_submission, excerpt
from scanjudge.core.schema import did_you_mean
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.io.ids import Ids
from scanjudge.io.source import Source
from scanjudge.kinds.classification.columns import ROUNDING, Sheet, Values
from scanjudge.kinds.classification.spec import Scheme


class Prediction(NamedTuple):
    probability: Array  # [column, case], NaN for a case that failed
    classes_only: bool


def _prediction(sheet: Sheet, tolerant: bool) -> Read[Prediction]:
    scheme, rows = sheet.scheme, sheet.rows
    values = sheet.values()
    sound = np.asarray(~np.isnan(values.probability).any(axis=0))
    if len(values.probability) == len(scheme.classes):
        sound &= np.abs(values.probability.sum(axis=0) - 1) <= min(ROUNDING * len(scheme.classes), 0.1)
    failures = rows.failures(sound, partial(_row_fault, sheet, values), tolerant)
    probability = np.full((len(scheme.columns), len(rows.cases)), np.nan)
    probability[:, rows.places[sound]] = values.probability[-len(scheme.columns) :, sound]
    classes_only = bool(np.isin(values.probability[:, sound], (0, 1)).all())
    return Read(Prediction(probability, classes_only), [*rows.unused(values.used), *failures])


def _row_fault(sheet: Sheet, values: Values, row: int) -> Finding:
    table = sheet.table
    classes = sheet.scheme.classes
    case = table.cells[sheet.rows.id_column][row]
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


@dataclass(frozen=True)
class _Table:
    candidate: Candidate
    scheme: Scheme
    tolerant: bool

    @cached_property
    def sheet(self) -> Sheet | BadFileError:
        rows = self.candidate.rows
        return Sheet(rows, self.scheme) if isinstance(rows, CaseRows) else rows

    @cached_property
    def predicts(self) -> bool:
        return self.candidate.is_meant or (isinstance(self.sheet, Sheet) and self.sheet.could_predict)

    @cached_property
    def is_template(self) -> bool:
        return not self.candidate.is_meant and isinstance(self.sheet, Sheet) and self.sheet.is_constant

    @cached_property
    def read(self) -> Read[Prediction]:
        with blame_submission(self.candidate.name):
            if isinstance(self.sheet, BadFileError):
                raise self.sheet
            return _prediction(self.sheet, self.tolerant)

    def is_rival_of(self, chosen: Self) -> bool:
        try:
            probability, classes_only = chosen.read.value
        except SubmissionError:
            return self.predicts and not self.is_template
        if self.is_template and (chosen.candidate.is_meant or not classes_only):
            return False
        if self.predicts:
            try:
                return not np.array_equal(probability, self.read.value.probability, equal_nan=True)
            except SubmissionError:
                return True
        sheet = self.sheet
        return isinstance(sheet, Sheet) and sheet.rivals_in_other_units(probability[:, sheet.rows.places])


class PredictionTable(Rows[Prediction]):
    scheme: Scheme
    needs_probabilities: bool = False

    @property
    def targets(self) -> Sequence[str]:
        return self.scheme.targets

    def _tables(self, files: Sequence[Source], ids: Ids, tolerant: bool) -> list[_Table]:
        """The one to score comes first."""
        tables = [_Table(candidate, self.scheme, tolerant) for candidate in self.candidates(files, ids)]
        return sorted(tables, key=lambda table: len(tables) > 1 and (not table.predicts, table.is_template))

    def scored_rows(self, files: Sequence[Source], ids: Ids) -> CaseRows | BadFileError | None:
        return next((table.candidate.rows for table in self._tables(files, ids, tolerant=False)), None)

    def read(self, files: Files, expected: Expected) -> Read[Prediction]:
        chosen, *others = self._tables(files, Ids(expected.cases), expected.tolerant)
        rivals = [table.candidate.name for table in others if table.is_rival_of(chosen)]
        self.require_no_rivals(chosen.candidate.name, rivals)
        prediction, notices = chosen.read
        if prediction.classes_only and self.needs_probabilities:
            need = "this task needs probabilities for its AUROC, AP, Brier or ECE"
            fix = "Send the model's probabilities, without rounding them."
            raise SubmissionError([Finding.general(f"the submission holds classes only, and {need}", fix=fix)])
        return Read(prediction, [*self.unscored([table.candidate.name for table in others]), *notices])

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        refusal = ["This task needs probabilities: classes alone are refused."] if self.needs_probabilities else []
        return [self.scheme.instruction, *refusal]
